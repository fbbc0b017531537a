//! What a store says of its health, through each trouble and out of it.

use std::time::Duration;

use counterfoil::testing::{Fault, SimulatedDisk};
use counterfoil::unstable::{self, Handle, MemoryVolume};
use counterfoil::{
    Ages, Begun, Condition, DateDoubt, Error, Lease, ManualClock, Operation, OperationId, Options,
    Outcome, Result, Store, Timestamp,
};

use crate::gate::{Gate, Gated, hold_next_sync};
use crate::ring::{smallest_ring, with_threads};

const MINUTE: Duration = Duration::from_secs(60);

fn options() -> (Options, ManualClock) {
    let clock = ManualClock::new(Timestamp::from_unix_millis(1_800_000_000_000));
    (with_threads().clock(clock.clone()), clock)
}

fn operation(key: usize) -> Operation<'static, Vec<u64>> {
    Operation::new(OperationId::new("s", key.to_string()).unwrap(), "k", ())
}

fn send(store: &Store, key: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(key as u64);
    let result = Vec::from_iter((0..100).map(|_| random.u64(..)));
    store.execute(operation(key), |_| Ok(Outcome::Accepted(result))).map(drop)
}

#[test]
fn a_failing_disk_shows_as_recovering() {
    let ((options, clock), disk) = (options(), SimulatedDisk::new(1));
    let store = disk.open(&options.explain_refusals(true)).unwrap();
    send(&store, 0).unwrap();
    store.execute(operation(0).payload_version(2), |_| panic!()).unwrap_err();
    disk.fail_syncs(true);
    assert!(matches!(send(&store, 1), Err(Error::CommitUncertain(_))));
    let health = store.health();
    assert_eq!(
        (health.condition, health.unknown_outcomes, health.error.is_some()),
        (Condition::Recovering, None, true)
    );

    disk.fail_syncs(false);
    clock.advance(MINUTE);
    send(&store, 1).unwrap();
    assert_eq!(store.health().condition, Condition::Running);
    store.close().unwrap();
    assert_eq!(store.health().condition, Condition::Closed);
    // The commit that carried the refusal had failed.
    assert_eq!(disk.open(&smallest_ring()).unwrap().refusals().len(), 1);
}

#[test]
fn a_read_or_a_write_that_fails_once_is_only_tried_again() {
    let ((options, _), disk) = (options(), SimulatedDisk::new(1));
    let store = disk.open(&options).unwrap();
    (0..200).try_for_each(|key| send(&store, key)).unwrap();
    store.close().unwrap();

    let store = disk.open(&options.memory_bytes(0)).unwrap();
    disk.fail_after(0, Fault::Error);
    assert_eq!(store.snapshot().unwrap().scopes().unwrap().len(), 1);
    send(&store, 200).unwrap();
    disk.fail_after(0, Fault::Error);
    (0..=201).rev().try_for_each(|key| send(&store, key)).unwrap();
    let counters = store.counters();
    assert_eq!((counters.recoveries, counters.replays, counters.first_seen), (0, 201, 2));
}

#[test]
fn a_store_is_full_from_its_first_refusal_until_it_has_room() {
    for has_budget in [true, false] {
        let ((options, clock), disk) = (options(), SimulatedDisk::new(1));
        let mut store = disk.open(&options).unwrap();
        match has_budget {
            true => _ = store.update_policy(|it| it.with_disk_budget(Some(300_000))).unwrap(),
            false => disk.set_free_bytes(Some(1_500_000)),
        }
        let is_refused = |&key: &usize| {
            assert_eq!(store.health().condition, Condition::Running);
            matches!(send(&store, key), Err(Error::Full))
        };
        let refused = (0..9999).find(is_refused).unwrap();
        let health = store.health();
        assert_eq!(
            (health.condition, health.disk_budget),
            (Condition::Full, has_budget.then_some(300_000))
        );
        assert!(health.space.unwrap().live_bytes > 200_000, "{health:?}");

        if has_budget {
            store.close().unwrap();
            store = disk.open(&options).unwrap();
            assert_eq!(store.health().condition, Condition::Full);
            clock.advance(31 * 24 * 60 * MINUTE);
            store.sweep(Ages::ByStoreTime).unwrap();
        } else {
            disk.set_free_bytes(None);
            unstable::tick(&store).unwrap();
        }
        assert_eq!(store.health().condition, Condition::Running, "{has_budget}");
        send(&store, refused).unwrap();
    }
}

#[test]
fn open_work_and_the_clock_are_shown() {
    let (options, clock) = options();
    let store = options.open_in_memory().unwrap();
    let open_work =
        || (store.health().oldest_effect_age.unwrap(), store.health().unknown_outcomes.unwrap());
    let mut held = Vec::new();
    for (key, lane) in [(1, "z"), (2, "a")] {
        store
            .execute(operation(key), |tx| Ok(Outcome::Accepted(tx.emit(lane, "").map(|_| vec![])?)))
            .unwrap();
        let Ok(Begun::Claimed(it)) = store.begin(operation(key + 10), Lease::new(2 * MINUTE))
        else {
            panic!()
        };
        held.push(it);
        clock.advance(MINUTE);
    }
    assert_eq!(open_work(), (2 * MINUTE, 1));
    store.confirm_effects(&[store.effects("z").unwrap().next().unwrap().unwrap()]).unwrap();
    store.renew(&held[0], MINUTE).unwrap();
    assert_eq!(open_work(), (MINUTE, 0));

    clock.advance(MINUTE);
    assert_eq!((open_work(), store.health().clock.doubt), ((2 * MINUTE, 2), None));
    clock.set_wall(Timestamp::from_unix_millis(0));
    store.release(&held[1]).unwrap();
    assert_eq!(
        (open_work(), store.health().clock.doubt),
        ((2 * MINUTE, 1), Some(DateDoubt::NotSet))
    );
    assert_eq!(options.open_copy_in_memory(&store).unwrap().health().unknown_outcomes, Some(1));
}

#[test]
fn it_answers_during_a_sync_and_shows_only_what_is_durable() {
    let ((options, clock), gate) = (options(), Gate::default());
    let store = unstable::open_on(&options, Gated(MemoryVolume::default(), gate.clone())).unwrap();
    let (is_syncing, release) = hold_next_sync(&gate);
    let begun = store.begin_async(operation(0), Lease::new(Duration::ZERO));
    is_syncing.recv().unwrap();
    clock.advance(Duration::from_millis(30));
    let health = store.health();
    assert_eq!(
        (health.unknown_outcomes, health.queue_depth, health.commit_latency.count),
        (Some(0), 1, 0)
    );

    drop(release);
    drop(futures_executor::block_on(begun).unwrap());
    send(&store, 1).unwrap();
    let (health, milliseconds) = (store.health(), Duration::from_millis);
    let latency = health.commit_latency;
    assert_eq!((health.unknown_outcomes, health.queue_depth), (Some(1), 0));
    assert_eq!(
        (latency.count, latency.total, latency.slowest),
        (2, milliseconds(30), milliseconds(30))
    );
    assert_eq!(latency.buckets().find(|it| it.1 != 1), Some((milliseconds(50), 2)));
}

#[test]
fn the_bytes_written_are_the_disks_own_count_and_asking_adds_none() {
    let disk = Handle::new(1);
    let store = unstable::open_on(&options().0, disk.clone()).unwrap();
    (0..40).for_each(|key| send(&store, key).unwrap());
    store.compact(counterfoil::Compaction::Rewrite).unwrap();
    let counted = [store.health().bytes_written, store.health().bytes_written];
    assert_eq!(counted, [disk.world().written_bytes; 2]);
}

#[test]
fn an_idle_store_that_is_full_writes_nothing_to_find_out() {
    let (options, clock) = options();
    let store =
        options.update_policy(|it| it.with_disk_budget(Some(300_000))).open_in_memory().unwrap();
    let tick = || {
        clock.advance(Duration::from_secs(2));
        unstable::tick(&store).unwrap();
        (store.health().condition, store.health().bytes_written)
    };
    assert!((0..9999).any(|key| send(&store, key).is_err()));
    let full = (Condition::Full, tick().1);
    assert_eq!([tick(), tick(), tick()], [full; 3]);
}

#[test]
fn a_store_that_a_reader_has_filled_runs_again_once_that_has_gone() {
    let (directory, (options, _)) = (tempfile::tempdir().unwrap(), options());
    let path = directory.path().join("store");
    let store =
        options.clone().update_policy(|it| it.with_disk_budget(Some(1 << 20))).open(&path).unwrap();
    let reader = options.access(counterfoil::Access::ReadOnly).open(&path).unwrap();
    let refusal = (0..9999).find_map(|key| send(&store, key).err());
    assert!(matches!(refusal, Some(Error::HeldBySnapshot)), "{refusal:?}");
    let after_a_tick = || unstable::tick(&store).map(|()| store.health().condition).unwrap();
    assert_eq!(after_a_tick(), Condition::Full);
    drop(reader);
    assert_eq!(after_a_tick(), Condition::Running);
}

#[test]
fn it_does_not_wait_for_a_compaction() {
    let gate = Gate::default();
    let volume = Gated(MemoryVolume::default(), gate.clone());
    let store = unstable::open_on(&options().0, volume).unwrap();
    send(&store, 0).unwrap();
    unstable::tick(&store).unwrap();
    let (is_syncing, release) = hold_next_sync(&gate);
    let health = std::thread::scope(|threads| {
        threads.spawn(|| store.compact(counterfoil::Compaction::InPlace).unwrap());
        is_syncing.recv().unwrap();
        (store.health(), drop(release)).0
    });
    assert!(
        matches!((health.condition, &health.error), (Condition::Running, Some(Error::Busy))),
        "{health:?}"
    );
    assert_eq!(store.health().unknown_outcomes, Some(0));
}

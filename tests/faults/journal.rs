//! What the journal writes, and what it makes of its own damage.

use std::time::Duration;

use counterfoil::testing::Fault;
use counterfoil::unstable::Lie;
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{Access, Error, Operation, Outcome, Status, Store, Table, Transaction, Verdict};

use crate::auditor::id;
use crate::daemon::{Action, Daemon, Request};
use crate::ring::{BLOCK, RING_BLOCKS, place_of_commit, smallest_ring};

fn with_ring(seed: u64, blocks: usize) -> Daemon {
    let mut daemon = Daemon::new(seed, 1024);
    daemon.options = daemon.options.journal_bytes((blocks * BLOCK) as u64);
    daemon
}

fn one(number: usize) -> Action {
    Action::Send(vec![Request::new(format!("key-{number}"), Verdict::Accepted)])
}

fn send_each(daemon: &mut Daemon, numbers: std::ops::Range<usize>) {
    numbers.for_each(|number| assert!(daemon.act(&one(number)).unwrap()));
}

fn revision(store: &Store) -> u64 {
    store.snapshot().unwrap().revision().get()
}

#[test]
fn a_commit_is_one_block_and_one_sync() {
    let mut daemon = with_ring(0, 64);
    send_each(&mut daemon, 0..1);
    let written = |daemon: &Daemon| {
        let world = daemon.disk.world();
        (world.written_bytes, world.syncs)
    };
    let (bytes, syncs) = written(&daemon);
    send_each(&mut daemon, 1..11);
    // These are replays.
    send_each(&mut daemon, 1..11);
    assert_eq!(written(&daemon), (bytes + 10 * BLOCK, syncs + 10));
}

#[test]
fn damage_before_the_last_commit_is_never_taken_for_the_end() {
    const COMMITS: usize = 6;
    type Harm = fn(&mut [u8], &[u8]);
    let harms: [(&str, Harm); 3] = [
        ("two bits", |block, _| block[100] ^= 3),
        ("zeros", |block, _| block.fill(0)),
        ("stale", |block, old| block.copy_from_slice(old)),
    ];
    for has_marker in [false, true] {
        let mut daemon = with_ring(0, 64);
        daemon.open().unwrap();
        let unused = daemon.disk.world().bytes();
        send_each(&mut daemon, 0..COMMITS);
        if has_marker {
            daemon.kill_after_a_marker();
        }
        for (commit, (name, harm)) in (0..COMMITS).flat_map(|it| harms.map(|harm| (it, harm))) {
            let mut bytes = daemon.disk.world().bytes();
            let place = place_of_commit(commit, 64);
            harm(&mut bytes[place.clone()], &unused[place]);
            let opened = unstable::open_on(&daemon.options, MemoryVolume::holding(bytes));
            if !has_marker && commit == COMMITS - 1 {
                let store = opened.unwrap();
                assert_eq!(revision(&store), COMMITS as u64 - 1);
                // A write that the disk has lost whole leaves nothing to report.
                assert_eq!(store.recovery().dropped_last_commit, name != "stale");
                assert_eq!(store.recovery().replayed_commits, COMMITS as u64 - 1);
            } else {
                assert!(matches!(opened, Err(Error::Damaged(_))), "{has_marker}, {commit}, {name}");
            }
        }
    }
}

#[test]
fn a_flipped_bit_in_the_journal_or_two_swapped_blocks_lose_nothing() {
    let mut daemon = with_ring(0, 64);
    send_each(&mut daemon, 0..6);
    for commit in 0..5 {
        let mut flipped = daemon.disk.world().bytes();
        let mut swapped = flipped.clone();
        flipped[place_of_commit(commit + 1, 64)][100] ^= 1;
        swapped[place_of_commit(commit, 64).start..][..2 * BLOCK].rotate_left(BLOCK);
        for bytes in [flipped, swapped] {
            assert_eq!(
                revision(
                    &unstable::open_on(&daemon.options, MemoryVolume::holding(bytes)).unwrap()
                ),
                6
            );
        }
    }
}

#[test]
fn a_block_of_an_old_lap_is_not_replayed_wherever_it_lies() {
    let mut daemon = with_ring(0, 8);
    send_each(&mut daemon, 0..8);
    let first_lap = daemon.disk.world().bytes();
    send_each(&mut daemon, 8..21);
    for old in 0..8 {
        let mut bytes = daemon.disk.world().bytes();
        bytes[place_of_commit(21, 8)].copy_from_slice(&first_lap[place_of_commit(old, 8)]);
        let options = daemon.options.clone().verify_on_open(true);
        assert_eq!(
            revision(&unstable::open_on(&options, MemoryVolume::holding(bytes)).unwrap()),
            21
        );
    }
}

#[test]
fn either_copy_of_the_superblock_may_be_lost() {
    for (copy, closes) in [(0, false), (0, true), (1, false), (1, true)] {
        let mut daemon = Daemon::new(0, 8);
        send_each(&mut daemon, 0..30);
        assert!(!closes || daemon.act(&Action::Close).unwrap());
        let mut bytes = daemon.disk.world().bytes();
        bytes[copy * BLOCK..][..BLOCK].fill(0);
        let volume = MemoryVolume::holding(bytes);
        let store = unstable::open_on(&daemon.options, volume.clone()).unwrap();
        assert_eq!(revision(&store), 30);
        store.close().unwrap();
        assert_eq!(volume.bytes()[..BLOCK], volume.bytes()[BLOCK..2 * BLOCK]);
    }
}

#[test]
fn a_store_with_an_unwritten_checkpoint_opens_and_replays_on_a_full_disk() {
    for seed in 0..20 {
        let mut daemon = with_ring(seed, 512);
        daemon.disk.world().lie = Some(Lie::KeepsCacheAfterFailedSync);
        send_each(&mut daemon, 0..200);
        // The last record is only in the cache, and replaying it makes it an answer.
        daemon.disk.arm(0, Fault::SyncError);
        counterfoil::unstable::Disk::drop_ballast(&daemon.disk);
        daemon.disk.world().set_free_bytes(Some(0));
        assert!(!daemon.act(&one(200)).unwrap());
        for _ in 0..3 {
            let store = daemon.open().unwrap();
            assert_eq!((revision(&store), store.recovery().replayed_commits), (201, 201));
            assert!(matches!(store.status(&id("key-200")), Ok(Status::Recorded(_))));
            send_each(&mut daemon, 190..201);
            assert!(daemon.act(&Action::Wait(Duration::ZERO)).unwrap());
            daemon.disk.world().cut_power();
            daemon.kill();
        }
        daemon.disk.world().set_free_bytes(None);
        send_each(&mut daemon, 201..210);
        daemon.finish().unwrap();
        assert_eq!(revision(&daemon.open().unwrap()), 210);
    }
}

#[test]
fn recovery_reads_the_journal_and_not_the_whole_file() {
    let mut daemon = Daemon::new(0, 1024);
    for batch in 0..20 {
        let keys = (0..1024).map(|it| Request::new(format!("{batch}-{it}"), Verdict::Accepted));
        assert!(daemon.act(&Action::Send(keys.collect())).unwrap());
    }
    send_each(&mut daemon, 0..2);
    daemon.kill();
    let before = daemon.disk.world().calls;
    let store = unstable::open_on(&daemon.options, daemon.disk.clone()).unwrap();
    let calls = daemon.disk.world().calls - before;
    assert!(calls * 2 < store.stats().unwrap().live_bytes / BLOCK as u64, "{calls} calls");
}

#[test]
fn a_checkpoint_that_meets_a_damaged_page_is_written_after_a_repair() {
    std::panic::set_hook(counterfoil::quiet_about_damage(std::panic::take_hook()));
    const NOTES: Table<u8, String> = Table::new("notes");
    let write = |store: &Store, key: &str| {
        let note = |tx: &mut Transaction<'_>| tx.put(NOTES, 1, &"in the damaged page".to_owned());
        store.execute(Operation::new(id(key), "note", ()), |tx| Ok(Outcome::Accepted(note(tx)?)))
    };
    let (options, volume) = (smallest_ring(), MemoryVolume::default());
    write(&unstable::open_on(&options, volume.clone()).unwrap(), "a").unwrap();
    let mut bytes = volume.bytes();
    let pages = bytes.chunks_mut(BLOCK).skip(2 + RING_BLOCKS);
    pages.filter(|page| page.windows(7).any(|it| it == b"damaged")).for_each(|page| page.fill(0));

    let volume = MemoryVolume::holding(bytes);
    let store = unstable::open_on(&options, volume.clone()).unwrap();
    write(&store, "b").unwrap();
    store.close().unwrap();
    for access in [Access::ReadOnly, Access::Existing, Access::ReadOnly] {
        let store = unstable::open_on(&options.clone().access(access), volume.clone()).unwrap();
        assert!(["a", "b"].iter().all(|key| write(&store, key).unwrap().is_replay()));
        assert_eq!(
            store.snapshot().unwrap().get(NOTES, 1).unwrap().unwrap(),
            "in the damaged page"
        );
        assert!(matches!(store.snapshot().unwrap().get(NOTES, 2), Err(Error::Damaged(_))));
    }
}

#[test]
fn an_idle_store_writes_only_to_save_its_time() {
    let mut daemon = with_ring(0, 1024);
    send_each(&mut daemon, 0..1);
    let store = daemon.open().unwrap();
    let written_in_a_day = || {
        let before = daemon.disk.world().written_bytes;
        for _minute in 0..24 * 60 {
            daemon.clock.advance(Duration::from_secs(60));
            unstable::tick(&store).unwrap();
        }
        daemon.disk.world().written_bytes - before
    };
    // The first days also drop the receipt's detail, and erase it.
    (0..9).for_each(|_| _ = written_in_a_day());
    assert_eq!([(); 15].map(|()| written_in_a_day()), [24 * BLOCK; 15]);
}

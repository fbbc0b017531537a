//! What the journal writes, and what it makes of its own damage.

use std::time::Duration;

use counterfoil::testing::{Damage, Fault};
use counterfoil::unstable::Lie;
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Access, Epoch, Error, Operation, Options, Outcome, Status, Store, Table, Transaction, Verdict,
};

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
    assert_eq!(written(&daemon), (bytes + 10 * BLOCK as u64, syncs + 10));
}

fn open(daemon: &Daemon, bytes: Vec<u8>) -> Store {
    unstable::open_on(&daemon.options, MemoryVolume::holding(bytes)).unwrap()
}

fn epoch(store: &Store) -> Epoch {
    store.snapshot().unwrap().epoch()
}

#[test]
fn a_commit_survives_the_loss_of_its_block_once_it_has_a_second_copy() {
    const COMMITS: usize = 6;
    type Harm = fn(&mut [u8], &[u8]);
    let harms: [(&str, Harm); 4] = [
        ("a sector", |block, _| block[..512].fill(7)),
        ("noise", |block, _| block.fill(7)),
        ("zeros", |block, _| block.fill(0)),
        ("stale", |block, old| block.copy_from_slice(old)),
    ];
    for was_quiet in [false, true] {
        let mut daemon = with_ring(0, 64);
        let store = daemon.open().unwrap();
        let unused = daemon.disk.world().bytes();
        send_each(&mut daemon, 0..COMMITS);
        assert!(!was_quiet || unstable::tick(&store).is_ok());
        for (commit, (name, harm)) in (0..COMMITS).flat_map(|it| harms.map(|harm| (it, harm))) {
            let mut bytes = daemon.disk.world().bytes();
            let place = place_of_commit(commit, 64);
            harm(&mut bytes[place.clone()], &unused[place]);
            let opened = open(&daemon, bytes);
            let is_lost = !was_quiet && commit == COMMITS - 1 && name != "a sector";
            // A write that the disk has lost whole leaves nothing to report.
            let is_reported = is_lost && name != "stale";
            assert_eq!(
                (
                    revision(&opened),
                    opened.recovery().dropped_last_commit,
                    epoch(&opened) != epoch(&store)
                ),
                (COMMITS as u64 - u64::from(is_lost), is_reported, is_reported),
                "{was_quiet}, {commit}, {name}"
            );
        }
    }
}

#[test]
fn a_run_of_lost_blocks_at_the_end_starts_an_epoch_wherever_the_power_is_cut() {
    let mut daemon = with_ring(0, 1024);
    send_each(&mut daemon, 0..200);
    let before = epoch(&daemon.open().unwrap());
    for (lost, is_full) in [(1, false), (4, false), (32, true), (200, false), (1, true)] {
        let mut bytes = daemon.disk.world().bytes();
        (200 - lost..200).for_each(|commit| bytes[place_of_commit(commit, 1024)].fill(0));
        for call in (0..).step_by(crate::scale(3, 1)) {
            let mut disk = crate::machine::disk_holding(call, &bytes);
            if is_full {
                // Holes, where a checkpoint would find no room.
                let used = bytes.iter().rposition(|&byte| byte != 0).unwrap() / BLOCK + 1;
                let file = unstable::Volume::open(&disk, true).unwrap().unwrap();
                file.release((used * BLOCK) as u64..bytes.len() as u64)
                    .and_then(|_| file.sync())
                    .unwrap();
                disk.world().set_free_bytes(Some(0));
            }
            disk.arm(call, Fault::PowerCut);
            drop(unstable::open_on(&daemon.options, disk.clone()));
            let has_struck = disk.world().armed.take().is_none();
            disk.restart();
            let store = unstable::open_on(&daemon.options, disk).unwrap();
            assert!(
                epoch(&store) != before && revision(&store) == 200 - lost as u64,
                "{lost}, {call}"
            );
            if !has_struck {
                break;
            }
        }
    }
}

#[test]
fn damage_to_the_ring_of_a_closed_store_starts_no_epoch_then_or_later() {
    let mut daemon = with_ring(0, 64);
    send_each(&mut daemon, 0..3);
    let before = epoch(&daemon.open().unwrap());
    assert!(daemon.act(&Action::Close).unwrap());
    (2..65).for_each(|block| daemon.disk.world().damage(block, Damage::Noise));
    for number in 3..6 {
        send_each(&mut daemon, 0..number);
        daemon.kill();
    }
    assert_eq!(epoch(&daemon.open().unwrap()), before);
}

/// An open after a clean close reads only the first few blocks.
#[test]
fn damage_far_ahead_in_the_ring_of_a_closed_store_starts_no_epoch_when_commits_reach_it() {
    for sent in 8..24 {
        let mut daemon = with_ring(0, 64);
        send_each(&mut daemon, 0..3);
        let before = epoch(&daemon.open().unwrap());
        assert!(daemon.act(&Action::Close).unwrap());
        (18..65).for_each(|block| daemon.disk.world().damage(block, Damage::Noise));
        send_each(&mut daemon, 0..sent);
        daemon.kill();
        assert_eq!(epoch(&daemon.open().unwrap()), before, "after {sent} operations");
    }
}

/// The disk loses the last commit without a trace, but the store remembers having answered it.
#[test]
fn a_running_store_notices_that_its_journal_has_gone_back() {
    let mut daemon = with_ring(0, 64);
    send_each(&mut daemon, 0..3);
    let store = daemon.open().unwrap();
    let before = epoch(&store);
    daemon.disk.world().damage((place_of_commit(2, 64).start / BLOCK) as u64, Damage::Stale);
    daemon.disk.world().damage((place_of_commit(3, 64).start / BLOCK) as u64, Damage::Dead);
    let request = Request::new("next", Verdict::Accepted);
    let send = || store.execute(request.operation(), |tx| request.handle(tx));
    assert!(matches!(send(), Err(Error::CommitUncertain(_))));
    let reply = send().unwrap();
    assert!(reply.epoch() != before && reply.outcome() == &Outcome::Accepted(3));
}

/// This is the one rule that follows real time, so the test waits for the store's own thread.
#[test]
fn a_quiet_store_repeats_its_last_commit_once() {
    let disk = unstable::Handle::new(0);
    let store = unstable::open_on(&Options::new(), disk.clone()).unwrap();
    let request = Request::new("a", Verdict::Accepted);
    store.execute(request.operation(), |tx| request.handle(tx)).unwrap();
    let place = place_of_commit(1, 1024);
    let is_unused = || {
        let bytes = disk.world().bytes();
        bytes[place.clone()] == bytes[place_of_commit(9, 1024)]
    };
    let mut waits = 0..3000;
    while is_unused() && waits.next().is_some() {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(!is_unused());
    let written = unstable::tick(&store).map(|()| disk.world().written_bytes).unwrap();
    unstable::tick(&store).unwrap();
    assert_eq!(disk.world().written_bytes, written);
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

    // The checkpoint is that of a verification, or else that of the close.
    for verifies in [true, false] {
        let volume = MemoryVolume::holding(bytes.clone());
        let store = unstable::open_on(&options, volume.clone()).unwrap();
        write(&store, "b").unwrap();
        if verifies {
            let problems = store.verify().unwrap().problems;
            assert!(problems[0].contains("a page fails its checksum"), "{problems:?}");
        }
        store.close().unwrap();
        for access in [Access::ReadOnly, Access::Existing, Access::ReadOnly] {
            let store = unstable::open_on(&options.clone().access(access), volume.clone()).unwrap();
            assert!(["a", "b"].iter().all(|key| write(&store, key).unwrap().is_replay()));
            let snapshot = store.snapshot().unwrap();
            assert_eq!(snapshot.get(NOTES, 1).unwrap().unwrap(), "in the damaged page");
            assert!(matches!(snapshot.get(NOTES, 2), Err(Error::Damaged(_))));
        }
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
    assert_eq!([(); 15].map(|()| written_in_a_day()), [24 * BLOCK as u64; 15]);
}

//! Faults planted on purpose. If the auditor missed one, its silence elsewhere would mean nothing.

use counterfoil::Verdict;
use counterfoil::testing::Fault;
use counterfoil::unstable::Lie;
use counterfoil::unstable::{self, MemoryVolume, RawRecord};

use crate::daemon::{Action, Daemon, HOUR, Request};
use crate::ring::BLOCK;
use crate::simulation::Simulation;

/// Requires some seed to end in a finding of the auditor's own, and not merely in a store that
/// refuses to open.
fn assert_caught(lie: Lie) {
    let mut findings = (0..200).filter_map(|seed| Simulation::new(seed, Some(lie)).run().err());
    assert!(
        findings.any(|finding| finding.downcast_ref::<counterfoil::Error>().is_none()),
        "{lie:?} went unnoticed"
    );
}

#[test]
fn a_disk_that_ignores_syncs() {
    assert_caught(Lie::IgnoresSyncs);
}

#[test]
fn a_disk_that_ignores_the_sync_of_a_name() {
    assert_caught(Lie::IgnoresSyncsOfNames);
}

#[test]
fn a_commit_whose_sync_is_skipped() {
    assert_caught(Lie::IgnoresSyncsOfTheRing);
}

#[test]
fn a_ring_that_is_reused_before_its_checkpoint_is_durable() {
    assert_caught(Lie::LosesCheckpoints);
}

#[test]
fn a_record_of_an_old_lap_that_is_replayed() {
    let mut daemon = Daemon::new(0, 64);
    assert!(daemon.act(&Action::SetPolicy(HOUR)).unwrap());
    // The first write to a table carries the manifest too, whose return the store notices itself.
    for key in ["first", "a"] {
        assert!(daemon.act(&accepted(&[key])).unwrap());
    }
    let old = unstable::journal_records(&daemon.fork().disk).unwrap().pop().unwrap();
    for action in [Action::Wait(9 * HOUR), Action::Sweep, accepted(&["b"]), Action::Close] {
        assert!(daemon.act(&action).unwrap());
    }
    daemon.fork().finish().unwrap();
    unstable::append_to_journal(&daemon.disk, &old).unwrap();
    let finding = daemon.finish().unwrap_err().to_string();
    assert!(finding.contains("4 receipts were recorded"), "{finding}");
}

/// The superblock's second copy is what saves a store from this disk. A file that has lost it has to
/// be rebuilt if the first one tears. It gives no wrong answer.
#[test]
fn whole_blocks_that_tear() {
    let rebuilds = |lie| {
        let mut closed = Daemon::new(0, 8);
        for action in [accepted(&["a", "b"]), Action::Close] {
            assert!(closed.act(&action).unwrap());
        }
        closed.disk.world().lie = lie;
        let mut rebuilds = 0;
        for call in 0.. {
            let mut daemon = closed.fork();
            daemon.disk.arm(call, Fault::PowerCut);
            if [accepted(&["c"]), Action::Close].iter().all(|action| daemon.act(action).unwrap()) {
                break;
            }
            for copy in 0..2 {
                let mut bytes = daemon.disk.world().bytes();
                bytes[copy * BLOCK..][..BLOCK].fill(0);
                let store =
                    unstable::open_on(&daemon.options, MemoryVolume::holding(bytes)).unwrap();
                daemon.auditor.clone().audit(&store).unwrap();
                rebuilds += u32::from(store.recovery().repair.is_some());
            }
            daemon.finish().unwrap();
        }
        rebuilds
    };
    assert!(rebuilds(Some(Lie::TearsWholeBlocks)) > 0);
    assert_eq!(rebuilds(None), 0);
}

fn accepted(keys: &[&str]) -> Action {
    Action::Send(keys.iter().map(|&key| Request::new(key, Verdict::Accepted)).collect())
}

/// A sync fails, the store is reopened and asked again, and then the power goes. The answer comes
/// from a record that only the cache has, so it lasts only through the checkpoint at open.
#[test]
fn a_cache_that_outlives_a_failed_sync() {
    let run = |seed, at_the_sync, at_the_open| {
        let mut daemon = Daemon::new(seed, 8);
        daemon.disk.world().lie = at_the_sync;
        daemon.act(&accepted(&["a"]))?;
        daemon.disk.arm(0, Fault::SyncError);
        assert!(!daemon.act(&accepted(&["b"]))?);
        daemon.disk.world().lie = at_the_open;
        daemon.act(&accepted(&["b"]))?;
        daemon.finish()
    };
    let (cache, checkpoint) = (Some(Lie::KeepsCacheAfterFailedSync), Some(Lie::LosesCheckpoints));
    let mut findings = (0..50).filter_map(|seed| run(seed, cache, checkpoint).err());
    assert!(findings.any(|finding| finding.to_string() == "revision 2 was shown and is lost"));
    for seed in 0..50 {
        run(seed, cache, cache).and(run(seed, None, checkpoint)).unwrap();
    }
}

/// Changes the body of the last record that `pick` likes, with a sound checksum, and returns what
/// the auditor and what verification then say.
fn planted(
    pick: impl Fn(&RawRecord) -> bool,
    edit: impl FnOnce(&mut Vec<u8>),
) -> (Option<String>, Vec<String>) {
    let mut daemon = Daemon::new(0, 4);
    for action in [accepted(&["a", "b", "c", "d", "e"]), Action::Close] {
        assert!(daemon.act(&action).unwrap());
    }
    let mut record = unstable::records(&daemon.disk).unwrap().into_iter().rfind(pick).unwrap();
    record.value.truncate(record.value.len() - 4);
    edit(&mut record.value);
    record.value = unstable::with_checksum(record.table, &record.key, &record.value).unwrap();
    unstable::put_record(&daemon.disk, record).unwrap();

    let finding = daemon.open().err().map(|finding| finding.to_string());
    (finding, daemon.store.unwrap().verify().unwrap().problems)
}

#[test]
fn a_lost_directory_entry() {
    // The last entry is a run by itself: a head of two bytes, the rest of its hash, and its slot.
    let cut = |page: &mut Vec<u8>| page.truncate(page.len() - (2 + 11 + 1));
    // Its route leads straight to the receipt, so only verification can notice.
    let (finding, problems) = planted(|it| it.table == "directories" && it.key[8] == 2, cut);
    assert_eq!(finding, None);
    assert_eq!(problems[0], "directory 0 does not agree with its summary");
}

#[test]
fn a_route_that_leads_astray() {
    // The page ends with the low bits of its last route's prefix.
    let bend = |page: &mut Vec<u8>| *page.iter_mut().nth_back(1).unwrap() ^= 1;
    let (finding, problems) =
        planted(|it| it.table == "counterfoil.routes" && it.key.len() > 1, bend);
    assert!(
        finding.as_ref().is_some_and(|it| it.contains("was recorded, and its status is NotSeen")),
        "{finding:?}"
    );
    assert_eq!(problems, ["directory 0 does not agree with its routes"]);
}

#[test]
fn a_second_effect() {
    let (finding, _) = planted(|it| it.table == "rows", |row| *row.last_mut().unwrap() = b'a');
    assert_eq!(finding.unwrap(), "a has two effects");
}

#[test]
fn a_changed_result() {
    let (finding, _) =
        planted(|it| it.table == "log", |receipt| *receipt.iter_mut().nth_back(7).unwrap() = 9);
    assert_eq!(finding.unwrap(), "the receipt of e has changed");
}

#[test]
fn a_panic_that_is_caught() {
    let caught =
        crate::without_panics(|| Ok(std::panic::catch_unwind(|| panic!("a canary")).is_err()));
    assert_eq!(caught.unwrap_err().to_string(), "a panic was caught");
}

//! Faults planted on purpose. If the auditor missed one, its silence elsewhere would mean nothing.

use counterfoil::testing::Fault;
use counterfoil::unstable::Lie;
use counterfoil::unstable::{self, RawRecord};
use counterfoil::{Error, Verdict};

use crate::daemon::{Action, Daemon, HOUR, Request};
use crate::setup::{FORMAT_1, JOURNAL, Layout};
use crate::simulation::Simulation;

/// Requires some seed to end in a finding of the auditor's own, and not merely in a store that
/// refuses to open.
fn assert_caught(layout: Layout, lie: Lie) {
    let mut findings =
        (0..200).filter_map(|seed| Simulation::new(seed, layout, Some(lie)).run().err());
    assert!(
        findings.any(|finding| finding.downcast_ref::<counterfoil::Error>().is_none()),
        "{lie:?} went unnoticed"
    );
}

#[test]
fn a_disk_that_ignores_syncs() {
    Layout::ALL.into_iter().for_each(|layout| assert_caught(layout, Lie::IgnoresSyncs));
}

#[test]
fn a_disk_that_ignores_the_sync_of_a_name() {
    Layout::ALL.into_iter().for_each(|layout| assert_caught(layout, Lie::IgnoresSyncsOfNames));
}

#[test]
fn a_commit_whose_sync_is_skipped() {
    assert_caught(Layout::Journal, Lie::IgnoresSyncsOfTheRing);
}

/// The store notices this one itself, and the simulation takes no damage from a power cut.
#[test]
fn a_ring_that_is_reused_before_its_checkpoint_is_durable() {
    let run =
        |seed| Simulation::new(seed, Layout::Journal, Some(Lie::LosesCheckpoints)).run().err();
    assert!(
        (0..200).filter_map(run).any(|it| format!("{it:#}").contains("in the journal is lost"))
    );
}

#[test]
fn a_record_of_an_old_lap_that_is_replayed() {
    let mut daemon = Daemon::new(0, JOURNAL, 64);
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

/// Format 1 keeps redb's header in one block, so it is refused. It gives no wrong answer.
#[test]
fn whole_blocks_that_tear_under_format_1() {
    let run =
        |seed| Simulation::new(seed, Layout::Format1, Some(Lie::TearsWholeBlocks)).run().err();
    let findings: Vec<_> = (0..20).filter_map(run).collect();
    assert!(!findings.is_empty());
    for finding in findings {
        let error = finding.downcast_ref();
        assert!(matches!(error, Some(Error::Refused { .. } | Error::Damaged(_))), "{finding:#}");
    }
}

fn accepted(keys: &[&str]) -> Action {
    Action::Send(keys.iter().map(|&key| Request::new(key, Verdict::Accepted)).collect())
}

/// A sync fails, the store is reopened and asked again, and then the power goes.
#[test]
fn a_cache_that_outlives_a_failed_sync() {
    let run = |seed, setup, lie| {
        let mut daemon = Daemon::new(seed, setup, 8);
        daemon.disk.world().lie = lie;
        daemon.act(&accepted(&["a"]))?;
        daemon.disk.arm(0, Fault::SyncError);
        assert!(!daemon.act(&accepted(&["b"]))?);
        daemon.act(&accepted(&["b"]))?;
        daemon.finish()
    };
    let lie = Some(Lie::KeepsCacheAfterFailedSync);
    assert!((0..50).any(|seed| run(seed, FORMAT_1, lie).is_err()));
    (0..50).for_each(|seed| run(seed, FORMAT_1, None).and(run(seed, JOURNAL, lie)).unwrap());
}

/// Changes the body of the last record that `pick` likes, with a sound checksum, and returns what
/// the auditor and what verification then say.
fn planted(
    pick: impl Fn(&RawRecord) -> bool,
    edit: impl FnOnce(&mut Vec<u8>),
) -> (String, Vec<String>) {
    let mut daemon = Daemon::new(0, FORMAT_1, 4);
    for action in [accepted(&["a", "b", "c", "d", "e"]), Action::Close] {
        assert!(daemon.act(&action).unwrap());
    }
    let mut record = unstable::records(&daemon.disk).unwrap().into_iter().rfind(pick).unwrap();
    record.value.truncate(record.value.len() - 4);
    edit(&mut record.value);
    record.value = unstable::with_checksum(record.table, &record.key, &record.value).unwrap();
    unstable::put_record(&daemon.disk, record).unwrap();

    let finding = daemon.open().unwrap_err().to_string();
    (finding, daemon.store.unwrap().verify().unwrap().problems)
}

#[test]
fn a_lost_directory_entry() {
    let (finding, problems) =
        planted(|it| it.table == "directories", |page| page.truncate(page.len() - 19));
    assert!(finding.contains("was recorded, and its status is NotSeen"), "{finding}");
    assert_eq!(problems, ["directory 0 does not agree with its summary or its filter"]);
}

#[test]
fn a_filter_that_has_lost_its_bits() {
    let (finding, problems) =
        planted(|it| it.table == "directories" && it.key[8] == 1, |bits| bits[1..].fill(0));
    assert!(finding.contains("was recorded, and its status is NotSeen"), "{finding}");
    assert_eq!(problems.len(), 1);
}

#[test]
fn a_second_effect() {
    let (finding, _) = planted(|it| it.table == "rows", |row| *row.last_mut().unwrap() = b'a');
    assert_eq!(finding, "a has two effects");
}

#[test]
fn a_changed_result() {
    let (finding, _) =
        planted(|it| it.table == "log", |receipt| *receipt.iter_mut().nth_back(7).unwrap() = 9);
    assert_eq!(finding, "the receipt of e has changed");
}

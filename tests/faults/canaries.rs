//! Faults planted on purpose. If the auditor missed one, its silence elsewhere would mean nothing.

use counterfoil::unstable::{self, RawRecord};
use counterfoil::{CommitMode, Verdict};

use crate::daemon::{Action, Daemon, Request};
use crate::disk::{Fault, Lie};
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

fn accepted(keys: &[&str]) -> Action {
    Action::Send(keys.iter().map(|&key| Request::new(key, Verdict::Accepted)).collect())
}

/// A sync fails, the store is reopened and asked again, and then the power goes.
#[test]
fn a_cache_that_outlives_a_failed_sync() {
    let run = |seed, lie| {
        let mut daemon = Daemon::new(seed, CommitMode::OnePhase, 8);
        daemon.disk.world().lie = lie;
        daemon.act(&accepted(&["a"]))?;
        daemon.disk.arm(0, Fault::SyncError);
        assert!(!daemon.act(&accepted(&["b"]))?);
        daemon.act(&accepted(&["b"]))?;
        daemon.finish()
    };
    assert!((0..50).any(|seed| run(seed, Some(Lie::KeepsCacheAfterFailedSync)).is_err()));
    (0..50).for_each(|seed| run(seed, None).unwrap());
}

/// Changes the body of the last record that `pick` likes, with a sound checksum, and returns what
/// the auditor and what verification then say.
fn planted(
    pick: impl Fn(&RawRecord) -> bool,
    edit: impl FnOnce(&mut Vec<u8>),
) -> (String, Vec<String>) {
    let mut daemon = Daemon::new(0, CommitMode::OnePhase, 4);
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

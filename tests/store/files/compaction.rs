//! Compacting a real file, in place and by a rewrite.

use std::fs;
use std::path::Path;

use counterfoil::{
    Ages, Compaction, Error, FileProblem, ManualClock, Options, Overwrite, Store, unstable,
};

use super::{add, options, place, problem_with, tamper};
use crate::support::{DAY, PRESENT, STOCK, adjust, adjustment, assert_matches, files_in, numbered};

#[test]
fn compaction_shrinks_the_file_and_a_rewrite_leaves_no_dropped_detail() {
    let holds_detail =
        |path: &Path| fs::read(path).unwrap().windows(6).any(|bytes| bytes == b"secret");
    for how in [Compaction::Rewrite, Compaction::InPlace] {
        let ((directory, path), clock) = (place(), ManualClock::new(PRESENT));
        let options = Options::new().clock(clock.clone()).journal_bytes(64 << 10);
        let store = options.open(&path).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let operations = numbered("k", 2000).map(|key| {
            let noise = String::from_iter((0..1200).map(|_| random.alphanumeric()));
            adjustment(&key, 1).detail(("secret", noise))
        });
        store.execute_batch(operations, |_, tx| adjust(tx, 1)).unwrap();
        clock.advance(7 * DAY);
        store.sweep(Ages::ByStoreTime).unwrap();
        let before = fs::metadata(&path).unwrap().len();
        assert!(holds_detail(&path));

        store.compact(how).unwrap();
        assert!(fs::metadata(&path).unwrap().len() < before / 4);
        assert!(how == Compaction::InPlace || !holds_detail(&path));
        assert_eq!((add(&store, "k-7").unwrap(), add(&store, "new").unwrap()), (true, false));
        // The store's own thread has nothing to write after this.
        unstable::finish_upkeep(&store).and_then(|()| unstable::tick(&store)).unwrap();
        assert_matches!(problem_with(&path), FileProblem::Locked);

        drop(store);
        let store = options.verify_on_open(true).open(&path).unwrap();
        assert_eq!(store.snapshot().unwrap().get(STOCK, "bolt").unwrap(), Some(2001));
        assert_eq!(files_in(directory.path()), 1);
    }
}

#[test]
fn a_snapshot_goes_on_reading_after_a_rewrite() {
    let directory = tempfile::tempdir().unwrap();
    let (store, notes) =
        (Store::open(directory.path().join("store")).unwrap(), counterfoil::Table::new("notes"));
    let fill = |note: &str| {
        store.replace_table(notes, |rows| {
            Ok((0..5000_u32).try_for_each(|it| rows.put(it, &note.to_owned()))?)
        })
    };
    fill("old").and_then(|_| store.verify()).map(drop).unwrap();
    let snapshot = store.snapshot().unwrap();
    store.compact(Compaction::Rewrite).and_then(|()| fill("new")).unwrap();
    assert_eq!(
        snapshot.range(notes, ..).filter(|row| row.as_ref().unwrap().1.value == "old").count(),
        5000
    );
}

#[test]
fn compacting_in_place_waits_for_snapshots() {
    let store = Store::open_in_memory().unwrap();
    let snapshot = store.snapshot().unwrap();
    assert_matches!(store.compact(Compaction::InPlace), Err(Error::Busy));
    drop(snapshot);
    store.compact(Compaction::InPlace).unwrap();
    assert!(!add(&store, "a").unwrap());
}

#[test]
fn a_redb_table_of_somebody_elses_is_never_left_out_in_silence() {
    let (directory, path) = place();
    options().open(&path).unwrap().close().unwrap();
    tamper(&path, "theirs", |table| drop(table.insert(&b"k"[..], &b"v"[..]).unwrap()));

    let store = options().open(&path).unwrap();
    let backup = store.backup(directory.path().join("backup"), Overwrite::Never);
    for refused in [store.compact(Compaction::Rewrite), backup.map(drop)] {
        assert_matches!(refused, Err(Error::Invalid { reason, .. }) if reason.contains("a table \"theirs\""));
    }
    store.compact(Compaction::InPlace).and_then(|()| store.close()).unwrap();
    tamper(&path, "theirs", |table| {
        assert_eq!(table.remove(&b"k"[..]).unwrap().unwrap().value(), b"v")
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_rewrite_keeps_the_access_list_and_the_lock() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    const NAME: &str = "system.posix_acl_access";
    // The owner and user 0 may read and write, and the group and others may not.
    let list = hex::decode(
        "0200000001000600ffffffff020006000000000004000000ffffffff10000600ffffffff20000000ffffffff",
    )
    .unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store");
    let store = Store::open(&path).unwrap();
    setxattr(&path, NAME, &list, XattrFlags::empty()).unwrap();
    store.compact(counterfoil::Compaction::Rewrite).unwrap();

    let mut kept = [0; 100];
    let length = getxattr(&path, NAME, &mut kept[..]).unwrap();
    assert_eq!(kept[..length], list);
    assert!(matches!(
        Store::open(&path),
        Err(Error::UnusableFile { reason: FileProblem::Locked, .. })
    ));
}

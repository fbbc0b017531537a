//! Real files: creating, refusing and compacting them.

use std::fs;
use std::path::{Path, PathBuf};

use counterfoil::{
    Access, Ages, Compaction, Error, Format, ManualClock, Options, Outcome, Refusal, Result,
    Status, Store, unstable,
};
use tempfile::TempDir;

use crate::support::{DAY, PRESENT, STOCK, adjust, adjustment, assert_matches, id, numbered};

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.db");
    (directory, path)
}

fn add(store: &Store, key: &str) -> Result<bool> {
    Ok(store.execute(adjustment(key, 1), |tx| adjust(tx, 1))?.is_replay())
}

/// Options for a store that redb can open by itself.
fn plain() -> Options {
    Options::new().format(Format::V1)
}

/// Changes a closed store behind its back.
fn tamper(path: &Path, table: &str, edit: impl FnOnce(&mut redb::Table<'_, &[u8], &[u8]>)) {
    let database = redb::Database::create(path).unwrap();
    let transaction = database.begin_write().unwrap();
    edit(&mut transaction.open_table(redb::TableDefinition::new(table)).unwrap());
    transaction.commit().unwrap();
}

/// Requires the open to fail, to name the file and to leave every byte.
fn refusal(path: &Path) -> Refusal {
    let before = fs::read(path).unwrap();
    let error = Store::open(path).unwrap_err();
    assert!(error.to_string().contains("shop.db"), "{error}");
    assert!(fs::read(path).unwrap() == before);
    let Error::Refused { reason, .. } = error else { panic!("{error:?}") };
    reason
}

#[test]
#[cfg(unix)]
fn a_new_store_is_private_and_leaves_nothing_beside_it() {
    use std::os::unix::fs::PermissionsExt;
    let (directory, path) = place();
    fs::write(directory.path().join(".shop.db.12345678.draft"), "left by a killed process")
        .unwrap();
    let _store = Store::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn racing_creators_end_up_with_one_store() {
    let (directory, path) = place();
    let opened: Vec<_> = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| add(&Store::open(&path)?, "a")))
            .map(|it| it.join().unwrap())
            .into()
    });
    assert!(
        opened
            .iter()
            .all(|it| matches!(it, Ok(_) | Err(Error::Refused { reason: Refusal::Locked, .. }))),
        "{opened:?}"
    );
    let store = Store::open(&path).unwrap();
    let firsts = opened.into_iter().chain([add(&store, "a")]).filter(|it| matches!(it, Ok(false)));
    assert_eq!((firsts.count(), fs::read_dir(directory.path()).unwrap().count()), (1, 1));
}

#[test]
fn a_foreign_file_is_refused() {
    let (_directory, path) = place();
    for contents in ["", "red", "a shopping list\n"] {
        fs::write(&path, contents).unwrap();
        assert_matches!(refusal(&path), Refusal::NotAStore);
    }
    fs::remove_file(&path).unwrap();
    tamper(&path, "theirs", |table| drop(table.insert(&b"k"[..], &b"v"[..])));
    assert_matches!(refusal(&path), Refusal::NotAStore);
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let (_directory, path) = place();
    drop(plain().open(&path).unwrap());
    let header =
        unstable::with_checksum("counterfoil", b"header", b"\x01\0\0\0\x03 and who knows what")
            .unwrap();
    tamper(&path, "counterfoil", |table| drop(table.insert(&b"header"[..], &header[..])));
    assert_matches!(refusal(&path), Refusal::NewerFormat(3));
}

#[test]
fn a_locked_store_is_refused_until_it_is_closed() {
    let (_directory, path) = place();
    let store = Store::open(&path).unwrap();
    add(&store, "a").unwrap();
    assert_matches!(refusal(&path), Refusal::Locked);
    store.close().unwrap();
    assert_matches!(add(&store, "a"), Err(Error::Closed));
    assert!(add(&Store::open(&path).unwrap(), "a").unwrap());
}

#[test]
fn a_missing_store_is_created_only_if_that_is_allowed() {
    let (directory, path) = place();
    for access in [Access::Existing, Access::ReadOnly] {
        assert_matches!(
            Options::new().access(access).open(&path),
            Err(Error::Refused { reason: Refusal::Missing, .. })
        );
    }
    for unusable in [directory.path(), &path.join("nested.db")] {
        assert_matches!(Store::open(unusable), Err(Error::Refused { reason: Refusal::Io(_), .. }));
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

/// Twenty receipts: sixteen in two directories, and four in the tail.
fn twenty(path: &Path) {
    let store = unstable::with_directory_entries(plain(), 8).open(path).unwrap();
    numbered("k", 20).for_each(|key| assert!(!add(&store, &key).unwrap()));
}

#[test]
fn a_record_that_has_vanished_is_noticed_at_open() {
    let filter = [0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0];
    let lost: [(&str, &[u8], usize); 3] = [
        ("log", &17_u64.to_be_bytes(), 19),
        ("log", &3_u64.to_be_bytes(), 19),
        ("directories", &filter, 20),
    ];
    for (table, key, replays) in lost {
        let (_directory, path) = place();
        twenty(&path);
        tamper(&path, table, |table| assert!(table.remove(key).unwrap().is_some()));
        let store = Store::open(&path).unwrap();
        let answers = Vec::from_iter(numbered("k", 20).map(|key| add(&store, &key)));
        assert!(store.recovery().repair.is_some());
        assert!(answers.iter().all(|it| matches!(it, Ok(true) | Err(Error::Damaged(_)))));
        assert_eq!(answers.iter().flatten().count(), replays);
    }
}

#[test]
fn a_store_that_needs_a_salvage_is_refused() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "counterfoil", |table| {
        assert!(table.remove(&b"checkpoint"[..]).unwrap().is_some())
    });
    assert_matches!(refusal(&path), Refusal::Damaged(_));

    let (_directory, path) = place();
    twenty(&path);
    fs::OpenOptions::new().write(true).open(&path).unwrap().set_len(9000).unwrap();
    assert_matches!(refusal(&path), Refusal::Damaged(_));
}

#[test]
fn a_receipt_that_cannot_be_read_is_an_error_and_never_not_seen() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "log", |table| {
        assert!(table.insert(&3_u64.to_be_bytes()[..], &b"rubbish"[..]).unwrap().is_some())
    });
    let store = Store::open(&path).unwrap();
    assert_matches!(store.compact(Compaction::Rewrite), Err(Error::Damaged(_)));
    // The first of these has the store repaired, and the loss is noted for good.
    for _ in 0..2 {
        assert!(!store.verify().unwrap().is_sound());
        assert_matches!(add(&store, "k-3"), Err(Error::Damaged(_)));
        assert_matches!(store.status(&id("k-3")), Err(Error::Damaged(_)));
        assert!(add(&store, "k-12").unwrap());
        assert_eq!(store.snapshot().unwrap().get(STOCK, "bolt").unwrap(), Some(20));
        store.compact(Compaction::Rewrite).unwrap();
    }
}

#[test]
fn a_page_of_the_index_that_cannot_be_read_is_built_again() {
    let entries = &[0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0][..];
    for remove in [false, true] {
        let (_directory, path) = place();
        twenty(&path);
        tamper(&path, "directories", |table| {
            let was =
                if remove { table.remove(entries) } else { table.insert(entries, &b"rubbish"[..]) };
            assert!(was.unwrap().is_some());
        });
        let store = Store::open(&path).unwrap();
        assert_matches!(add(&store, "k-3"), Err(Error::Damaged(_)));
        assert!(!store.verify().unwrap().is_sound() && add(&store, "k-3").unwrap());
        assert!(store.counters().last_repair.is_some() && store.verify().unwrap().is_sound());
    }
}

#[test]
fn a_damaged_row_fails_the_operation_even_if_the_handler_ignores_it() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "rows", |table| {
        assert!(table.insert(&b"stock\0bolt\0"[..], &b"rubbish"[..]).unwrap().is_some())
    });
    let store = plain().open(&path).unwrap();
    let answer = store.execute(adjustment("new", 1), |tx| {
        Ok(counterfoil::Outcome::Accepted(tx.get(STOCK, "bolt").ok().flatten().unwrap_or(0)))
    });
    assert_matches!(answer, Err(Error::Damaged(_)));
    assert_matches!(store.status(&id("new")), Ok(Status::NotSeen { .. }));
    drop(store);
    assert_matches!(
        Options::new().verify_on_open(true).open(&path),
        Err(Error::Refused { reason: Refusal::Damaged(_), .. })
    );
}

#[test]
fn a_sweep_passes_over_a_damaged_receipt() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "log", |table| drop(table.insert(&3_u64.to_be_bytes()[..], &b"rubbish"[..])));
    let clock = ManualClock::new(std::time::SystemTime::now().into());
    let store = Options::new()
        .clock(clock.clone())
        .sweeping(counterfoil::Sweeping::Never)
        .open(&path)
        .unwrap();
    clock.advance(31 * DAY);
    let report = store.sweep(Ages::ByStoreTime).unwrap();
    assert_eq!((report.tombstoned, report.damaged), (19, 1));
    assert_matches!(add(&store, "k-3"), Err(Error::Damaged(_)));
}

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
        assert_matches!(refusal(&path), Refusal::Locked);

        drop(store);
        let store = options.verify_on_open(true).open(&path).unwrap();
        assert_eq!(store.snapshot().unwrap().get(STOCK, "bolt").unwrap(), Some(2001));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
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
fn a_sweep_passes_over_a_damaged_directory() {
    let (_directory, path) = place();
    twenty(&path);
    let entries = [0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0];
    tamper(&path, "directories", |table| drop(table.insert(&entries[..], &b"rubbish"[..])));
    let clock = ManualClock::new(std::time::SystemTime::now().into());
    let store = Options::new()
        .clock(clock.clone())
        .sweeping(counterfoil::Sweeping::Never)
        .open(&path)
        .unwrap();
    for retired in [21, 1] {
        add(&store, &format!("new-{retired}")).unwrap();
        clock.advance(31 * DAY);
        let report = store.sweep(Ages::ByStoreTime).unwrap();
        assert_eq!((report.tombstoned, report.damaged), (retired, 0));
    }
}

#[test]
fn a_redb_table_of_somebody_elses_is_never_left_out_in_silence() {
    const THEIRS: redb::TableDefinition<'_, u64, u64> = redb::TableDefinition::new("theirs");
    let directory = tempfile::tempdir().unwrap();
    let (path, options) =
        (directory.path().join("store"), Options::new().format(counterfoil::Format::V1));
    options.open(&path).unwrap().close().unwrap();
    let transaction = redb::Database::open(&path).unwrap().begin_write().unwrap();
    transaction.open_table(THEIRS).unwrap().insert(1, 2).unwrap();
    transaction.commit().unwrap();

    let store = options.open(&path).unwrap();
    let backup = store.backup(directory.path().join("backup"), counterfoil::Overwrite::Never);
    for refused in [store.compact(counterfoil::Compaction::Rewrite), backup.map(drop)] {
        assert!(refused.unwrap_err().to_string().contains("a table \"theirs\""));
    }
    store.compact(counterfoil::Compaction::InPlace).and_then(|()| store.close()).unwrap();
    assert!(options.upgrade(&path).is_err());
    let transaction = redb::Database::open(&path).unwrap().begin_write().unwrap();
    assert_eq!(transaction.open_table(THEIRS).unwrap().remove(1).unwrap().unwrap().value(), 2);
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
    assert!(matches!(Store::open(&path), Err(Error::Refused { reason: Refusal::Locked, .. })));
}

#[test]
fn a_running_store_repairs_its_real_file_once_no_reader_has_it() {
    for format in [Format::V1, Format::V2] {
        let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
        let path = directory.path().join("store");
        let options = Options::new().format(format).clock(clock.clone()).shared_readers(true);
        drop(options.open(&path).unwrap());
        let damaged =
            unstable::RawRecord { table: "rows", key: b"gone\0".to_vec(), value: vec![1; 9] };
        unstable::put_record(&unstable::file_volume(&path).unwrap(), damaged).unwrap();

        let store = options.open(&path).unwrap();
        let reader = options.access(Access::ReadOnly).open(&path).unwrap();
        let repairs_after = |key| {
            clock.advance(DAY);
            store.execute(adjustment(key, 1), |_| Ok(Outcome::Accepted(0))).unwrap();
            store.counters().recoveries
        };
        assert!(!store.verify().unwrap().is_sound());
        assert_eq!(repairs_after("a"), 0);
        drop(reader);
        assert_eq!((repairs_after("b"), store.lost_rows().unwrap().len()), (1, 1), "{format:?}");
    }
}

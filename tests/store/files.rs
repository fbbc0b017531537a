//! Real files: creating, refusing and compacting them.

use std::fs;
use std::path::{Path, PathBuf};

use counterfoil::{
    Access, Ages, Compaction, Error, FileProblem, LostIds, ManualClock, Options, Outcome,
    Overwrite, RawBytes, Result, Status, Store, unstable,
};
use tempfile::TempDir;

use crate::support::{
    DAY, PRESENT, STOCK, adjust, adjustment, assert_matches, files_in, id, numbered,
    tamper_with_plain,
};

const BLOCK_BYTES: usize = 4096;
const JOURNAL_BYTES: usize = 256 << 10;
const REDB_HEADER_BYTES: usize = 320;

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.db");
    (directory, path)
}

fn add(store: &Store, key: &str) -> Result<bool> {
    Ok(store.execute(adjustment(key, 1), |tx| adjust(tx, 1))?.is_replay())
}

fn options() -> Options {
    Options::new().journal_bytes(JOURNAL_BYTES as u64)
}

/// Changes one copy of the superblock, and gives it the checksum that `docs/format.md` describes.
fn edit_superblock(file: &mut [u8], copy: usize, edit: impl FnOnce(&mut [u8])) {
    let (sector, checksum) = file[copy * BLOCK_BYTES..][..512].split_at_mut(504);
    edit(sector);
    checksum.copy_from_slice(&twox_hash::XxHash3_64::oneshot(sector).to_le_bytes());
}

/// Changes a closed store behind its back. redb is given its header and its pages as a plain file, and what it
/// makes of them is put back.
fn tamper(path: &Path, table: &str, edit: impl FnOnce(&mut redb::Table<'_, &[u8], &[u8]>)) {
    let (mut file, pages) = (fs::read(path).unwrap(), 2 * BLOCK_BYTES + JOURNAL_BYTES);
    let start = file.windows(5).position(|bytes| bytes == b"redb\x1a").unwrap();
    let header = start..start + REDB_HEADER_BYTES;
    let mut plain = file[header.clone()].to_vec();
    plain.resize(BLOCK_BYTES, 0);
    plain.extend(file.drain(pages..));
    fs::write(path, plain).unwrap();

    tamper_with_plain(path, table, edit);
    let plain = fs::read(path).unwrap();
    for copy in 0..2 {
        edit_superblock(&mut file, copy, |sector| {
            sector[header.clone()].copy_from_slice(&plain[..REDB_HEADER_BYTES])
        });
    }
    fs::write(path, [&file, &plain[BLOCK_BYTES..]].concat()).unwrap();
}

/// Requires the open to fail, to name the file and to leave every byte.
fn refusal(path: &Path) -> FileProblem {
    let before = fs::read(path).unwrap();
    let error = Store::open(path).unwrap_err();
    assert!(error.to_string().contains("shop.db"), "{error}");
    assert!(fs::read(path).unwrap() == before);
    let Error::UnusableFile { reason, .. } = error else { panic!("{error:?}") };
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
    assert_eq!(files_in(directory.path()), 1);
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
        opened.iter().all(|it| matches!(
            it,
            Ok(_) | Err(Error::UnusableFile { reason: FileProblem::Locked, .. })
        )),
        "{opened:?}"
    );
    let store = Store::open(&path).unwrap();
    let firsts = opened.into_iter().chain([add(&store, "a")]).filter(|it| matches!(it, Ok(false)));
    assert_eq!((firsts.count(), files_in(directory.path())), (1, 1));
}

#[test]
fn a_foreign_file_is_refused() {
    let (_directory, path) = place();
    for contents in ["", "red", "a shopping list\n"] {
        fs::write(&path, contents).unwrap();
        assert_matches!(refusal(&path), FileProblem::NotAStore);
    }
    fs::remove_file(&path).unwrap();
    tamper_with_plain(&path, "theirs", |table| drop(table.insert(&b"k"[..], &b"v"[..])));
    assert_matches!(refusal(&path), FileProblem::NotAStore);
}

/// Requires every way into the file to name its version, and to leave every byte.
fn assert_is_refused_as_format_4(path: &Path) {
    let (before, to) = (fs::read(path).unwrap(), path.with_extension("new"));
    let answers = [
        ("open", Store::open(path).map(drop)),
        ("read-only", Options::new().access(Access::ReadOnly).open(path).map(drop)),
        ("upgrade", Options::new().upgrade(path).map(drop)),
        ("verify", Options::new().verify(path).map(drop)),
        ("restore", Options::new().restore(path, &to, Overwrite::Never).map(drop)),
        ("salvage", Options::new().salvage(path, &to, Overwrite::Never, LostIds::Accept).map(drop)),
    ];
    for answer in answers {
        assert_matches!(
            answer,
            (_, Err(Error::UnusableFile { reason: FileProblem::NewerFormat(4), .. }))
        );
    }
    assert!(fs::read(path).unwrap() == before);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_superblock_of_a_newer_format_is_refused_by_its_version() {
    // A power cut may leave the newer version in either copy alone.
    for copies in [&[0, 1][..], &[0], &[1]] {
        let (_directory, path) = place();
        add(&options().open(&path).unwrap(), "a").unwrap();
        let mut file = fs::read(&path).unwrap();
        for &copy in copies {
            edit_superblock(&mut file, copy, |sector| {
                sector[16..20].copy_from_slice(&[0, 0, 0, 4])
            });
        }
        fs::write(&path, file).unwrap();
        assert_is_refused_as_format_4(&path);
    }
}

#[test]
fn a_plain_redb_file_of_a_newer_format_is_refused_by_its_version() {
    let (_directory, path) = place();
    fs::write(&path, include_bytes!("../fixtures/format-1/closed.redb")).unwrap();
    let header =
        unstable::with_checksum("counterfoil", b"header", b"\x01\0\0\0\x04 and who knows what")
            .unwrap();
    tamper_with_plain(&path, "counterfoil", |table| {
        assert!(table.insert(&b"header"[..], &header[..]).unwrap().is_some())
    });
    assert_is_refused_as_format_4(&path);
}

#[test]
fn a_store_without_a_journal_cannot_be_asked_for() {
    let ((directory, path), options) = (place(), Options::new().journal_bytes(0));
    assert_matches!(options.open(&path), Err(Error::Invalid { what: "journal size", .. }));
    assert_matches!(options.open_in_memory(), Err(Error::Invalid { what: "journal size", .. }));
    assert_eq!(files_in(directory.path()), 0);

    let old = include_bytes!("../fixtures/format-1/closed.redb");
    fs::write(&path, old).unwrap();
    let to = path.with_extension("new");
    let answers = [
        options.open(&path).map(drop),
        options.upgrade(&path).map(drop),
        options.restore(&path, &to, Overwrite::Never).map(drop),
        options.salvage(&path, &to, Overwrite::Never, LostIds::Refuse).map(drop),
    ];
    for answer in answers {
        assert_matches!(answer, Err(Error::Invalid { what: "journal size", .. }));
    }
    assert!(fs::read(&path).unwrap() == old);
    assert_eq!(files_in(directory.path()), 1);
}

#[test]
fn a_locked_store_is_refused_until_it_is_closed() {
    let (_directory, path) = place();
    let store = Store::open(&path).unwrap();
    add(&store, "a").unwrap();
    assert_matches!(refusal(&path), FileProblem::Locked);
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
            Err(Error::UnusableFile { reason: FileProblem::Missing, .. })
        );
    }
    for unusable in [directory.path(), &path.join("nested.db")] {
        assert_matches!(
            Store::open(unusable),
            Err(Error::UnusableFile { reason: FileProblem::Io(_), .. })
        );
    }
    assert_eq!(files_in(directory.path()), 0);
}

/// Twenty receipts: sixteen in two directories, and four in the tail.
fn twenty(path: &Path) {
    // A detail of this size gives each receipt a block to itself.
    twenty_with_details(path, 70_000);
}

fn twenty_with_details(path: &Path, detail_bytes: usize) {
    let store = unstable::with_directory_entries(options(), 8).open(path).unwrap();
    let (mut random, mut noise) = (fastrand::Rng::with_seed(1), vec![0; detail_bytes]);
    for key in numbered("k", 20) {
        random.fill(&mut noise);
        let operation = adjustment(&key, 1).detail(RawBytes(noise.clone()));
        assert!(!store.execute(operation, |tx| adjust(tx, 1)).unwrap().is_replay());
    }
}

/// The key of the block that has the receipt at this position, and no other.
fn block_of(position: u64) -> Vec<u8> {
    [&position.to_be_bytes()[..], &position.to_be_bytes(), &[0, 1]].concat()
}

#[test]
fn a_record_that_has_vanished_is_noticed_and_its_id_never_runs_again() {
    let (summary, routes) = (vec![0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0], vec![0]);
    // An open reads the ids of the tail and the first summaries. A receipt is missed once its id is
    // looked up, and without a list of runs the segments are simply routed again.
    let lost = [
        ("log", block_of(17), false, 19),
        ("log", block_of(3), false, 19),
        ("counterfoil.tail", 17_u64.to_be_bytes().to_vec(), true, 20),
        ("directories", summary, true, 20),
        ("counterfoil.routes", routes, false, 20),
    ];
    for (table, key, is_noticed_at_open, replays) in lost {
        let (_directory, path) = place();
        twenty(&path);
        tamper(&path, table, |table| assert!(table.remove(&key[..]).unwrap().is_some()));
        let store = Store::open(&path).unwrap();
        let is_repaired =
            store.recovery().repair.is_some() || store.counters().last_repair.is_some();
        assert_eq!(is_repaired, is_noticed_at_open, "{key:?}");
        let answers = Vec::from_iter(numbered("k", 20).map(|key| add(&store, &key)));
        assert!(answers.iter().all(|answer| matches!(answer, Ok(true) | Err(Error::Damaged(_)))));
        assert_eq!(answers.iter().flatten().count(), replays);
        assert_eq!(store.verify().unwrap().is_sound(), replays == 20);
    }
}

#[test]
fn a_store_that_has_lost_its_own_records_is_rebuilt_and_refuses_what_may_have_run() {
    for is_cut_short in [false, true] {
        let (directory, path) = place();
        twenty(&path);
        if is_cut_short {
            fs::OpenOptions::new().write(true).open(&path).unwrap().set_len(9000).unwrap();
        } else {
            tamper(&path, "counterfoil", |table| {
                assert!(table.remove(&b"checkpoint"[..]).unwrap().is_some())
            });
        }
        let store = Store::open(&path).unwrap();
        assert_eq!(add(&store, "k-3").ok(), (!is_cut_short).then_some(true));
        assert_matches!(add(&store, "unseen"), Err(Error::Damaged(why)) if why.contains("without trace"));
        let loss = store.health().loss.unwrap().to_string();
        assert!(
            loss.contains("is refused unless it is dated")
                && loss.contains("rows are lost") == is_cut_short,
            "{loss}"
        );
        let new = adjustment(&store.generate_key().unwrap(), 1);
        assert!(
            !store.execute(new, |_| Ok(counterfoil::Outcome::Accepted(0))).unwrap().is_replay()
        );
        store.accept_loss().unwrap();
        assert!(!add(&store, "unseen").unwrap());
        assert_eq!(files_in(directory.path()), 1);
    }
}

#[test]
fn a_file_that_a_newer_redb_has_written_is_refused_and_keeps_every_byte() {
    let (_directory, path) = place();
    twenty(&path);
    let mut file = fs::read(&path).unwrap();
    let header = file.windows(5).position(|bytes| bytes == b"redb\x1a").unwrap();
    (0..2).for_each(|copy| edit_superblock(&mut file, copy, |sector| sector[header + 64] = 4));
    fs::write(&path, file).unwrap();
    assert_matches!(refusal(&path), FileProblem::NewerFormat(4));
}

#[test]
fn an_archive_that_holds_a_store_is_not_taken_for_a_damaged_one() {
    let (_directory, path) = place();
    twenty(&path);
    fs::write(&path, [vec![b'x'; BLOCK_BYTES * 3], fs::read(&path).unwrap()].concat()).unwrap();
    assert_matches!(refusal(&path), FileProblem::NotAStore);
}

#[test]
#[cfg(unix)]
fn a_store_is_created_where_a_dangling_link_leads() {
    let (directory, path) = place();
    fs::create_dir(directory.path().join("data")).unwrap();
    std::os::unix::fs::symlink("data/real.db", &path).unwrap();
    assert_eq!([(); 2].map(|()| add(&Store::open(&path).unwrap(), "a").unwrap()), [false, true]);
    assert!(path.is_symlink() && directory.path().join("data/real.db").is_file());
}

#[test]
fn a_receipt_that_cannot_be_read_is_an_error_and_never_not_seen() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "log", |table| {
        assert!(table.insert(&block_of(3)[..], &b"rubbish"[..]).unwrap().is_some())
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
        // Its route leads straight to the receipt.
        assert!(add(&store, "k-3").unwrap());
        assert!(!store.verify().unwrap().is_sound() && add(&store, "k-3").unwrap());
        assert!(store.verify().unwrap().is_sound() && store.counters().last_repair.is_some());
    }
}

#[test]
fn a_damaged_row_fails_the_operation_even_if_the_handler_ignores_it() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "rows", |table| {
        assert!(table.insert(&b"stock\0bolt\0"[..], &b"rubbish"[..]).unwrap().is_some())
    });
    let store = options().open(&path).unwrap();
    let answer = store.execute(adjustment("new", 1), |tx| {
        Ok(counterfoil::Outcome::Accepted(tx.get(STOCK, "bolt").ok().flatten().unwrap_or(0)))
    });
    assert_matches!(answer, Err(Error::Damaged(_)));
    assert_matches!(store.status(&id("new")), Ok(Status::NotSeen { .. }));
    drop(store);
    assert_matches!(
        Options::new().verify_on_open(true).open(&path),
        Err(Error::UnusableFile { reason: FileProblem::Damaged(_), .. })
    );
}

/// Opens a store, and sweeps it once all its receipts are due. Returns how many were retired and how many damaged.
fn sweep_all(path: &Path) -> (Store, (u64, u64)) {
    let clock = ManualClock::new(std::time::SystemTime::now().into());
    let options = Options::new().clock(clock.clone()).sweeping(counterfoil::Sweeping::Never);
    let store = options.open(path).unwrap();
    clock.advance(31 * DAY);
    let report = store.sweep(Ages::ByStoreTime).unwrap();
    (store, (report.tombstoned, report.damaged))
}

#[test]
fn a_sweep_passes_over_a_damaged_receipt() {
    let (_directory, path) = place();
    // These fit in one step of the sweep, so no repair comes between two.
    twenty_with_details(&path, 0);
    let (key, value) = (3_u64.to_be_bytes().to_vec(), b"rubbish".to_vec());
    let damaged = unstable::RawRecord { table: "log", key, value };
    unstable::put_record(&unstable::file_volume(&path).unwrap(), damaged).unwrap();
    let (store, counts) = sweep_all(&path);
    assert_eq!(counts, (19, 1));
    assert_matches!(add(&store, "k-3"), Err(Error::Damaged(_)));
}

#[test]
fn a_long_sweep_has_a_damaged_block_repaired_between_its_steps_and_retires_its_id() {
    let (_directory, path) = place();
    twenty(&path);
    tamper(&path, "log", |table| {
        assert!(table.insert(&block_of(3)[..], &b"rubbish"[..]).unwrap().is_some())
    });
    let (store, counts) = sweep_all(&path);
    assert_eq!((counts, store.counters().last_repair.unwrap().lost_receipts), ((20, 1), 1));
    assert_matches!(add(&store, "k-3"), Err(Error::Expired));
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
        // The store's own thread has nothing to write after this.
        unstable::finish_upkeep(&store).and_then(|()| unstable::tick(&store)).unwrap();
        assert_matches!(refusal(&path), FileProblem::Locked);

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

#[test]
fn a_running_store_repairs_its_real_file_once_no_reader_has_it() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
    let path = directory.path().join("store");
    let options = Options::new().clock(clock.clone());
    drop(options.open(&path).unwrap());
    let damaged = unstable::RawRecord { table: "rows", key: b"gone\0".to_vec(), value: vec![1; 9] };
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
    assert_eq!((repairs_after("b"), store.lost_rows().unwrap().len()), (1, 1));
}

//! Records of a real file that have been damaged or have vanished.

use std::fs;
use std::path::Path;

use counterfoil::{
    Access, Ages, Compaction, Error, FileProblem, ManualClock, Options, Outcome, Status, Store,
    unstable,
};

use super::{add, options, place, tamper, twenty, twenty_with_details};
use crate::support::{DAY, PRESENT, STOCK, adjustment, assert_matches, files_in, id, numbered};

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

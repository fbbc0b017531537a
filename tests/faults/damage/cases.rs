//! One piece of damage at a time, and just what follows from it.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;

use counterfoil::testing::Fault;
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Access, Ages, Condition, DatedKeys, Effect, Error, Failure, Operation, Outcome, Relay, Status,
    Store, Verdict,
};

use super::harm::used_pages;
use super::large::{RECEIPTS, STOCK, file, key, options, send};
use super::original::{Left, Original};
use super::{open, salvage};
use crate::auditor::id;
use crate::daemon::{HOUR, Request, START, dated_key};
use crate::machine::disk_holding;
use crate::old_file::{self, OldFile};
use crate::ring::{BLOCK, place_of_commit};

/// The pages outside the default journal in which `text` occurs.
fn pages_with(bytes: &[u8], text: &[u8]) -> Vec<usize> {
    let has_text = |&at: &usize| bytes[at..at + BLOCK].windows(text.len()).any(|it| it == text);
    let is_leaf = |&at: &usize| bytes[at..at + 2] == [1, 0];
    Vec::from_iter(used_pages(bytes).into_iter().filter(is_leaf).filter(has_text))
}

fn harmed(bytes: &[u8], text: &[u8], harm: impl Fn(&mut [u8])) -> Vec<u8> {
    let (mut harmed, pages) = (bytes.to_vec(), pages_with(bytes, text));
    assert!(!pages.is_empty());
    pages.into_iter().for_each(|at| harm(&mut harmed[at..at + BLOCK]));
    harmed
}

/// Damages the page of one receipt, which its fingerprint shows even in a block.
fn at_receipt(number: u64, harm: impl Fn(&mut [u8])) -> Vec<u8> {
    let (store, _) = open(&options().0, file()).unwrap();
    let fingerprint = send(&store, number..number + 1).remove(0).unwrap().receipt().fingerprint();
    harmed(file(), &fingerprint.as_bytes()[8..24], harm)
}

fn zero(page: &mut [u8]) {
    page.fill(0);
}

/// How many of these retries are replayed, fail as damaged, and are expired. None may run.
fn retry(store: &Store, numbers: std::ops::Range<u64>) -> [usize; 3] {
    let mut counts = [0; 3];
    for (answer, number) in send(store, numbers.clone()).into_iter().zip(numbers) {
        counts[match answer {
            Ok(reply) if reply.is_replay() && reply.outcome() == &Outcome::Accepted(number) => 0,
            Err(Error::Damaged(_)) => 1,
            Err(Error::Expired) => 2,
            other => panic!("{number} got {other:?}"),
        }] += 1;
    }
    counts
}

fn takes_work(store: &Store, first: u64) -> bool {
    send(store, first..first + 1000).iter().all(|it| it.as_ref().is_ok_and(|it| !it.is_replay()))
}

#[test]
fn one_flipped_bit_is_put_right_even_after_more_commits_and_a_kill() {
    let (options, bytes) = (options().0, at_receipt(5000, |page| page[2000] ^= 8));
    let (reader, volume) = open(&options.clone().access(Access::ReadOnly), &bytes).unwrap();
    assert!(reader.verify().unwrap().problems[0].ends_with("of the log table has a flipped bit"));
    drop((reader, volume));

    let (store, volume) = open(&options, &bytes).unwrap();
    (0..3).for_each(|commit| assert!(takes_work(&store, RECEIPTS + 1000 * commit)));
    let (store, _) = open(&options, &volume.bytes()).unwrap();
    assert_eq!(retry(&store, 4900..5100), [200, 0, 0]);
    assert!(store.verify().unwrap().is_sound());
}

#[test]
fn a_lost_page_fails_its_own_ids_until_they_have_aged_out() {
    let (options, clock) = options();
    let (store, volume) = open(&options, &at_receipt(5000, zero)).unwrap();
    store
        .update_policy(|it| it.with_disk_budget(Some(volume.bytes().len() as u64 * 5 / 4)))
        .unwrap();
    assert!(takes_work(&store, RECEIPTS));
    let (store, _) = open(&options, &volume.bytes()).unwrap();

    let [replayed, damaged, expired] = retry(&store, 4800..5200);
    assert!((1..=64).contains(&damaged) && (replayed, expired) == (400 - damaged, 0), "{damaged}");
    assert_eq!(
        store.verify().unwrap().problems,
        [format!("{damaged} receipts are lost, and their retries fail until they have aged out")]
    );
    assert_eq!(
        store.snapshot().unwrap().history("fleet", 4800.into(), 400 - damaged).unwrap().lost,
        damaged as u64
    );

    clock.advance(31 * 24 * HOUR);
    store.sweep(Ages::ByStoreTime).unwrap();
    assert_eq!(store.stats().unwrap().tombstones.count, RECEIPTS + 1000);
    assert_eq!(retry(&store, 4800..5200), [0, 0, 400]);
    assert!(store.verify().unwrap().is_sound());
}

#[test]
fn a_sweep_that_is_the_first_to_meet_a_lost_page_passes_it() {
    let (options, clock) = options();
    let (store, _) = open(&options, &at_receipt(5000, zero)).unwrap();
    clock.advance(31 * 24 * HOUR);
    assert_eq!(store.sweep(Ages::ByStoreTime).unwrap().tombstoned, RECEIPTS);
    assert!(
        store.counters().last_repair.unwrap().damage[0].contains("of the log table is damaged")
    );
    assert!(store.verify().unwrap().is_sound());
}

#[test]
fn the_receipts_under_a_lost_branch_come_back() {
    let (options, mut bytes) = (options().0, file().to_vec());
    // A branch of the log has keys that start as small numbers do, and many of them.
    let is_of_the_log = |&at: &usize| {
        let (page, keys) = (&bytes[at..at + BLOCK], usize::from(bytes[at + 2]));
        page[..2] == [2, 0]
            && keys > 30
            && page.get(32 + 28 * keys..38 + 28 * keys) == Some(&[0; 6])
            && page[38 + 28 * keys] > 0
    };
    let branches = Vec::from_iter(used_pages(&bytes).into_iter().filter(is_of_the_log));
    branches.iter().for_each(|&at| zero(&mut bytes[at..at + BLOCK]));

    let (report, volume) = salvage(&options, &bytes).unwrap();
    assert!(report.damage.iter().any(|it| it.contains("log table")), "{report:?}");
    assert_eq!((report.lost_receipts, report.new_epoch), (0, None));
    for bytes in [volume.bytes(), bytes] {
        let (store, _) = open(&options, &bytes).unwrap();
        assert!((0..20).all(|it| retry(&store, it * 5000..it * 5000 + 300) == [300, 0, 0]));
        let found = store.verify().unwrap();
        assert_eq!((found.receipts, found.problems), (RECEIPTS, vec![]));
    }
}

#[test]
fn a_lost_page_of_the_tail_leaves_new_ids_in_doubt_only_if_its_second_trace_is_lost_too() {
    let (store, _) = open(&options().0, &at_receipt(RECEIPTS - 1, zero)).unwrap();
    assert!(
        store.recovery().repair.as_ref().unwrap().untraced_ids.is_none()
            && takes_work(&store, RECEIPTS)
    );
    assert_eq!(retry(&store, RECEIPTS - 1..RECEIPTS), [0, 1, 0]);

    let records = unstable::records(&MemoryVolume::holding(file().to_vec())).unwrap();
    let last_ids = records.iter().rfind(|record| record.table == "counterfoil.tail").unwrap();
    let bytes = harmed(&at_receipt(RECEIPTS - 100, zero), &last_ids.value[100..130], zero);
    let options = options().0;
    let (store, volume) =
        open(&options.clone().update_policy(|it| it.with_dated_keys(DatedKeys::On)), &bytes)
            .unwrap();
    let ids = store.recovery().repair.as_ref().unwrap().untraced_ids.unwrap();
    assert!((1..64).contains(&ids.count) && ids.since == Some(START));
    assert_eq!(retry(&store, RECEIPTS..RECEIPTS + 10), [0, 10, 0]);
    assert!(matches!(store.status(&id("unseen")), Err(Error::Damaged(_))));
    let later = Request::new(store.generate_key().unwrap(), Verdict::Rejected);
    store.execute(later.operation(), |tx| later.handle(tx)).unwrap();

    let epoch = store.snapshot().unwrap().epoch();
    assert_eq!(store.recovery().repair.as_ref().unwrap().new_epoch, Some(epoch));
    store.close().unwrap();
    let (store, _) = open(&options, &volume.bytes()).unwrap();
    let health = store.health();
    assert_eq!(health.condition, Condition::Limited);
    assert_eq!(health.loss.as_ref().unwrap().untraced_ids, Some(ids));
    assert_eq!(store.accept_loss().unwrap(), health.loss);
    assert_eq!(
        (store.health().condition, store.accept_loss().unwrap()),
        (Condition::Running, None)
    );
    assert!(takes_work(&store, RECEIPTS));
    assert_eq!(store.status(&id(&dated_key(START, 1))).unwrap(), Status::Expired);
}

#[test]
fn tombstones_on_a_lost_page_stay_expired_by_their_filter() {
    let (options, clock) = options();
    let (store, volume) = open(&options, file()).unwrap();
    clock.advance(31 * 24 * HOUR);
    store.sweep(Ages::ByStoreTime).unwrap();
    store.compact(counterfoil::Compaction::Rewrite).and_then(|()| store.close()).unwrap();
    let records = unstable::records(&volume).unwrap();
    let page =
        records.iter().filter(|it| it.table == "directories" && it.key[8] == 2).nth(7).unwrap();

    let (store, volume) =
        open(&options, &harmed(&volume.bytes(), &page.value[100..130], zero)).unwrap();
    assert!((0..10).all(|it| retry(&store, it * 3000..it * 3000 + 3000) == [0, 0, 3000]));
    assert!(store.counters().last_repair.is_some() && takes_work(&store, RECEIPTS));
    store.compact(counterfoil::Compaction::Rewrite).unwrap();
    let (store, _) = open(&options.verify_on_open(true), &volume.bytes()).unwrap();
    assert!((0..10).all(|it| retry(&store, it * 3000..it * 3000 + 3000) == [0, 0, 3000]));
}

#[test]
fn lost_rows_read_as_damaged_until_they_are_cleared() {
    let row = [b"stock\0", &500_u64.to_be_bytes()[..]].concat();
    let (report, volume) = salvage(&options().0, &harmed(file(), &row, zero)).unwrap();
    let (store, _) = open(&options().0, &volume.bytes()).unwrap();
    let [lost] = &store.lost_rows().unwrap()[..] else { panic!("{report:?}") };
    assert!(
        report.lost_rows == [lost.clone()]
            && lost.contains(STOCK, 500)
            && lost.touches(STOCK)
            && report.new_epoch.is_some()
    );

    let snapshot = store.snapshot().unwrap();
    for number in 0..1000 {
        match snapshot.get(STOCK, number) {
            Err(Error::Damaged(_)) => assert!(lost.contains(STOCK, number)),
            row => assert_eq!(row.unwrap(), Some(RECEIPTS - 1000 + number)),
        }
    }
    assert!(matches!(snapshot.range(STOCK, ..).last(), Some(Err(Error::Damaged(_)))));
    assert!(matches!(snapshot.range(STOCK, ..).rev().last(), Some(Err(Error::Damaged(_)))));
    assert_eq!(snapshot.range(STOCK, 900..).map(Result::unwrap).count(), 100);

    send(&store, RECEIPTS + 500..RECEIPTS + 501).remove(0).unwrap();
    assert_eq!(store.snapshot().unwrap().get(STOCK, 500).unwrap(), Some(RECEIPTS + 500));
    store.clear_lost_rows(lost).unwrap();
    assert!(
        (800..1000)
            .contains(&store.snapshot().unwrap().range(STOCK, ..).map(Result::unwrap).count())
    );
}

#[test]
fn a_lost_effect_holds_up_nothing_and_stays_until_the_loss_is_accepted() {
    let (options, volume) = (options().0, MemoryVolume::default());
    let store = unstable::open_on(&options, volume.clone()).unwrap();
    for (number, (lane, letter)) in (0..).zip([("a", b'x'), ("a", b'y'), ("b", b'z')]) {
        let emit = |tx: &mut counterfoil::Transaction<'_>| {
            Ok(Outcome::Accepted(tx.emit(lane, [letter; 3000]).map(drop)?))
        };
        store.execute(Operation::new(id(&key(number)), "emit", ()), emit).unwrap();
    }
    store.close().unwrap();
    let (store, _) =
        open(&options, &harmed(&volume.bytes(), &[b'x'; 100], |page| page[1000..1100].fill(7)))
            .unwrap();
    let (sender, delivered) = channel();
    let relay = Relay::new(&store)
        .spawn(move |it: &Effect| sender.send(it.body()[0]).map_err(Failure::unreachable))
        .unwrap();
    assert_eq!(BTreeSet::from_iter(delivered.iter().take(2)), BTreeSet::from(*b"yz"));
    relay.stop().unwrap();

    let lost = store.lanes().unwrap().next().unwrap().unwrap();
    assert!(lost.is_lost() && lost.parked().is_some() && lost.operation().key() == key(0));
    assert!(
        matches!(store.retry_effect(&lost), Err(Error::Damaged(_)))
            && delivered.try_recv().is_err()
    );
    store.backup(tempfile::tempdir().unwrap().path().join("backup"), Default::default()).unwrap();
    store.accept_loss().unwrap();
    assert_eq!(store.effect_count().unwrap(), 0);
}

#[test]
fn a_file_without_its_start_is_rebuilt() {
    let (options, mut bytes) = (options().0, file().to_vec());
    zero(&mut bytes[..2 * BLOCK]);
    let (store, _) = open(&options, &bytes).unwrap();
    assert_eq!(store.health().loss, None);
    let found = store.verify().unwrap();
    assert_eq!((found.receipts, found.rows), (RECEIPTS, 1000));
}

#[test]
fn nothing_past_a_hole_in_the_journal_is_applied_and_none_of_it_runs_again() {
    let (options, volume) = (options().0, MemoryVolume::default());
    let store = unstable::open_on(&options, volume.clone()).unwrap();
    (0..5).for_each(|number| assert!(send(&store, number..number + 1)[0].is_ok()));
    let (mut bytes, epoch) = (volume.bytes(), store.snapshot().unwrap().epoch());
    // The second of these is still read from its successor.
    [2, 3].into_iter().for_each(|commit| zero(&mut bytes[place_of_commit(commit, 1024)]));
    let (store, _) = open(&options, &bytes).unwrap();
    assert_eq!((retry(&store, 0..2), retry(&store, 2..6)), ([2, 0, 0], [0, 4, 0]));
    assert_ne!(store.snapshot().unwrap().epoch(), epoch);
    let new = Request::new(store.generate_key().unwrap(), Verdict::Rejected);
    assert!(!store.execute(new.operation(), |tx| new.handle(tx)).unwrap().is_replay());

    let (report, volume) = salvage(&options, &bytes).unwrap();
    assert_eq!(
        (report.untraced_ids.unwrap().count, report.lost_receipts, report.lost_rows.len()),
        (1, 2, 2)
    );
    let (store, _) = open(&options, &volume.bytes()).unwrap();
    assert_eq!((retry(&store, 0..2), retry(&store, 3..5)), ([2, 0, 0], [0, 0, 2]));
    assert!(matches!(store.snapshot().unwrap().get(STOCK, 4), Err(Error::Damaged(_))));
}

#[test]
fn verification_finds_what_opening_does_in_any_page() {
    let (original, directory) =
        (Original::new(0, Left::Closed).unwrap(), tempfile::tempdir().unwrap());
    let old = OldFile::CLOSED.map(|old| (old.name, old_file::options().0, old.bytes()));
    let current = ("the current format", original.options().0, original.bytes);
    for (name, options, sound) in old.into_iter().chain([current]) {
        let (path, mut noticed) = (directory.path().join("store"), 0);
        for at in used_pages(&sound) {
            let mut bytes = sound.clone();
            bytes[at + 40..at + 48].iter_mut().for_each(|byte| *byte ^= 0x55);
            std::fs::write(&path, &bytes).unwrap();
            let found = options.verify(&path).unwrap();
            assert!(std::fs::read(&path).unwrap() == bytes);
            if !open(&options, &bytes).is_ok_and(|(store, _)| store.recovery().repair.is_none()) {
                assert!(!found.is_sound(), "{name} at {at}");
                noticed += 1;
            }
        }
        assert!(noticed >= 10, "{name}: {noticed}");
    }
}

/// The power goes at every call of a repair, and of a salvage at open.
#[test]
fn a_repair_or_a_salvage_that_is_cut_short_is_done_again() {
    let original = Original::new(0, Left::Closed).unwrap();
    for needs_salvage in [false, true] {
        let mut bytes = harmed(
            &harmed(&original.bytes, b"claim-3", zero),
            b"effects\0\0\0\0\0\0\0\0\x50",
            zero,
        );
        if needs_salvage {
            zero(&mut bytes[..2 * BLOCK]);
        }
        let options = original.options().0;
        let answers = |store: &Store| {
            let statuses = original
                .answers
                .iter()
                .map(|it| format!("{:?}", store.status(&id(&it.0.key)).map_err(drop)));
            (Vec::from_iter(statuses), store.lost_rows().unwrap())
        };
        let (expected, mut cuts) = (answers(&open(&options, &bytes).unwrap().0), 0);
        assert!(!expected.1.is_empty());
        for call in (0..).step_by(crate::scale(17, 1)) {
            let mut disk = disk_holding(call, &bytes);
            disk.arm(call, Fault::PowerCut);
            drop(unstable::open_on(&options, disk.clone()));
            if disk.world().armed.take().is_some() {
                break;
            }
            disk.restart();
            let store = unstable::open_on(&options, disk)
                .unwrap_or_else(|error| panic!("{needs_salvage}, call {call}: {error}"));
            assert!(answers(&store) == expected, "{needs_salvage}, call {call}");
            cuts += 1;
        }
        assert!(cuts >= 20);
    }
}

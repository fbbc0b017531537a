//! What an id gets: a first answer, a replay or a mismatch.

use counterfoil::{Cursor, Error, Operation, OperationId, Outcome, Retry, Revision, Status};

use crate::support::{PRESENT, Shop, adjustment, assert_matches, id, numbered};

#[test]
fn a_new_id_runs_once_and_its_decision_becomes_the_receipt() {
    let shop = Shop::new();
    let reply = shop.execute(adjustment("a", 12).detail("by Ada"), 12).unwrap();

    assert_eq!((reply.outcome(), reply.is_replay()), (&Outcome::Accepted(12), false));
    let receipt = reply.receipt();
    assert_eq!((receipt.id(), receipt.kind(), receipt.payload_version()), (&id("a"), "adjust", 1));
    assert_eq!((receipt.revision(), receipt.recorded_at()), (Some(Revision::new(1)), PRESENT));
    assert_eq!(receipt.detail().unwrap().decode::<String>().unwrap(), "by Ada");
    assert_eq!(receipt.epoch(), shop.store.snapshot().unwrap().epoch());
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (1, 1, 12));
}

#[test]
fn a_retry_gets_the_same_receipt_without_a_handler_or_a_write() {
    let shop = Shop::new();
    let first = shop.adjust("a", 12).unwrap();
    let bytes = shop.volume.bytes();

    let replay = shop.adjust("a", 12).unwrap();
    let in_batch =
        shop.store.execute_batch([adjustment("a", 12)], |_, tx| shop.handle(tx, 12)).unwrap();

    for replay in [&replay, in_batch[0].as_ref().unwrap()] {
        assert!(replay.is_replay());
        assert_eq!((replay.receipt(), replay.outcome()), (first.receipt(), first.outcome()));
    }
    assert_eq!((shop.runs(), shop.bolts()), (1, 12));
    assert!(shop.volume.bytes() == bytes);
}

#[test]
fn another_payload_kind_or_version_is_a_mismatch_and_changes_nothing() {
    let shop = Shop::new();
    let first = shop.adjust("a", 12).unwrap();

    for other in [
        adjustment("a", 13),
        Operation::new(id("a"), "count", 12),
        adjustment("a", 12).payload_version(2),
    ] {
        let error = shop.execute(other, 13).unwrap_err();
        assert_matches!((&error, error.retry()), (Error::Mismatch, Retry::Never));
    }
    assert_eq!(shop.adjust("a", 12).unwrap().receipt(), first.receipt());
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (1, 1, 12));
}

#[test]
fn a_new_id_with_the_same_payload_applies_again() {
    let shop = Shop::new();
    shop.adjust("a", 5).unwrap();
    assert!(!shop.adjust("b", 5).unwrap().is_replay());
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (2, 2, 10));
}

#[test]
fn scopes_never_meet() {
    let shop = Shop::new();
    for (scope, key) in
        [("a:b", "c"), ("a", "b:c"), ("a", "c"), ("b", "c"), ("ab", "c"), ("a", "bc")]
    {
        let id = OperationId::new(scope, key).unwrap();
        assert_matches!(shop.store.status(&id), Ok(Status::NotSeen { since: None, .. }));
        assert!(!shop.execute(Operation::new(id, "adjust", 1), 1).unwrap().is_replay());
    }
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (6, 6, 6));
}

#[test]
fn a_receipt_is_history_and_state_is_a_separate_read() {
    let mut shop = Shop::new();
    shop.adjust("opening", 12).unwrap();
    let a = shop.adjust("a", -2).unwrap();
    shop.adjust("b", -1).unwrap();
    shop.reopen();

    let retry = shop.adjust("a", -2).unwrap();
    assert_eq!(retry.outcome(), &Outcome::Accepted(10));
    assert_eq!(
        (retry.receipt(), retry.receipt().revision()),
        (a.receipt(), Some(Revision::new(2)))
    );
    assert_eq!((shop.bolts(), shop.store.snapshot().unwrap().revision()), (9, Revision::new(3)));
    assert_eq!(shop.runs(), 3);
}

#[test]
fn ids_are_found_in_the_tail_and_in_every_bank_of_directories() {
    let mut shop = Shop::new();
    shop.add_each(numbered("k", 805));
    for _reopened in [false, true] {
        for (key, result) in numbered("k", 805).zip(1..) {
            assert_eq!(shop.adjust(&key, 1).unwrap().outcome(), &Outcome::Accepted(result));
        }
        shop.reopen();
    }
    assert_eq!((shop.runs(), shop.bolts()), (805, 805));
}

#[test]
fn a_blank_or_overlong_id_cannot_be_made() {
    let longest = "k".repeat(255);
    assert_eq!(OperationId::new(&longest, &longest).unwrap().key(), longest);
    for bad in ["", " \t\n", "\u{a0}\u{2003}", &"é".repeat(128)] {
        assert_matches!(OperationId::new(bad, "k"), Err(Error::Invalid { what: "scope", .. }));
        assert_matches!(OperationId::new("s", bad), Err(Error::Invalid { what: "key", .. }));
    }
}

#[test]
fn history_pages_through_one_scope_with_bounded_work() {
    let shop = Shop::with(|options| counterfoil::unstable::with_directory_entries(options, 4096));
    let theirs = |key: &str| Operation::new(OperationId::new("other", key).unwrap(), "adjust", 1);
    shop.execute(theirs("first"), 1).unwrap();
    shop.execute(theirs("second"), 1).unwrap();
    shop.add_each(numbered("k", 9000));
    shop.execute(theirs("last"), 1).unwrap();

    let snapshot = shop.store.snapshot().unwrap();
    let (mut cursor, mut pages) = (Cursor::default(), Vec::new());
    loop {
        let page = snapshot.history("other", cursor, 2).unwrap();
        pages.push(page.receipts.iter().map(|it| it.id().key()).collect::<Vec<_>>().join(" "));
        cursor = u64::from(page.next).into();
        if page.is_last {
            break;
        }
    }
    assert_eq!(pages, ["first second", "", "last"]);

    shop.execute(theirs("later"), 1).unwrap();
    let page = shop.store.snapshot().unwrap().history("other", cursor, 10).unwrap();
    assert_eq!(page.receipts.iter().map(|it| it.id().key()).collect::<Vec<_>>(), ["later"]);
}

#[test]
fn counters_tell_the_answers_apart() {
    let shop = Shop::new();
    shop.add_each(numbered("k", 5));
    shop.adjust("too-many", -9).unwrap();
    shop.review("unsure").unwrap();
    shop.adjust("k-0", 1).unwrap();
    assert_matches!(shop.adjust("k-0", 2), Err(Error::Mismatch));
    assert_matches!(
        shop.execute(adjustment("blocked", 1).after("unsure"), 1),
        Err(Error::NotAttempted { .. })
    );

    let it = shop.store.counters();
    assert_eq!((it.first_seen, it.accepted, it.rejected, it.needs_review), (7, 5, 1, 1));
    assert_eq!(
        (it.replays, it.mismatches, it.not_attempted, it.expired, it.failed),
        (1, 1, 1, 0, 0)
    );
    assert_eq!((it.commits, it.largest_group, it.group_sizes), (3, 5, vec![2, 0, 1]));
}

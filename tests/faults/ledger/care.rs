//! What a ledger sends and when it stops, what it does with a receipt, and what it asks of people.

use std::time::Duration;

use counterfoil::ledger::{
    Intent, Ledger, Received, ServerReceipt, Stop, SyncOptions, TransportError,
};
use counterfoil::{Ages, Error, Keep, Lease, Limits, Operation, Revision, Table, Verdict};

use super::ends::{Mishap, Pair, Seen, Work, bolts, epoch, id};
use crate::daemon::{HOUR, START, dated_key};

fn accepted(revision: u64, quantity: i64) -> ServerReceipt {
    ServerReceipt::new(Verdict::Accepted, "e", Some(Revision::new(revision)), quantity).unwrap()
}

#[test]
fn work_goes_with_or_after_its_dependencies() {
    let mut pair = Pair::new();
    for intent in [
        bolts("c", 1).after("a"),
        bolts("a", 1),
        bolts("b", 1).after("a"),
        bolts("x", 1).after("y"),
        bolts("y", 1).after("x"),
    ] {
        pair.record(intent);
    }
    assert_eq!(pair.sync(), ["a c<a b<a<c"]);
    assert_eq!(
        [pair.standing("x"), pair.standing("y")],
        [r#"pending, blocked by "y""#, r#"pending, blocked by "x""#]
    );
}

#[test]
fn another_scopes_work_is_never_sent() {
    let mut pair = Pair::new();
    pair.record(Intent::new("shop-2", "bolt", Work { item: "bolt".into(), delta: 1 }));
    pair.record(bolts("a", 1));
    assert_eq!(
        (pair.sync(), pair.ledger().handover("shop-2").unwrap().pending),
        (vec!["a".into()], 1)
    );
}

#[test]
fn a_sync_honours_retry_after_its_attempts_and_its_deadline() {
    let busy = || TransportError::not_taken("busy");
    let cases = [
        (busy(), 8, Stop::OutOfAttempts(busy())),
        (busy().with_retry_after(Duration::from_secs(120)), 3, Stop::Deadline),
        (
            TransportError::unauthorized("who?"),
            1,
            Stop::Unauthorized(TransportError::unauthorized("who?")),
        ),
    ];
    for (error, sends, stop) in cases {
        let mut pair = Pair::new();
        pair.record(bolts("a", 5));
        pair.link.mishaps.extend(vec![Mishap::TurnedAway(error); 20]);
        let synced = pair.ledger().sync(&mut pair.link, &SyncOptions::default()).unwrap();
        assert_eq!(pair.elapsed() == Duration::from_secs(240), stop == Stop::Deadline);
        assert_eq!(synced.retry_after.is_some(), stop == Stop::Deadline);
        assert_eq!((synced.stopped, pair.link.sent.len()), (Some(stop), sends));
        assert_eq!(pair.seen(), Seen { pending: 1, shown: 5, ..Seen::default() });
    }
}

#[test]
fn a_batch_that_is_too_large_is_halved_until_one_operation_is_to_blame() {
    let mut pair = Pair::new();
    ["a", "b"].into_iter().for_each(|key| pair.record(bolts(key, 1)));
    pair.link.mishaps.extend(vec![Mishap::TurnedAway(TransportError::too_large("413")); 2]);
    assert_eq!(pair.sync(), ["a b<a", "a", "b"]);
    assert_eq!(
        [pair.standing("a"), pair.standing("b")],
        [r#"pending, invalid: "413""#, "accepted"]
    );
}

#[test]
fn a_receipt_counts_once_and_an_older_revision_never_overwrites_a_newer_one() {
    let pair = Pair::new();
    ["a", "b"].into_iter().for_each(|key| pair.record(bolts(key, 5)));
    let receive = |key, receipt, epoch| pair.ledger().receive(&id(key), receipt, epoch).unwrap();
    assert!(matches!(receive("b", accepted(2, 10), "e"), Received::Applied));
    assert!(matches!(receive("a", accepted(1, 5), "other"), Received::OtherEpoch));
    assert!(matches!(receive("a", accepted(1, 5), "e"), Received::Applied));
    assert!(matches!(receive("a", accepted(1, 5), "e"), Received::Duplicate));
    assert!(matches!(receive("c", accepted(3, 15), "e"), Received::NotRecorded));
    assert!(matches!(receive("a", accepted(3, 15), "e"), Received::Conflict));

    assert_eq!(pair.seen(), Seen { confirmed: 10, shown: 10, ..Seen::default() });
    let entry = pair.ledger().unresolved("shop").unwrap().next().unwrap().unwrap();
    assert_eq!(
        (entry.receipt, entry.other_receipts),
        (Some(accepted(1, 5)), vec![accepted(3, 15)])
    );
}

#[test]
fn a_receipt_that_cannot_be_applied_is_counted_and_its_work_stays_open() {
    let mut pair = Pair::new();
    pair.record(bolts("a", 5));
    let broken = Ledger::<Work, i64>::new(&pair.client.store, |_, _| Err("a bug".into()));
    assert!(broken.sync(&mut pair.link, &SyncOptions::default()).unwrap().stopped.is_some());
    assert_eq!(
        (broken.handover("shop").unwrap().apply_failures, &*pair.standing("a")),
        (8, "unknown")
    );
    pair.sync();
    assert_eq!(
        pair.seen(),
        Seen { effects: 1, receipts: 1, confirmed: 5, shown: 5, ..Seen::default() }
    );
}

#[test]
fn a_local_change_commits_with_its_intent_or_not_at_all() {
    const SOLD: Table<u8, u64> = Table::new("sold");
    let pair = Pair::new();
    let record = |key, fails: bool| {
        pair.ledger().record_with(bolts(key, 1), |tx| {
            tx.put(SOLD, 0, &(tx.get(SOLD, 0)?.unwrap_or(0) + 1))?;
            if fails { Err("no".into()) } else { Ok(()) }
        })
    };
    assert_eq!(
        [record("a", false).unwrap().is_new, record("a", false).unwrap().is_new],
        [true, false]
    );
    assert!(matches!(record("b", true), Err(Error::Application(_))));
    assert_eq!(
        (pair.client.store.snapshot().unwrap().get(SOLD, 0).unwrap(), pair.seen().pending),
        (Some(1), 1)
    );
}

#[test]
fn a_restore_of_the_server_shows_a_person_what_it_lost() {
    let mut pair = Pair::new();
    pair.record(bolts("kept", 5));
    pair.sync();
    let backup = pair.link.server.back_up().unwrap();
    pair.record(bolts("gone", 2));
    pair.sync();
    pair.link.server.restore(&backup);

    assert_eq!(pair.sync(), [""; 0]);
    assert!(pair.standing("gone").starts_with("pending, lost"));
    assert_eq!(
        pair.seen(),
        Seen { effects: 1, receipts: 1, pending: 1, unknown: 0, confirmed: 5, shown: 5 }
    );
    assert!(pair.ledger().reissue(&id("gone"), None).unwrap().is_err());
    pair.ledger().retry(&id("gone")).unwrap();
    pair.sync();
    let confirmed = pair.ledger().view("shop", "bolt").unwrap().confirmed.unwrap();
    assert_eq!((confirmed.state, confirmed.epoch), (7, epoch(&pair.link.server.store).unwrap()));
}

#[test]
fn expired_work_that_was_never_in_doubt_is_issued_anew_and_its_dependents_follow() {
    let (mut pair, old) = (Pair::new(), dated_key(START, 0));
    pair.record(bolts(&old, 5));
    pair.record(bolts("b", -2).after(&old));
    pair.link.clock.advance(31 * 24 * HOUR);
    pair.sync();
    assert_eq!(pair.standing(&old), "pending, expired");

    let new = pair.ledger().reissue(&id(&old), None).unwrap().unwrap();
    assert!(matches!(pair.ledger().reissue(&id(&old), None), Err(Error::Invalid { .. })));
    pair.ledger().retry(&id("b")).unwrap();
    assert_eq!(pair.sync(), [format!("{0} b<{0}", new.key())]);
    assert_eq!(
        pair.seen(),
        Seen { effects: 2, receipts: 2, confirmed: 3, shown: 3, ..Seen::default() }
    );
}

#[test]
fn pruning_keeps_open_work_and_erasing_it_takes_a_warning_that_names_it_all() {
    let mut pair = Pair::new();
    pair.record(bolts("done", 1));
    pair.sync();
    pair.record(bolts("open", 1));
    let ledger = pair.ledger();
    assert_eq!([HOUR, Duration::ZERO].map(|age| ledger.prune("shop", age).unwrap()), [0, 1]);

    let first = ledger.erase("shop", None).unwrap().unwrap_err();
    pair.record(bolts("later", 1));
    let second = ledger.erase("shop", Some(&first)).unwrap().unwrap_err();
    assert!(second.keys().eq(["later", "open"]) && pair.seen().pending == 2);
    ledger.erase("shop", Some(&second)).unwrap().unwrap();
    assert_eq!(pair.client.store.stats().unwrap().rows.count, 0);
}

#[test]
fn work_that_may_have_been_applied_stays_unknown_after_a_mismatch() {
    let mut pair = Pair::new();
    let store = &pair.link.server.store;
    store
        .execute(Operation::new(id("a"), "as an older server saw it", ()), |_| {
            Ok(counterfoil::Outcome::Accepted(5))
        })
        .unwrap();
    pair.record(bolts("a", 5).already_sent());
    pair.sync();
    assert!(pair.standing("a").starts_with("unknown, mismatch"));
    assert!(pair.ledger().reissue(&id("a"), None).unwrap().is_err());
}

#[test]
fn a_conflict_that_comes_again_is_held_again() {
    let mut pair = Pair::new();
    let other = Operation::<()>::new(id("a"), "other", ()).fingerprint(&Limits::default()).unwrap();
    pair.record(bolts("a", 5).fingerprint(other));
    pair.sync();
    pair.ledger().retry(&id("a")).unwrap();
    assert_eq!([pair.sync(), pair.sync()].concat(), ["a"]);
    assert!(pair.standing("a").contains("conflict"));
}

#[test]
fn a_payload_or_a_receipt_that_cannot_be_kept_holds_up_no_other_work() {
    let mut pair = Pair::new();
    let older_release = Ledger::<u8, i64>::new(&pair.client.store, |_, _| Ok(0));
    older_release.record(Intent::new("shop", "nut", 1).key("old")).unwrap();
    pair.record(bolts("a", 5));
    let deep = (0..255).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
    let deep = ServerReceipt::new(Verdict::Rejected, "e", None, deep).unwrap();
    assert!(matches!(pair.ledger().receive(&id("a"), deep, "e"), Ok(Received::Failed(_))));

    let synced = pair.ledger().sync(&mut pair.link, &SyncOptions::default()).unwrap();
    assert!(matches!(synced.stopped, Some(Stop::Waiting { key, .. }) if key == "old"));
    assert_eq!(
        (&pair.link.sent, pair.ledger().handover("shop").unwrap().held),
        (&vec!["a".into()], 0)
    );
    assert!(
        pair.ledger().entry(&id("old")).unwrap_err().to_string().contains(r#"payload of "old""#)
    );
}

#[test]
fn a_recheck_takes_no_state_back_for_a_receipt_that_has_expired_at_the_server() {
    let mut pair = Pair::new();
    for (key, delta) in [("a", 5), ("b", 2)] {
        pair.record(bolts(key, delta));
        pair.sync();
    }
    // The server's older receipt outlives its newer one.
    let server = &pair.link.server.store;
    let older = super::ends::status(server, &id("a")).unwrap().unwrap();
    server.update_policy(|policy| policy.with_keep(Keep::new(HOUR, HOUR))).unwrap();
    pair.link.clock.advance(2 * HOUR);
    server.sweep(Ages::ByStoreTime).unwrap();
    pair.link.server.restore(&pair.link.server.back_up().unwrap());
    pair.sync();
    let counterfoil::ledger::Answer::Receipt(older) = older else { unreachable!() };
    pair.ledger().receive(&id("a"), older, &epoch(&pair.link.server.store).unwrap()).unwrap();
    assert_eq!(pair.seen().confirmed, 7);
}

#[test]
fn work_that_a_restored_server_still_has_a_claim_on_is_unknown() {
    let mut pair = Pair::new();
    let work = Work { item: "bolt".into(), delta: 5 };
    let server = &pair.link.server.store;
    let counterfoil::Begun::Claimed(held) =
        server.begin(Operation::new(id("a"), "work", &work), Lease::new(HOUR)).unwrap()
    else {
        unreachable!()
    };
    let backup = pair.link.server.back_up().unwrap();
    server.complete(&held, |_| Ok(counterfoil::Outcome::Accepted(5))).unwrap();
    pair.record(bolts("a", 5));
    pair.sync();
    pair.link.server.restore(&backup);
    pair.sync();
    assert!(pair.standing("a").starts_with("unknown, lost"));
}

#[test]
fn work_behind_a_dependency_that_never_comes_can_be_dismissed_and_pruning_strands_none() {
    let mut pair = Pair::new();
    assert!(matches!(pair.ledger().record(bolts("a", 1).after("a")), Err(Error::Invalid { .. })));
    pair.record(bolts("a", 1).after("mistyped"));
    pair.record(bolts("b", 1).after("a"));
    pair.ledger().dismiss(&id("a")).unwrap();
    assert_eq!((pair.ledger().prune("shop", Duration::ZERO).unwrap(), pair.sync()), (0, vec![]));
    assert_eq!([pair.standing("a"), pair.standing("b")], ["closed", r#"pending, blocked by "a""#]);
}

//! Each way in which one exchange can go wrong, from end to end.

use counterfoil::{Ages, Error};

use super::ends::{Mishap, Pair, Seen, bolts, id, ledger};
use crate::daemon::HOUR;
use crate::machine::Machine;

const NOT_APPLIED_AND_IN_DOUBT: Seen =
    Seen { effects: 0, receipts: 0, pending: 0, unknown: 1, confirmed: 0, shown: 5 };
const APPLIED_AND_IN_DOUBT: Seen = Seen { effects: 1, receipts: 1, ..NOT_APPLIED_AND_IN_DOUBT };
const APPLIED_ONCE: Seen =
    Seen { effects: 1, receipts: 1, pending: 0, unknown: 0, confirmed: 5, shown: 5 };

/// Five bolts are recorded as `a`.
fn pair() -> Pair {
    let pair = Pair::new();
    pair.record(bolts("a", 5));
    assert_eq!(pair.seen(), Seen { pending: 1, shown: 5, ..Seen::default() });
    pair
}

fn after(mishap: Mishap) -> Pair {
    let mut pair = pair();
    assert!(pair.attempt(mishap).unwrap().stopped.is_some());
    pair
}

#[test]
fn the_request_is_lost_before_it_reaches_the_server() {
    let mut pair = after(Mishap::RequestLost);
    assert_eq!(pair.seen(), NOT_APPLIED_AND_IN_DOUBT);
    pair.sync();
    assert_eq!(pair.seen(), APPLIED_ONCE);
}

#[test]
fn the_server_crashes_before_its_commit() {
    let mut pair = after(Mishap::ServerCrashesBeforeItsCommit);
    assert_eq!(pair.seen(), NOT_APPLIED_AND_IN_DOUBT);
    pair.sync();
    assert_eq!(pair.seen(), APPLIED_ONCE);
}

#[test]
fn the_answer_is_lost_the_server_restarts_and_the_client_resends() {
    let mut pair = after(Mishap::AnswerLost);
    pair.link.server.crash();
    assert_eq!(pair.seen(), APPLIED_AND_IN_DOUBT);
    pair.sync();
    assert_eq!(pair.seen(), APPLIED_ONCE);
}

#[test]
fn two_duplicates_arrive_at_once() {
    let mut pair = pair();
    assert_eq!(pair.attempt(Mishap::ArrivesTwiceAtOnce).unwrap().settled, 1);
    assert_eq!(pair.seen(), APPLIED_ONCE);
}

#[test]
fn the_client_crashes_before_it_stores_the_receipt() {
    let mut pair = pair();
    pair.attempt(Mishap::ClientCrashesBeforeItStoresTheAnswer).unwrap_err();
    pair.client.crash();
    assert_eq!(pair.seen(), APPLIED_AND_IN_DOUBT);
    pair.sync();
    assert_eq!(pair.seen(), APPLIED_ONCE);
}

#[test]
fn the_same_id_arrives_with_another_payload() {
    let mut pair = pair();
    pair.sync();
    assert!(matches!(pair.ledger().record(bolts("a", 6)), Err(Error::Mismatch)));
    assert_eq!(pair.seen(), APPLIED_ONCE);

    // Another device has no way to know.
    pair.client = Machine::new(3, &pair.link.clock);
    pair.record(bolts("a", 6));
    assert_eq!([pair.sync(), pair.sync()].concat(), ["a"]);
    assert_eq!(pair.seen(), Seen { effects: 1, receipts: 1, pending: 1, ..Seen::default() });
    assert_eq!(pair.standing("a"), "pending, mismatch: the server has other work under this id");
}

#[test]
fn a_retry_comes_after_later_operations_changed_the_state() {
    let mut pair = after(Mishap::AnswerLost);
    let other_device = Machine::new(3, &pair.link.clock);
    ledger(&other_device).record(bolts("b", -2)).unwrap();
    assert_eq!(ledger(&other_device).sync(&mut pair.link, &Default::default()).unwrap().settled, 1);

    pair.sync();
    assert_eq!(pair.seen(), Seen { effects: 2, receipts: 2, ..APPLIED_ONCE });
    let receipt = pair.ledger().entry(&id("a")).unwrap().unwrap().receipt.unwrap();
    assert_eq!((receipt.result::<i64>().unwrap(), receipt.revision().unwrap().get()), (5, 1));
}

#[test]
fn a_retry_comes_after_retention_has_ended() {
    let mut pair = after(Mishap::AnswerLost);
    pair.link.clock.advance(23 * 24 * HOUR);
    assert_eq!(pair.ledger().handover("shop").unwrap().near_boundary, 1);
    pair.link.clock.advance(8 * 24 * HOUR);
    pair.link.server.store.sweep(Ages::ByStoreTime).unwrap();

    assert_eq!([pair.sync(), pair.sync()].concat(), ["a"]);
    assert_eq!(pair.seen(), Seen { effects: 1, unknown: 1, ..Seen::default() });
    assert_eq!(pair.standing("a"), "unknown, expired");
    let warning = pair.ledger().reissue(&id("a"), None).unwrap().unwrap_err();
    assert!(warning.to_string().contains("may have been applied"));
    assert_eq!(pair.sync(), [""; 0]);
}

#[test]
fn the_answer_to_a_batch_with_a_review_and_a_dependency_is_lost() {
    let mut pair = pair();
    for intent in [bolts("b", 2), bolts("c", 0), bolts("d", 100).after("c"), bolts("e", 1)] {
        pair.record(intent);
    }
    assert!(pair.attempt(Mishap::AnswerLost).unwrap().stopped.is_some());
    assert_eq!(
        pair.seen(),
        Seen { effects: 2, receipts: 3, unknown: 5, shown: 108, ..Seen::default() }
    );

    assert_eq!(pair.sync(), ["a b<a c<b d<c e<d", "e<b"]);
    assert_eq!(
        pair.seen(),
        Seen { effects: 3, receipts: 4, pending: 0, unknown: 1, confirmed: 8, shown: 8 }
    );
    let standings = ["a", "b", "c", "d", "e"].map(|key| pair.standing(key));
    assert_eq!(
        standings,
        ["accepted", "accepted", "review", r#"unknown, blocked by "c""#, "accepted"]
    );
}

#[test]
fn a_new_id_carries_the_same_payload_and_counts_again() {
    let mut pair = pair();
    pair.record(bolts("b", 5));
    pair.sync();
    assert_eq!(
        pair.seen(),
        Seen { effects: 2, receipts: 2, confirmed: 10, shown: 10, ..Seen::default() }
    );
}

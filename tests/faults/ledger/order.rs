//! Each subject's order through outages, a server that goes back, and a rollback of the application.

use counterfoil::ledger::{
    Answer, Hold, Intent, Ledger, Received, Stop, SyncOptions, Synced, TransportError,
};
use counterfoil::{Blocked, Error, Operation, Outcome};
use serde::{Deserialize, Serialize};

use super::ends::{Mishap, Pair, STOCK, Work, bolts, id, serve, status};

fn nuts(key: &str, delta: i64) -> Intent<Work> {
    Intent::new("shop", "nut", Work { item: "nut".into(), delta }).key(key)
}

fn stock(pair: &Pair, item: &str) -> Option<i64> {
    pair.link.server.store.snapshot().unwrap().get(STOCK, ("shop", item)).unwrap()
}

fn try_sync(pair: &mut Pair) -> Synced {
    pair.ledger().sync(&mut pair.link, &SyncOptions::default()).unwrap()
}

fn waits_behind(synced: &Synced) -> &str {
    let Some(Stop::Waiting { key, .. }) = &synced.stopped else { panic!("{synced:?}") };
    key
}

#[test]
fn a_sale_never_overtakes_its_delivery_whatever_the_outage() {
    let outages = [
        Mishap::RequestLost,
        Mishap::AnswerLost,
        Mishap::TurnedAway(TransportError::not_taken("503")),
        Mishap::TurnedAway(TransportError::refused("404")),
        Mishap::TurnedAway(TransportError::unauthorized("401")),
        Mishap::FirstGets(Answer::Unavailable),
        Mishap::FirstGets(Answer::Unknown),
    ];
    for (outage, posts) in
        outages.iter().flat_map(|outage| (1..12).map(move |posts| (outage, posts)))
    {
        let mut pair = Pair::new();
        [bolts("delivery", 10), bolts("sale", -4)]
            .into_iter()
            .for_each(|intent| pair.record(intent));
        pair.link.mishaps.extend(std::iter::repeat_n(outage.clone(), posts));
        assert!((0..=posts).any(|_| try_sync(&mut pair).stopped.is_none()));
        assert_eq!(
            (stock(&pair, "bolt"), pair.seen().confirmed),
            (Some(6), 6),
            "{:?}",
            pair.link.sent
        );
    }
}

#[test]
fn a_rejection_holds_back_nothing_and_costs_few_sends() {
    let mut pair = Pair::new();
    (0..400).for_each(|number| {
        pair.record(bolts(&number.to_string(), if number % 4 == 0 { -1000 } else { 1 }))
    });
    let sent: usize = pair.sync().iter().map(|batch| batch.split(' ').count()).sum();
    assert_eq!((stock(&pair, "bolt"), pair.seen().receipts), (Some(300), 400));
    assert!(sent < 4 * 400, "{sent}");
}

#[test]
fn an_intent_that_the_server_cannot_take_yet_holds_back_only_its_own_subject() {
    let mut pair = Pair::new();
    for intent in
        [bolts("stuck", 10).after("elsewhere"), nuts("nuts", 1), bolts("sale", -4), nuts("more", 1)]
    {
        pair.record(intent);
    }
    assert!(matches!(try_sync(&mut pair).stopped, Some(Stop::OutOfAttempts(_))));
    assert_eq!(
        (stock(&pair, "bolt"), stock(&pair, "nut"), pair.standing("sale")),
        (None, Some(2), "pending".into())
    );

    let elsewhere = Operation::new(id("elsewhere"), "other", ());
    pair.link.server.store.execute(elsewhere, |_| Ok(Outcome::Accepted(()))).unwrap();
    pair.sync();
    assert_eq!(stock(&pair, "bolt"), Some(6));
}

#[test]
fn a_raw_copy_that_is_put_back_is_noticed_as_a_restore_is() {
    let mut pair = Pair::new();
    pair.record(bolts("kept", 1));
    pair.sync();
    let copy = pair.link.server.raw_copy();
    let lost = Vec::from_iter((0..300).map(|number| format!("lost-{number}")));
    lost.iter().for_each(|key| pair.record(bolts(key, 1)));
    pair.sync();
    pair.link.server.restore(&copy);

    // Other clients take the server past the revisions that it has lost.
    for number in 0..400 {
        let other = Operation::new(id(&format!("other-{number}")), "other", ());
        pair.link.server.store.execute(other, |_| Ok(Outcome::Accepted(()))).unwrap();
    }
    pair.sync();
    assert_eq!((pair.ledger().handover("shop").unwrap().held, pair.seen().confirmed), (300, 1));
    assert_eq!(pair.ledger().entry(&id("lost-0")).unwrap().unwrap().hold, Some(Hold::Lost));

    // Later work on the subject waits for all of them, in whatever order a person retries them.
    [bolts("sale", -300), nuts("nuts", 1)].into_iter().for_each(|intent| pair.record(intent));
    lost[1..].iter().rev().for_each(|key| pair.ledger().retry(&id(key)).unwrap());
    assert_eq!(waits_behind(&try_sync(&mut pair)), "lost-0");
    assert_eq!((stock(&pair, "bolt"), stock(&pair, "nut")), (Some(1), Some(1)));
    pair.ledger().retry(&id("lost-0")).unwrap();
    pair.sync();
    assert_eq!(
        (pair.standing("sale"), stock(&pair, "bolt"), pair.seen().confirmed),
        ("accepted".into(), Some(1), 1)
    );
}

#[test]
fn a_server_that_goes_back_between_two_batches_does_not_run_the_second() {
    for is_raw in [true, false] {
        let mut pair = Pair::new();
        let file =
            if is_raw { pair.link.server.raw_copy() } else { pair.link.server.back_up().unwrap() };
        [bolts("delivery", 10), bolts("sale", -4)]
            .into_iter()
            .for_each(|intent| pair.record(intent));
        pair.link.mishaps.extend([Mishap::None, Mishap::FileIsPutBack(file)]);
        let mut one_by_one = SyncOptions::default();
        one_by_one.batch_operations = 1;
        assert_eq!(
            waits_behind(&pair.ledger().sync(&mut pair.link, &one_by_one).unwrap()),
            "delivery"
        );
        assert_eq!((pair.seen().receipts, pair.seen().confirmed), (0, 0));

        pair.ledger().retry(&id("delivery")).unwrap();
        pair.sync();
        assert_eq!((stock(&pair, "bolt"), pair.seen().confirmed), (Some(6), 6));
    }
}

#[test]
fn a_request_from_before_a_restore_does_not_overtake_lost_work_that_it_follows() {
    let invoice = Intent::new("shop", "bill", Work { item: "bill".into(), delta: 1 }).key("late");
    for (late, late_is_blocked, bolts_left) in
        [(bolts("late", -4), false, 6), (invoice.after("delivery"), true, 10)]
    {
        let mut pair = Pair::new();
        let copy = pair.link.server.back_up().unwrap();
        [bolts("delivery", 10), nuts("witness", 1)].into_iter().for_each(|it| pair.record(it));
        pair.sync();
        pair.record(late);
        assert!(pair.attempt(Mishap::RequestDelayed).unwrap().stopped.is_some());
        pair.link.server.restore(&copy);
        let _ = try_sync(&mut pair);
        pair.ledger().retry(&id("witness")).unwrap();
        let _ = try_sync(&mut pair);
        assert_eq!((stock(&pair, "nut"), pair.seen().receipts), (Some(1), 1));

        let answers = serve(&pair.link.server.store, &pair.link.delayed).unwrap().answers;
        assert_eq!(answers, [Answer::NotAttempted("delivery".into(), Blocked::NotSeen)]);
        pair.ledger().retry(&id("delivery")).unwrap();
        pair.sync();
        // The intent that names the lost work as a dependency has been held as blocked meanwhile.
        if late_is_blocked {
            pair.ledger().retry(&id("late")).unwrap();
            pair.sync();
        }
        assert_eq!(
            (pair.standing("late"), stock(&pair, "bolt")),
            ("accepted".into(), Some(bolts_left))
        );
    }
}

#[test]
fn work_goes_on_when_the_server_has_swept_what_it_follows() {
    let day = std::time::Duration::from_secs(86_400);
    let mut pair = Pair::new();
    // The server says that its window is 30 days.
    let store = pair.link.server.store.clone();
    store.update_policy(|policy| policy.with_keep(counterfoil::Keep::new(day, day))).unwrap();
    pair.record(bolts("delivery", 10));
    pair.sync();
    pair.link.clock.advance(3 * day);
    store.sweep(counterfoil::Ages::ByStoreTime).unwrap();
    pair.record(nuts("witness", 1));
    pair.sync();

    pair.record(bolts("sale", -4));
    assert_eq!(pair.sync(), ["sale<witness<delivery", "sale<witness"]);
    assert_eq!((stock(&pair, "bolt"), pair.seen().confirmed), (Some(6), 6));
}

#[test]
fn a_replay_at_the_head_of_a_line_does_not_hide_that_the_server_has_gone_back() {
    let mut pair = Pair::new();
    pair.record(bolts("first", 1));
    assert!(pair.attempt(Mishap::AnswerLost).unwrap().stopped.is_some());
    let copy = pair.link.server.raw_copy();
    [bolts("delivery", 10), bolts("sale", -4)].into_iter().for_each(|intent| pair.record(intent));
    pair.link.mishaps.extend([Mishap::FirstGets(Answer::Unknown), Mishap::FileIsPutBack(copy)]);
    let mut in_twos = SyncOptions::default();
    in_twos.batch_operations = 2;
    assert_eq!(waits_behind(&pair.ledger().sync(&mut pair.link, &in_twos).unwrap()), "delivery");

    pair.ledger().retry(&id("delivery")).unwrap();
    pair.sync();
    assert_eq!((stock(&pair, "bolt"), pair.seen().confirmed), (Some(7), 7));
}

#[test]
fn a_pushed_receipt_that_the_server_has_lost_since_is_not_believed() {
    for is_noticed_first in [true, false] {
        let mut pair = Pair::new();
        let copy = pair.link.server.raw_copy();
        if is_noticed_first {
            pair.record(nuts("lost", 1));
            pair.sync();
        }
        pair.record(bolts("pushed", 5));
        assert!(pair.attempt(Mishap::AnswerLost).unwrap().stopped.is_some());
        let store = &pair.link.server.store;
        let Ok(Some(Answer::Receipt(receipt))) = status(store, &id("pushed")) else { panic!() };
        let epoch = receipt.epoch().to_owned();
        pair.link.server.restore(&copy);

        // The server does not take the intent again yet, but takes later ones past its revision.
        ["a", "b"].into_iter().for_each(|key| {
            pair.record(Intent::new("shop", key, Work { item: key.into(), delta: 1 }).key(key))
        });
        pair.link.mishaps.extend(std::iter::repeat_n(Mishap::FirstGets(Answer::Unknown), 100));
        assert!(try_sync(&mut pair).stopped.is_some());
        pair.link.mishaps.clear();

        let received = pair.ledger().receive(&id("pushed"), receipt, &epoch).unwrap();
        pair.sync();
        if is_noticed_first {
            assert!(matches!(received, Received::OtherEpoch));
        } else {
            assert_eq!(pair.ledger().entry(&id("pushed")).unwrap().unwrap().hold, Some(Hold::Lost));
            pair.ledger().retry(&id("pushed")).unwrap();
            pair.sync();
        }
        assert_eq!((stock(&pair, "bolt"), pair.seen().confirmed), (Some(5), 5));
    }
}

#[test]
fn a_receipt_that_the_server_has_swept_is_not_taken_for_a_lost_one() {
    let day = std::time::Duration::from_secs(86_400);
    let mut pair = Pair::new();
    // The server says that its window is 30 days.
    pair.link
        .server
        .store
        .update_policy(|policy| policy.with_keep(counterfoil::Keep::new(day, day)))
        .unwrap();
    for key in ["a", "b", "c"] {
        pair.record(bolts(key, 1));
        pair.sync();
        pair.link.clock.advance(2 * day);
        pair.link.server.store.sweep(counterfoil::Ages::ByStoreTime).unwrap();
    }
    assert_eq!((pair.ledger().handover("shop").unwrap().held, pair.seen().confirmed), (0, 3));
}

/// The payload of the application's next release.
#[derive(Serialize, Deserialize)]
struct LaterWork {
    item: String,
    delta: i64,
    lot: Option<u32>,
}

#[test]
fn an_intent_with_a_field_that_this_release_lacks_waits_whole_for_the_release_that_has_it() {
    let mut pair = Pair::new();
    let later: Ledger<LaterWork, i64> =
        Ledger::new(&pair.client.store, |_, receipt| Ok(receipt.result()?));
    for (key, item, lot) in [
        ("unset", "bolt", None),
        ("set", "bolt", Some(7)),
        ("behind", "bolt", None),
        ("nuts", "nut", None),
    ] {
        later
            .record(
                Intent::new("shop", item, LaterWork { item: item.into(), delta: 1, lot }).key(key),
            )
            .unwrap();
    }
    let synced = try_sync(&mut pair);
    assert_eq!(waits_behind(&synced), "set");
    assert!(synced.stopped.unwrap().to_string().contains(r#"lacks its field "lot""#));
    assert_eq!((stock(&pair, "bolt"), stock(&pair, "nut")), (Some(1), Some(1)));
    let waiting = later.view("shop", "bolt").unwrap().pending;
    assert_eq!(Vec::from_iter(waiting.iter().map(|work| work.lot)), [Some(7), None]);
}

#[test]
fn an_intent_that_is_issued_anew_keeps_a_field_that_this_release_lacks() {
    let mut pair = Pair::new();
    let later: Ledger<LaterWork, i64> =
        Ledger::new(&pair.client.store, |_, receipt| Ok(receipt.result()?));
    pair.record(bolts("rejected", -1));
    let work = LaterWork { item: "bolt".into(), delta: 1, lot: Some(7) };
    later.record(Intent::new("shop", "bolt", work).key("blocked").after("rejected")).unwrap();
    pair.sync();
    let new = pair.ledger().reissue(&id("blocked"), None).unwrap().unwrap();
    assert_eq!(later.entry(&new).unwrap().unwrap().payload.lot, Some(7));
}

#[test]
fn a_ledger_knows_a_uuid_in_any_spelling_and_sends_the_one_that_it_was_given() {
    let (mut pair, upper) = (Pair::new(), "0A1B2C3D-4E5F-4A6B-8C7D-9E0F1A2B3C4D");
    let lower = upper.to_lowercase();
    pair.record(bolts(upper, 5));
    assert!(!pair.ledger().record(bolts(&lower, 5)).unwrap().is_new);
    assert!(matches!(pair.ledger().record(bolts(&lower, 6)), Err(Error::Mismatch)));
    assert_eq!(pair.sync(), [upper]);

    let receipt = pair.ledger().entry(&id(&lower)).unwrap().unwrap().receipt.unwrap();
    let epoch = receipt.epoch().to_owned();
    assert!(matches!(pair.ledger().receive(&id(&lower), receipt, &epoch), Ok(Received::Duplicate)));
}

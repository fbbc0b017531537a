//! Handlers that reject, fail, panic or misbehave.

use counterfoil::{Ages, Error, Outcome, Retry, Revision, Status, Store};

use crate::support::{Shop, adjust, adjustment, assert_matches, id};

#[test]
fn a_rejection_drops_its_writes_and_is_replayed_after_the_stock_is_back() {
    let shop = Shop::new();
    shop.adjust("opening", 3).unwrap();
    let first = shop.adjust("take", -5).unwrap();
    assert_eq!((shop.bolts(), first.receipt().revision()), (3, None));

    let delivery = shop.adjust("delivery", 10).unwrap();
    assert_eq!(delivery.receipt().revision(), Some(Revision::new(2)));

    let retry = shop.adjust("take", -5).unwrap();
    let Outcome::Rejected(rejection) = retry.outcome() else { panic!("{retry:?}") };
    assert_eq!(
        (rejection.rule(), rejection.help().decode::<i64>().unwrap()),
        ("insufficient-stock", 3)
    );
    assert_eq!(retry.receipt(), first.receipt());
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (3, 3, 13));
}

#[test]
fn an_error_or_a_panic_stores_nothing_and_harms_no_other_operation() {
    let shop = Shop::new();
    let operations = ["before", "fails", "panics", "after"].map(|key| adjustment(key, 1));
    let answers = shop.store.execute_batch(operations, |position, tx| {
        let decision = adjust(tx, 1);
        match position {
            1 => Err("the scale is offline".into()),
            2 => panic!("out of bounds"),
            _ => decision,
        }
    });
    let answers = answers.unwrap();

    assert_matches!(&answers[1], Err(Error::Application(cause)) if cause.to_string() == "the scale is offline");
    assert_matches!(&answers[2], Err(error @ Error::Panicked(why)) if why == "out of bounds" && error.retry() == Retry::Later);
    assert_eq!(answers[3].as_ref().unwrap().receipt().revision(), Some(Revision::new(2)));
    assert_eq!((shop.receipts(), shop.bolts()), (2, 2));

    for key in ["fails", "panics"] {
        assert_matches!(shop.status(key), Status::NotSeen { .. });
        assert!(!shop.adjust(key, 1).unwrap().is_replay());
    }
    assert_eq!((shop.receipts(), shop.bolts()), (4, 4));
}

#[test]
fn a_handler_that_calls_its_own_store_gets_an_error() {
    let shop = Shop::new();
    shop.adjust("earlier", 1).unwrap();
    let store = &shop.store;
    let reply = store.execute(adjustment("outer", 1), |tx| {
        let errors = [
            shop.adjust("inner", 1).err(),
            shop.adjust("earlier", 1).err(),
            store.execute_batch([adjustment("inner", 1)], |_, tx| adjust(tx, 1)).err(),
            futures_executor::block_on(
                store.execute_async(adjustment("inner", 1), |tx| adjust(tx, 1)),
            )
            .err(),
            store.status(&id("earlier")).err(),
            store.snapshot().err(),
            store.update_policy(|policy| policy).err(),
            store.sweep(Ages::ByStoreTime).err(),
            store.close().err(),
        ];
        assert!(errors.iter().all(|error| matches!(error, Some(Error::Reentrant))), "{errors:?}");
        adjust(tx, 1)
    });
    assert_eq!(reply.unwrap().outcome(), &Outcome::Accepted(2));
    assert_eq!(shop.receipts(), 2);
}

#[test]
fn a_handler_may_call_another_store() {
    let (shop, other) = (Shop::new(), Store::open_in_memory().unwrap());
    let reply = shop.store.execute(adjustment("a", 1), |_| {
        Ok(other.execute(adjustment("a", 1), |tx| adjust(tx, 4))?.into_outcome())
    });
    assert_eq!(reply.unwrap().outcome(), &Outcome::Accepted(4));
}

#[test]
fn a_handlers_error_keeps_its_causes_and_says_whether_it_can_pass() {
    let shop = Shop::new();
    let fail = |error: counterfoil::BoxError| {
        shop.store.execute(adjustment("k", 1), |_| Err(error)).unwrap_err()
    };
    let own = fail(anyhow::anyhow!("jammed").context("door 4").into());
    assert!(
        own.to_string().ends_with("door 4: jammed") && own.retry() == counterfoil::Retry::Later
    );
    assert_eq!(fail(Error::Unreadable("a row".into()).into()).retry(), counterfoil::Retry::Never);
}

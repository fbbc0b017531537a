//! `tracing` events.

use std::cell::RefCell;
use std::fmt::Write;
use std::sync::{Mutex, Once};

use counterfoil::{Error, Operation, Outcome, Result, Status, Store};
use tracing::{Event, Id, Metadata, Subscriber, span};

use crate::support::{DAY, Shop, assert_matches, id};

static RECORDED: Mutex<String> = Mutex::new(String::new());

thread_local! {
    /// A store that the subscriber asks about an id at each event, and what it was told.
    static ASKING: RefCell<Option<(Store, Vec<Result<Status>>)>> = const { RefCell::new(None) };
}

struct Recorder;

/// The subscriber is global, because a call site that another test reaches first would otherwise
/// stay silent.
fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
}

impl Subscriber for Recorder {
    fn event(&self, event: &Event<'_>) {
        ASKING.with_borrow_mut(|asking| {
            asking.iter_mut().for_each(|(store, told)| told.push(store.status(&id("asked"))))
        });
        let mut recorded = RECORDED.lock().unwrap();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            write!(recorded, "{value:?} ").unwrap()
        });
        recorded.push('\n');
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn events_carry_escaped_ids_and_never_a_payload() {
    subscribe();
    let shop = Shop::new();
    let send = |payload| {
        let operation = Operation::new(id("traced\nkey"), "k", payload).detail("confidential");
        shop.store.execute(operation, |_| Ok(Outcome::Accepted("confidential".to_owned()))).is_ok()
    };
    assert_eq!(["confidential", "confidential", "confidential too"].map(send), [true, true, false]);
    shop.age(30 * DAY);
    assert!(!send("confidential"));

    let recorded = RECORDED.lock().unwrap().clone();
    let ours = recorded.lines().filter(|line| line.contains(r#""traced\nkey""#));
    let messages: Vec<_> = ours.filter_map(|line| line.split(" OperationId").next()).collect();
    assert_eq!(messages, ["first seen", "replay", "mismatch", "expired"]);
    assert!(!recorded.contains("confidential"));
}

#[test]
fn a_subscriber_may_call_the_store_at_a_replay_or_a_mismatch() {
    subscribe();
    let shop = Shop::new();
    shop.adjust("asked", 1).unwrap();
    ASKING.set(Some((shop.store.clone(), Vec::new())));
    assert!(shop.adjust("asked", 1).unwrap().is_replay());
    assert_matches!(shop.adjust("asked", 2), Err(Error::Mismatch));
    assert_matches!(
        &ASKING.take().unwrap().1[..],
        [Ok(Status::Recorded(_)), Ok(Status::Recorded(_))]
    );
}

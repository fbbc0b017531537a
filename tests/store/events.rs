//! `tracing` events.

use std::fmt::Write;
use std::sync::Mutex;

use counterfoil::{Operation, Outcome};
use tracing::{Event, Id, Metadata, Subscriber, span};

use crate::support::{DAY, Shop, id};

static RECORDED: Mutex<String> = Mutex::new(String::new());

struct Recorder;

impl Subscriber for Recorder {
    fn event(&self, event: &Event<'_>) {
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
    // Global, because a call site that another test reaches first would otherwise stay silent.
    tracing::subscriber::set_global_default(Recorder).unwrap();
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

//! The `counterfoil` tool: `outbox` and `claims`.

use std::time::Duration;

use counterfoil::{Begun, Error, Lease, Operation, OperationId, Outcome, Store, Table};
use serde_json::json;
use uuid::Uuid;

use crate::support::{Place, additions};
use crate::tool::json_of;

#[test]
fn parked_effects_are_listed_retried_and_dropped() {
    let place = Place::new();
    place.write("input", additions([0, 50, 1, 2]));
    place.run("inventory apply shop.db input --forward later").succeeded();
    let store = Store::open(place.path("shop.db")).unwrap();
    for effect in store.lanes().unwrap().take(2) {
        store.park_effect(&effect.unwrap(), "422 \u{1b}[31m").unwrap();
    }
    drop(store);
    let list =
        |flags: &str| place.run(&format!("counterfoil outbox shop.db {flags} --json")).succeeded();
    let ids = list("").column("id");
    assert_eq!(list("list --parked").column("key"), ["op-0", "op-1"]);
    assert_eq!(json_of(&place, "stats shop.db")["outbox"]["parked"], 2);
    let table = |flags| place.run(&format!("counterfoil outbox shop.db {flags}")).stdout;
    assert!(table("").contains(r"parked: 422 \u001b[31m") && !table("").contains("quantity"));
    assert!(table("list --detail").contains("quantity"));

    place.run(&format!("counterfoil outbox shop.db drop {} other", ids[0])).ended(1, "no effect");
    assert_eq!(list("").column("id"), ids);
    list(&format!("drop {}", ids[0]));
    assert_eq!(json_of(&place, "outbox shop.db retry --all"), json!({ "retried": 1 }));
    assert_eq!(
        (&list("").column("id")[..], list("list --parked").stdout),
        (&ids[1..], String::new())
    );
    list(&format!("drop {}", ids[1]));
    assert_eq!(
        (&list("").column("id")[..], &list("").lines()[0]["attempts"]),
        (&ids[2..], &json!(0))
    );
}

#[test]
fn unknown_outcomes_are_listed_and_settled() {
    let place = Place::new();
    let begin = |key| {
        let operation = Operation::<i64>::new(OperationId::new("s", key).unwrap(), "refund", ());
        let store = Store::open(place.path("shop.db")).unwrap();
        store.begin(operation.detail("ask the bank"), Lease::new(Duration::ZERO))
    };
    ["a", "b", "c", "d"].into_iter().for_each(|key| drop(begin(key).unwrap()));
    assert_eq!(
        place.run("counterfoil claims shop.db --json").column("status"),
        ["outcome-unknown"; 4]
    );
    let shown = place.run("counterfoil get shop.db s a --detail").ended(1, "").stdout;
    assert!(shown.contains("outcome-unknown") && shown.contains("ask the bank"));

    let settle = |what| place.run(&format!("counterfoil claims shop.db settle s {what}"));
    for what in ["a --accepted -7", "b --rejected declined", "c --nothing-happened"] {
        settle(what).ended(0, "settled");
    }
    settle("a --nothing-happened").ended(1, "has no claim");
    settle("d").ended(2, "required");
    assert!(
        matches!(begin("a"), Ok(Begun::Answered(it)) if *it.outcome() == Outcome::Accepted(-7))
    );
    assert!(matches!(begin("b"), Ok(Begun::Answered(it)) if it.outcome().accepted().is_none()));
    assert!(matches!((begin("c"), begin("d")), (Ok(Begun::Claimed(_)), Err(Error::Unsettled))));

    assert_eq!(json_of(&place, "claims shop.db settle-all --kind other --expired")["left"], 2);
    assert_eq!(
        json_of(&place, "claims shop.db settle-all --scope s --expired"),
        json!({ "settled": "expired", "claims": 2, "left": 0 })
    );
    assert!(matches!((begin("c"), begin("d")), (Err(Error::Expired), Err(Error::Expired))));

    place.run("counterfoil policy shop.db --keep-unknown 1h && counterfoil export shop.db -o all && counterfoil import new.db all").succeeded();
    assert_eq!(json_of(&place, "policy new.db")["keep_unknown_seconds"], 3600.0);
    assert!(
        json_of(&place, "policy new.db --keep-unknown forever")["keep_unknown_seconds"].is_null()
    );
}

#[test]
fn a_settled_uuid_reads_and_a_reservation_is_left_to_the_application() {
    let place = Place::new();
    let begin = |key, reserves: bool| {
        let operation = Operation::<Uuid>::new(OperationId::new("s", key).unwrap(), "order", ());
        let store = Store::open(place.path("shop.db")).unwrap();
        if !reserves {
            return store.begin(operation, Lease::new(Duration::ZERO));
        }
        store.begin_with(operation, Lease::new(Duration::ZERO), |tx| {
            Ok(tx.put(Table::<u8, u8>::new("held"), 1, &1).map(|()| None)?)
        })
    };
    drop((begin("a", false).unwrap(), begin("b", true).unwrap()));

    let (settle, uuid) = ("counterfoil claims shop.db settle s", Uuid::from_u128(7));
    place.run(&format!("{settle} a --accepted '\"{uuid}\"'")).ended(0, "no handler ran");
    assert!(
        matches!(begin("a", false), Ok(Begun::Answered(it)) if *it.outcome() == Outcome::Accepted(uuid))
    );
    for finding in ["--nothing-happened", "--rejected declined"] {
        place.run(&format!("{settle} b {finding}")).ended(2, "has reserved state");
    }
    assert!(matches!(begin("b", true), Err(Error::Unsettled)));
}

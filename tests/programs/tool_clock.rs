//! `counterfoil clock`.

use std::time::{Duration, SystemTime};

use counterfoil::{Ages, DatedKeys, ManualClock, Operation, OperationId, Options, Outcome};
use serde_json::json;

use crate::support::Place;
use crate::tool::json_of;

#[test]
fn an_operator_vouches_for_the_date_and_lifts_what_a_fast_clock_has_blocked() {
    const DAY: Duration = Duration::from_secs(86_400);
    let (place, clock) = (Place::new(), ManualClock::new((SystemTime::now() + 365 * DAY).into()));
    let options =
        Options::new().clock(clock.clone()).update_policy(|it| it.with_dated_keys(DatedKeys::On));
    let store = options.open(place.path("shop.db")).unwrap();
    let key = store.generate_key().unwrap();
    store
        .execute(Operation::new(OperationId::new("s", &key).unwrap(), "k", ()), |_| {
            Ok(Outcome::Accepted(()))
        })
        .unwrap();
    clock.advance(31 * DAY);
    store.sweep(Ages::ByStoreTime).and_then(|_| store.close()).unwrap();

    let state = |command: &str| {
        let clock = json_of(&place, command);
        json!([clock["doubt"], clock["vouched"], clock["blocked_dates"].as_array().unwrap().len()])
    };
    let stats = place.run("counterfoil stats shop.db").succeeded().stdout;
    assert!(stats.contains("new work will not run from") && stats.contains("--vouch"), "{stats}");
    place.run("counterfoil clock shop.db --vouch --lift").ended(2, "runs again");
    assert_eq!(state("clock shop.db"), json!(["jumped-back", false, 1]));
    assert_eq!(state("clock shop.db --vouch"), json!([null, true, 1]));

    place.run("counterfoil policy shop.db --require-vouched-date true").succeeded();
    place.run("counterfoil export shop.db | counterfoil import new.db -").succeeded();
    assert_eq!(json_of(&place, "policy new.db")["require_vouched_date"], true);
    assert_eq!(state("clock new.db"), json!([null, true, 1]));

    assert_eq!(state("clock shop.db --vouch --lift --force"), json!([null, true, 0]));
    assert_eq!(
        place.run(&format!("counterfoil get shop.db s {key} --json")).ended(1, "").column("status"),
        ["not-seen"]
    );
}

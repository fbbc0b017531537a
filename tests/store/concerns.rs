//! What `health` says waits for a person.

use std::time::Duration;

use counterfoil::{Compaction, Concern, EffectId, Error, Lease, Table};

use crate::support::{Shop, YEAR_2099, adjustment, assert_matches};

fn names(shop: &Shop) -> Vec<&'static str> {
    shop.store.health().concerns().iter().map(Concern::name).collect()
}

#[test]
fn each_concern_comes_with_its_cause_and_goes_with_its_cure() {
    let shop = Shop::with_defaults();
    let effect = shop.store.effect(shop.emit("a", &[("lane", "A")])[0]).unwrap().unwrap();
    assert_eq!(names(&shop), [""; 0]);

    shop.store.park_effect(&effect, "no").unwrap();
    drop(shop.store.begin(adjustment("b", 1), Lease::new(Duration::ZERO)).unwrap());
    shop.clock.set_wall(YEAR_2099);
    assert_eq!(names(&shop), ["parked-effects", "unknown-outcomes", "doubted-date"]);
    let concerns = shop.store.health().concerns();
    assert_eq!(concerns[0].to_string(), "1 effect is parked, and is not being delivered.");
    assert!(concerns[2].commands().iter().any(|it| it.1 == "counterfoil clock STORE --vouch"));

    shop.store.retry_effect(&effect).unwrap();
    let claim = shop.store.claims().unwrap().next().unwrap().unwrap();
    shop.store.settle_nothing_happened(&claim).and_then(|()| shop.store.vouch_for_date()).unwrap();
    assert_eq!(names(&shop), [""; 0]);
    shop.store.close().unwrap();
    assert_matches!(&shop.store.health().concerns()[..], [Concern::Unavailable(Error::Closed)]);
}

#[test]
fn a_budget_is_a_concern_before_it_refuses_work() {
    let shop = Shop::with_policy(|policy| policy.with_disk_budget(Some(2 << 20)));
    let (mut seen, notes) = (vec![names(&shop)], Table::<u32, String>::new("notes"));
    for number in 0.. {
        let written = shop.store.write(|tx| Ok(tx.put(notes, number, &"x".repeat(3000))?));
        seen.push(names(&shop));
        if let Err(error) = written {
            assert_matches!(error, Error::Full);
            break;
        }
    }
    seen.dedup();
    assert_eq!((&seen[0][..], &seen[1][..]), (&[][..], &["budget-filling"][..]));
    assert_eq!(seen.last().unwrap(), &["full", "budget-filling"]);
}

#[test]
fn the_count_of_parked_effects_follows_every_change() {
    let (mut shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(1));
    let ids = shop
        .emit("a", &["a", "b", "c"].repeat(30).into_iter().map(|it| (it, "x")).collect::<Vec<_>>());
    let effects = Vec::from_iter(ids.iter().map(|&id| shop.store.effect(id).unwrap().unwrap()));
    let mut most = 0;
    for _ in 0..300 {
        let effect = random.choice(&effects).unwrap();
        match random.u8(..20) {
            0 => shop.reopen(),
            1 => shop.store.compact(Compaction::Rewrite).unwrap(),
            2..5 => shop.store.confirm_effects(&[effect.clone(), effect.clone()]).unwrap(),
            5..10 => shop.store.retry_effect(effect).unwrap(),
            _ => shop.store.park_effect(effect, "no").unwrap(),
        }
        if random.bool() {
            let parked = shop.store.parked_effects().unwrap().count() as u64;
            assert_eq!(shop.store.health().parked_effects, Some(parked));
            most = most.max(parked);
        }
    }
    assert!(most > 20);
}

#[test]
fn an_effect_is_found_by_its_id_as_people_type_it() {
    let shop = Shop::new();
    let id = shop.emit("a", &[("one", "A"), ("two", "B"), ("two", "C")])[2];
    for typed in
        [id.to_string(), id.to_string().to_uppercase(), format!(" {id}\r\n").replace('-', "")]
    {
        assert_eq!(shop.store.effect(typed.parse().unwrap()).unwrap().unwrap().body(), b"C");
    }
    assert_matches!("C".parse::<EffectId>(), Err(Error::Invalid { what: "effect id", .. }));
    shop.store.drop_effect(&shop.store.effect(id).unwrap().unwrap()).unwrap();
    assert_eq!(shop.store.effect(id).unwrap(), None);
}

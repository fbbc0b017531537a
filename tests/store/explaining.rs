//! What a mismatch says, and the record of refusals.

use counterfoil::{
    Begun, Compaction, Error, JsonText, Lease, Operation, Outcome, RefusedAs, Store, unstable,
};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{DAY, MINUTE, PRESENT, Shop, YEAR_1970, after, assert_matches, id, numbered};

fn explaining() -> Shop {
    Shop::with(|options| options.explain_refusals(true))
}

fn sale(key: &str, payload: &Value) -> Operation<'static, i64> {
    Operation::new(id(key), "sale", JsonText(payload.to_string()))
}

fn explain(store: &Store, operation: Operation<'_, i64>) -> String {
    Vec::from_iter(store.explain(operation).unwrap().iter().map(ToString::to_string)).join(" ")
}

/// Each as its key, its answer, its count and what differed.
fn refusals(store: &Store) -> Vec<String> {
    let line = |it: counterfoil::RefusedRetry| {
        let differs = it.differs.iter().map(|it| format!(" {it}")).collect::<String>();
        format!("{} {} {}{differs}", it.id.key(), it.refused_as, it.count)
    };
    store.refusals().into_iter().map(line).collect()
}

fn mismatch(shop: &Shop, key: &str, payload: &Value) {
    assert_matches!(shop.execute(sale(key, payload), 1), Err(Error::Mismatch));
}

fn file_has(shop: &Shop, text: &str) -> bool {
    let records = unstable::records(&unstable::MemoryVolume::holding(shop.backup())).unwrap();
    records.iter().any(|it| it.value.windows(text.len()).any(|it| it == text.as_bytes()))
}

#[test]
fn a_mismatch_names_the_fields_that_differ() {
    let deep = |leaf: i32| (0..12).fold(json!(leaf), |inner, _| json!({ "a": inner }));
    let long = |last: i32| json!({ "n": 1, "list": Vec::from_iter((0..300).chain([last])) });
    let cases = [
        (json!({ "delta": 1, "item": "a" }), json!({ "item": "a", "delta": 2 }), "delta"),
        (
            json!({ "note": { "price": 1, "by": "x" } }),
            json!({ "note": { "price": 2, "by": "x" } }),
            "note.price",
        ),
        (json!({ "a": 1, "b": 1 }), json!({ "b": 1, "c": 1 }), "a c"),
        (json!({ "a": null }), json!({}), "a"),
        (json!({ "a": { "b": 1 } }), json!({ "a": "b" }), "a"),
        (json!({ "a": {} }), json!({ "a": [] }), "a"),
        (
            json!({ "l": [{ "p": 1 }, { "p": 1 }] }),
            json!({ "l": [{ "p": 1 }, { "p": 2 }] }),
            "l[1].p",
        ),
        (json!({ "l": [1, 2] }), json!({ "l": [0, 1, 2] }), "l"),
        (
            json!({ "a.b": 1, "": { "\u{1b}[": 1 } }),
            json!({ "a.b": 2, "": {} }),
            r#"[""]["\u{1b}["] ["a.b"]"#,
        ),
        (json!({ "t": "}];#" , "u": 1 }), json!({ "t": "}];#", "u": 2 }), "u"),
        (json!(1), json!(2), "payload"),
        (json!({ "kind": 1, "a": { "kind": 1 } }), json!({ "a": {} }), r#"a.kind ["kind"]"#),
        (deep(1), deep(2), "a.a.a.a.a.a.a.a"),
        (long(1), long(2), "list"),
        (json!({ "m": { "n".repeat(65): 1 } }), json!({ "m": { "n".repeat(65): 2 } }), "m"),
    ];
    let mut shop = explaining();
    for (key, (first, ..)) in numbered("sale", 99).zip(&cases) {
        shop.execute(sale(&key, first), 1).unwrap();
    }
    shop.reopen();
    for (key, (first, second, expected)) in numbered("sale", 99).zip(&cases) {
        mismatch(&shop, &key, second);
        assert_eq!(explain(&shop.store, sale(&key, second)), *expected);
        assert_eq!(refusals(&shop.store)[0], format!("{key} mismatch 1 {expected}"));
        assert_eq!(explain(&shop.store, sale(&key, first)), "");
    }
    assert_eq!((shop.runs(), shop.receipts()), (cases.len() as u64, cases.len() as u64));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        (0..3).prop_map(Value::from),
        "[;\\]}]?".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[abc]", inner, 0..4).prop_map(|it| json!(it)),
        ]
    })
}

fn paths_that_differ(a: Option<&Value>, b: Option<&Value>, path: String) -> Vec<String> {
    match (a, b) {
        _ if a == b => vec![],
        (Some(Value::Object(a)), Some(Value::Object(b))) => Vec::from_iter(
            ["a", "b", "c"]
                .iter()
                .flat_map(|&it| paths_that_differ(a.get(it), b.get(it), format!("{path}.{it}"))),
        ),
        (Some(Value::Array(a)), Some(Value::Array(b))) if a.len() == b.len() => Vec::from_iter(
            (0..a.len())
                .flat_map(|at| paths_that_differ(a.get(at), b.get(at), format!("{path}[{at}]"))),
        ),
        _ => vec![path],
    }
}

#[test]
fn the_paths_are_those_that_a_comparison_of_the_values_finds() {
    let (shop, next) = (explaining(), std::cell::Cell::new(0));
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let checked = TestRunner::new(config).run(&(any_json(), any_json()), |(a, b)| {
        let key = next.replace(next.get() + 1).to_string();
        shop.execute(sale(&key, &json!({ "x": a })), 1).unwrap();
        let expected = paths_that_differ(Some(&a), Some(&b), "x".into()).join(" ");
        assert_eq!(explain(&shop.store, sale(&key, &json!({ "x": b }))), expected);
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn the_kind_the_version_and_links_are_named_without_an_outline() {
    let (one, two) = (json!({ "n": 1 }), json!({ "n": 2 }));
    for (shop, field) in [(explaining(), "n"), (Shop::new(), "payload")] {
        shop.execute(sale("a", &one), 1).unwrap();
        let upgraded = |old| sale("a", &json!(0)).payload_version(2).older_payload(1, old);
        let cases = [
            (Operation::new(id("a"), "refund", &two), "kind"),
            (sale("a", &one).payload_version(2), "payload_version"),
            (sale("a", &one).resolves("x").corrects("y"), "resolves corrects"),
            (sale("a", &two), field),
            (upgraded(&two), field),
            (upgraded(&one), ""),
            (sale("unseen", &one), ""),
        ];
        for (operation, expected) in cases {
            assert_eq!(explain(&shop.store, operation), expected);
        }
    }
}

#[test]
fn with_the_option_off_nothing_is_kept() {
    let shop = Shop::new();
    shop.execute(sale("a", &json!({ "diagnosis": 1 })), 1).unwrap();
    mismatch(&shop, "a", &json!({ "diagnosis": 2 }));
    shop.adjust("b", 1).unwrap();
    assert_eq!((refusals(&shop.store), file_has(&shop, "diagnosis")), (vec![], false));
}

#[test]
fn names_go_with_the_detail_and_values_are_never_kept() {
    let mut shop = explaining();
    let second = json!({ "diagnosis": "mumps" });
    shop.execute(sale("a", &json!({ "diagnosis": "measles" })), 1).unwrap();
    mismatch(&shop, "a", &second);
    // Whoever sweeps need not have the option.
    shop.options = shop.options.clone().explain_refusals(false);
    shop.reopen();
    shop.age(6 * DAY);
    assert_eq!(
        ["diagnosis", "measles", "mumps"].map(|it| file_has(&shop, it)),
        [true, false, false]
    );
    assert!(!format!("{:?}", shop.status("a")).contains("diagnosis"));

    shop.age(DAY);
    assert!(!file_has(&shop, "diagnosis"));
    assert_eq!(refusals(&shop.store), ["a mismatch 1 payload"]);
    assert_eq!(explain(&shop.store, sale("a", &second)), "payload");
    shop.age(23 * DAY);
    shop.reopen();
    assert_eq!(refusals(&shop.store), [""; 0]);
}

#[test]
fn a_claim_has_an_outline_and_hands_it_to_its_receipt() {
    let mut shop = explaining();
    let (first, second) = (json!({ "n": 1 }), json!({ "n": 2 }));
    let Ok(Begun::Claimed(held)) = shop.store.begin(sale("a", &first), Lease::new(DAY)) else {
        panic!()
    };
    assert_matches!(shop.store.begin(sale("a", &second), Lease::new(DAY)), Err(Error::Mismatch));
    shop.reopen();
    assert_eq!(explain(&shop.store, sale("a", &second)), "n");
    shop.store.complete(&held, |_| Ok(Outcome::Accepted(1))).unwrap();
    mismatch(&shop, "a", &second);
    assert_eq!(refusals(&shop.store), ["a mismatch 2 n"]);
}

#[test]
fn refusals_ride_on_other_commits_and_on_closing() {
    let mut shop = explaining();
    shop.adjust("old", 1).unwrap();
    shop.age(30 * DAY);
    shop.adjust("a", 1).unwrap();
    let after_a_crash =
        |shop: &Shop| refusals(&shop.options.open_copy_in_memory(&shop.store).unwrap());

    let written = shop.store.health().bytes_written;
    for _ in 0..500 {
        assert_matches!(shop.adjust("a", 2), Err(Error::Mismatch));
        unstable::tick(&shop.store).unwrap();
    }
    assert_eq!((shop.store.health().bytes_written, after_a_crash(&shop)), (written, vec![]));
    shop.adjust("b", 1).unwrap();
    assert_eq!(after_a_crash(&shop), ["a mismatch 500 payload"]);

    assert_matches!(shop.adjust("old", 1), Err(Error::Expired));
    shop.clock.advance(MINUTE);
    assert_matches!(shop.adjust("old", 1), Err(Error::Expired));
    shop.reopen();
    shop.store.compact(Compaction::Rewrite).unwrap();
    assert_eq!(after_a_crash(&shop), ["old expired 2", "a mismatch 500 payload"]);
    let latest = shop.store.refusals().remove(0);
    let first_at = after(PRESENT, 30 * DAY);
    assert_eq!(
        (latest.refused_as, &*latest.kind, latest.first_at, latest.last_at),
        (RefusedAs::Expired, "adjust", first_at, after(first_at, MINUTE))
    );
}

#[test]
fn a_flood_of_refusals_is_bounded_and_adds_no_block_to_a_commit() {
    let mut shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 999).explain_refusals(true).journal_bytes(4 << 20)
    });
    let wide = |n| Value::from_iter((0..200).map(|at| (format!("field-{at}"), n)));
    for key in numbered("sale", 300) {
        shop.execute(sale(&key, &wide(1)), 1).unwrap();
    }
    shop.reopen();
    numbered("sale", 300).for_each(|key| mismatch(&shop, &key, &wide(2)));
    let written = shop.store.health().bytes_written;
    numbered("new", 10).for_each(|key| _ = shop.adjust(&key, 1).unwrap());
    assert_eq!(shop.store.health().bytes_written - written, 10 * 4096);

    shop.reopen();
    let kept = shop.store.refusals();
    assert_eq!((kept.len(), kept[0].id.key(), kept[131].id.key()), (132, "sale-299", "sale-168"));
    assert_eq!(
        (kept[0].differs.len(), shop.store.explain(sale("sale-0", &wide(2))).unwrap().len()),
        (17, 17)
    );
}

#[test]
fn a_damaged_refusal_costs_only_itself() {
    let mut shop = explaining();
    shop.add_each(numbered("a", 2));
    numbered("a", 2).for_each(|key| _ = shop.adjust(&key, 2).unwrap_err());
    shop.store.close().unwrap();
    let damaged =
        unstable::RawRecord { table: "counterfoil.refusals", key: vec![0], value: vec![1; 9] };
    unstable::put_record(&shop.volume, damaged).unwrap();
    shop.store = unstable::open_on(&shop.options, shop.volume.clone()).unwrap();
    assert_eq!(refusals(&shop.store), ["a-1 mismatch 1 payload"]);
    assert!(!shop.store.health().has_seen_damage);
    assert!(!shop.store.verify().unwrap().is_sound());
    shop.adjust("b", 1).unwrap();
    assert!(shop.store.verify().unwrap().is_sound() && shop.store.health().has_seen_damage);
}

#[cfg(feature = "export")]
#[test]
fn an_export_carries_outlines() {
    let (shop, directory, mut export) = (explaining(), tempfile::tempdir().unwrap(), Vec::new());
    shop.execute(sale("a", &json!({ "n": 1 })), 1).unwrap();
    drop(shop.store.begin(sale("b", &json!({ "n": 1 })), Lease::new(DAY)).unwrap());
    shop.store.export(&mut export).unwrap();
    let (options, path) = (&shop.options, directory.path().join("store"));
    options.import(&export[..], &path, counterfoil::Overwrite::Allowed).unwrap();
    let store = options.open(&path).unwrap();
    assert_eq!(["a", "b"].map(|key| explain(&store, sale(key, &json!({ "n": 2 })))), ["n"; 2]);
}

#[test]
fn the_record_stays_small_whatever_the_ids_and_ages_out_with_no_receipt_due() {
    let mut shop = explaining();
    let stale = |key: String| Operation::new(id(&key).issued_at(YEAR_1970), "k", ());
    for (prefix, kept) in [("k".to_owned(), 256), ("k".repeat(250), 79)] {
        numbered(&prefix, 300)
            .for_each(|key| assert_matches!(shop.execute(stale(key), 1), Err(Error::Expired)));
        shop.reopen();
        assert_eq!(shop.store.refusals().len(), kept);
    }
    assert_eq!(shop.age(30 * DAY), Default::default());
    assert!(shop.store.refusals().is_empty() && !file_has(&shop, "kkk"));
}

#[test]
fn a_released_claim_takes_its_paths_with_it() {
    let shop = explaining();
    let begin = |n| shop.store.begin(sale("a", &json!({ "diagnosis": n })), Lease::new(DAY));
    let Ok(Begun::Claimed(held)) = begin(1) else { panic!() };
    assert_matches!(begin(2), Err(Error::Mismatch));
    shop.store.renew(&held, DAY).and_then(|()| shop.store.release(&held)).unwrap();
    assert_eq!(
        (refusals(&shop.store), file_has(&shop, "diagnosis")),
        (vec!["a mismatch 1 payload".into()], false)
    );
}

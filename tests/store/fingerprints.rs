//! Which payloads are the same intent.

use std::collections::{BTreeMap, HashMap, HashSet};

use counterfoil::unstable;
use counterfoil::{Error, Fingerprint, JsonText, Limits, Operation, RawBytes, Result};
use serde::Serialize;
use serde::ser::SerializeStruct;
use serde_json::json;

use crate::support::{assert_matches, id};

fn try_of(payload: impl Serialize + Send) -> Result<Fingerprint> {
    Operation::<()>::new(id("a"), "k", payload).fingerprint(&Limits::default())
}

fn of(payload: impl Serialize + Send) -> Fingerprint {
    try_of(payload).unwrap()
}

fn json(text: &str) -> Fingerprint {
    of(JsonText(text))
}

fn assert_distinct(fingerprints: &[Fingerprint]) {
    assert_eq!(fingerprints.iter().collect::<HashSet<_>>().len(), fingerprints.len());
}

#[test]
fn a_map_has_no_order_and_a_list_has() {
    // Each `HashMap` gets its own random order, as it would in a new process.
    let entries = || (0..50).map(|n| (format!("item-{n}"), vec![n, n + 1]));
    let mut map: HashMap<_, _> = entries().collect();
    assert_eq!(of(&map), of(entries().collect::<HashMap<_, _>>()));
    assert_eq!(of(&map), of(entries().collect::<BTreeMap<_, _>>()));

    let before = of(&map);
    map.get_mut("item-7").unwrap().swap(0, 1);
    assert_ne!(of(&map), before);
}

#[test]
fn a_set_can_be_declared_unordered() {
    #[derive(Serialize)]
    struct Tagged(#[serde(serialize_with = "counterfoil::unordered")] Option<Vec<Vec<u8>>>);
    let tagged = |lists: [[u8; 2]; 2]| of(Tagged(Some(lists.map(Vec::from).into())));
    assert_eq!(tagged([[1, 2], [3, 4]]), tagged([[3, 4], [1, 2]]));
    assert_ne!(tagged([[1, 2], [3, 4]]), tagged([[2, 1], [3, 4]]));
}

#[test]
fn a_new_optional_field_matches_old_retries_until_it_is_set() {
    #[derive(Serialize)]
    struct V1 {
        item: &'static str,
        count: u8,
    }
    #[derive(Serialize)]
    struct V2 {
        lot: Option<Option<u8>>,
        count: i128,
        item: String,
        #[serde(skip_serializing)]
        _attempt: u8,
    }
    let v2 = |lot| of(V2 { lot, count: 2, item: "bolt".into(), _attempt: 3 });
    assert_eq!(of(V1 { item: "bolt", count: 2 }), v2(None));
    assert_eq!(v2(None), json(r#"{"count":2,"item":"bolt"}"#));
    assert_distinct(&[v2(None), v2(Some(None)), v2(Some(Some(0)))]);
}

#[test]
fn none_is_absent_in_a_flattened_struct_but_a_value_in_a_map() {
    #[derive(Serialize)]
    struct Outer<T> {
        outer: Option<u8>,
        #[serde(flatten)]
        inner: T,
    }
    #[derive(Serialize)]
    struct Inner {
        a: Option<u8>,
    }
    let patch = BTreeMap::from([("a", None::<u8>)]);
    assert_eq!(of(Outer { outer: None, inner: Inner { a: None } }), json("{}"));
    assert_eq!(of(Outer { outer: None, inner: &patch }), json(r#"{"a":null}"#));
    assert_eq!(of(&patch), json(r#"{"a":null}"#));
}

#[test]
fn enums_have_the_shape_that_they_have_in_json() {
    #[derive(Serialize)]
    enum Shape {
        Unit,
        Newtype(u8),
        Tuple(u8, char),
        Struct { b: bool, a: Option<u8> },
    }
    let shapes =
        [Shape::Unit, Shape::Newtype(1), Shape::Tuple(1, 'é'), Shape::Struct { b: true, a: None }];
    assert_eq!(
        of(shapes),
        json(r#"["Unit",{"Newtype":1},{"Tuple":[1,"é"]},{"Struct":{"b":true}}]"#)
    );
}

#[test]
fn values_that_differ_have_different_fingerprints() {
    assert_distinct(&[
        of(()),
        of(Some(())),
        of(Some(Some(()))),
        of(false),
        of(0),
        of(""),
        of("0"),
        of(RawBytes("")),
        of(RawBytes("0")),
        of([48]),
        of(["a", "b"]),
        of(["ab", ""]),
        json("[]"),
        json("[[]]"),
        json("[null]"),
        json("{}"),
        json(r#"{"a":null}"#),
        json(r#"["a",null]"#),
    ]);
}

#[test]
fn json_spelling_does_not_matter() {
    let plain = json(r#"{"a":[1,"é/😀\n"],"b":{"c":null,"d":true}}"#);
    let other = " {\r\n\t\"b\" : {\"d\":true , \"\\u0063\":null}, \"a\":[ 1.0 ,\"\\u00E9\\/\\ud83d\\ude00\\u000a\" ] } ";
    assert_eq!(json(other), plain);
    assert_eq!(of(serde_json::from_str::<&serde_json::value::RawValue>(other).unwrap()), plain);
    assert_eq!(of(serde_json::from_str::<serde_json::Value>(other).unwrap()), plain);
    assert_eq!(of((1, JsonText("[ 2 ]"))), json("[1,[2]]"));
}

#[test]
fn numbers_compare_by_exact_decimal_value() {
    let long = "1234567890".repeat(40);
    let classes: [&[&str]; 9] = [
        &["1", "1.0", "1e0", "10e-1", "0.001E+3", "1e-0000000000000000000000000"],
        &["0", "-0", "0.00", "-0e99999999999999999999999"],
        &["-1", "-1.000"],
        &["100", "1e2"],
        &["9007199254740992"],
        &["9007199254740993", "9.007199254740993e15"],
        &["1e400"],
        &[&long],
        &[&format!("{long}.{}1", "0".repeat(400))],
    ];
    for class in classes {
        assert!(class.iter().all(|number| json(number) == json(class[0])), "{class:?}");
    }
    assert_distinct(&classes.map(|class| json(class[0])));
    assert_eq!([of(100_u8), of(100_i128), of(100.0), of(1e2_f32)], [json("100"); 4]);
    assert_eq!([of(0.1), of(0.1_f32)], [json("0.1"); 2]);
    assert_eq!((of(-0.0), of(i128::MIN)), (json("0"), json(&i128::MIN.to_string())));
}

#[test]
fn a_float_halfway_between_two_shortest_decimals_takes_the_even_one() {
    let whole = 2_f64.powi(49);
    assert_eq!(of(whole + 0.25), json("562949953421312.2"));
    assert_eq!(of(-whole - 0.75), json("-562949953421312.8"));
    assert_eq!(of(2_f32.powi(21) + 0.25), json("2097152.2"));
}

#[test]
fn floats_agree_with_their_json_text() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let few_bits = f64::from_bits(random.u64(0x4200 << 48..0x4340 << 48) & !0xf);
        for float in
            [f64::from_bits(random.u64(..)), few_bits].into_iter().filter(|it| it.is_finite())
        {
            assert_eq!(of(float), json(&json!(float).to_string()), "{float:e}");
        }
    }
}

#[test]
fn serde_jsons_arbitrary_precision_does_not_move_a_fingerprint() {
    /// A number as serde_json shows it once any crate in the build turns that feature on.
    struct Number(&'static str);
    impl Serialize for Number {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut number = serializer.serialize_struct("$serde_json::private::Number", 1)?;
            number.serialize_field("$serde_json::private::Number", self.0)?;
            number.end()
        }
    }
    assert_eq!(of([Number("2.55"), Number("7")]), of(json!([2.55, 7])));
}

#[test]
fn what_has_no_canonical_form_is_refused() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        assert_matches!(try_of([float]), Err(Error::Invalid { what: "payload", .. }));
    }
    assert_matches!(
        try_of(JsonText(r#"{"a":1,"b":2,"\u0061":1}"#)),
        Err(Error::Invalid { reason, .. }) if reason == r#"duplicate member name "a""#
    );
    let broken = [
        "",
        " ",
        "{",
        "[1,]",
        "[1 2]",
        r#"{"a"}"#,
        r#"{"a":1,}"#,
        "{a:1}",
        "01",
        "-",
        "1.",
        ".5",
        "+1",
        "1e",
        "nul",
        "NaN",
        "1 1",
        "\"",
        "\"\n\"",
        r#""\x""#,
        r#""\u12""#,
        r#""\u+123""#,
        r#""\u00é""#,
        r#""\ud800""#,
        r#""\ud800\u0041""#,
        r#""\udc00""#,
        "\u{feff}1",
        "1e99999999999999999999",
    ];
    for text in broken {
        assert_matches!(
            (text, try_of(JsonText(text))),
            (_, Err(Error::Invalid { what: "payload", .. }))
        );
    }
}

#[test]
fn the_sets_in_an_unordered_map_are_sorted_and_old_receipts_still_match() {
    #[derive(serde::Serialize)]
    struct Unordered<T: serde::Serialize>(#[serde(serialize_with = "counterfoil::unordered")] T);
    let shop = crate::support::Shop::new();
    let send =
        |key: &str, payload: &dyn Fn(counterfoil::OperationId) -> Operation<'static, i64>| {
            shop.execute(payload(crate::support::id(key)), 1).map(|it| it.is_replay()).ok()
        };
    let sets = |set: [u8; 2]| std::collections::BTreeMap::from([("a", set.to_vec())]);
    let answers = [[2, 1], [1, 2]]
        .map(|set| send("new", &|id| Operation::new(id, "k", Unordered(sets(set)))));
    assert_eq!(answers, [Some(false), Some(true)]);

    // The first release fingerprinted such a map as if it had no wrapper.
    send("old", &|id| Operation::new(id, "k", sets([2, 1])));
    let retry = || Operation::new(crate::support::id("old"), "k", Unordered(sets([2, 1])));
    assert_matches!(shop.execute(retry(), 1), Err(Error::Mismatch));
    let file = unstable::MemoryVolume::holding(shop.volume.bytes());
    let mut receipt =
        unstable::records(&file).unwrap().into_iter().rfind(|it| it.table == "log").unwrap();
    // This byte follows the scope and the key, and says which rules made the fingerprint.
    receipt.value[10] -= 3;
    receipt.value =
        unstable::with_checksum("log", &receipt.key, &receipt.value[..receipt.value.len() - 4])
            .unwrap();
    unstable::put_record(&file, receipt).unwrap();
    assert!(shop.restored_from(file.bytes()).execute(retry(), 1).unwrap().is_replay());

    let pairs = |pair: (u8, u8)| Unordered(std::collections::BTreeMap::from([("a", pair)]));
    assert_eq!(
        [(2, 1), (1, 2)].map(|it| send("pair", &|id| Operation::new(id, "k", pairs(it)))),
        [Some(false), None]
    );
}

#[test]
fn a_double_option_tells_absent_from_null() {
    #[derive(serde::Serialize)]
    struct Patch {
        limit: Option<Option<u8>>,
    }
    let [absent, null] = [None, Some(None)].map(|limit| {
        Operation::<()>::new(crate::support::id("a"), "k", Patch { limit })
            .fingerprint(&counterfoil::Limits::default())
            .unwrap()
    });
    assert_ne!(absent, null);
}

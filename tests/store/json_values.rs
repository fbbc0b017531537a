//! Stored values from and to JSON text.

use std::collections::BTreeMap;

use counterfoil::raw::Token;
use counterfoil::{Encoded, Error, RawBytes};
use serde_json::{Value, json};

use crate::support::assert_matches;

fn from_json(text: &str) -> counterfoil::Result<Encoded> {
    Encoded::from_json(text, usize::MAX)
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    let (length, bits) = (random.usize(..30), random.u64(..) >> random.u32(..64));
    let text = |random: &mut fastrand::Rng| {
        String::from_iter((0..length).map(|_| random.char(..='\u{100}')))
    };
    match random.u32(..if depth == 0 { 6 } else { 8 }) {
        0 => json!((length < 20).then_some(length < 10)),
        1 => json!(bits),
        2 => json!(!(bits as i64)),
        3 => json!(f64::from_bits(random.u64(..))),
        4 => json!(bits as f32 / 8.0),
        5 => json!(text(random)),
        6 => (0..length).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..length).map(|_| (text(random), random_value(random, depth - 1))).collect(),
    }
}

#[test]
fn json_is_stored_as_its_typed_value_is_and_comes_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for value in (0..2000).map(|_| random_value(&mut random, 2)) {
        let stored = from_json(&format!("{value:#}")).unwrap();
        assert_eq!(stored, Encoded::from_value(&value).unwrap(), "{value}");
        assert_eq!(from_json(&stored.to_json().unwrap()).unwrap(), stored, "{value}");
    }
}

#[test]
fn a_number_is_kept_exactly_or_refused() {
    let kept = [
        ("340282366920938463463374607431768211455", "340282366920938463463374607431768211455"),
        ("-170141183460469231731687303715884105728", "-170141183460469231731687303715884105728"),
        ("1E2", "100.0"),
        ("-0", "-0.0"),
        ("5e-324", "5e-324"),
        // `printf` gives these for 0.1.
        ("0.100000", "0.1"),
        ("0.10000000000000000555", "0.1"),
    ];
    for (given, read) in kept {
        assert_eq!(from_json(given).unwrap().to_json().unwrap(), read);
    }
    let rounded = ["0.10000000000000000001", "9007199254740993.0", "1e999", "1e-999", "4e-324"];
    for number in rounded.into_iter().chain(["340282366920938463463374607431768211456"]) {
        let error = from_json(number).unwrap_err();
        assert!(
            error.to_string().contains(&format!("the number {number} fits neither")),
            "{error}"
        );
    }
}

#[test]
fn broken_and_oversized_json_is_refused() {
    for text in ["", "[1,]", "01", "nul", "{\"a\":1,\"\\u0061\":2}", "\"\\ud800\"", "1 2"] {
        assert_matches!(from_json(text), Err(Error::Invalid { what: "value", .. }));
    }
    let nested = |depth| from_json(&["[".repeat(depth), "]".repeat(depth)].concat());
    let deepest = nested(Token::MAX_DEPTH).unwrap();
    assert_eq!(Encoded::from_cbor(deepest.as_bytes()).unwrap().to_json().unwrap().len(), 512);
    assert_matches!(nested(Token::MAX_DEPTH + 1), Err(Error::TooLarge { unit: "levels", .. }));
    // The limit is met before the text's own fault is.
    assert_matches!(Encoded::from_json("[1,2,3,", 2), Err(Error::TooLarge { limit: 2, .. }));
}

#[test]
fn a_value_that_json_would_change_has_no_json() {
    let values = [
        Encoded::from_value(&[RawBytes([1])]),
        Encoded::from_value(&BTreeMap::from([(1, 2)])),
        Encoded::from_value(&f64::NAN),
        Encoded::from_cbor(&[0xc1, 0]),
    ];
    assert_eq!(values.map(|value| value.unwrap().to_json()), [None, None, None, None]);
    // A map and a string whose lengths are not given.
    let unsized_parts = Encoded::from_cbor(b"\xbf\x7f\x61a\x61b\xff\x01\xff").unwrap();
    assert_eq!(unsized_parts.to_json().unwrap(), r#"{"ab":1}"#);
}

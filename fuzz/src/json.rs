//! Fingerprints of JSON text against an oracle that shares no code with the library: serde_json
//! parses, bigdecimal normalises, and the canonical form is written here from `docs/format.md`.

use std::collections::BTreeMap;
use std::fmt;

use bigdecimal::BigDecimal;
use counterfoil::{Encoded, JsonText, Limits, Operation, OperationId};
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

fn fingerprint(payload: impl serde::Serialize + Send) -> Option<[u8; 32]> {
    let operation = Operation::<()>::new(OperationId::new("s", "k").unwrap(), "k", payload);
    operation.fingerprint(&Limits::default()).ok().map(|it| *it.as_bytes())
}

pub fn check(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else { return };
    let ours = fingerprint(JsonText(text));
    check_stored(text);
    // The oracle's exponents overflow at about the same size as ours, but not at the very same.
    let has_huge_exponent = text.split(['e', 'E']).skip(1).any(|rest| {
        rest.trim_start_matches(['+', '-']).bytes().take_while(u8::is_ascii_digit).count() > 17
    });
    if has_huge_exponent {
        return;
    }
    let canonical = serde_json::from_str(text).ok().and_then(|value| canonical(value, 128));
    let expected = canonical
        .map(|it| Sha256::digest([b"\x01s\0\0\0\x01k\0\0\0\x01nn", &it[..]].concat()).into());
    assert_eq!(ours, expected);

    // serde_json gives its own meaning to members with such names.
    if let (Some(_), Ok(value), false) =
        (ours, serde_json::from_str::<serde_json::Value>(text), text.contains("serde_json::"))
    {
        assert_eq!(fingerprint(value), ours);
    }
}

/// A value that is stored from JSON is CBOR, and comes back unchanged through JSON that serde_json takes.
fn check_stored(text: &str) {
    let Ok(value) = Encoded::from_json(text, usize::MAX) else { return };
    let again = value.to_json().unwrap();
    for text in [text, &again] {
        serde_json::from_str::<&RawValue>(text).unwrap();
    }
    assert_eq!(Encoded::from_cbor(value.as_bytes()).unwrap(), value);
    assert_eq!(Encoded::from_json(&again, usize::MAX).unwrap(), value);
}

fn canonical(value: &RawValue, depth: usize) -> Option<Vec<u8>> {
    let text = value.get();
    Some(match text.as_bytes()[0] {
        literal @ (b'n' | b't' | b'f') => vec![literal],
        b'"' => string(&serde_json::from_str::<String>(text).ok()?),
        b'[' => {
            let (depth, mut out) = (depth.checked_sub(1)?, vec![b'[']);
            for element in serde_json::from_str::<Vec<&RawValue>>(text).ok()? {
                out.extend(canonical(element, depth)?);
            }
            [out, vec![b']']].concat()
        }
        b'{' => {
            let (depth, mut out) = (depth.checked_sub(1)?, vec![b'{']);
            for (name, member) in
                serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()?
            {
                out.extend([name, canonical(member, depth)?].concat());
            }
            [out, vec![b'}']].concat()
        }
        _ => {
            let (digits, scale) =
                text.parse::<BigDecimal>().unwrap().normalized().into_bigint_and_exponent();
            format!("#{digits}e{};", -scale).into_bytes()
        }
    })
}

fn string(text: &str) -> Vec<u8> {
    [b"s", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat()
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = BTreeMap<Vec<u8>, &'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if members.insert(string(&name), value).is_some() {
                return Err(A::Error::custom("a duplicate"));
            }
        }
        Ok(members)
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sample = include_str!("../../examples/inventory/sample.jsonl").lines();
    let deep = "[".repeat(128) + &"]".repeat(128);
    let odd = [
        r#" [-0, 1.50E+3, 9007199254740993, true, null, "\u00e9\ud83d\ude00\n\/"] "#,
        r#"{"a":{},"\u0061":[]}"#,
        &deep,
    ];
    sample.chain(odd).map(|text| text.as_bytes().to_vec()).collect()
}

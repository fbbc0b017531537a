//! Stored values as text that is safe for a terminal.

use std::fmt::Write;
use std::time::Duration;

use ciborium::Value as Cbor;
use counterfoil::{Encoded, Timestamp};
use serde_json::{Value, json};

/// Controls, and the invisible characters that break lines or reorder text.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Writes unsafe characters as `\uXXXX`. That is JSON's own escape, so compact JSON stays valid.
pub fn escaped(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        if is_unsafe(character) {
            let _infallible = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
        safe
    })
}

pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(|text| escaped(&text))
}

/// A time in RFC 3339, or in milliseconds if a wrong clock has put it outside the calendar's range.
pub fn time(time: Timestamp) -> String {
    let millis = time.unix_millis();
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| format!("{millis} ms after 1970"), |time| format!("{time:.3}"))
}

pub fn age(age: Duration) -> String {
    const DAY: u64 = 24 * 60 * 60;
    if age == Duration::MAX {
        return "forever".into();
    }
    // Days are counted here, since `humantime` would use months and years, whose lengths vary.
    let (days, rest) = (age.as_secs() / DAY, age - Duration::from_secs(age.as_secs() / DAY * DAY));
    match (days, humantime::format_duration(rest)) {
        (0, rest) => rest.to_string(),
        (days, _) if rest.is_zero() => format!("{days}d"),
        (days, rest) => format!("{days}d {rest}"),
    }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// An application's value as JSON. What JSON has no form for becomes a string.
pub fn value(encoded: &Encoded) -> Value {
    encoded.decode().map_or_else(|_| hex(encoded.as_bytes()), from_cbor)
}

/// Bytes as a string if they are UTF-8, and otherwise in hexadecimal.
pub fn bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| hex(bytes), Value::from)
}

fn from_cbor(value: Cbor) -> Value {
    match value {
        Cbor::Null => Value::Null,
        Cbor::Bool(value) => json!(value),
        Cbor::Integer(value) => serde_json::to_value(i128::from(value))
            .unwrap_or_else(|_| json!(i128::from(value).to_string())),
        Cbor::Float(value) if value.is_finite() => json!(value),
        Cbor::Float(value) => json!(value.to_string()),
        Cbor::Text(text) => json!(text),
        Cbor::Bytes(bytes) => hex(&bytes),
        Cbor::Array(values) => values.into_iter().map(from_cbor).collect(),
        Cbor::Map(entries) => {
            let name = |key| match from_cbor(key) {
                Value::String(name) => name,
                other => other.to_string(),
            };
            entries.into_iter().map(|(key, value)| (name(key), from_cbor(value))).collect()
        }
        // An integer of more than 64 bits, or a tag of the application's own.
        other => json!(
            (other.deserialized::<u128>().map(|number| number.to_string()))
                .or_else(|_| other.deserialized::<i128>().map(|number| number.to_string()))
                .unwrap_or_else(|_| format!("{other:?}"))
        ),
    }
}

fn hex(bytes: &[u8]) -> Value {
    json!(format!("0x{}", data_encoding::HEXLOWER.encode(bytes)))
}

pub fn span(span: &std::ops::RangeInclusive<Timestamp>) -> String {
    format!("{} to {}", time(*span.start()), time(*span.end()))
}

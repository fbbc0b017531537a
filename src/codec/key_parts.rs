//! A stored key as its parts, for readers that do not know its type.

use std::fmt;

use uuid::Uuid;

use super::hex;
use super::key::{AsKey, SEALED, StoredKey, TableKey, write_escaped};
use crate::clock::Timestamp;

/// One part of a row's key. It displays as it is spelled in Rust, with bytes in hex and a time in
/// milliseconds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyPart {
    /// A string.
    Text(String),
    /// Bytes, or what is left of a key whose form is not known.
    Bytes(Vec<u8>),
    /// An unsigned integer.
    Unsigned(u128),
    /// A signed integer.
    Signed(i128),
    /// A UUID.
    Uuid(Uuid),
    /// A time.
    Time(Timestamp),
}

impl fmt::Display for KeyPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Bytes(bytes) => {
                f.write_str("0x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::Unsigned(number) => number.fmt(f),
            Self::Signed(number) => number.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Time(time) => time.unix_millis().fmt(f),
        }
    }
}

/// The form that a new table takes from its first key.
pub(crate) fn form_of(key: &[KeyPart]) -> String {
    let form = |part: &KeyPart| match part {
        KeyPart::Text(_) => "string",
        KeyPart::Bytes(_) => "bytes",
        KeyPart::Unsigned(_) => "u64",
        KeyPart::Signed(_) => "i64",
        KeyPart::Uuid(_) => "uuid",
        KeyPart::Time(_) => "time",
    };
    Vec::from_iter(key.iter().map(form)).join(",")
}

/// Splits a key into its parts, or returns `None` if it does not have this form.
pub(crate) fn read(form: &str, mut key: &[u8]) -> Option<Vec<KeyPart>> {
    let parts = form.split(',').map(|part| read_part(part, &mut key)).collect::<Option<_>>();
    parts.filter(|_| key.is_empty())
}

/// Splits a key whose form is unknown: leading parts that read as strings, and then the rest as
/// bytes.
pub(crate) fn guess(mut key: &[u8]) -> Vec<KeyPart> {
    let (mut parts, mut rest) = (Vec::new(), key);
    while let Some(text) = String::read(&mut rest, SEALED).filter(|text| !text.is_empty()) {
        parts.push(KeyPart::Text(text));
        key = rest;
    }
    parts.extend((!key.is_empty()).then(|| KeyPart::Bytes(key.to_vec())));
    parts
}

/// A key as it is spelled in Rust, if it has this form, and otherwise its bytes.
pub(crate) fn show(form: &str, key: &[u8]) -> String {
    match read(form, key).as_deref() {
        Some([part]) => part.to_string(),
        Some(parts) => {
            format!("({})", Vec::from_iter(parts.iter().map(KeyPart::to_string)).join(", "))
        }
        None => format!("b\"{}\"", key.escape_ascii()),
    }
}

/// Defines how the parts are read and parsed, for these unsigned and signed integers among them.
macro_rules! parts_with_integers {
    ($($variant:ident: $($integer:ty)*;)*) => {
        fn read_part(form: &str, key: &mut &[u8]) -> Option<KeyPart> {
            match form {
                $($(stringify!($integer) => <$integer>::read(key, SEALED).map(|number| KeyPart::$variant(number.into())),)*)*
                "string" => TableKey::read(key, SEALED).map(KeyPart::Text),
                "bytes" => TableKey::read(key, SEALED).map(KeyPart::Bytes),
                "uuid" => TableKey::read(key, SEALED).map(KeyPart::Uuid),
                "time" => TableKey::read(key, SEALED).map(KeyPart::Time),
                _ => key.split_off(..array_length(form)?).map(|bytes| KeyPart::Bytes(bytes.to_vec())),
            }
        }

        /// Adds a part, unless it is not of this form. An integer may be of either variant, if it
        /// fits. For languages without those types, a UUID may be its bytes and a time its milliseconds.
        pub(crate) fn write_value(form: &[u8], part: &KeyPart, key: &mut StoredKey) -> Option<()> {
            match (form, part) {
                (b"string", KeyPart::Text(text)) => write_escaped(text.as_bytes(), key),
                (b"bytes", KeyPart::Bytes(bytes)) => write_escaped(bytes, key),
                (b"uuid", KeyPart::Uuid(uuid)) => uuid.write(key, SEALED),
                (b"time", KeyPart::Time(time)) => time.write(key, SEALED),
                (b"uuid", _) => return write_value(b"array16", part, key),
                (b"time", _) => return write_value(b"i64", part, key),
                $($((_, KeyPart::Unsigned(number)) if form == stringify!($integer).as_bytes() => <$integer>::try_from(*number).ok()?.write(key, SEALED),
                (_, KeyPart::Signed(number)) if form == stringify!($integer).as_bytes() => <$integer>::try_from(*number).ok()?.write(key, SEALED),)*)*
                (_, KeyPart::Bytes(bytes)) if array_length(str::from_utf8(form).ok()?) == Some(bytes.len()) => key.extend_from_slice(bytes),
                _ => return None,
            }
            Some(())
        }

        /// Whether this names a part exactly as a typed key would, since forms are compared as text.
        pub(crate) fn is_form(form: &str) -> bool {
            matches!(form, $($(stringify!($integer) |)*)* "string" | "bytes" | "uuid" | "time")
                || array_length(form).is_some_and(|length| form == format!("array{length}"))
        }

        /// Adds a part that is given as text. The `last` may be only the start of a string or of
        /// bytes.
        pub(crate) fn write_part(form: &str, text: &str, last: bool, key: &mut StoredKey) -> Option<()> {
            match form {
                $($(stringify!($integer) => text.parse::<$integer>().ok()?.write(key, SEALED),)*)*
                "string" | "bytes" => {
                    write_escaped(&if form == "string" { text.into() } else { from_hex(text)? }, key);
                    // Dropping the terminator makes the last part a prefix.
                    key.truncate(key.len() - usize::from(last));
                }
                "uuid" => Uuid::try_parse(text).ok()?.write(key, SEALED),
                "time" => return write_part("i64", text, last, key),
                _ => {
                    let (bytes, length) = (from_hex(text)?, array_length(form)?);
                    (bytes.len() == length || last && bytes.len() < length).then(|| key.extend(bytes))?;
                }
            }
            Some(())
        }
    };
}

parts_with_integers! {
    Unsigned: u8 u16 u32 u64 u128;
    Signed: i8 i16 i32 i64 i128;
}

fn array_length(form: &str) -> Option<usize> {
    form.strip_prefix("array")?.parse().ok()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("0x").unwrap_or(text))
}

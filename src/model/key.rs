//! What a key's text means: which spellings are one key, and which keys hold a date.
//!
//! All of this is part of the stored format. A key that stopped counting as dated, or as the same,
//! would run again.

use std::borrow::Cow;

use twox_hash::XxHash3_64;
use uuid::fmt::{Hyphenated, Simple};
use uuid::{Builder, Uuid, Variant, Version};

use crate::clock::Timestamp;

/// A generated key ends in a check of this many bytes. It leaves 50 random bits for each
/// millisecond, and one random UUID in a billion passes it.
const CHECK_BYTES: usize = 3;

/// The UUID that a key spells, in either case: with hyphens, without, in braces or as a URN.
pub(crate) fn uuid_in(key: &str) -> Option<Uuid> {
    let urn = key.split_at_checked(9).filter(|(start, _)| start.eq_ignore_ascii_case("urn:uuid:"));
    match urn {
        Some((_, uuid)) => Uuid::try_parse(uuid).ok().filter(|_| uuid.len() == Hyphenated::LENGTH),
        None => Uuid::try_parse(key).ok(),
    }
}

/// The spelling under which a key is recorded. A UUID is hyphenated and in lower case, and any
/// other key is itself.
pub(crate) fn canonical(key: &str) -> Cow<'_, str> {
    // A key of that length and case needs no parsing: it is unchanged whether or not it is a UUID.
    match (!has_canonical_shape(key)).then(|| uuid_in(key)).flatten() {
        Some(uuid) => uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned().into(),
        None => key.into(),
    }
}

/// Whether a key has the length of a hyphenated UUID, and no capital letter.
pub(crate) fn has_canonical_shape(key: &str) -> bool {
    // With no early exit, this is a few vector instructions.
    let has_capital = |key: &[u8; Hyphenated::LENGTH]| {
        key.iter().fold(false, |has, byte| has | byte.is_ascii_uppercase())
    };
    key.as_bytes().try_into().is_ok_and(|key| !has_capital(key))
}

/// As [`uuid_in`], but it does not parse the usual spelling if the digit of its version rules out a date.
fn dated_uuid_in(key: &str) -> Option<Uuid> {
    let is_undated = key.len() == Hyphenated::LENGTH && key.as_bytes()[14] != b'7';
    (!is_undated).then(|| uuid_in(key)).flatten()
}

/// Whether two spellings are the same key.
pub(crate) fn same(a: &str, b: &str) -> bool {
    a == b || canonical(a) == canonical(b)
}

/// The spellings that a key may have been recorded under before keys were made canonical, with
/// `key` itself first. Each costs a lookup, so these are only its own form and the hyphenated one,
/// in each case.
pub(crate) fn likely_spellings(key: &str) -> Vec<Cow<'_, str>> {
    spellings(key, |uuid| [key.to_ascii_lowercase(), uuid.to_string()])
}

/// As [`likely_spellings`], in all four forms.
#[cfg(feature = "ledger")]
pub(crate) fn all_spellings(key: &str) -> Vec<Cow<'_, str>> {
    spellings(key, |uuid| {
        let (simple, braced, urn) = (uuid.simple(), uuid.braced(), uuid.urn());
        [uuid.to_string(), simple.to_string(), braced.to_string(), urn.to_string()]
    })
}

fn spellings<const N: usize>(
    key: &str,
    forms: impl FnOnce(Uuid) -> [String; N],
) -> Vec<Cow<'_, str>> {
    let mut found = vec![Cow::Borrowed(key)];
    for lower in uuid_in(key).map(forms).into_iter().flatten() {
        let upper = lower.to_ascii_uppercase().replace("URN:UUID:", "urn:uuid:");
        for spelling in [lower, upper] {
            if !found.iter().any(|known| *known == spelling) {
                found.push(spelling.into());
            }
        }
    }
    found
}

/// The date in a key that a store has generated or, if `trusts_any`, in any UUIDv7 with hyphens.
/// Without them, 32 hex digits are too often a hash.
pub(crate) fn date_in(key: &str, trusts_any: bool) -> Option<Timestamp> {
    let uuid = dated_uuid_in(key)?;
    let is_trusted = || (trusts_any && key.len() != Simple::LENGTH) || with_check(uuid) == uuid;
    date_of(uuid).filter(|_| is_trusted())
}

/// The date that a key holds if it is a UUIDv7, however it is spelled.
pub(crate) fn apparent_date_in(key: &str) -> Option<Timestamp> {
    dated_uuid_in(key).and_then(date_of)
}

fn date_of(uuid: Uuid) -> Option<Timestamp> {
    let is_dated =
        uuid.get_version() == Some(Version::SortRand) && uuid.get_variant() == Variant::RFC4122;
    // The top 48 bits of a UUIDv7 are milliseconds since 1970.
    is_dated.then(|| Timestamp::from_unix_millis((uuid.as_u128() >> 80) as i64))
}

/// Replaces the last bytes of a UUID with a hash of the others.
fn with_check(uuid: Uuid) -> Uuid {
    let mut bytes = uuid.into_bytes();
    let (checked, check) = bytes.split_at_mut(16 - CHECK_BYTES);
    check.copy_from_slice(&XxHash3_64::oneshot(checked).to_be_bytes()[..CHECK_BYTES]);
    Uuid::from_bytes(bytes)
}

/// A UUIDv7 of a date from 1970 on, with its check, or a UUIDv4.
pub(crate) fn generate(date: Option<Timestamp>, random: [u8; 16]) -> String {
    let dated = |date: Timestamp| {
        let random = std::array::from_fn(|at| random[at]);
        let millis = date.unix_millis().unsigned_abs();
        with_check(Builder::from_unix_timestamp_millis(millis, &random).into_uuid())
    };
    date.map_or_else(|| Builder::from_random_bytes(random).into_uuid(), dated).to_string()
}

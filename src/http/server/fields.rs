//! The fields of a query, a form or a multipart body in a canonical form, and the removal of
//! ignored members from JSON.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::header::CONTENT_LENGTH;
use percent_encoding::percent_decode;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// Input with more fields is compared byte for byte, since a parsed field takes far more memory
/// than its text.
const MAX_FIELDS: usize = 10_000;

/// Bytes that serialize as text if they are UTF-8.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Octets(pub Vec<u8>);

impl Serialize for Octets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}

impl Octets {
    pub fn percent_decoded(text: &[u8]) -> Self {
        Self(percent_decode(text).collect())
    }
}

/// Fields sorted by name. Those with the same name keep their order.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub(super) struct Fields(BTreeMap<Octets, Vec<Vec<Octets>>>);

impl Fields {
    /// Parses a query or a URL-encoded form, or returns `None` if it has too many fields. The usual
    /// parsers replace invalid UTF-8, which would make different values equal.
    pub fn of_form(text: &[u8], ignored: &[String]) -> Option<Self> {
        let decode = |text: &[u8]| {
            Octets::percent_decoded(&Vec::from_iter(
                text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }),
            ))
        };
        let (mut fields, mut pairs) =
            (Self::default(), text.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()));
        for pair in pairs.by_ref().take(MAX_FIELDS) {
            let mut halves = pair.splitn(2, |&byte| byte == b'=').map(decode);
            // An empty value is dropped, so `a` and `a=` are the same field.
            fields.add(&halves.next()?.0, halves.filter(|value| !value.0.is_empty()), ignored);
        }
        pairs.next().is_none().then_some(fields)
    }

    /// Parses a multipart body, or returns `None` if it is malformed or has too many parts. Parts
    /// without a name, as in `multipart/mixed`, all keep their order.
    pub fn of_multipart(
        body: &[u8],
        boundary: &str,
        is_form: bool,
        ignored: &[String],
    ) -> Option<Self> {
        let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
        let (mut fields, mut parts) = (Self::default(), multer::Multipart::new(whole, boundary));
        for _ in 0..=MAX_FIELDS {
            // The parser is async, but the whole body is in memory, so one poll is enough.
            let Some(part) = parts.next_field().now_or_never()?.ok()? else { return Some(fields) };
            // A part's length follows from its content, and clients may or may not send it.
            let headers = part.headers().iter().filter(|(name, _)| *name != CONTENT_LENGTH);
            let mut values = Vec::from_iter(headers.map(|(name, value)| {
                Octets([name.as_str().as_bytes(), b":", value.as_bytes()].concat())
            }));
            values.sort();
            let name = part.name().filter(|_| is_form).unwrap_or("").to_owned();
            values.push(Octets(part.bytes().now_or_never()?.ok()?.into()));
            fields.add(name.as_bytes(), values, ignored);
        }
        None
    }

    /// Adds a field unless it is ignored.
    fn add(&mut self, name: &[u8], values: impl IntoIterator<Item = Octets>, ignored: &[String]) {
        if ignored.iter().all(|ignored| ignored.as_bytes() != name) {
            // The order of `a[][x]` and `a[][y]` says which element of `a` each belongs to. So both
            // are filed under `a`, which keeps their order.
            let (list, rest) =
                name.split_at(name.windows(2).position(|pair| pair == b"[]").unwrap_or(name.len()));
            let field = [Octets(rest.to_vec())].into_iter().chain(values).collect();
            self.0.entry(Octets(list.to_vec())).or_default().push(field);
        }
    }
}

/// Removes the member at `path` from valid JSON. The path is names joined by dots, and applies to
/// each element of a list that it meets. `None` means that there was nothing to remove.
pub(super) fn without_member(json: &str, path: &str) -> Option<String> {
    let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) else {
        return without_own_member(json, path);
    };
    let mut rest = String::from("[");
    for (at, element) in elements.iter().enumerate() {
        rest += if at == 0 { "" } else { "," };
        rest += without_own_member(element.get(), path).as_deref().unwrap_or(element.get());
    }
    Some(rest + "]")
}

/// As [`without_member`], for an object.
fn without_own_member(json: &str, path: &str) -> Option<String> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let inner;
    // Try the whole path as one name first, since a name may contain dots.
    if members.remove(path).is_none() {
        let (name, rest) = path.split_once('.')?;
        let member = members.get_mut(name)?;
        inner = RawValue::from_string(without_member(member.get(), rest)?).ok()?;
        *member = &inner;
    }
    serde_json::to_string(&members).ok()
}

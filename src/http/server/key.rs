//! The two headers.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::problem::Problem;
use crate::model::OperationId;

/// The request header that holds the key.
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The response header that marks a replay.
pub const IDEMPOTENT_REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The id that a request names within `scope`, which must come from its authentication.
///
/// The key is a structured-field string (`"a1"`), as the IETF draft has it, or bare (`a1`), as
/// Stripe's clients send it. Both spell the same key. Keys are bytes, so a UUID in upper case is another key
/// than in lower case.
///
/// # Errors
///
/// A problem with status 400 if the header is missing or repeated, starts with a quote and is no
/// such string, or holds a key that is blank or longer than 255 bytes.
pub fn operation_id(scope: &str, headers: &HeaderMap) -> Result<OperationId, Problem> {
    id_in(&IDEMPOTENCY_KEY, scope, headers)
}

pub(super) fn id_in(
    header: &HeaderName,
    scope: &str,
    headers: &HeaderMap,
) -> Result<OperationId, Problem> {
    let mut values = headers.get_all(header).iter();
    let text = match (values.next(), values.next()) {
        (None, _) => return Err(Problem::missing_key(header)),
        (Some(value), None) => value.as_bytes().trim_ascii(),
        (Some(_), Some(_)) => return Err(Problem::bad_key("the header is given more than once")),
    };
    if !text.starts_with(b"\"") {
        let key = str::from_utf8(text).map_err(|_| Problem::bad_key("it is not UTF-8"))?;
        return Ok(OperationId::new(scope, key)?);
    }
    let item = sfv::Parser::new(text).parse::<sfv::Item>().ok();
    match item.as_ref().and_then(|item| item.bare_item.as_string()) {
        Some(key) => Ok(OperationId::new(scope, key.as_str())?),
        None => Err(Problem::bad_key("it starts with a quote, but is no structured-field string")),
    }
}

/// Adds `Idempotent-Replayed: true` if the answer [is a replay](crate::Reply::is_replay).
pub fn mark_replay(headers: &mut HeaderMap, is_replay: bool) {
    if is_replay {
        headers.insert(IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"));
    }
}

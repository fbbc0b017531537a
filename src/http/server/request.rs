//! Reads a request's idempotency key, and its body within bounds.

use std::borrow::Cow;
use std::mem::replace;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;
use crate::error::Error;
use crate::limits;
use crate::limits::MAX_BYTES;
use crate::model::OperationId;
use crate::model::{MAX_NAME_BYTES, key};

/// The request header that holds the key.
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// The id that a request names within `scope`, which must come from its authentication.
///
/// The key is a structured-field string (`"a1"`), as the IETF draft has it, or bare (`a1`), as
/// Stripe's clients send it. Both spell the same key, and so does a header that has it several times
/// (`a1, a1`), as when a proxy joins two.
///
/// # Errors
///
/// A problem with status 400 if the header is missing or is repeated with another key, starts with a
/// quote and is no such string, or holds a key that is blank or longer than 255 bytes.
pub fn operation_id(scope: &str, headers: &HeaderMap) -> Result<OperationId, Problem> {
    id_in(&IDEMPOTENCY_KEY, scope, headers)
}

/// As [`operation_id`], with the key in `header`.
pub(super) fn id_in(
    header: &HeaderName,
    scope: &str,
    headers: &HeaderMap,
) -> Result<OperationId, Problem> {
    let mut ids = headers.get_all(header).iter().map(|value| {
        let text = str::from_utf8(value.as_bytes().trim_ascii());
        id_of_line(scope, text.map_err(|_| Problem::bad_key("it is not UTF-8"))?)
    });
    let id = ids.next().ok_or_else(|| Problem::missing_key(header))??;
    if ids.all(|other| other.is_ok_and(|other| other == id)) {
        Ok(id)
    } else {
        Err(Problem::bad_key("the header is given more than once, with different keys"))
    }
}

/// The id in one line of the header.
fn id_of_line(scope: &str, text: &str) -> Result<OperationId, Problem> {
    let Some(key) = repeated_key(text) else {
        let unquoted =
            || Problem::bad_key("it starts with a quote, but is no structured-field string");
        return Ok(OperationId::new(scope, unquote(text).ok_or_else(unquoted)?)?);
    };
    let mut id = OperationId::new(scope, key)?;
    // An older release took the whole line for the key, and may have recorded it so.
    id.former_key = (text.len() <= MAX_NAME_BYTES && !text.starts_with('"')).then(|| text.into());
    Ok(id)
}

/// The key that a line is made of, if it has the same one several times with commas between. That key
/// may have commas of its own.
fn repeated_key(text: &str) -> Option<Cow<'_, str>> {
    if text.len() > MAX_COPIES * MAX_NAME_BYTES {
        return None;
    }
    // A line such as `7,7` is more likely one key of two numbers.
    if !text.contains(',') || text.bytes().all(|byte| byte == b',' || byte.is_ascii_digit()) {
        return None;
    }
    let commas = text.match_indices(',').map(|(at, _)| at);
    let ends = Vec::from_iter(commas.chain([text.len()]));
    (1..=ends.len() / 2).filter(|&parts| ends.len().is_multiple_of(parts)).find_map(|parts| {
        let mut start = 0;
        let mut copies = ends.iter().skip(parts - 1).step_by(parts).map(|&end| {
            unquote(text[replace(&mut start, end + 1)..end].trim_ascii())
                .filter(|key| !key.is_empty())
        });
        let first = copies.next()??;
        copies.all(|copy| copy.is_some_and(|copy| key::same(&copy, &first))).then_some(first)
    })
}

/// A bare key, or the contents of a structured-field string.
fn unquote(text: &str) -> Option<Cow<'_, str>> {
    if !text.starts_with('"') {
        return Some(text.into());
    }
    let item = sfv::Parser::new(text).parse::<sfv::Item>().ok()?;
    Some(item.bare_item.as_string()?.as_str().to_owned().into())
}

/// A line that has a key of the greatest length more often than this is refused as too long.
const MAX_COPIES: usize = 8;

/// This much of a body takes nothing from the shared budget, so that large or slow requests
/// cannot crowd out ordinary ones.
const FREE_BYTES: usize = 64 << 10;
/// The shared budget, in bodies of the largest size.
const LARGE_BODIES: usize = 16;

/// Reads request bodies, each within a size and a time. It needs a tokio runtime.
///
/// Clones share a budget of sixteen times that size for whatever is past a body's first 64 KiB.
#[derive(Debug, Clone)]
pub struct BodyReader {
    pub(super) max_bytes: usize,
    timeout: Duration,
    budget: Arc<Semaphore>,
}

/// A whole request body. It counts against its reader's budget until it is dropped.
#[derive(Debug)]
pub struct RequestBytes {
    pub(super) bytes: Vec<u8>,
    /// The part of the budget that this body holds, one permit for each byte.
    share: Option<OwnedSemaphorePermit>,
}

impl Deref for RequestBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// 1 MiB in 30 seconds.
impl Default for BodyReader {
    fn default() -> Self {
        Self::new(1 << 20, Duration::from_secs(30))
    }
}

impl BodyReader {
    /// A reader of bodies of up to `max_bytes`, which counts for 256 MiB at most.
    #[must_use]
    pub fn new(max_bytes: usize, timeout: Duration) -> Self {
        let max_bytes = max_bytes.min(MAX_BYTES);
        let budget = max_bytes.saturating_mul(LARGE_BODIES).min(Semaphore::MAX_PERMITS);
        Self { max_bytes, timeout, budget: Arc::new(Semaphore::new(budget)) }
    }

    /// Reads a body to its end.
    ///
    /// # Errors
    ///
    /// A problem with status 413 if it is too large, 408 if it is too slow, 400 if it breaks off,
    /// or 503 if the budget is used up.
    pub async fn read(&self, body: impl Body) -> Result<RequestBytes, Problem> {
        tokio::time::timeout(self.timeout, self.collect(body)).await.unwrap_or_else(|_| {
            Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "slow-request",
                "the body came too slowly",
            ))
        })
    }

    async fn collect(&self, body: impl Body) -> Result<RequestBytes, Problem> {
        let check = |bytes| limits::check("the request's body", bytes, self.max_bytes, "bytes");
        let broken = |_| Problem::new(StatusCode::BAD_REQUEST, "invalid", "the body broke off");
        // Refuse a declared length that is too large before reading any of the body.
        check(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        let (mut body, mut read) = (pin!(body), RequestBytes { bytes: Vec::new(), share: None });
        while let Some(frame) = body.frame().await {
            // A frame that is not data holds trailers, which are dropped.
            let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
            let size = read.len().saturating_add(data.remaining());
            check(size)?;
            // Charge only the new bytes that lie past the free allowance. `MAX_BYTES` fits in a
            // `u32`.
            let owed = size.saturating_sub(read.len().max(FREE_BYTES)) as u32;
            // Fail instead of waiting. Bodies that each held a part of the budget could otherwise
            // wait for each other until they timed out.
            let more =
                self.budget.clone().try_acquire_many_owned(owed).or(Err(Error::Overloaded))?;
            match &mut read.share {
                Some(share) => share.merge(more),
                none => *none = Some(more),
            }
            read.bytes.put(data);
        }
        Ok(read)
    }
}

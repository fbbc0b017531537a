//! Reads a request's idempotency key, and its body within bounds.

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

/// The request header that holds the key.
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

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

/// As [`operation_id`], with the key in `header`.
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

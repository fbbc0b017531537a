//! Reads request bodies within bounds.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;
use crate::error::Error;
use crate::limits;
use crate::limits::MAX_BYTES;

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
        check(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        let (mut body, mut read) = (pin!(body), RequestBytes { bytes: Vec::new(), share: None });
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
            let size = read.len().saturating_add(data.remaining());
            check(size)?;
            let owed = size.saturating_sub(read.len().max(FREE_BYTES)) as u32;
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

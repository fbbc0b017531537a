//! One request under a claim, from the service's call to its receipt.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderName, Response, StatusCode};
use tokio::time::timeout;

use super::response::{BodyRecorder, ResponseBody};
use super::stored::StoredResponse;
use crate::api::{HeldClaim, Store};
use crate::error::{Error, Result};

/// A response body that is not complete after this long is streamed to the caller as it arrives.
const STREAM_AFTER: Duration = Duration::from_millis(20);

/// Marks a response, as an extension, to say that the request had no effect. The layer then
/// stores nothing, and a retry runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NothingHappened;

/// The layer's settings for holding a claim and storing a response.
#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub lease: Duration,
    pub response_bytes: usize,
    pub response_timeout: Duration,
    pub kept_headers: Vec<HeaderName>,
    pub nothing_happened: Vec<StatusCode>,
}

impl Rules {
    fn says_nothing_happened(&self, head: &Parts) -> bool {
        // A bare 503 is also what a service says when something fails after its work, and a 408 when
        // it has given up in the midst of it.
        let may_shed_load = head.status == StatusCode::SERVICE_UNAVAILABLE
            || (head.status.is_client_error() && head.status != StatusCode::REQUEST_TIMEOUT);
        head.extensions.get::<NothingHappened>().is_some()
            || self.nothing_happened.contains(&head.status)
            || (may_shed_load && head.headers.contains_key(RETRY_AFTER))
    }
}

/// The service's answer, or its error.
pub(super) type Answer<E> = Result<Response<ResponseBody>, E>;

/// A request whose claim is durable, and whose service has yet to run.
pub(super) struct Call<'a> {
    pub store: &'a Store,
    pub rules: &'a Rules,
    pub claim: HeldClaim<StoredResponse>,
}

/// A response that is on its way to its caller, and whose claim is still open.
pub(super) struct Stream<'a> {
    call: Call<'a>,
    stored: StoredResponse,
    recorder: BodyRecorder,
}

impl<'a> Call<'a> {
    /// Runs the service to its end, and ends the claim as its response says. If the body is slow,
    /// the claim stays open and the caller must finish the [`Stream`] that is returned.
    pub async fn run<E>(
        self,
        service: impl Future<Output = Answer<E>>,
    ) -> Result<(Answer<E>, Option<Stream<'a>>)> {
        let (head, body) = match self.under_lease(service).await? {
            Ok(response) => response.into_parts(),
            // The service may have done part of its work before it failed.
            failed => return self.mark_unknown().await.map(|()| (failed, None)),
        };
        // Neither of these responses is stored. If nothing happened, the claim is released and a
        // retry runs. After another 5xx or a 408 the work may have been done, so the outcome is
        // unknown.
        let nothing_happened = self.rules.says_nothing_happened(&head);
        if nothing_happened
            || head.status.is_server_error()
            || head.status == StatusCode::REQUEST_TIMEOUT
        {
            if nothing_happened {
                self.store.release_async(&self.claim).await?
            } else {
                self.mark_unknown().await?
            }
            return Ok((Ok(Response::from_parts(head, body)), None));
        }
        let (stored, length) =
            (StoredResponse::new(&head, &self.rules.kept_headers), declared_length(&head));
        let (mut recorder, body) = BodyRecorder::new(body, length, self.rules.response_bytes);
        // Wait briefly for the whole body. Most are ready at once, and those are stored before the
        // caller sees the status, so that a failure to store one can still be reported as a
        // problem.
        let wait = if length == Some(0) { Duration::MAX } else { STREAM_AFTER };
        let wait = wait.min(self.rules.response_timeout);
        let whole = match self.under_lease(timeout(wait, recorder.read())).await? {
            Ok(whole) => whole,
            // The head alone is all of this response, so it may not go out ahead of the receipt.
            Err(_) if length == Some(0) => Some(Bytes::new()),
            Err(_) => {
                let stream = Stream { call: self, stored, recorder };
                return Ok((Ok(Response::from_parts(head, body)), Some(stream)));
            }
        };
        self.complete(stored, whole.clone()).await?;
        // If the body could not be copied, the caller still gets all of it through `body`.
        recorder.hand_over();
        Ok((Ok(Response::from_parts(head, whole.map_or(body, ResponseBody::whole))), None))
    }

    /// Runs `work` while renewing the claim's lease. A panic leaves the outcome unknown.
    async fn under_lease<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
        loop {
            // Renewing at a third of the lease leaves time for one renewal to be late or lost.
            match timeout(self.rules.lease / 3, &mut work).await {
                Ok(Ok(done)) => return Ok(done),
                Ok(Err(_)) => break,
                // The renewal is queued and not awaited, so that `work` keeps being polled. If it
                // fails the lease lapses, which is safe: a retry is told that the outcome is
                // unknown.
                Err(_) => drop(self.store.renew_async(&self.claim, self.rules.lease)),
            }
        }
        self.mark_unknown().await.and(Err(Error::Unsettled))
    }

    /// Ends the lease at once, which makes the claim's outcome unknown.
    async fn mark_unknown(&self) -> Result<()> {
        self.store.renew_async(&self.claim, Duration::ZERO).await
    }

    /// Stores the response as the claim's receipt.
    async fn complete(&self, stored: StoredResponse, body: Option<Bytes>) -> Result<()> {
        let mut completed = Ok(());
        // The work is done, so it needs a receipt even if the response is past the store's limit.
        // Fall back to smaller forms until one fits.
        for form in stored.with_body(body.map(Vec::from)).forms() {
            completed = self
                .store
                .complete_async(&self.claim, |_| Ok(form.into_outcome()?))
                .await
                .map(drop);
            if !matches!(completed, Err(Error::TooLarge { .. })) {
                break;
            }
        }
        completed
    }
}

impl Stream<'_> {
    /// Reads the rest of the body and stores the response. The caller sees the end of the body only
    /// once the receipt is durable.
    pub async fn finish(self) {
        let Self { call, stored, mut recorder } = self;
        let Ok(whole) =
            call.under_lease(timeout(call.rules.response_timeout, recorder.read())).await
        else {
            return;
        };
        // A body that timed out before its last byte is recorded as not kept. If the commit fails, the reader is dropped
        // and the caller's body ends in an error, so the caller knows to retry.
        let whole = whole.unwrap_or_else(|_| recorder.declared_body());
        if call.complete(stored, whole).await.is_ok() {
            recorder.hand_over();
        }
    }
}

/// The length after which a client takes the body for complete, whether or not its source has ended.
fn declared_length(head: &Parts) -> Option<u64> {
    match head.status {
        StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT | StatusCode::NOT_MODIFIED => Some(0),
        _ => head.headers.get(CONTENT_LENGTH)?.to_str().ok()?.trim().parse().ok(),
    }
}

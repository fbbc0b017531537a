//! One request under a claim, from the service's call to its receipt.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{HeaderName, Response, StatusCode};
use tokio::time::timeout;

use super::kept::Kept;
use super::response::{Reader, ResponseBody};
use crate::api::{HeldClaim, Store};
use crate::error::{Error, Result};

/// A body that is not whole after this is a stream, and its caller gets it as it comes.
const STREAM_AFTER: Duration = Duration::from_millis(20);

/// Marks a response, as an extension, to say that the request had no effect. The layer then
/// stores nothing, and a retry runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NothingHappened;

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
        head.extensions.get::<NothingHappened>().is_some()
            || self.nothing_happened.contains(&head.status)
            || (head.status.is_client_error() && head.headers.contains_key(RETRY_AFTER))
    }
}

/// The service's answer, or its error.
pub(super) type Answer<E> = Result<Response<ResponseBody>, E>;

pub(super) struct Call<'a> {
    pub store: &'a Store,
    pub rules: &'a Rules,
    pub claim: HeldClaim<Kept>,
}

/// A response that is on its way to its caller, and whose claim is still open.
pub(super) struct Stream<'a> {
    call: Call<'a>,
    kept: Kept,
    reader: Reader,
}

impl<'a> Call<'a> {
    /// Runs the service to its end, and ends the claim as its answer says, unless that is left to a stream.
    pub async fn run<E>(
        self,
        service: impl Future<Output = Answer<E>>,
    ) -> Result<(Answer<E>, Option<Stream<'a>>)> {
        let (head, body) = match self.under_lease(service).await? {
            Ok(response) => response.into_parts(),
            failed => return self.give_up().await.map(|()| (failed, None)),
        };
        let is_void = self.rules.says_nothing_happened(&head);
        if is_void || head.status.is_server_error() || head.status == StatusCode::REQUEST_TIMEOUT {
            if is_void {
                self.store.release_async(&self.claim).await?
            } else {
                self.give_up().await?
            }
            return Ok((Ok(Response::from_parts(head, body)), None));
        }
        let (kept, (mut reader, body)) = (
            Kept::new(&head, &self.rules.kept_headers),
            Reader::new(body, self.rules.response_bytes),
        );
        let patience = STREAM_AFTER.min(self.rules.response_timeout);
        let Ok(whole) = self.under_lease(timeout(patience, reader.read())).await? else {
            return Ok((
                Ok(Response::from_parts(head, body)),
                Some(Stream { call: self, kept, reader }),
            ));
        };
        self.complete(kept, whole.clone()).await?;
        reader.hand_over();
        Ok((Ok(Response::from_parts(head, whole.map_or(body, ResponseBody::whole))), None))
    }

    /// Keeps the lease alive meanwhile. A panic leaves the outcome unknown.
    async fn under_lease<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
        loop {
            match timeout(self.rules.lease / 3, &mut work).await {
                Ok(Ok(done)) => return Ok(done),
                Ok(Err(_)) => break,
                // If this fails the lease lapses, which is safe, and the end still reports it.
                Err(_) => drop(self.store.renew_async(&self.claim, self.rules.lease)),
            }
        }
        self.give_up().await.and(Err(Error::Unsettled))
    }

    async fn give_up(&self) -> Result<()> {
        self.store.renew_async(&self.claim, Duration::ZERO).await
    }

    async fn complete(&self, kept: Kept, body: Option<Bytes>) -> Result<()> {
        let mut completed = Ok(());
        for form in kept.with_body(body.map(Vec::from)).forms() {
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
    /// Its caller sees the end of the body only once the receipt is durable.
    pub async fn finish(self) {
        let Self { call, kept, mut reader } = self;
        let Ok(whole) = call.under_lease(timeout(call.rules.response_timeout, reader.read())).await
        else {
            return;
        };
        if call.complete(kept, whole.ok().flatten()).await.is_ok() {
            reader.hand_over();
        }
    }
}

//! What the layer does with a request.

use std::mem::{replace, take};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tower_layer::Layer;
use tower_service::Service;

use super::call::{Answer, Call};
use super::intent;
use super::layer::IdempotencyLayer;
use super::problem::Problem;
use super::request::{RequestBytes, id_in};
use super::response::ResponseBody;
use super::stored::StoredResponse;
use crate::api::{Begun, Operation};
use crate::engine::commit::lookup::Status;
use crate::error::{BoxError, Error};
use crate::model::OperationId;
use crate::records::claims::claim::{Claim, Lease};

/// A waiting duplicate polls the store at intervals of an eighth of the time that it has waited so
/// far, within these bounds.
const POLL_INTERVAL: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, layer: Arc::new(self.clone()) }
    }
}

/// A service inside an [`IdempotencyLayer`].
#[derive(Debug, Clone)]
pub struct Idempotency<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
}

impl<S, B, R> Service<Request<B>> for Idempotency<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data: Send, Error: Send> + From<Vec<u8>> + Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // `poll_ready` reserved capacity in this instance and not in its clones. So the future
        // takes this instance, and leaves a clone behind.
        let (unpolled, layer) = (self.inner.clone(), self.layer.clone());
        let mut inner = replace(&mut self.inner, unpolled);
        let is_guarded = layer.requires_key || request.headers().contains_key(&layer.key_header);
        Box::pin(async move {
            // The layer may be on both a router and one that is nested in it. The inner layer must
            // not claim the request again.
            let is_claimed = request.extensions().get::<Claim>().is_some();
            if request.method().is_safe() || !is_guarded || is_claimed {
                return Ok(inner.call(request).await?.map(ResponseBody::new));
            }
            layer.guard(inner, request).await.unwrap_or_else(|problem| Ok(problem.into_response()))
        })
    }
}

impl IdempotencyLayer {
    /// Replays the request's stored response, or runs the service under a new claim.
    async fn guard<S, B, R>(
        self: Arc<Self>,
        mut inner: S,
        request: Request<B>,
    ) -> Result<Answer<S::Error>, Problem>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send, Future: Send> + Send + 'static,
        B: Body<Data: Send, Error: Send> + From<Vec<u8>> + Send + 'static,
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        // Only HTTP/1 may have to drop a connection because of an unread body.
        let closes = head.version <= Version::HTTP_11 && !body.is_end_stream();
        let (id, mut body) = match self.read(&head, body).await {
            Ok(read) => read,
            Err(problem) => return Ok(Ok(self.refuse_unread(problem, closes))),
        };
        // Take a permit only after the body is read, so that a slow client does not hold one.
        let permit = self.running.clone().try_acquire_owned().or(Err(Error::Overloaded))?;

        let (caller, answer) = oneshot::channel();
        // The server drops this future when the client hangs up. A task of its own lets the service
        // finish and its response be stored, ready for the retry.
        tokio::spawn(async move {
            let run = async {
                let claim = match self
                    .begin_or_wait(&id, &head, &body, || caller.is_closed())
                    .await
                    .map_err(|error| self.problem(error, &id, &head, &body))?
                {
                    Begun::Answered(reply) => {
                        return Ok((
                            Ok(StoredResponse::replay(reply.into_outcome(), &head.headers)?),
                            None,
                        ));
                    }
                    Begun::Claimed(claim) => claim,
                };
                head.extensions.insert(claim.claim().clone());
                let request = Request::from_parts(head, take(&mut body.bytes).into());
                let service = async move { Ok(inner.call(request).await?.map(ResponseBody::new)) };
                Ok(Call { store: &self.store, rules: &self.rules, claim }.run(service).await?)
            };
            let (answer, stream) = run.await.map_or_else(
                |problem: Problem| (Err(problem), None),
                |(answer, stream)| (Ok(answer), stream),
            );
            // Unless the response is still streaming, release the permit before answering.
            // Otherwise the client's next request could be refused because of its last one.
            let _permit = stream.is_some().then_some(permit);
            // This returns the body's share of the budget. The send fails if the client has hung
            // up, which changes nothing.
            drop((body, caller.send(answer)));
            if let Some(stream) = stream {
                stream.finish().await;
            }
        });
        // The task ended without an answer, so the service may or may not have run.
        answer.await.or(Err(Error::Unsettled))?
    }

    /// Reads the scope, the key and then the body, so that no body is buffered for a request that
    /// is unauthenticated or has no key.
    async fn read(
        &self,
        head: &Parts,
        body: impl Body,
    ) -> Result<(OperationId, RequestBytes), Problem> {
        let unknown = || {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "the request is not authenticated",
            )
        };
        let scope = (self.scope_of)(head).ok_or_else(unknown)?;
        Ok((id_in(&self.key_header, &scope, &head.headers)?, self.bodies.read(body).await?))
    }

    /// The response to a request whose body was not read to its end. The server may then close the
    /// connection, and a client that is not told so would lose its next request.
    fn refuse_unread(&self, problem: Problem, closes: bool) -> Response<ResponseBody> {
        let mut response = problem.into_response();
        let headers = response.headers_mut();
        headers.extend(closes.then_some((header::CONNECTION, HeaderValue::from_static("close"))));
        if let (Some(usual), Some(own)) =
            (headers.get_mut(header::WWW_AUTHENTICATE), &self.challenge)
        {
            usual.clone_from(own);
        }
        response
    }

    /// Begins a claim, and waits for a running duplicate if the layer is set to. It polls the
    /// store, so it works whichever layer is running the original.
    async fn begin_or_wait(
        &self,
        id: &OperationId,
        head: &Parts,
        body: &[u8],
        has_hung_up: impl Fn() -> bool,
    ) -> Result<Begun<StoredResponse>, Error> {
        let started = Instant::now();
        loop {
            let lease = Lease::new(self.rules.lease);
            let begun = self.store.begin_async(self.operation(id, head, body)?, lease);
            match begun.await {
                Err(Error::Processing) => {}
                begun => return begun,
            }
            // Poll with reads. Once the original has ended, begin again, which replays its response
            // or claims the id if it was released.
            loop {
                let left = self.duplicate_wait.saturating_sub(started.elapsed());
                if left.is_zero() || has_hung_up() {
                    return Err(Error::Processing);
                }
                sleep((started.elapsed() / 8).clamp(POLL_INTERVAL[0], POLL_INTERVAL[1]).min(left))
                    .await;
                if !matches!(self.store.status(id)?, Status::Processing(_)) {
                    break;
                }
            }
        }
    }

    /// Turns an error into a problem. A mismatch says what differs, if the store explains refusals.
    fn problem(&self, error: Error, id: &OperationId, head: &Parts, body: &[u8]) -> Problem {
        let explains = matches!(error, Error::Mismatch) && self.store.raw().explains();
        let found = explains.then(|| self.store.explain(self.operation(id, head, body)?));
        match (Problem::from(error), found) {
            (problem, Some(Ok(found))) => {
                problem.with_differences(&intent::with_request_paths(found))
            }
            (problem, _) => problem,
        }
    }

    /// The operation that a request stands for.
    fn operation<'a>(
        &'a self,
        id: &'a OperationId,
        head: &'a Parts,
        body: &'a [u8],
    ) -> Result<Operation<'a, StoredResponse>, Error> {
        let request = intent::Request {
            id,
            head,
            body,
            intent_options: &self.intent_options,
            limits: self.store.limits(),
            key_header: &self.key_header,
            has_older_versions: self.store.raw().is_inherited(),
        };
        let payload = match request.payload(self.bodies.max_bytes) {
            // Version 1 of the payload takes a body that is too large to decode, or too deep, as
            // plain bytes. If the id is known, it may have such a receipt, so let the store
            // compare.
            Err(_) if !matches!(self.store.status(id)?, Status::NotSeen { .. }) => {
                request.payload_as_sent()
            }
            payload => payload?,
        };
        Ok(request.operation(payload))
    }
}

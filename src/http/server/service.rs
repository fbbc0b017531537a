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

use super::body::RequestBytes;
use super::call::{Answer, Call};
use super::intent;
use super::kept::Kept;
use super::key::id_in;
use super::layer::IdempotencyLayer;
use super::problem::Problem;
use super::response::ResponseBody;
use crate::api::{Begun, Operation};
use crate::engine::commit::lookup::Status;
use crate::error::{BoxError, Error};
use crate::model::OperationId;
use crate::records::claims::claim::{Claim, Lease};

/// A duplicate that waits looks at the store after an eighth of the time that it has waited, within these bounds.
const LOOK_AFTER: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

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
        // The service that was polled is the one that is ready.
        let (unpolled, layer) = (self.inner.clone(), self.layer.clone());
        let mut inner = replace(&mut self.inner, unpolled);
        let is_guarded = layer.requires_key || request.headers().contains_key(&layer.key_header);
        Box::pin(async move {
            // The layer may be on both a router and one that is nested in it.
            let is_claimed = request.extensions().get::<Claim>().is_some();
            if request.method().is_safe() || !is_guarded || is_claimed {
                return Ok(inner.call(request).await?.map(ResponseBody::new));
            }
            layer.guard(inner, request).await.unwrap_or_else(|problem| Ok(problem.into_response()))
        })
    }
}

impl IdempotencyLayer {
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
        let closes = head.version <= Version::HTTP_11 && !body.is_end_stream();
        let (id, mut body) = match self.read(&head, body).await {
            Ok(read) => read,
            Err(problem) => return Ok(Ok(self.refuse_unread(problem, closes))),
        };
        // Only now, so that a slow client takes nobody's place.
        let place = self.running.clone().try_acquire_owned().or(Err(Error::Overloaded))?;

        let (caller, answer) = oneshot::channel();
        tokio::spawn(async move {
            let run = async {
                let claim = match self
                    .begin_or_wait(&id, &head, &body, || caller.is_closed())
                    .await
                    .map_err(|error| self.problem(error, &id, &head, &body))?
                {
                    Begun::Answered(reply) => {
                        return Ok((Ok(Kept::replay(reply.into_outcome(), &head.headers)?), None));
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
            // A request that has its whole answer makes room before its caller can send another.
            let _place = stream.is_some().then_some(place);
            drop((body, caller.send(answer)));
            if let Some(stream) = stream {
                stream.finish().await;
            }
        });
        answer.await.or(Err(Error::Unsettled))?
    }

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

    /// A server may close a connection with a body left unread. A client that is not told would lose its next request.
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

    /// It asks the store, so that it does not matter which layer runs the original.
    async fn begin_or_wait(
        &self,
        id: &OperationId,
        head: &Parts,
        body: &[u8],
        has_hung_up: impl Fn() -> bool,
    ) -> Result<Begun<Kept>, Error> {
        let started = Instant::now();
        loop {
            let lease = Lease::new(self.rules.lease);
            let begun = self.store.begin_async(self.operation(id, head, body)?, lease);
            match begun.await {
                Err(Error::Processing) => {}
                begun => return begun,
            }
            loop {
                let left = self.duplicate_wait.saturating_sub(started.elapsed());
                if left.is_zero() || has_hung_up() {
                    return Err(Error::Processing);
                }
                sleep((started.elapsed() / 8).clamp(LOOK_AFTER[0], LOOK_AFTER[1]).min(left)).await;
                if !matches!(self.store.status(id)?, Status::Processing(_)) {
                    break;
                }
            }
        }
    }

    /// A mismatch says what differs, if the store explains its refusals.
    fn problem(&self, error: Error, id: &OperationId, head: &Parts, body: &[u8]) -> Problem {
        let explains = matches!(error, Error::Mismatch) && self.store.raw().explains();
        let found = explains.then(|| self.store.explain(self.operation(id, head, body)?));
        match (Problem::from(error), found) {
            (problem, Some(Ok(found))) => {
                problem.with_differences(&intent::as_in_the_request(found))
            }
            (problem, _) => problem,
        }
    }

    fn operation<'a>(
        &'a self,
        id: &'a OperationId,
        head: &'a Parts,
        body: &'a [u8],
    ) -> Result<Operation<'a, Kept>, Error> {
        let request =
            intent::Request { id, head, body, choices: &self.choices, limits: self.store.limits() };
        let payload = match request.payload(self.bodies.max_bytes) {
            // The first release took such a body as bytes, so it may have a receipt.
            Err(_) if !matches!(self.store.status(id)?, Status::NotSeen { .. }) => {
                request.payload_as_sent()
            }
            payload => payload?,
        };
        Ok(request.operation(payload))
    }
}

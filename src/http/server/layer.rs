//! The tower layer.

use std::fmt;
use std::mem::{replace, take};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use tokio::sync::Semaphore;
use tower_layer::Layer;
use tower_service::Service;

use super::body::{BodyReader, RequestBytes};
pub use super::call::NothingHappened;
use super::call::{self, Rules};
use super::kept::Kept;
use super::key::{IDEMPOTENCY_KEY, operation_id};
use super::problem::Problem;
use super::response::ResponseBody;
use crate::claims::claim::{Begun, Claim, Lease};
use crate::store::handle::Store;
use crate::types::error::{BoxError, Error};
use crate::types::id::OperationId;
use crate::types::receipt::ResultType;

type ScopeOf = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

/// Makes a tower service safe to retry, by running each request under a
/// [claim](Store::begin). It needs a tokio runtime. Put it inside authentication and
/// authorization, so that those run first, on replays too.
///
/// A retry must repeat the method, path, query and body, where a JSON body is compared as
/// [JSON text](crate::JsonText). Safe methods such as GET pass through. The service runs to its
/// end even if the client hangs up, and finds its [`Claim`] in the request's
/// extensions. The path is the whole one even in a nested router of axum 0.8; with any other router
/// that strips a prefix, put the layer outside it.
///
/// | The service | A retry |
/// |---|---|
/// | answers 401, 403, 429 or 503, or with [`NothingHappened`] | runs |
/// | answers 408 or another 5xx, fails or panics | gets 409: the outcome is unknown |
/// | answers anything else | gets the status, the body and the kept headers again |
///
/// A body that is too large or slow, fails or has trailers goes to the first caller as it comes.
/// A retry then gets the status, with the [`Problem`] `body-not-kept` as its body.
///
/// ```
/// use axum::{Router, routing::post};
/// use counterfoil::{Store, http::IdempotencyLayer};
///
/// /// Put into each request by the application's authentication.
/// #[derive(Clone)]
/// struct Account(String);
///
/// let layer = IdempotencyLayer::new(&Store::open_in_memory()?, |request| {
///     request.extensions.get::<Account>().map(|account| account.0.clone())
/// });
/// let app: Router = Router::new().route("/charges", post(async || "charged")).route_layer(layer);
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    store: Store,
    scope_of: ScopeOf,
    requires_key: bool,
    bodies: BodyReader,
    running: Arc<Semaphore>,
    rules: Rules,
}

impl IdempotencyLayer {
    /// The [kind](Claim::kind) of the layer's operations. Their detail is the method and the path.
    pub const KIND: &str = call::KIND;

    /// `scope_of` names the tenant, account or device that a request was authenticated as. A
    /// request for which it has none gets 401.
    pub fn new(
        store: &Store,
        scope_of: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let rules = Rules {
            lease: Duration::from_secs(30),
            response_bytes: 512 << 10,
            response_timeout: Duration::from_secs(10),
            kept_headers: vec![
                header::CONTENT_DISPOSITION,
                header::CONTENT_ENCODING,
                header::CONTENT_LANGUAGE,
                header::CONTENT_LOCATION,
                header::CONTENT_TYPE,
                header::ETAG,
                header::LAST_MODIFIED,
                header::LINK,
                header::LOCATION,
            ],
            nothing_happened: vec![
                StatusCode::UNAUTHORIZED,
                StatusCode::FORBIDDEN,
                StatusCode::TOO_MANY_REQUESTS,
                StatusCode::SERVICE_UNAVAILABLE,
            ],
        };
        Self {
            store: store.clone(),
            scope_of: Arc::new(scope_of),
            requires_key: true,
            bodies: BodyReader::default(),
            running: Arc::new(Semaphore::new(1024)),
            rules,
        }
    }

    /// Sets whether a request without a key gets 400 or passes through unprotected. Default: 400.
    pub fn require_key(self, requires_key: bool) -> Self {
        Self { requires_key, ..self }
    }

    /// Sets the bounds on request bodies. The store's limit on payloads also holds.
    pub fn request_bodies(self, bodies: BodyReader) -> Self {
        Self { bodies, ..self }
    }

    /// Sets the largest response body that is kept, and how long it may take to arrive.
    /// Default: 512 KiB in 10 seconds. The store's limit on results also holds.
    pub fn response_bodies(mut self, max_bytes: usize, timeout: Duration) -> Self {
        (self.rules.response_bytes, self.rules.response_timeout) = (max_bytes, timeout);
        self
    }

    /// Sets how many requests may run at once before others get 503. Default: 1,024.
    pub fn max_running(self, requests: usize) -> Self {
        Self { running: Arc::new(Semaphore::new(requests.min(Semaphore::MAX_PERMITS))), ..self }
    }

    /// Also keeps and replays this header. The default ones are `Location`, `Link`, `ETag`,
    /// `Last-Modified` and those that describe the content.
    pub fn keep_header(mut self, name: HeaderName) -> Self {
        self.rules.kept_headers.push(name);
        self
    }

    /// Sets the statuses by which the service means that nothing happened.
    pub fn nothing_happened(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.rules.nothing_happened = statuses.into_iter().collect();
        self
    }

    /// Settles a request whose outcome is unknown, and which turned out to have been done, with
    /// the response that its retries are to get. It blocks until that is durable.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the claim is not the layer's; and as [`Store::settle`].
    pub fn settle(&self, claim: &Claim, response: Response<Vec<u8>>) -> Result<(), Error> {
        if claim.kind() != Self::KIND {
            return Err(Error::invalid("claim", "the layer did not begin it"));
        }
        let (head, body) = response.into_parts();
        let kept = Kept::new(&head, Some(body), &self.rules.kept_headers);
        self.store.settle(claim, ResultType::default(), |_| Ok(kept.into_outcome()?)).map(drop)
    }

    async fn read(
        &self,
        head: &Parts,
        body: impl Body,
    ) -> Result<(OperationId, RequestBytes), Problem> {
        let scope = (self.scope_of)(head).ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "the request is not authenticated",
            )
        })?;
        Ok((operation_id(&scope, &head.headers)?, self.bodies.read(body).await?))
    }

    async fn guard<S, B, R>(
        self: Arc<Self>,
        mut inner: S,
        request: Request<B>,
    ) -> Result<Result<Response<ResponseBody>, S::Error>, Problem>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send, Future: Send> + Send + 'static,
        B: Body<Data: Send, Error: Send> + From<Vec<u8>> + Send + 'static,
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        let closes = head.version <= Version::HTTP_11 && !body.is_end_stream();
        let (id, mut body) = match self.read(&head, body).await {
            Ok(read) => read,
            Err(problem) => {
                // A server may close a connection with a body left unread. A client that is not
                // told would lose its next request.
                let mut response = problem.into_response();
                let close = (header::CONNECTION, HeaderValue::from_static("close"));
                response.headers_mut().extend(closes.then_some(close));
                return Ok(Ok(response));
            }
        };
        // Only now, so that a slow client takes nobody's place.
        let place = self.running.clone().try_acquire_owned().or(Err(Error::Overloaded))?;

        let task = tokio::spawn(async move {
            let (store, _place) = (&self.store, place);
            let operation = call::operation(&id, &head, &body, &store.limits());
            let claim = match store.begin_async(operation, Lease::new(self.rules.lease)).await? {
                Begun::Answered(reply) => return Kept::replay(reply.into_outcome()).map(Ok),
                Begun::Claimed(claim) => claim,
            };
            head.extensions.insert(claim.claim().clone());
            let request = Request::from_parts(head, take(&mut body.bytes).into());
            let call = async move { Ok(inner.call(request).await?.map(ResponseBody::unread)) };
            call::run(store, &self.rules, &claim, call).await
        });
        Ok(task.await.or(Err(Error::Unsettled))??)
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, layer: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").field("rules", &self.rules).finish_non_exhaustive()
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
        let is_guarded = layer.requires_key || request.headers().contains_key(IDEMPOTENCY_KEY);
        Box::pin(async move {
            // The layer may be on both a router and one that is nested in it.
            let is_claimed = request.extensions().get::<Claim>().is_some();
            if request.method().is_safe() || !is_guarded || is_claimed {
                return Ok(inner.call(request).await?.map(ResponseBody::unread));
            }
            layer.guard(inner, request).await.unwrap_or_else(|problem| Ok(problem.into_response()))
        })
    }
}

//! The tower layer's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use tokio::sync::Semaphore;

pub use super::call::NothingHappened;
use super::call::Rules;
use super::intent;
use super::intent::IntentOptions;
use super::request::{BodyReader, IDEMPOTENCY_KEY};
use super::stored::StoredResponse;
use crate::api::Store;
use crate::error::Error;
use crate::model::ResultType;
use crate::records::claims::claim::Claim;

/// Gives the scope that a request was authenticated as.
type ScopeOf = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

/// Makes a tower service safe to retry, by running each request under a
/// [claim](Store::begin). It needs a tokio runtime. Put it inside authentication and
/// authorization, so that those run first, on replays too.
///
/// Safe methods such as GET pass through. The service runs to its
/// end even if the client hangs up, and finds its [`Claim`] in the request's
/// extensions. The path is the whole one even in a nested router of axum 0.8; with any other router
/// that strips a prefix, put the layer outside it.
///
/// A retry must repeat the method, the host, the path, the query, the media type, the body, and every header but those
/// that belong to one attempt: credentials, cookies, dates, ids of requests and traces, and what clients and proxies say
/// of themselves. So a header that picks an account or a version of the API needs no setting. The port,
/// percent-encoding, the order of different fields, multipart boundaries, the spelling of [JSON](crate::JsonText) and the
/// codings gzip, deflate, br and zstd make no difference.
///
/// | The service | A retry |
/// |---|---|
/// | answers 307, 308, 401, 403, 425 or 429, a 503 or a 4xx but 408 with `Retry-After`, or with [`NothingHappened`] | runs |
/// | answers 408 or any other 5xx, fails or panics | gets 409: the outcome is unknown |
/// | answers anything else | gets that response again, without its cookies, and decoded if it has not asked for the coding |
///
/// A body that is not whole within 20 ms goes to the first caller as it comes, and ends once its receipt is durable. One
/// that is too large or slow, fails or has trailers is not kept. A retry then gets the [`Problem`](super::problem::Problem)
/// `body-not-kept`, under 410 in place of a 2xx, with the first status in `Idempotent-Original-Status`.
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
    pub(super) store: Store,
    pub(super) scope_of: ScopeOf,
    pub(super) challenge: Option<HeaderValue>,
    pub(super) key_header: HeaderName,
    pub(super) requires_key: bool,
    pub(super) intent_options: IntentOptions,
    pub(super) duplicate_wait: Duration,
    pub(super) bodies: BodyReader,
    /// One permit for each request that may run at once. Clones of the layer share it.
    pub(super) running: Arc<Semaphore>,
    pub(super) rules: Rules,
}

impl IdempotencyLayer {
    /// The [kind](Claim::kind) of the layer's operations. Their detail is the method and the path.
    pub const KIND: &str = intent::KIND;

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
            kept_headers: Vec::new(),
            nothing_happened: vec![
                StatusCode::TEMPORARY_REDIRECT,
                StatusCode::PERMANENT_REDIRECT,
                StatusCode::UNAUTHORIZED,
                StatusCode::FORBIDDEN,
                StatusCode::TOO_EARLY,
                StatusCode::TOO_MANY_REQUESTS,
            ],
        };
        Self {
            store: store.clone(),
            scope_of: Arc::new(scope_of),
            challenge: None,
            key_header: IDEMPOTENCY_KEY,
            requires_key: true,
            intent_options: IntentOptions::default(),
            duplicate_wait: Duration::ZERO,
            bodies: BodyReader::default(),
            running: Arc::new(Semaphore::new(1024)),
            rules,
        }
    }

    /// Sets whether a request without a key gets 400 or passes through unprotected. Default: 400.
    pub fn require_key(self, requires_key: bool) -> Self {
        Self { requires_key, ..self }
    }

    /// Takes the key from this header. Default: `Idempotency-Key`.
    pub fn key_header(self, key_header: HeaderName) -> Self {
        Self { key_header, ..self }
    }

    /// Makes this header part of the intent, although its name suggests that it belongs to one attempt. A request that
    /// had it before this was set is a mismatch when it is retried.
    pub fn intent_header(mut self, name: HeaderName) -> Self {
        self.intent_options.headers.push(name);
        self
    }

    /// Leaves this header out of the intent, because a retry may change it and the service does not act on it. With
    /// `Host`, all names of the server count as one. A request that had it before this was set is a mismatch when it is
    /// retried.
    pub fn ignore_header(mut self, name: HeaderName) -> Self {
        self.intent_options.ignored_headers.push(name);
        self
    }

    /// Leaves this field of the query, a form or JSON out of the intent, such as a trace id. In JSON, dots lead into
    /// objects and the elements of lists: `meta.trace_id`. A request that had it before this was set is a mismatch when it
    /// is retried.
    pub fn ignore_field(mut self, name: impl Into<String>) -> Self {
        self.intent_options.ignored_fields.push(name.into());
        self
    }

    /// Lets a duplicate wait this long for a request that is still running, before it gets 409. It counts as
    /// [running](Self::max_running) meanwhile. Default: no wait.
    pub fn wait_for_duplicates(self, duplicate_wait: Duration) -> Self {
        Self { duplicate_wait, ..self }
    }

    /// Sets the `WWW-Authenticate` of the layer's own 401. Default: `Bearer`.
    pub fn challenge(self, challenge: HeaderValue) -> Self {
        Self { challenge: Some(challenge), ..self }
    }

    /// Sets the bounds on request bodies, both as they are sent and decoded. The store's limits on payloads also hold.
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

    /// Keeps and replays this header even if it is a cookie. All others are kept anyway, but for those of the connection.
    pub fn keep_header(mut self, name: HeaderName) -> Self {
        self.rules.kept_headers.push(name);
        self
    }

    /// Sets the statuses by which the service means that nothing happened. A 503 or a 4xx but 408 always does if it has
    /// `Retry-After`.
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
        let stored = StoredResponse::new(&head, &self.rules.kept_headers).with_body(Some(body));
        self.store.settle(claim, ResultType::default(), |_| Ok(stored.into_outcome()?)).map(drop)
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").field("rules", &self.rules).finish_non_exhaustive()
    }
}

//! Delivers effects by POST.

use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, Timeout};

use crate::outbox::effect::Effect;
use crate::relay::sink::{Failure, Sink};
use crate::types::error::{Error, Result};

/// An answer is read to its end, so that its connection can be used again, if it is no longer.
const MAX_ANSWER_BYTES: u64 = 16 << 10;
const QUOTED_CHARS: usize = 200;
const IDLE_CONNECTIONS: usize = 64;

/// POSTs each effect's body to one URL, with its id as `Idempotency-Key`.
///
/// | The receiver | The effect |
/// |---|---|
/// | answers 2xx | is delivered |
/// | cannot be reached, or answers 401, 407, 429, 502 or 503 | waits, with every lane |
/// | does not answer in time, or answers 408, 409, 425 or another 5xx | waits, with its lane |
/// | answers anything else, a redirect too | is parked |
///
/// `Retry-After` is honoured. The proxy named in the environment is used. TLS uses the
/// rustls provider that the process has installed, or else *ring*.
///
/// ```
/// let sink = counterfoil::http::HttpSink::new("https://example.com/events")?
///     .header("Content-Type", "application/json")?
///     .header("Authorization", "Bearer secret")?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone)]
pub struct HttpSink {
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
    agent: Agent,
}

impl HttpSink {
    /// A sink that trusts Mozilla's root certificates, and gives each request 30 seconds.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `url` is an `http` or `https` URL.
    pub fn new(url: &str) -> Result<Self> {
        let url: Uri = url.parse().map_err(|error| Error::invalid("URL", error))?;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err(Error::invalid("URL", "it must start with http:// or https://"));
        }
        let bytes = HeaderValue::from_static("application/octet-stream");
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, bytes)]);
        Ok(Self { url, headers, timeout: Duration::from_secs(30), agent: agent(RootCerts::WebPki) })
    }

    /// Sets a header on every request.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if HTTP does not allow the name or the value, or the name is
    /// `Idempotency-Key`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let name: HeaderName = name.parse().map_err(|error| Error::invalid("header", error))?;
        let value = value.parse().map_err(|error| Error::invalid("header", error))?;
        if name == "idempotency-key" {
            return Err(Error::invalid("header", "the sink sets Idempotency-Key itself"));
        }
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Sets the time for one request, from looking up the host to the end of the answer, up to
    /// a day.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(86_400)), ..self }
    }

    /// Trusts the certificates in this PEM text, and no others.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it is malformed or holds no certificate.
    pub fn root_certificates(self, pem: &[u8]) -> Result<Self> {
        let mut roots = Vec::new();
        for item in parse_pem(pem) {
            if let PemItem::Certificate(root) =
                item.map_err(|it| Error::invalid("certificates", it))?
            {
                roots.push(root);
            }
        }
        if roots.is_empty() {
            return Err(Error::invalid("certificates", "the PEM text holds none"));
        }
        Ok(Self { agent: agent(RootCerts::new_with_certs(&roots)), ..self })
    }
}

fn agent(roots: RootCerts) -> Agent {
    // Named, so that it does not matter which providers the rest of the program turns on.
    #[allow(deprecated, reason = "it is small, and a program that wants another can install that")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let provider = rustls::crypto::CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots);
    Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        // Following one would turn the POST into a GET, or hand the effect to a stranger.
        .max_redirects(0)
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

impl Sink for HttpSink {
    fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        let request = self.agent.post(&self.url).config().timeout_global(Some(self.timeout));
        // Shorter, so that a host that is down can be told from an answer that is slow.
        let request = request.timeout_connect(Some(self.timeout / 2)).build();
        let request = self.headers.iter().fold(request, |it, (name, value)| it.header(name, value));
        match request.header("idempotency-key", effect.id().to_string()).send(effect.body()) {
            Ok(response) => judge(response),
            Err(error @ ureq::Error::Timeout(Timeout::Global)) => Err(Failure::later(error)),
            Err(error) => Err(Failure::unreachable(error)),
        }
    }
}

fn judge(mut response: Response<Body>) -> Result<(), Failure> {
    let mut answer = Vec::new();
    let _status_stands =
        response.body_mut().as_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
    let failure = match response.status().as_u16() {
        200..300 => return Ok(()),
        401 | 407 | 429 | 502 | 503 => Failure::unreachable,
        408 | 409 | 425 | 500.. => Failure::later,
        _ => Failure::refused,
    };
    let quoted: String =
        String::from_utf8_lossy(&answer).trim().chars().take(QUOTED_CHARS).collect();
    let failure = failure(format!("{} {quoted}", response.status()).trim_end().to_owned());
    Err(retry_after(response.headers()).into_iter().fold(failure, Failure::with_retry_after))
}

/// The wait that a response's `Retry-After` asks for. A date is measured from the response's own
/// `Date`, since this machine's clock may be wrong.
#[must_use]
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
        }
    }
}

/// Leaves out the headers and most of the URL, which may hold secrets.
impl fmt::Debug for HttpSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSink").field("host", &self.url.host()).finish_non_exhaustive()
    }
}

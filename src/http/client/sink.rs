//! Delivers effects by POST.

use std::fmt;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Uri};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Body, Proxy, Timeout};

use super::connection::{connector, proxy_for};
use crate::error::{Error, Result};
use crate::http::headers::ORIGINAL_STATUS;
use crate::records::outbox::effect::Effect;
use crate::relay::sink::{Failure, Sink};

/// A response body is read up to this size. Reading it to its end lets the connection be reused.
const MAX_ANSWER_BYTES: u64 = 16 << 10;
/// A longer body is announced with `Expect: 100-continue`, as curl does, so that the receiver can
/// refuse it before it is sent.
const EXPECT_CONTINUE_BYTES: usize = 1 << 20;
/// How much of a response's body goes into the reason of a failure.
const QUOTED_CHARS: usize = 200;
const IDLE_CONNECTIONS: usize = 64;

/// POSTs each effect's body to one URL, with its id as `Idempotency-Key`.
///
/// | The receiver | The [`Failure`] |
/// |---|---|
/// | answers 2xx | none: the effect is delivered |
/// | cannot be reached, or its proxy answers 407 | [unreachable](Failure::unreachable) |
/// | answers 409 or 425 | [later](Failure::later) |
/// | answers 400, 410, 413 or 422 | [refused](Failure::refused) |
/// | answers 401, 408, 429, 5xx or anything with `Retry-After`, hangs up, or does not answer in time | [ambiguous](Failure::ambiguous) |
/// | answers anything else, a redirect too, or hangs up on a body of over 1 MiB | [an ambiguous refusal](Failure::ambiguous_refusal) |
///
/// `Retry-After` is honoured. The [proxy that curl would use](crate::http::proxy_for) is used: by SOCKS, or by
/// `CONNECT` for either scheme. TLS uses the rustls provider that the process has installed, or else *ring*.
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
    quotes_key: bool,
    settings: AgentSettings,
    agent: Agent,
}

/// The settings that an agent is built from. They are kept because each change builds a new agent.
#[derive(Clone)]
struct AgentSettings {
    proxy: Option<Proxy>,
    roots: RootCerts,
    identity: Option<ClientCert>,
}

impl HttpSink {
    /// A sink that trusts Mozilla's root certificates, and gives each request 30 seconds.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `url` is an `http` or `https` URL, or if the environment names a proxy for it that
    /// cannot be used.
    pub fn new(url: &str) -> Result<Self> {
        let url: Uri = url.parse().map_err(|error| Error::invalid("URL", error))?;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err(Error::invalid("URL", "it must start with http:// or https://"));
        }
        let bytes = HeaderValue::from_static("application/octet-stream");
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, bytes)]);
        // The error leaves out the value of the variable, since it may hold a password.
        let unusable =
            |_| Error::invalid("proxy", "the environment names one that is no HTTP or SOCKS proxy");
        let proxy =
            proxy_for(&url).map(|proxy| Proxy::new(&proxy)).transpose().map_err(unusable)?;
        let settings = AgentSettings { proxy, roots: RootCerts::WebPki, identity: None };
        Ok(Self {
            url,
            headers,
            timeout: Duration::from_secs(30),
            quotes_key: false,
            agent: settings.agent(),
            settings,
        })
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

    /// Sends the key in quotes, as the IETF draft asks. A receiver that takes the quotes for a part of the key would
    /// see a new id, so turn this on only while the outbox is empty. Default: bare.
    #[must_use]
    pub fn quoted_key(self, quotes_key: bool) -> Self {
        Self { quotes_key, ..self }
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
        let settings = AgentSettings {
            roots: RootCerts::new_with_certs(&certificates(pem)?),
            ..self.settings
        };
        Ok(Self { agent: settings.agent(), settings, ..self })
    }

    /// Shows the receiver the certificates in the PEM text `chain`, with the private key in the PEM text `key`. One text
    /// may hold both.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if either is missing or malformed, or the key is not that of the first certificate.
    pub fn client_certificate(self, chain: &[u8], key: &[u8]) -> Result<Self> {
        let invalid = |reason: &dyn fmt::Display| Error::invalid("private key", reason);
        let (chain, key) =
            (certificates(chain)?, PrivateKey::from_pem(key).map_err(|error| invalid(&error))?);
        // Checked here, since ureq would panic at the first connection.
        let der = PrivateKeyDer::try_from(key.der().to_vec()).map_err(|error| invalid(&error))?;
        let leaf_first =
            chain.iter().map(|cert| CertificateDer::from(cert.der().to_vec())).collect();
        CertifiedKey::from_der(leaf_first, der, &provider()).map_err(|error| invalid(&error))?;
        let settings = AgentSettings {
            identity: Some(ClientCert::new_with_certs(&chain, key)),
            ..self.settings
        };
        Ok(Self { agent: settings.agent(), settings, ..self })
    }

    fn post(&self, effect: &Effect, expects_continue: bool) -> Result<Response<Body>, ureq::Error> {
        let request = self.agent.post(&self.url).config().timeout_global(Some(self.timeout));
        // Connecting times out first, so that a host that is down (unreachable) can be told from a
        // slow response (ambiguous).
        let request = request.timeout_connect(Some(self.timeout / 2)).build();
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request =
            if expects_continue { request.header("expect", "100-continue") } else { request };
        let quote = if self.quotes_key { "\"" } else { "" };
        request
            .header("idempotency-key", format!("{quote}{}{quote}", effect.id()))
            .send(effect.body())
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in parse_pem(pem) {
        if let PemItem::Certificate(cert) =
            item.map_err(|error| Error::invalid("certificates", error))?
        {
            found.push(cert);
        }
    }
    if found.is_empty() {
        Err(Error::invalid("certificates", "the PEM text holds none"))
    } else {
        Ok(found)
    }
}

/// The process's TLS provider, or else *ring*. It is passed to ureq explicitly, so that it does not
/// matter which providers the rest of the program compiles in.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it is small, and a program that wants another can install that")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(ring)
}

impl AgentSettings {
    fn agent(&self) -> Agent {
        let Self { proxy, roots, identity } = self.clone();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
        let config = Agent::config_builder()
            .proxy(proxy)
            .tls_config(tls.root_certs(roots).client_cert(identity).build())
            .http_status_as_error(false)
            // Following one would turn the POST into a GET, or hand the effect to a stranger.
            .max_redirects(0)
            .max_idle_connections(IDLE_CONNECTIONS)
            .max_idle_connections_per_host(IDLE_CONNECTIONS)
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")));
        Agent::with_parts(config.build(), connector(), DefaultResolver::default())
    }
}

impl Sink for HttpSink {
    fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        let is_long = effect.body().len() > EXPECT_CONTINUE_BYTES;
        match self.post(effect, is_long) {
            // 417 means that the receiver does not support `Expect`, so send the body without it.
            Ok(response) if is_long && response.status() == StatusCode::EXPECTATION_FAILED => {
                self.post(effect, false)
            }
            sent => sent,
        }
        .map_err(|error| classify_error(error, is_long))
        .and_then(classify_response)
    }
}

/// Decides what the relay does about a request that got no response.
fn classify_error(error: ureq::Error, is_long: bool) -> Failure {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let failure = match &error {
        ureq::Error::Io(io)
            if matches!(
                io.kind(),
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
            ) =>
        {
            // Some receivers refuse a body that is too large by hanging up.
            if is_long { Failure::ambiguous_refusal } else { Failure::ambiguous }
        }
        // The request may have arrived, and this effect may be what the receiver chokes on.
        ureq::Error::Timeout(Timeout::Global) | ureq::Error::Protocol(_) => Failure::ambiguous,
        _ => Failure::unreachable,
    };
    failure(error)
}

/// Decides what the relay does about a response. [`HttpSink`] has the table.
fn classify_response(mut response: Response<Body>) -> Result<(), Failure> {
    let mut answer = Vec::new();
    // The status alone decides the result, so a failure to read the body is ignored.
    let _status_stands =
        response.body_mut().as_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
    let (original, asked) =
        (response.headers().get(ORIGINAL_STATUS), retry_after(response.headers()));
    let failure = match response.status().as_u16() {
        200..300 => return Ok(()),
        // This is a Counterfoil server's `body-not-kept`: an earlier attempt succeeded, and only
        // its response body was not stored.
        410 if original.is_some_and(|status| status.as_bytes().starts_with(b"2")) => return Ok(()),
        407 => Failure::unreachable,
        409 | 425 => Failure::later,
        401 | 408 | 429 | 500.. => Failure::ambiguous,
        // This comes before the refusals, since `Retry-After` says that the failure is temporary.
        _ if asked.is_some() => Failure::ambiguous,
        400 | 410 | 413 | 422 => Failure::refused,
        _ => Failure::ambiguous_refusal,
    };
    let quoted: String =
        String::from_utf8_lossy(&answer).trim().chars().take(QUOTED_CHARS).collect();
    let failure = failure(format!("{} {quoted}", response.status()).trim_end().to_owned());
    Err(asked.into_iter().fold(failure, Failure::with_retry_after))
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

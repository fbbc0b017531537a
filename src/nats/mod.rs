//! Publishes effects to a NATS JetStream stream. It needs the feature `nats`.

mod stream;

use std::error::Error as _;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{Context, ErrorCode};
use async_nats::{ConnectOptions, ServerAddr, jetstream};
use tokio::sync::OnceCell;

use self::stream::StreamCheck;
use crate::error::{Error, Result};
use crate::records::outbox::effect::Effect;
use crate::relay::sink::{AsyncSink, Failure};

/// A longer subject could pass the server's limit on a line, which closes the connection.
const MAX_SUBJECT_BYTES: usize = 1024;

/// Publishes each effect's body under one subject, with its id as `Nats-Msg-Id`, and waits for
/// the stream's acknowledgement. It needs a tokio runtime.
///
/// It connects when it is first used, and again whenever it has to. An effect that is too large
/// for the server or the stream is parked. Everything else is waited out, a missing or full
/// stream too.
///
/// A stream may acknowledge a message that it does not keep. So before each effect the sink asks
/// about the stream, and the effect waits, with the reason, while that
///
/// - is stored in memory, or acknowledges before it has written;
/// - has `interest` retention, and no durable consumer that wants the subject; or
/// - has `interest` or `workqueue` retention, and would make room by discarding a message.
///
/// For that the sink's user must be allowed to publish to `$JS.API.STREAM.NAMES`,
/// `$JS.API.STREAM.INFO.*` and `$JS.API.CONSUMER.LIST.*`.
///
/// TLS uses the rustls provider that the process has installed. If it has none by the first
/// connection, the sink installs *ring*.
///
/// JetStream drops a duplicate only within the stream's duplicate window, so a consumer must
/// still apply each id once.
///
/// ```
/// let sink = counterfoil::nats::JetStreamSink::new("nats://user:secret@example.com", "fleet.stock")?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct JetStreamSink {
    server: ServerAddr,
    subject: String,
    options: ConnectOptions,
    timeout: Duration,
    context: OnceCell<Context>,
    /// `None` if the application accepts what the stream may lose.
    stream: Option<StreamCheck>,
}

impl JetStreamSink {
    /// A sink for a `nats://` or `tls://` URL, which may hold `user:password@` or `token@`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for any other URL, or a subject that cannot be published to.
    pub fn new(url: &str, subject: &str) -> Result<Self> {
        let server: ServerAddr =
            url.parse().map_err(|_| Error::invalid("URL", "it names no NATS server"))?;
        if server.is_websocket() {
            return Err(Error::invalid("URL", "it must start with nats:// or tls://"));
        }
        let is_plain = |token: &str| {
            !matches!(token, "" | "*" | ">")
                && !token.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        if subject.len() > MAX_SUBJECT_BYTES || !subject.split('.').all(is_plain) {
            let rule =
                "it must be up to 1,024 bytes of names joined by dots, with no space or wildcard";
            return Err(Error::invalid("subject", rule));
        }
        // The client does not itself take credentials from a URL.
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
        let options = match (server.username().map(decoded), server.password().map(decoded)) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            (None, _) => ConnectOptions::new(),
        };
        let (subject, timeout) = (subject.to_owned(), Duration::from_secs(5));
        Ok(Self {
            server,
            subject,
            options,
            timeout,
            context: OnceCell::new(),
            stream: Some(StreamCheck::default()),
        })
    }

    /// Signs in with the text of a `.creds` file.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it holds no JWT and seed.
    pub fn credentials(self, text: &str) -> Result<Self> {
        let options =
            self.options.credentials(text).map_err(|error| Error::invalid("credentials", error))?;
        Ok(Self { options, ..self })
    }

    /// Requires TLS, and trusts the certificates in this PEM file.
    #[must_use]
    pub fn root_certificates_file(self, path: impl Into<PathBuf>) -> Self {
        Self { options: self.options.add_root_certificates(path.into()).require_tls(true), ..self }
    }

    /// Requires TLS, and shows the server the certificates and the private key in these PEM files.
    #[must_use]
    pub fn client_certificate_files(
        self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self {
            options: self
                .options
                .add_client_certificate(chain.into(), key.into())
                .require_tls(true),
            ..self
        }
    }

    /// Sets the wait for a connection, and for an acknowledgement. Default: 5 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// **Gives up the guarantee.** Any acknowledgement confirms an effect, even from a stream that
    /// does not keep it. The sink then asks nothing about the stream.
    #[must_use]
    pub fn accept_loss(self) -> Self {
        Self { stream: None, ..self }
    }

    async fn connect(&self) -> Result<Context, Failure> {
        // The client takes the process's provider whenever a server asks for TLS, and panics if there
        // is none. This changes nothing if there is one.
        #[allow(
            deprecated,
            reason = "it is small, and a program that wants another can install that"
        )]
        let _has_one_already = rustls::crypto::ring::default_provider().install_default();
        // Once connected, the client reconnects by itself for as long as it takes.
        let options = self.options.clone().connection_timeout(self.timeout).max_reconnects(None);
        let client = options.connect(self.server.clone()).await.map_err(Failure::unreachable)?;
        let mut context = jetstream::new(client);
        context.set_timeout(self.timeout);
        Ok(context)
    }
}

impl AsyncSink for JetStreamSink {
    async fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        // A failed first connection leaves the cell empty, so the next attempt connects again.
        let context = self.context.get_or_try_init(|| self.connect()).await?;
        // Do not publish while disconnected. The client would buffer every attempt, and send them
        // all when it reconnects.
        if context.client().connection_state() != State::Connected {
            return Err(Failure::unreachable("the connection to the server is down"));
        }
        let mut message = PublishMessage::build().message_id(effect.id().to_string());
        if let Some(check) = &self.stream {
            // The server then refuses the message if another stream has taken the subject over.
            message = message.expected_stream(
                check.stream_that_keeps(context, &self.subject, effect.body().len()).await?,
            );
        }
        let message = message.payload(effect.body().to_vec().into());
        let sent = context.send_publish(self.subject.clone(), message).await.map_err(classify)?;
        // A replicated stream on server 2.10 records an id before it stores the message. Until the
        // duplicate window ends, it then acknowledges every attempt as a duplicate of sequence 0,
        // even if it refused the message or lost it in an election. So 0 is not a delivery.
        match sent.await.map_err(classify)?.sequence {
            0 => Err(Failure::ambiguous("the stream knows the id, but has not stored the message")),
            _ => Ok(()),
        }
    }
}

/// Decides what the relay does about a failed publish.
fn classify(error: PublishError) -> Failure {
    let from_server = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    let is_too_large = error.kind() == PublishErrorKind::MaxPayloadExceeded
        || from_server
            .is_some_and(|source| source.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM);
    match error.kind() {
        _ if is_too_large => Failure::refused(error),
        PublishErrorKind::StreamNotFound | PublishErrorKind::BrokenPipe => {
            Failure::unreachable(error)
        }
        // A stream that is full for one message may have room for a smaller one.
        _ => Failure::ambiguous(error),
    }
}

/// Leaves out the credentials.
impl fmt::Debug for JetStreamSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JetStreamSink")
            .field("host", &self.server.host())
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}

//! Carries a ledger's work to `inventory serve`.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;
use counterfoil::http::{proxy_for, retry_after};
use counterfoil::ledger::{
    Answer, Answered, Outgoing, Server, ServerReceipt, Transport, TransportError,
};
use counterfoil::{Blocked, OperationId, Revision, Verdict};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::{Agent, Body, Proxy, Timeout};

use super::books::Line;
use crate::answer::{self, Status};

type Result<T> = std::result::Result<T, TransportError>;

pub struct Http {
    agent: Agent,
    server: String,
    bearer: HeaderValue,
}

impl Http {
    pub fn new(server: &str, token: &str, timeout: Duration) -> anyhow::Result<Self> {
        let url = server
            .parse::<Uri>()
            .ok()
            .filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let url = url.context("--server must be a URL that starts with http:// or https://")?;
        let proxy = proxy_for(&url)
            .map(|it| Proxy::new(&it))
            .transpose()
            .context("the environment's proxy")?;
        let bearer = format!("Bearer {}", token.trim())
            .parse()
            .context("--token cannot be sent in a header")?;
        #[allow(deprecated, reason = "it is the provider that the library brings")]
        let _one_will_do = rustls::crypto::ring::default_provider().install_default();
        let timeout = timeout.min(Duration::from_secs(86_400));
        let config =
            Agent::config_builder().proxy(proxy).http_status_as_error(false).max_redirects(0);
        let config = config.timeout_global(Some(timeout)).timeout_connect(Some(timeout / 2));
        Ok(Self {
            agent: config.build().into(),
            server: server.trim_end_matches('/').into(),
            bearer,
        })
    }

    fn get(&self, path: &str) -> Result<Received> {
        Received::of(
            self.agent
                .get(format!("{}{path}", self.server))
                .header("authorization", &self.bearer)
                .call(),
        )
    }
}

impl Transport<String> for Http {
    fn server(&mut self) -> Result<Server> {
        #[derive(Deserialize)]
        struct Policy {
            scope: String,
            epoch: String,
            window_seconds: Option<u64>,
        }
        let policy: Policy = self.get("/v1/policy")?.read()?;
        let mut server = Server::new(policy.scope, policy.epoch);
        server.window = policy.window_seconds.map_or(Duration::MAX, Duration::from_secs);
        Ok(server)
    }

    fn send(&mut self, batch: &[Outgoing<String>]) -> Result<Answered> {
        #[derive(Serialize)]
        struct Batch<'a> {
            operations: Vec<Line<'a>>,
        }
        #[derive(Deserialize)]
        struct Results {
            epoch: String,
            results: Vec<answer::Answer>,
        }
        let lines = batch.iter().map(|it| {
            let mut line = Line::new(&it.id, &it.payload, &it.after)?;
            line.scope = None;
            Ok(line)
        });
        let operations = lines.collect::<anyhow::Result<_>>().map_err(TransportError::refused)?;
        let body = serde_json::to_vec(&Batch { operations }).map_err(TransportError::refused)?;
        let request = self.agent.post(format!("{}/v1/batch", self.server));
        let request =
            request.header("authorization", &self.bearer).content_type("application/json");
        let Results { epoch, results } = Received::of(request.send(body))?.read()?;
        let answers =
            results.into_iter().zip(batch).map(|(answer, sent)| translate(answer, &sent.id));
        Ok(Answered::new(epoch, answers.collect::<Result<_>>()?))
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>> {
        #[derive(Deserialize)]
        struct Found {
            receipt: answer::Answer,
        }
        let received = self
            .get(&format!("/v1/operations/{}", utf8_percent_encode(id.key(), NON_ALPHANUMERIC)))?;
        // By the problem's name, so that a proxy's own 404 is never taken for lost work.
        match (received.status, received.problem("code").as_deref()) {
            (_, Some("not-seen")) => Ok(None),
            (_, Some("expired")) => Ok(Some(Answer::Expired)),
            (202, _) => Ok(Some(Answer::Unknown)),
            _ => translate(received.read::<Found>()?.receipt, id).map(Some),
        }
    }
}

struct Received {
    status: u16,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}

impl Received {
    fn of(sent: std::result::Result<Response<Body>, ureq::Error>) -> Result<Self> {
        let mut response = sent.map_err(|error| match &error {
            ureq::Error::Io(io) if io.kind() == ErrorKind::ConnectionRefused => {
                TransportError::not_taken(error)
            }
            ureq::Error::HostNotFound
            | ureq::Error::ConnectionFailed
            | ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
                TransportError::not_taken(error)
            }
            _ => TransportError::unanswered(error),
        })?;
        let body = response.body_mut().read_to_vec().map_err(TransportError::unanswered)?;
        Ok(Self {
            status: response.status().as_u16(),
            retry_after: retry_after(response.headers()),
            body,
        })
    }

    fn problem(&self, member: &str) -> Option<String> {
        Some(
            serde_json::from_slice::<Value>(&self.body).ok()?["error"][member].as_str()?.to_owned(),
        )
    }

    fn read<T: DeserializeOwned>(self) -> Result<T> {
        let failure = match self.status {
            200 => {
                return serde_json::from_slice(&self.body).map_err(|error| {
                    TransportError::unanswered(format!(
                        "the answer is not that of an inventory server: {error}"
                    ))
                });
            }
            401 | 403 => TransportError::unauthorized,
            413 => TransportError::too_large,
            408 | 429 => TransportError::not_taken,
            // A proxy may say 503 after it has passed the request on.
            503 if self.problem("code").is_some_and(|it| it == "overloaded") => {
                TransportError::not_taken
            }
            201..300 | 409 | 500.. => TransportError::unanswered,
            _ => TransportError::refused,
        };
        let message = self.problem("message").map(|it| format!(": {it}")).unwrap_or_default();
        let failure = failure(format!("the server answered {}{message}", self.status));
        Err(self.retry_after.into_iter().fold(failure, TransportError::with_retry_after))
    }
}

fn translate(answer: answer::Answer, id: &OperationId) -> Result<Answer> {
    if answer.id.is_some_and(|key| key != id.key()) {
        return Err(TransportError::unanswered("the server answered for another id"));
    }
    let (verdict, it) = match answer.status {
        Status::Accepted(receipt) => (Verdict::Accepted, receipt),
        Status::Rejected(receipt) => (Verdict::Rejected, receipt),
        Status::NeedsReview(receipt) => (Verdict::NeedsReview, receipt),
        Status::Mismatch { .. } => return Ok(Answer::Mismatch),
        Status::Expired { .. } => return Ok(Answer::Expired),
        Status::Unavailable { .. } => return Ok(Answer::Unavailable),
        Status::Invalid { error, .. } => return Ok(Answer::Invalid(error)),
        Status::NotAttempted { blocked_by, reason } => {
            let lasting =
                [Blocked::Rejected, Blocked::NeedsReview, Blocked::Mismatch, Blocked::Expired];
            let reason = lasting.into_iter().find(|it| it.to_string() == reason);
            return Ok(Answer::NotAttempted(blocked_by, reason.unwrap_or(Blocked::NotSeen)));
        }
    };
    let receipt = ServerReceipt::new(verdict, it.epoch, it.revision.map(Revision::new), it.result);
    let receipt = receipt.and_then(|receipt| Ok(receipt.with_fingerprint(it.fingerprint.parse()?)));
    receipt.map(Answer::Receipt).map_err(TransportError::unanswered)
}

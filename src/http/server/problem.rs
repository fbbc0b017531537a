//! Errors as responses.

use std::fmt::{Debug, Display};

use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde_json::{Map, Value, json};

use crate::error::{Error, Retry};
use crate::model::Difference;

/// A message may quote the request, which can be long.
const MAX_MESSAGE_CHARS: usize = 500;

/// An error as `application/problem+json` (RFC 9457), with the type `urn:counterfoil:problem:`
/// and its name. It also has the `error` object that Stripe's clients read.
///
/// | [`Error`] | Status | Name |
/// |---|---|---|
/// | `Invalid` | 400 | `bad-key` or `invalid` |
/// | `Processing` | 409, with `Retry-After` | `processing` |
/// | `Unsettled`, `Superseded`, `CommitUncertain` | 409 | `outcome-unknown` |
/// | `Expired` | 410 | `expired` |
/// | `TooLarge` | 413 | `too-large` |
/// | `Mismatch` | 422 | `mismatch` |
/// | `NotAttempted` | 424 | `not-attempted` |
/// | `Overloaded`, `Full`, `Halted`, `Closed`, or any while the store is `Recovering` | 503, with `Retry-After` | `overloaded`, `full`, `unavailable` |
/// | any other, whose message is not shown | 500 | `internal` |
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    status: StatusCode,
    name: &'static str,
    message: String,
    retry_after_seconds: Option<u32>,
    /// Further members of the JSON document, such as `differs`.
    members: Vec<(&'static str, Value)>,
}

impl Problem {
    /// A problem of the application's own. The `name` is words joined by hyphens.
    pub fn new(status: StatusCode, name: &'static str, message: impl Display) -> Self {
        let message = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { status, name, message, retry_after_seconds: None, members: Vec::new() }
    }

    /// Adds the member `differs`, a list of what [`Store::explain`](crate::Store::explain) has found.
    #[must_use]
    pub fn with_differences(mut self, differences: &[Difference]) -> Self {
        self.members.retain(|(name, _)| *name != "differs");
        self.members.push(("differs", differences.iter().map(ToString::to_string).collect()));
        self
    }

    /// Its status.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The last part of its type.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The response, with a body of any type that can be made from bytes. A 401 has `WWW-Authenticate: Bearer`.
    #[must_use]
    pub fn into_response<B: From<Vec<u8>>>(self) -> Response<B> {
        let Self { status, name, message, retry_after_seconds, members } = self;
        // This is the `error.type` by which Stripe's clients choose an exception.
        let family = match name {
            "mismatch" | "missing-key" | "bad-key" | "expired" | "processing"
            | "outcome-unknown" | "body-not-kept" => "idempotency_error",
            _ if status.is_client_error() => "invalid_request_error",
            _ => "api_error",
        };
        let members = [
            ("type", json!(format!("urn:counterfoil:problem:{name}"))),
            ("title", json!(name.replace('-', " "))),
            ("status", json!(status.as_u16())),
            ("detail", json!(message)),
            ("error", json!({ "type": family, "code": name, "message": message })),
        ]
        .into_iter()
        .chain(members);
        let document =
            Value::Object(members.map(|(name, value)| (name.into(), value)).collect::<Map<_, _>>());

        let mut response = Response::new(document.to_string().into_bytes().into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend(retry_after_seconds.map(|seconds| (RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    pub(super) fn missing_key(header: &HeaderName) -> Self {
        let message = match header.as_str() {
            "idempotency-key" => "this request needs an Idempotency-Key header".to_owned(),
            other => format!("this request needs a key in the header {other}"),
        };
        Self::new(StatusCode::BAD_REQUEST, "missing-key", message)
    }

    pub(super) fn bad_key(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-key", format!("invalid Idempotency-Key: {reason}"))
    }

    fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after_seconds: Some(seconds), ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let told = |status, name| Self::new(status, name, &error);
        let busy = |name, message| Self::new(StatusCode::SERVICE_UNAVAILABLE, name, message);
        let unknown = |message| Self::new(StatusCode::CONFLICT, "outcome-unknown", message);
        match &error {
            Error::Invalid { what: "key", reason } => Self::bad_key(reason),
            Error::Invalid { .. } => told(StatusCode::BAD_REQUEST, "invalid"),
            Error::Processing => told(StatusCode::CONFLICT, "processing").retry_after(1),
            Error::Unsettled => told(StatusCode::CONFLICT, "outcome-unknown"),
            // This comes before the general case of `CommitUncertain`. Once the store has recovered,
            // a retry replays or runs, so the client is told to retry.
            Error::Recovering(_) | Error::CommitUncertain(_) if error.retry() == Retry::Later => {
                busy(
                    "unavailable",
                    "the server's store is recovering; ask again under the same key",
                )
                .retry_after(1)
            }
            Error::Superseded | Error::CommitUncertain(_) => {
                unknown("the answer could not be recorded; ask again under the same key")
            }
            Error::Expired => told(StatusCode::GONE, "expired"),
            Error::TooLarge { .. } => told(StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Error::Mismatch => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "mismatch",
                "this Idempotency-Key was already used for a different request",
            ),
            Error::NotAttempted { blocked_by, reason } => Self {
                members: vec![
                    ("blocked_by", json!(blocked_by)),
                    ("reason", json!(reason.to_string())),
                ],
                ..told(StatusCode::FAILED_DEPENDENCY, "not-attempted")
            },
            Error::Newer(_) => busy(
                "unavailable",
                "a newer release of the server has recorded this; ask again later",
            )
            .retry_after(3600),
            Error::Overloaded => busy("overloaded", "the server is overloaded").retry_after(1),
            Error::Full | Error::HeldBySnapshot => {
                busy("full", "the server's store is full").retry_after(60)
            }
            Error::Halted(_) | Error::Closed | Error::Forked => {
                busy("unavailable", "the server's store is not open").retry_after(5)
            }
            // The error's own message is withheld, since it may describe the server's files or
            // data.
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the server failed"),
        }
    }
}

//! The line that is printed for each operation.

use counterfoil::{Error, OperationId, Outcome, Reply};
use serde::Serialize;
use serde_json::{Value, json};

use crate::stock::Level;

/// An error may quote its input, which can be long.
const MAX_ERROR_CHARS: usize = 400;

#[derive(Serialize)]
pub struct Answer<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Status {
    Accepted(Receipt),
    Rejected(Receipt),
    NeedsReview(Receipt),
    Mismatch { error: String },
    Expired { error: String },
    Unavailable { error: String },
    NotAttempted { blocked_by: String, reason: String },
    Invalid { line: u64, error: String },
}

#[derive(Serialize)]
pub struct Receipt {
    pub replayed: bool,
    epoch: String,
    revision: Option<u64>,
    recorded_at: String,
    result: Value,
}

impl<'a> Answer<'a> {
    pub fn new(id: Option<&'a OperationId>, status: Status) -> Self {
        Self { scope: id.map(OperationId::scope), id: id.map(OperationId::key), status }
    }
}

impl Status {
    /// Fails if the error is the store's and not the line's.
    pub fn of(answer: counterfoil::Result<Reply<Level>>, line: u64) -> anyhow::Result<Self> {
        Ok(match answer {
            Ok(reply) => Self::of_reply(&reply)?,
            Err(error @ Error::Mismatch) => Self::Mismatch { error: error.to_string() },
            Err(error @ Error::Expired) => Self::Expired { error: error.to_string() },
            Err(error @ Error::Full) => Self::Unavailable { error: error.to_string() },
            Err(Error::NotAttempted { blocked_by, reason, .. }) => {
                Self::NotAttempted { blocked_by, reason: reason.to_string() }
            }
            Err(error @ (Error::Invalid { .. } | Error::TooLarge { .. })) => {
                Self::invalid(line, &error.into())
            }
            Err(error) => return Err(error.into()),
        })
    }

    pub fn invalid(line: u64, error: &anyhow::Error) -> Self {
        // The library calls the `id` of a line its key.
        let error = format!("{error:#}").replacen("invalid key:", "invalid id:", 1);
        Self::Invalid { line, error: error.chars().take(MAX_ERROR_CHARS).collect() }
    }

    fn of_reply(reply: &Reply<Level>) -> anyhow::Result<Self> {
        let (status, result): (fn(Receipt) -> Self, _) = match reply.outcome() {
            Outcome::Accepted(level) => (Self::Accepted, json!(level)),
            Outcome::Rejected(rejection) => {
                let help: Value = rejection.help().decode()?;
                (Self::Rejected, json!({ "rule": rejection.rule(), "help": help }))
            }
            Outcome::NeedsReview(review) => {
                let (base, between): (Value, Value) =
                    (review.base().decode()?, review.between().decode()?);
                (
                    Self::NeedsReview,
                    json!({ "base": base, "between": between, "resolutions": review.resolutions() }),
                )
            }
        };
        let receipt = reply.receipt();
        let recorded_at = jiff::Timestamp::from_millisecond(receipt.recorded_at().unix_millis())?;
        Ok(status(Receipt {
            replayed: reply.is_replay(),
            epoch: receipt.epoch().to_string(),
            revision: receipt.revision().map(|revision| revision.get()),
            recorded_at: format!("{recorded_at:.3}"),
            result,
        }))
    }
}

//! The line that is printed for each operation.

use anyhow::{Context, Result};
use counterfoil::{Answers, Error, OperationId, Outcome, Reply, ResultType, Store, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::input::Parsed;
use crate::request::Invalid;
use crate::stock::Level;

/// An error may quote its input, which can be long.
const MAX_ERROR_CHARS: usize = 400;

#[derive(Serialize, Deserialize)]
pub struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Status {
    Accepted(Receipt),
    Rejected(Receipt),
    NeedsReview(Receipt),
    Mismatch {
        error: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        differs: Vec<String>,
    },
    Expired {
        error: String,
    },
    Unavailable {
        error: String,
        #[serde(skip)]
        is_damage: bool,
    },
    NotAttempted {
        blocked_by: String,
        reason: String,
    },
    Invalid {
        line: u64,
        error: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub replayed: bool,
    pub epoch: String,
    pub revision: Option<u64>,
    recorded_at: String,
    pub result: Value,
    pub fingerprint: String,
}

impl Answer {
    pub fn new(id: Option<&OperationId>, status: Status) -> Self {
        Self { scope: id.map(|id| id.scope().into()), id: id.map(|id| id.key().into()), status }
    }

    /// One for each line, given the store's answers to the valid ones. With an `explainer`, a mismatch says what differs.
    pub fn each(
        lines: Vec<Parsed>,
        answers: Answers<Level>,
        explainer: Option<&Store>,
    ) -> impl Iterator<Item = Result<Self>> {
        let mut answers = answers.into_iter();
        lines.into_iter().map(move |Parsed { line, request }| match request {
            Ok(request) => {
                let answer = answers.next().context("an operation got no answer")?;
                let mut status =
                    Status::of(answer, line).with_context(|| format!("line {line}"))?;
                if let (Status::Mismatch { differs, .. }, Some(store)) = (&mut status, explainer) {
                    *differs = request.differences(store).iter().map(ToString::to_string).collect();
                }
                Ok(Self::new(Some(&request.id), status))
            }
            Err(Invalid { id, error }) => Ok(Self::new(id.as_ref(), Status::invalid(line, &error))),
        })
    }
}

impl Status {
    fn of(answer: counterfoil::Result<Reply<Level>>, line: u64) -> Result<Self> {
        match answer {
            Ok(reply) => Self::of_receipt(reply.receipt(), reply.is_replay()),
            Err(error) => Ok(Self::of_error(error, line)?),
        }
    }

    /// Fails if the error is the store's and not the line's.
    pub fn of_error(error: Error, line: u64) -> Result<Self, Error> {
        Ok(match error {
            Error::Mismatch => Self::Mismatch { error: error.to_string(), differs: Vec::new() },
            Error::Expired => Self::Expired { error: error.to_string() },
            Error::Full | Error::HeldBySnapshot | Error::Processing | Error::Unsettled => {
                Self::Unavailable { error: error.to_string(), is_damage: false }
            }
            // The lines after it may well have been committed, and must be answered.
            Error::Damaged(_) | Error::Unreadable(_) => {
                Self::Unavailable { error: error.to_string(), is_damage: true }
            }
            Error::NotAttempted { blocked_by, reason, .. } => {
                Self::NotAttempted { blocked_by, reason: reason.to_string() }
            }
            Error::Invalid { .. } | Error::TooLarge { .. } => Self::invalid(line, &error.into()),
            _ => return Err(error),
        })
    }

    pub fn invalid(line: u64, error: &anyhow::Error) -> Self {
        // The library calls the `id` of a line its key.
        let error = format!("{error:#}").replacen("invalid key:", "invalid id:", 1);
        Self::Invalid { line, error: error.chars().take(MAX_ERROR_CHARS).collect() }
    }

    pub fn of_receipt(receipt: &counterfoil::Receipt, replayed: bool) -> Result<Self> {
        let (status, result): (fn(Receipt) -> Self, _) =
            match receipt.read(ResultType::<Level>::default())? {
                Outcome::Accepted(level) => (Self::Accepted, json!(level)),
                Outcome::Rejected(rejection) => {
                    let help: Value = rejection.help().decode()?;
                    (Self::Rejected, json!({ "rule": rejection.rule(), "help": help }))
                }
                Outcome::NeedsReview(review) => {
                    let (base, between): (Value, Value) =
                        (review.base().decode()?, review.between().decode()?);
                    let resolutions = review.resolutions();
                    (
                        Self::NeedsReview,
                        json!({ "base": base, "between": between, "resolutions": resolutions }),
                    )
                }
            };
        Ok(status(Receipt {
            replayed,
            epoch: receipt.epoch().to_string(),
            revision: receipt.revision().map(|revision| revision.get()),
            recorded_at: rfc_3339(receipt.recorded_at())?,
            result,
            fingerprint: receipt.fingerprint().to_string(),
        }))
    }
}

pub fn rfc_3339(time: Timestamp) -> Result<String> {
    Ok(format!("{:.3}", jiff::Timestamp::from_millisecond(time.unix_millis())?))
}

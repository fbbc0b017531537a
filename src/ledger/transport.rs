//! How a ledger talks to its server.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::{Decided, Receipt};
use crate::codec::Encoded;
use crate::error::{Blocked, Error, Result};
use crate::model::{Fingerprint, OperationId, Revision, Verdict, receipt};

/// Carries payloads `P` to a server, under one credential. Each call must give up after a time of
/// its own, and need not retry.
pub trait Transport<P> {
    /// Asks the server who this credential is, and what epoch it is in.
    ///
    /// # Errors
    ///
    /// Whatever kept it from answering.
    fn server(&mut self) -> Result<Server, TransportError>;

    /// Sends a batch.
    ///
    /// # Errors
    ///
    /// Unless it is certain that the server took none of them, [`TransportError::unanswered`].
    fn send(&mut self, batch: &[Outgoing<P>]) -> Result<Answered, TransportError>;

    /// Asks about an id without running it. `None` is "not seen". Each sync asks about the newest
    /// accepted one, to learn whether the server has gone back.
    ///
    /// # Errors
    ///
    /// Whatever kept the server from answering.
    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, TransportError>;

    /// Waits between attempts. A test can move its clock instead.
    fn wait(&mut self, time: Duration) {
        std::thread::sleep(time);
    }
}

/// What a server says of itself and of the caller.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// The scope that the credential stands for. Only its work is sent.
    pub scope: String,
    /// Any text that changes when the server is restored, such as its [`Epoch`](crate::Epoch).
    pub epoch: String,
    /// How long it replays a receipt. Default: 30 days.
    pub window: Duration,
    /// The most operations that it takes in a batch. Default: no limit.
    pub max_batch: usize,
}

impl Server {
    /// A server with the default window and no limit on batches.
    pub fn new(scope: impl Into<String>, epoch: impl Display) -> Self {
        let window = crate::Keep::default().window();
        Self { scope: scope.into(), epoch: epoch.to_string(), window, max_batch: usize::MAX }
    }
}

/// One operation of a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outgoing<P> {
    /// Its id. Send its [stated issue time](OperationId::stated_issue_time) too, if it has one.
    pub id: OperationId,
    /// The keys that the server must have accepted before it runs this. They are its dependencies,
    /// and a few that the ledger adds to keep its subject in order, even if the server goes back.
    pub after: Vec<String>,
    /// Its payload.
    pub payload: P,
}

/// What a server says of a batch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Answered {
    /// The [epoch](Server::epoch) that it is in.
    pub epoch: String,
    /// One answer for each operation, in their order.
    pub answers: Vec<Answer>,
}

impl Answered {
    /// The answers of a server in this epoch.
    pub fn new(epoch: impl Display, answers: Vec<Answer>) -> Self {
        Self { epoch: epoch.to_string(), answers }
    }
}

/// What a server says of one operation.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Answer {
    /// It has this receipt.
    Receipt(ServerReceipt),
    /// Its id was used for another intent.
    Mismatch,
    /// It is too old.
    Expired,
    /// It will never be taken as it is, for this reason.
    Invalid(String),
    /// It was held back by the dependency with this key, for this reason.
    NotAttempted(String, Blocked),
    /// It was not run, and may be later: the server is full, say.
    Unavailable,
    /// It is being processed, or its outcome is unknown.
    Unknown,
}

/// What a store's error says of an operation. It fails if the error is the store's own.
impl TryFrom<Error> for Answer {
    type Error = Error;

    fn try_from(error: Error) -> Result<Self> {
        Ok(match error {
            Error::Mismatch => Self::Mismatch,
            Error::Expired => Self::Expired,
            Error::Invalid { .. } | Error::TooLarge { .. } => Self::Invalid(error.to_string()),
            Error::NotAttempted { blocked_by, reason } => Self::NotAttempted(blocked_by, reason),
            Error::Full | Error::HeldBySnapshot | Error::Overloaded => Self::Unavailable,
            Error::Processing | Error::Unsettled | Error::Newer(_) | Error::CommitUncertain(_) => {
                Self::Unknown
            }
            _ => return Err(error),
        })
    }
}

/// A store's own receipt, with its result as stored if it is accepted, and otherwise null.
impl TryFrom<&receipt::Receipt> for ServerReceipt {
    type Error = Error;

    fn try_from(receipt: &receipt::Receipt) -> Result<Self> {
        let result = receipt
            .outcome
            .accepted()
            .map(|result| result.decode::<ciborium::Value>())
            .transpose()?;
        Ok(Self::new(receipt.outcome.verdict(), receipt.epoch, receipt.revision(), result)?
            .with_fingerprint(receipt.fingerprint()))
    }
}

/// A receipt as a server has reported it.
#[derive(Debug, Clone, PartialEq)]
pub struct ServerReceipt(pub(super) Receipt);

impl ServerReceipt {
    /// A receipt that `epoch` recorded. The `result` is whatever goes with the verdict.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it is accepted without a revision or the other way round, or the
    /// result cannot be encoded.
    pub fn new(
        verdict: Verdict,
        epoch: impl Display,
        revision: Option<Revision>,
        result: impl Serialize,
    ) -> Result<Self> {
        let outcome = match (verdict, revision) {
            (Verdict::Accepted, Some(revision)) => Decided::Accepted(revision.get()),
            (Verdict::Rejected, None) => Decided::Rejected,
            (Verdict::NeedsReview, None) => Decided::NeedsReview,
            _ => {
                return Err(Error::invalid(
                    "receipt",
                    "it has a revision if and only if it is accepted",
                ));
            }
        };
        let result = Encoded::from_value(&result)?.decode()?;
        Ok(Self(Receipt { outcome, epoch: epoch.to_string(), fingerprint: None, result }))
    }

    /// Adds the fingerprint, so that a receipt for another intent is noticed.
    #[must_use]
    pub fn with_fingerprint(self, fingerprint: Fingerprint) -> Self {
        Self(Receipt { fingerprint: Some(fingerprint.to_string()), ..self.0 })
    }

    /// Which outcome it has.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        match self.0.outcome {
            Decided::Accepted(_) => Verdict::Accepted,
            Decided::Rejected => Verdict::Rejected,
            Decided::NeedsReview => Verdict::NeedsReview,
        }
    }

    /// The epoch that recorded it.
    #[must_use]
    pub fn epoch(&self) -> &str {
        &self.0.epoch
    }

    /// Its revision, if it is accepted.
    #[must_use]
    pub fn revision(&self) -> Option<Revision> {
        self.0.revision().map(Revision::new)
    }

    /// Reads its result.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if that is no `T`.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T> {
        Encoded::from_value(&self.0.result)?.decode()
    }
}

/// Why a call to the server gave no answers. It displays as its reason, escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", reason.escape_debug())]
pub struct TransportError {
    pub(super) kind: Kind,
    reason: String,
    pub(super) retry_after: Option<Duration>,
}

/// One for each constructor of [`TransportError`], which says what it means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Unanswered,
    NotTaken,
    TooLarge,
    Unauthorized,
    Refused,
}

impl TransportError {
    /// The server may have run the batch: the call timed out, say. It is tried again.
    pub fn unanswered(reason: impl Display) -> Self {
        Self::new(Kind::Unanswered, reason)
    }

    /// The server certainly ran none of it: it could not be reached, or said that it is
    /// overloaded. It is tried again.
    pub fn not_taken(reason: impl Display) -> Self {
        Self::new(Kind::NotTaken, reason)
    }

    /// The server ran none of it because of its size. It is sent again in halves.
    pub fn too_large(reason: impl Display) -> Self {
        Self::new(Kind::TooLarge, reason)
    }

    /// The server does not take the credential. The sync ends.
    pub fn unauthorized(reason: impl Display) -> Self {
        Self::new(Kind::Unauthorized, reason)
    }

    /// The server ran none of it, and never will as things are. The sync ends, once it has sent in smaller batches
    /// what the server does take.
    pub fn refused(reason: impl Display) -> Self {
        Self::new(Kind::Refused, reason)
    }

    /// Waits at least this long, up to an hour, before the next attempt.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    fn new(kind: Kind, reason: impl Display) -> Self {
        Self { kind, reason: reason.to_string(), retry_after: None }
    }
}

//! What a ledger shows of its work.

use std::fmt;
use std::time::Duration;

use super::records::{Closed, Decided, Held, Record};
use super::transport::ServerReceipt;
use crate::clock::Timestamp;
use crate::model::OperationId;

/// Where an intent stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Standing {
    /// No send of this ledger's can have applied it.
    Pending,
    /// It was sent and not answered, so it may have been applied.
    Unknown,
    /// The server accepted it.
    Accepted,
    /// The server rejected it.
    Rejected,
    /// The server wants it reviewed.
    InReview,
    /// Its review was resolved, or a person has issued it anew or dismissed it.
    Closed,
}

/// Writes `pending`, `unknown`, `accepted`, `rejected`, `review` or `closed`.
impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Unknown => "unknown",
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
            Self::InReview => "review",
            Self::Closed => "closed",
        })
    }
}

/// Why an intent waits for a person. It is not sent meanwhile.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Hold {
    /// The server says that it is too old.
    #[error("expired")]
    Expired,
    /// The server has another intent under its id.
    #[error("mismatch: the server has other work under this id")]
    Mismatch,
    /// The server will not take it, for this reason.
    #[error("invalid: {0:?}")]
    Invalid(String),
    /// It depends on the operation with this key, which can no longer be accepted.
    #[error("blocked by {0:?}")]
    Blocked(String),
    /// It had a receipt, which the server has lost by going back. Later work on its subject waits for it.
    #[error("lost: the server had answered it, and was restored from before that")]
    Lost,
    /// A protocol error: the server has given receipts that cannot all be right. All are kept.
    #[error("conflict: the server gave receipts that disagree")]
    Conflict,
}

/// One recorded intent, and what became of it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Entry<P> {
    /// Its id, with the issue time that is stated for it.
    pub id: OperationId,
    /// Its payload.
    pub payload: P,
    /// When it was recorded.
    pub recorded_at: Timestamp,
    /// The keys that it depends on.
    pub after: Vec<String>,
    /// Where it stands.
    pub standing: Standing,
    /// Why it waits for a person, if it does.
    pub hold: Option<Hold>,
    /// Its receipt.
    pub receipt: Option<ServerReceipt>,
    /// Receipts that conflict with that one, or that the server has lost.
    pub other_receipts: Vec<ServerReceipt>,
    /// The key under which it was issued anew.
    pub reissued_as: Option<String>,
}

impl<P> Entry<P> {
    pub(super) fn new(id: OperationId, record: Record, payload: P) -> Self {
        Self {
            id: record.with_issue_time(id),
            payload,
            recorded_at: Timestamp::from_unix_millis(record.recorded_at),
            standing: record.standing(),
            after: record.after,
            hold: record.hold.map(|held| match held {
                Held::Expired => Hold::Expired,
                Held::Mismatch => Hold::Mismatch,
                Held::Invalid(reason) => Hold::Invalid(reason),
                Held::Blocked(key) => Hold::Blocked(key),
                Held::Lost => Hold::Lost,
                Held::Conflict => Hold::Conflict,
            }),
            receipt: record.receipt.map(ServerReceipt),
            other_receipts: record.other_receipts.into_iter().map(ServerReceipt).collect(),
            reissued_as: match record.closed {
                Some(Closed::ReissuedAs(key)) => Some(key),
                _ => None,
            },
        }
    }
}

impl Record {
    pub fn standing(&self) -> Standing {
        // A final verdict outranks being closed, since a receipt can arrive after a person has
        // closed the entry.
        match (self.receipt.as_ref().map(|receipt| receipt.outcome), &self.closed) {
            (Some(Decided::Accepted(_)), _) => Standing::Accepted,
            (Some(Decided::Rejected), _) => Standing::Rejected,
            (_, Some(_)) => Standing::Closed,
            (Some(Decided::NeedsReview), None) => Standing::InReview,
            (None, None) if self.unanswered > 0 => Standing::Unknown,
            (None, None) => Standing::Pending,
        }
    }

    /// Whether the entry still needs a sync or a person.
    pub fn is_unresolved(&self) -> bool {
        self.hold.is_some()
            || matches!(self.standing(), Standing::Pending | Standing::Unknown | Standing::InReview)
    }
}

/// How much of a scope's work stands where: what to look at before a device changes hands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handover {
    /// See [`Standing::Accepted`].
    pub accepted: u64,
    /// See [`Standing::Rejected`].
    pub rejected: u64,
    /// See [`Standing::Pending`].
    pub pending: u64,
    /// See [`Standing::Unknown`].
    pub unknown: u64,
    /// See [`Standing::InReview`].
    pub in_review: u64,
    /// Of all those, how many [wait for a person](Hold).
    pub held: u64,
    /// Of the pending and the unknown, how many are in the last quarter of the server's window
    /// or past it.
    pub near_boundary: u64,
    /// How often a receipt could not be applied to the confirmed state.
    pub apply_failures: u64,
}

impl Handover {
    pub(super) fn count(&mut self, record: &Record, age: Duration, window: Duration) {
        let standing = record.standing();
        let is_open = matches!(standing, Standing::Pending | Standing::Unknown);
        self.near_boundary += u64::from(is_open && age >= window / 4 * 3);
        self.held += u64::from(record.hold.is_some());
        match standing {
            Standing::Accepted => self.accepted += 1,
            Standing::Rejected => self.rejected += 1,
            Standing::Pending => self.pending += 1,
            Standing::Unknown => self.unknown += 1,
            Standing::InReview => self.in_review += 1,
            Standing::Closed => {}
        }
    }
}

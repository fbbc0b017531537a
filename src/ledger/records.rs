//! The ledger's rows. Their names and shapes are part of the stored format: a later release may
//! only add fields that have a default.

use ciborium::Value;
use serde::{Deserialize, Serialize};

use super::pace::Pace;
use crate::api::Table;
use crate::clock::Timestamp;
use crate::model::OperationId;

type ScopeAnd<K> = (String, K);

pub(super) const ACCOUNTS: Table<String, Account> = Table::reserved("counterfoil.ledger.accounts");
pub(super) const ENTRIES: Table<ScopeAnd<String>, Record> =
    Table::reserved("counterfoil.ledger.entries");
/// The keys of the entries that are to be sent, by their serial numbers.
pub(super) const QUEUE: Table<ScopeAnd<u64>, String> = Table::reserved("counterfoil.ledger.queue");
/// The same, by their subjects.
pub(super) const ON_TOP: Table<(String, String, u64), String> =
    Table::reserved("counterfoil.ledger.on-top");

/// Apart from the entries, so that a change of standing does not write them again.
pub(super) const fn payloads<P>() -> Table<ScopeAnd<String>, P> {
    Table::reserved("counterfoil.ledger.payloads")
}

/// By subject.
pub(super) const fn states<S>() -> Table<ScopeAnd<String>, State<S>> {
    Table::reserved("counterfoil.ledger.states")
}

/// What is known of one scope and its server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    pub serials: u64,
    pub epoch: Option<String>,
    pub window_millis: Option<u64>,
    /// While receipts from an earlier epoch are being rechecked: the last key that has been.
    pub rechecked_to: Option<String>,
    pub apply_failures: u64,
    #[serde(default)]
    pub pace: Pace,
    /// The serial number of the suspect that was last tried in its turn.
    #[serde(default)]
    pub probed_to: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub serial: u64,
    pub subject: String,
    pub payload_bytes: u64,
    pub fingerprint: String,
    /// Whether the server's receipt will have that fingerprint too.
    pub is_shared_fingerprint: bool,
    pub after: Vec<String>,
    pub resolves: Option<String>,
    pub issued_at: Option<i64>,
    pub recorded_at: i64,
    /// Sends that got no answer. One is counted before it leaves, in case the process dies.
    pub unanswered: u32,
    /// How often it has failed in a batch of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lone_failures: Option<u8>,
    pub hold: Option<Held>,
    pub receipt: Option<Receipt>,
    /// The server's epoch when it last showed that receipt.
    pub vouched_by: Option<String>,
    pub other_receipts: Vec<Receipt>,
    pub closed: Option<Closed>,
}

impl Record {
    pub fn is_queued(&self) -> bool {
        self.receipt.is_none() && self.hold.is_none() && self.closed.is_none()
    }

    /// Whether it may be what makes batches fail. One failure is too little, since any answer can be lost.
    pub fn is_suspect(&self) -> bool {
        self.lone_failures >= Some(2)
    }

    pub fn stating_time(&self, id: OperationId) -> OperationId {
        self.issued_at.map(Timestamp::from_unix_millis).into_iter().fold(id, OperationId::issued_at)
    }

    pub fn is_accepted(&self) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.revision().is_some())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Held {
    Expired,
    Mismatch,
    Invalid(String),
    Blocked(String),
    Lost,
    Conflict,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Closed {
    ResolvedBy(String),
    ReissuedAs(String),
    Dismissed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub outcome: Decided,
    pub epoch: String,
    pub fingerprint: Option<String>,
    pub result: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Decided {
    Accepted(u64),
    Rejected,
    NeedsReview,
}

impl Receipt {
    pub fn revision(&self) -> Option<u64> {
        if let Decided::Accepted(revision) = self.outcome { Some(revision) } else { None }
    }

    pub fn could_have(&self, fingerprint: Option<&String>) -> bool {
        self.fingerprint.as_ref().zip(fingerprint).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// The result does not count, since the server may upgrade it when it is read.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.outcome, &self.epoch) == (other.outcome, &other.epoch)
            && self.could_have(other.fingerprint.as_ref())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct State<S> {
    /// The epoch that vouched for the revision.
    pub epoch: String,
    pub revision: u64,
    /// The key whose receipt it came from.
    pub source: String,
    pub state: S,
    /// The newest that a later epoch has vouched for while it had yet to vouch for this one.
    pub standby: Option<Box<State<Value>>>,
}

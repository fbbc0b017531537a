//! The ledger's rows. Their names and shapes are part of the stored format: a later release may
//! only add fields that have a default.

use ciborium::Value;
use serde::{Deserialize, Serialize};

use crate::api::Table;
use crate::clock::Timestamp;
use crate::model::OperationId;

type ScopeAnd<K> = (String, K);

/// One row for each scope.
pub(super) const ACCOUNTS: Table<String, Account> = Table::reserved("counterfoil.ledger.accounts");
/// One row for each intent, by scope and key.
pub(super) const ENTRIES: Table<ScopeAnd<String>, Record> =
    Table::reserved("counterfoil.ledger.entries");
/// The keys of the entries that are to be sent, by their serial numbers.
pub(super) const QUEUE: Table<ScopeAnd<u64>, String> = Table::reserved("counterfoil.ledger.queue");
/// The same keys by subject and serial number, for the pending work in a view.
pub(super) const QUEUE_BY_SUBJECT: Table<(String, String, u64), String> =
    Table::reserved("counterfoil.ledger.on-top");

/// The keys of the entries that are held as lost, by subject and serial number. Later work on their
/// subjects waits for them.
pub(super) const LOST_BY_SUBJECT: Table<(String, String, u64), String> =
    Table::reserved("counterfoil.ledger.lost");

/// Payloads are stored apart from their entries, so that a change of standing does not rewrite
/// them.
pub(super) const fn payloads<P>() -> Table<ScopeAnd<String>, P> {
    Table::reserved("counterfoil.ledger.payloads")
}

/// The confirmed states, by scope and subject.
pub(super) const fn states<S>() -> Table<ScopeAnd<String>, State<S>> {
    Table::reserved("counterfoil.ledger.states")
}

/// What is known of one scope and its server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    /// The serial number of the last entry that was recorded.
    pub serials: u64,
    pub epoch: Option<String>,
    /// How long the server replays a receipt, as it last reported.
    pub window_millis: Option<u64>,
    /// The last key that was rechecked, while a recheck is in progress after a change of epoch.
    pub rechecked_to: Option<String>,
    pub apply_failures: u64,
    #[serde(default, rename = "pace")]
    pub batch_size: BatchSize,
    /// The serial number of the last suspect that failed in its turn. See `Suspects::NextInTurn`.
    #[serde(default)]
    pub probed_to: u64,
    /// How often the server has been found to have gone back without a change of epoch.
    #[serde(default)]
    pub rewinds: u32,
    /// The value of `serials` when that was last found. A pushed receipt for an entry up to this one
    /// may be one that the server has lost.
    #[serde(default)]
    pub rewound_at_serial: u64,
    /// The newest accepted receipt. A server that has lost any accepted receipt has lost this one.
    #[serde(default)]
    pub witness: Option<Witness>,
    /// The latest rejections, reviews and pushed receipts, which `witness` does not prove.
    #[serde(default)]
    pub later_witnesses: Vec<Witness>,
    /// False until the entries that an older release recorded have been searched for a witness.
    #[serde(default)]
    pub has_sought_witness: bool,
}

impl Account {
    /// Whether the server has shown this entry's receipt since it last went back.
    pub fn vouches_for(&self, record: &Record) -> bool {
        (&record.vouched_by, record.rewinds) == (&self.epoch, self.rewinds)
    }
}

/// A receipt that the server should still have.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub key: String,
    pub revision: Option<u64>,
    /// When the ledger learnt of it.
    pub seen_at: i64,
}

/// One intent, without its payload.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Its place in the order of recording.
    pub serial: u64,
    pub subject: String,
    pub payload_bytes: u64,
    pub fingerprint: String,
    /// Whether the server's receipt will have that fingerprint too.
    pub is_shared_fingerprint: bool,
    /// The keys of its dependencies.
    pub after: Vec<String>,
    pub resolves: Option<String>,
    pub issued_at: Option<i64>,
    pub recorded_at: i64,
    /// How many sends got no answer. A send is counted before it leaves, in case the process dies.
    pub unanswered: u32,
    /// How often it has failed in a batch of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lone_failures: Option<u8>,
    pub hold: Option<Held>,
    pub receipt: Option<Receipt>,
    /// The epoch that the server was in when it last showed `receipt`.
    pub vouched_by: Option<String>,
    /// The account's [`rewinds`](Account::rewinds) at that time.
    #[serde(default)]
    pub rewinds: u32,
    /// Receipts that conflict with `receipt`, or that the server has lost.
    pub other_receipts: Vec<Receipt>,
    pub closed: Option<Closed>,
}

impl Record {
    pub fn is_queued(&self) -> bool {
        self.receipt.is_none() && self.hold.is_none() && self.closed.is_none()
    }

    /// Whether this entry may be what makes batches fail. It takes two failures, since any one
    /// answer can be lost.
    pub fn is_suspect(&self) -> bool {
        self.lone_failures >= Some(2)
    }

    /// Adds the entry's issue time to `id`, if it has one.
    pub fn with_issue_time(&self, id: OperationId) -> OperationId {
        self.issued_at.map(Timestamp::from_unix_millis).into_iter().fold(id, OperationId::issued_at)
    }

    pub fn is_accepted(&self) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.revision().is_some())
    }
}

/// The stored form of [`Hold`](super::Hold).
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

/// Why an entry needs no more attention.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Closed {
    ResolvedBy(String),
    ReissuedAs(String),
    Dismissed,
}

/// The stored form of [`ServerReceipt`](super::ServerReceipt).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub outcome: Decided,
    pub epoch: String,
    pub fingerprint: Option<String>,
    pub result: Value,
}

/// A receipt's verdict, with its revision if it is accepted.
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

    /// False only if both fingerprints are known and they differ.
    pub fn could_have(&self, fingerprint: Option<&String>) -> bool {
        self.fingerprint.as_ref().zip(fingerprint).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Whether both are the same receipt. Results are not compared, since the server may upgrade a
    /// result when it reads it.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.outcome, &self.epoch) == (other.outcome, &other.epoch)
            && self.could_have(other.fingerprint.as_ref())
    }
}

/// A subject's confirmed state.
#[derive(Serialize, Deserialize)]
pub(super) struct State<S> {
    /// The epoch that the server was in when it last showed the receipt.
    pub epoch: String,
    /// The account's [`rewinds`](Account::rewinds) at that time.
    #[serde(default)]
    pub rewinds: u32,
    pub revision: u64,
    /// The key whose receipt it came from.
    pub source: String,
    pub state: S,
    /// The state to fall back on if a recheck finds that the server has lost this one: the newest
    /// of the older states that the recheck has confirmed.
    pub standby: Option<Box<State<Value>>>,
}

/// How large a batch the link to the server carries. It is stored, so that each sync starts from
/// what the last one learnt.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BatchSize {
    /// `None` while no batch is known to be too large.
    limit: Option<u32>,
    /// The size of the last batch that failed.
    failed_at: u32,
}

impl BatchSize {
    pub fn limit(self, largest: usize) -> usize {
        self.limit.map_or(largest, |limit| largest.min(limit.max(1) as usize))
    }

    /// Cuts the limit to a quarter of the batch that failed. Halving would be too slow, since each
    /// failure may take a whole timeout.
    pub fn note_failure(&mut self, sent: usize, is_refusal: bool) {
        // On a link that has been good, one lost answer is not yet a reason to shrink.
        let may_be_accident = *self == Self::default() && !is_refusal;
        self.failed_at = sent.try_into().unwrap_or(u32::MAX);
        self.limit = (!may_be_accident).then_some(self.failed_at / 4);
    }

    /// Raises the limit: at once to half of the size that failed, and from there by a quarter.
    pub fn note_success(&mut self, sent: usize, largest: usize) {
        // A batch below the limit does not show that the link carries more.
        if self.limit.is_some() && sent < self.limit(largest) {
            return;
        }
        let grown = self
            .limit
            .map(|limit| (self.failed_at / 2).max(limit.max(1).saturating_add(limit / 4 + 1)));
        // Once the limit reaches the largest batch, the link counts as good again.
        self.limit = grown.filter(|&limit| (limit as usize) < largest);
        if self.limit.is_none() {
            *self = Self::default();
        }
    }
}

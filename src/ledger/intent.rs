//! What is to be asked of the server.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::Record;
use crate::api::{Operation, Store};
use crate::clock::Timestamp;
use crate::codec::Encoded;
use crate::error::{Error, Result};
use crate::limits::{self, Limits};
use crate::model::id::check_name;
use crate::model::{Fingerprint, OperationId};

/// An operation to record in a [`Ledger`](super::Ledger).
#[derive(Debug, Clone)]
#[must_use]
pub struct Intent<P> {
    scope: String,
    subject: String,
    payload: P,
    key: Option<String>,
    issued_at: Option<Timestamp>,
    after: Vec<String>,
    resolves: Option<String>,
    fingerprint: Option<Fingerprint>,
    was_sent: bool,
}

/// What recording an intent did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded {
    /// Its id.
    pub id: OperationId,
    /// False if the ledger had this very intent already, and nothing changed.
    pub is_new: bool,
}

/// A valid intent with its id.
pub(super) struct Checked<P> {
    pub id: OperationId,
    pub record: Record,
    pub payload: P,
}

impl<P: Serialize + DeserializeOwned + Sync> Intent<P> {
    /// An intent under a [generated key](Store::generate_key). The `subject`, of 1 to 255 bytes,
    /// names the thing whose state it changes, such as an item or a meter.
    pub fn new(scope: impl Into<String>, subject: impl Into<String>, payload: P) -> Self {
        let (key, issued_at, after, resolves, fingerprint, was_sent) = Default::default();
        let (scope, subject) = (scope.into(), subject.into());
        Self { scope, subject, payload, key, issued_at, after, resolves, fingerprint, was_sent }
    }

    /// Uses the caller's own key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the issue time to state to the server.
    pub fn issued_at(self, time: Timestamp) -> Self {
        Self { issued_at: Some(time), ..self }
    }

    /// Adds a dependency on the operation with this key in the same scope.
    pub fn after(mut self, key: impl Into<String>) -> Self {
        self.after.push(key.into());
        self
    }

    /// Notes that the payload resolves the review with this key, which is closed in the ledger
    /// once this is accepted.
    pub fn resolves(self, key: impl Into<String>) -> Self {
        Self { resolves: Some(key.into()), ..self }
    }

    /// Gives the [fingerprint](Operation::fingerprint) that the server will compute. A receipt
    /// with any other is then a [conflict](super::Hold::Conflict).
    pub fn fingerprint(self, fingerprint: Fingerprint) -> Self {
        Self { fingerprint: Some(fingerprint), ..self }
    }

    /// Notes that it has been sent and not answered already, as by a ledger that it is taken over
    /// from, so that it starts as [unknown](super::Standing::Unknown).
    pub fn already_sent(self) -> Self {
        Self { was_sent: true, ..self }
    }

    /// Validates the intent and builds its record, before any transaction is open.
    pub(super) fn check(self, store: &Store) -> Result<Checked<P>> {
        let limits = store.limits();
        let id = OperationId::new(&self.scope, self.key.map_or_else(|| store.generate_key(), Ok)?)?;
        check_name("subject", &self.subject)?;
        limits::check("an intent", self.after.len(), limits.batch_operations, "dependencies")?;
        self.after
            .iter()
            .chain(&self.resolves)
            .try_for_each(|key| check_name("linked key", key))?;
        if self.after.iter().any(|key| key == id.key()) {
            return Err(Error::invalid("dependency", "an intent cannot come after itself"));
        }
        // Every send reads the payload back from the store, so refuse one that would not read back.
        let (encoded, payload) =
            Encoded::round_trip("the payload", &self.payload, limits.detail_bytes)?;
        let own_fingerprint =
            || own_fingerprint(&self.subject, &self.resolves, &self.payload, &limits);
        let record = Record {
            // `ScopeRows::record` sets `serial` and `recorded_at`.
            serial: 0,
            payload_bytes: encoded.as_bytes().len() as u64,
            fingerprint: self.fingerprint.map_or_else(own_fingerprint, Ok)?.to_string(),
            is_shared_fingerprint: self.fingerprint.is_some(),
            subject: self.subject,
            after: self.after,
            resolves: self.resolves,
            issued_at: self.issued_at.map(Timestamp::unix_millis),
            recorded_at: 0,
            unanswered: self.was_sent.into(),
            lone_failures: None,
            hold: None,
            receipt: None,
            vouched_by: None,
            rewinds: 0,
            other_receipts: Vec::new(),
            closed: None,
        };
        Ok(Checked { id, record, payload })
    }
}

/// The fingerprint that the ledger makes where it is not given the server's. It serves only to tell
/// whether two intents are the same.
pub(super) fn own_fingerprint(
    subject: &str,
    resolves: &Option<String>,
    payload: &(impl Serialize + Sync),
    limits: &Limits,
) -> Result<Fingerprint> {
    // The id is no part of a fingerprint.
    Operation::<()>::new(OperationId::new("-", "-")?, "ledger", (subject, resolves, payload))
        .fingerprint(limits)
}

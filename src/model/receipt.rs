//! The durable record of one operation, and the reply that carries it.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::id::OperationId;
use super::intent::{Fingerprint, Intent};
use super::outcome::Outcome;
use crate::clock::{StoreTime, Timestamp};
use crate::codec::Encoded;
use crate::error::{BoxError, Error, Result};

/// The number of operations that a store had accepted at some moment: 0 when it is new, then
/// 1, 2, 3 and so on. Revisions compare only within one [`Epoch`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(u64);

impl Revision {
    /// The revision with this number.
    #[must_use]
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The revision's number.
    #[must_use]
    pub const fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// As its number.
impl serde::Serialize for Revision {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for Revision {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(Self)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one unbroken history of a store. It is random, and displays as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Epoch(pub(crate) [u8; 8]);

impl Epoch {
    /// The epoch as a number, whose hex digits it displays as.
    #[must_use]
    pub fn get(self) -> u64 {
        u64::from_be_bytes(self.0)
    }

    /// The epoch that follows this one when work has been lost. It is random unless a simulation has
    /// given a seed.
    pub(crate) fn after_loss(self, seed: Option<u64>) -> crate::error::Result<Self> {
        let seeded =
            |seed| Ok(twox_hash::XxHash3_64::oneshot_with_seed(seed, &self.0).to_be_bytes());
        seed.map_or_else(super::id::random, seeded).map(Self)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.get())
    }
}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Epoch({self})")
    }
}

/// What the store committed for one operation. It is history: later operations never alter it,
/// and retention only drops its detail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) intent: Intent,
    pub(crate) epoch: Epoch,
    /// The store's revision after this operation, whatever its outcome.
    pub(crate) store_revision: Revision,
    pub(crate) recorded_at: Timestamp,
    pub(crate) store_time: StoreTime,
    pub(crate) result_version: u32,
    pub(crate) outcome: Outcome<Encoded>,
    pub(crate) detail: Option<Encoded>,
    pub(crate) compact: bool,
}

impl Receipt {
    /// The operation's id.
    #[must_use]
    pub fn id(&self) -> &OperationId {
        &self.intent.id
    }

    /// The issue time that the operation first came with, from its dated key or as stated.
    #[must_use]
    pub fn issued_at(&self) -> Option<Timestamp> {
        self.intent.issue.time()
    }

    /// The operation's kind.
    #[must_use]
    pub fn kind(&self) -> &str {
        &self.intent.kind
    }

    /// The version of the payload that was fingerprinted.
    #[must_use]
    pub fn payload_version(&self) -> u32 {
        self.intent.payload_version
    }

    /// The fingerprint of the intent.
    #[must_use]
    pub fn fingerprint(&self) -> Fingerprint {
        self.intent.fingerprint
    }

    /// The key of the review that the operation resolves, or would have if accepted.
    #[must_use]
    pub fn resolves(&self) -> Option<&str> {
        self.intent.resolves.as_deref()
    }

    /// The key of the operation that this one corrects, or would have if accepted.
    #[must_use]
    pub fn corrects(&self) -> Option<&str> {
        self.intent.corrects.as_deref()
    }

    /// The epoch that recorded the receipt.
    #[must_use]
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The revision that the operation took, if it was accepted.
    #[must_use]
    pub fn revision(&self) -> Option<Revision> {
        self.outcome.accepted().map(|_| self.store_revision)
    }

    /// What the wall clock read when the receipt was recorded.
    #[must_use]
    pub fn recorded_at(&self) -> Timestamp {
        self.recorded_at
    }

    /// The version of the application's types that the outcome was written with.
    #[must_use]
    pub fn result_version(&self) -> u32 {
        self.result_version
    }

    /// The outcome as it was stored, whatever its version. See also [`Receipt::read`].
    #[must_use]
    pub fn outcome(&self) -> &Outcome<Encoded> {
        &self.outcome
    }

    /// The detail, unless there was none or the receipt is compact.
    #[must_use]
    pub fn detail(&self) -> Option<&Encoded> {
        self.detail.as_ref()
    }

    /// Whether retention has dropped whatever detail there was.
    #[must_use]
    pub fn is_compact(&self) -> bool {
        self.compact
    }

    /// The outcome, with its result decoded and, if it is old, upgraded.
    ///
    /// # Errors
    ///
    /// [`Error::Newer`] if the result is newer than `result_type`; [`Error::Unreadable`] if it is older
    /// and cannot be upgraded, or is not a `T`.
    pub fn read<T: DeserializeOwned>(&self, result_type: ResultType<T>) -> Result<Outcome<T>> {
        let (stored, known) = (self.result_version, result_type.version);
        let unreadable = |why: &dyn fmt::Display| {
            Error::Unreadable(format!("the result has version {stored}, not {known}: {why}"))
        };
        self.outcome.try_map(|result| match result_type.upgrade {
            _ if stored == known => result.decode(),
            _ if stored > known => {
                Err(Error::Newer(format!("the result has version {stored}, not {known}")))
            }
            Some(upgrade) => upgrade(stored, result).map_err(|error| unreadable(&error)),
            None => Err(unreadable(&"no upgrade was supplied")),
        })
    }
}

/// Turns a result of the given older version into today's type.
pub(crate) type Upgrade<T> = fn(u32, &Encoded) -> Result<T, BoxError>;

/// The version of a result type, and how to read its older versions. The default is version 1.
///
/// Upgrades happen when a result is read; the stored bytes never change. The help of a rejection
/// and the contents of a review are handed over as stored, beside [`Receipt::result_version`].
///
/// ```
/// use counterfoil::ResultType;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Taken { left: u64, unit: String }
///
/// const TAKEN: ResultType<Taken> = ResultType::new(2).upgrade(|version, old| match version {
///     1 => Ok(Taken { left: old.decode()?, unit: "piece".into() }),
///     _ => Err("no such version".into()),
/// });
/// ```
pub struct ResultType<T> {
    pub(crate) version: u32,
    upgrade: Option<Upgrade<T>>,
}

impl<T> ResultType<T> {
    /// Results are written with this version, and only it can be read.
    #[must_use]
    pub const fn new(version: u32) -> Self {
        Self { version, upgrade: None }
    }

    /// Reads results of older versions through `upgrade`, which is told the version.
    #[must_use]
    pub const fn upgrade(self, upgrade: fn(u32, &Encoded) -> Result<T, BoxError>) -> Self {
        Self { upgrade: Some(upgrade), ..self }
    }
}

impl<T> Default for ResultType<T> {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<T> Clone for ResultType<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ResultType<T> {}

impl<T> fmt::Debug for ResultType<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResultType").field("version", &self.version).finish_non_exhaustive()
    }
}

/// The durable answer to an operation, the first time or any later time.
#[derive(Debug, Clone)]
pub struct Reply {
    /// Boxed, since a reply is moved some thirty times on its way to the caller.
    pub(crate) receipt: Box<Receipt>,
    pub(crate) epoch: Epoch,
    pub(crate) replay: Option<ReplayAge>,
}

impl Reply {
    /// The outcome, as it is stored.
    #[must_use]
    pub fn outcome(&self) -> &Outcome<Encoded> {
        &self.receipt.outcome
    }

    /// The receipt.
    #[must_use]
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Whether the receipt already existed, so that no handler ran for this call.
    #[must_use]
    pub fn is_replay(&self) -> bool {
        self.replay.is_some()
    }

    /// The store's epoch now, which differs from the receipt's after a restore.
    #[must_use]
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }
}

/// How old a receipt was when it was replayed, beside how long it is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayAge {
    /// The receipt's age.
    pub age: Duration,
    /// The retention window of its kind and outcome.
    pub window: Duration,
}

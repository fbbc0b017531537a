//! An effect, which is what a handler asks to be sent once it has committed, and its id.

use std::fmt;
use std::hash::Hash;

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::limits;
use crate::model::OperationId;
use crate::model::{Intent, key};
use crate::state::Seq;

const MAX_LANE_BYTES: usize = 1024;

/// Names one effect among those of all stores. It displays as a UUID of version 8.
///
/// It derives from the store's random id, the operation's id and intent, the lane, and how many
/// effects the operation had emitted in that lane before. So it is the same at every attempt to
/// deliver it, and when a true retry runs again after a restore. It differs for other work under the
/// same key, as on devices that started from one disk image.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode)]
pub struct EffectId([u8; 16]);

impl EffectId {
    /// Neither the epoch nor the body may count, since a restore can change both for a true retry.
    pub(crate) fn derive(store_id: &[u8; 16], intent: &Intent, lane: &str, in_lane: u32) -> Self {
        let hash =
            Self::hash_of(store_id, intent.id.scope(), &key::canonical(intent.id.key()), in_lane);
        Self::of(hash.chain_update(intent.fingerprint.0).chain_update(lane))
    }

    /// The id of an effect whose record has none: one that format 1 or 2 stored, or one that is
    /// lost. `position` is its place among all of its operation's effects.
    pub(super) fn implied(store_id: &[u8; 16], operation: &OperationId, position: u32) -> Self {
        Self::of(Self::hash_of(store_id, operation.scope(), operation.key(), position))
    }

    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub(super) fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    fn hash_of(store_id: &[u8; 16], scope: &str, key: &str, number: u32) -> Sha256 {
        let mut hash = Sha256::new_with_prefix(store_id);
        for name in [scope, key] {
            // The length keeps the boundary between scope and key from being ambiguous.
            hash.update([name.len() as u8]);
            hash.update(name);
        }
        hash.chain_update(number.to_be_bytes())
    }

    fn of(hash: Sha256) -> Self {
        let digest: [u8; 32] = hash.finalize().into();
        Self(
            Builder::from_custom_bytes(std::array::from_fn(|at| digest[at]))
                .into_uuid()
                .into_bytes(),
        )
    }
}

impl fmt::Display for EffectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(f)
    }
}

/// Reads an id as it is displayed, in either case and with or without its hyphens.
impl std::str::FromStr for EffectId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid("effect id", format_args!("{text:?} is not a UUID"));
        Uuid::try_parse(text.trim()).map(|id| Self(id.into_bytes())).map_err(invalid)
    }
}

impl fmt::Debug for EffectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EffectId({self})")
    }
}

/// An effect's place in commit order: its receipt's position in the log, and its own position
/// among that operation's effects.
pub(crate) type Order = (Seq, u32);

/// What a relay has noted of an effect that it could not deliver.
#[derive(Clone)]
pub(crate) struct Failures {
    pub order: Order,
    pub count: u32,
    pub last_error: String,
}

/// An effect that is in the outbox.
#[derive(Clone)]
pub struct Effect {
    pub(crate) id: EffectId,
    pub(crate) lane: String,
    pub(crate) order: Order,
    pub(crate) operation: OperationId,
    pub(crate) recorded_at: Timestamp,
    pub(crate) body: Vec<u8>,
    pub(crate) parked: Option<String>,
    pub(crate) is_lost: bool,
    pub(crate) failures: Option<Failures>,
}

impl Effect {
    /// Its id. Send it along, so that the receiver can drop duplicates.
    #[must_use]
    pub fn id(&self) -> EffectId {
        self.id
    }

    /// Its lane. Effects of one lane are delivered in the order of their commits.
    #[must_use]
    pub fn lane(&self) -> &str {
        &self.lane
    }

    /// The bytes to send.
    #[must_use]
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The operation that emitted it.
    #[must_use]
    pub fn operation(&self) -> &OperationId {
        &self.operation
    }

    /// What the wall clock read when it was emitted.
    #[must_use]
    pub fn recorded_at(&self) -> Timestamp {
        self.recorded_at
    }

    /// Whether damage has taken its body. It stays parked until it is [dropped](crate::Store::drop_effect).
    #[must_use]
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(crate) fn check_can_be_retried(&self) -> Result<()> {
        let lost = || Error::damaged("the effect has lost its body, and can only be dropped");
        if self.is_lost { Err(lost()) } else { Ok(()) }
    }

    /// Why it was parked, if it is.
    #[must_use]
    pub fn parked(&self) -> Option<&str> {
        self.parked.as_deref()
    }

    /// How many attempts by a relay to deliver it have failed, unless it is parked. The count is
    /// saved only now and then, so after a crash and in another process it may be less.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.failures.as_ref().map_or(0, |failures| failures.count)
    }

    /// Why the last of those attempts failed, or why it was parked.
    #[must_use]
    pub fn last_error(&self) -> Option<&str> {
        self.parked().or(self.failures.as_ref().map(|failures| &*failures.last_error))
    }
}

/// Leaves out the attempts, which are no part of the effect.
impl PartialEq for Effect {
    fn eq(&self, other: &Effect) -> bool {
        let fixed = |effect: &Self| (effect.id, effect.order, effect.recorded_at, effect.is_lost);
        fixed(self) == fixed(other)
            && (&self.lane, &self.body, &self.parked) == (&other.lane, &other.body, &other.parked)
    }
}

impl Eq for Effect {}

/// Leaves out the body, which may be private.
impl fmt::Debug for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Effect")
            .field("id", &self.id)
            .field("lane", &self.lane)
            .field("operation", &self.operation)
            .field("parked", &self.parked)
            .finish_non_exhaustive()
    }
}

/// Refuses a lane's name that is too long or blank.
pub(crate) fn check_lane(lane: &str) -> Result<()> {
    limits::check("a lane's name", lane.len(), MAX_LANE_BYTES, "bytes")?;
    if lane.trim().is_empty() { Err(Error::invalid("lane", "it is blank")) } else { Ok(()) }
}

//! A claim on work that runs outside any transaction, with its lease, its fencing token, and the
//! answers to beginning and settling one.

use std::fmt;
use std::time::Duration;

#[cfg(doc)]
use crate::Error;
use crate::clock::{StoreTime, Timestamp};
use crate::codec::Encoded;
use crate::model::{Epoch, Intent, OperationId, Outcome, Reply};

/// How long a claim counts as processing unless it is [renewed](crate::Store::renew).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    pub(crate) duration: Duration,
    pub(crate) reruns: bool,
}

impl Lease {
    /// A lease of this length on the store's time.
    #[must_use]
    pub const fn new(duration: Duration) -> Self {
        Self { duration, reruns: false }
    }

    /// **Gives up the guarantee.** A claim whose outcome is unknown is taken over under a new
    /// token, so its work may be done twice. This is for work that is safe to repeat.
    #[must_use]
    pub const fn running_unknown_work_again(self) -> Self {
        Self { reruns: true, ..self }
    }
}

/// Tells one holder of a claim from every other. Within an epoch, a later token has a higher
/// number, so an outside service can turn away a holder that has been superseded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FencingToken {
    pub(crate) epoch: Epoch,
    pub(crate) number: u64,
}

impl FencingToken {
    /// The epoch that issued it.
    #[must_use]
    pub fn epoch(self) -> Epoch {
        self.epoch
    }

    /// Its number within that epoch.
    #[must_use]
    pub fn number(self) -> u64 {
        self.number
    }
}

/// Writes the epoch, a hyphen and the number.
impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.number)
    }
}

/// Where a claim's lease stands. The order of the cases is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) enum LeaseState {
    /// The lease ends at this time, which may have passed.
    Until(StoreTime),
    /// It has ended, at a time that is not stored.
    Lapsed,
    /// The holder did no work. The record is kept only for an id that was issued before a restore,
    /// to say that it may run.
    Released,
}

/// An operation that has begun and has no receipt yet, as it stood when it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub(crate) intent: Intent,
    pub(crate) result_version: u32,
    pub(crate) detail: Option<Encoded>,
    pub(crate) token: FencingToken,
    pub(crate) begun_at: Timestamp,
    pub(crate) lease: LeaseState,
    /// An earlier holder may have done the work, which this holder's release cannot undo.
    pub(crate) is_rerun: bool,
    pub(crate) has_reserved: bool,
}

impl Claim {
    /// The operation's id.
    #[must_use]
    pub fn id(&self) -> &OperationId {
        &self.intent.id
    }

    /// The operation's kind.
    #[must_use]
    pub fn kind(&self) -> &str {
        &self.intent.kind
    }

    /// The operation's [detail](crate::Operation::detail). Put there what a person would need
    /// to find out whether the work was done.
    #[must_use]
    pub fn detail(&self) -> Option<&Encoded> {
        self.detail.as_ref()
    }

    /// The token of its latest holder.
    #[must_use]
    pub fn token(&self) -> FencingToken {
        self.token
    }

    /// What the wall clock read when that holder began.
    #[must_use]
    pub fn begun_at(&self) -> Timestamp {
        self.begun_at
    }

    /// Whether its lease was running. If not, its outcome is unknown.
    #[must_use]
    pub fn is_processing(&self) -> bool {
        matches!(self.lease, LeaseState::Until(_))
    }

    /// The version of the payload that was fingerprinted.
    #[must_use]
    pub fn payload_version(&self) -> u32 {
        self.intent.payload_version
    }

    /// The version of the result that its holder meant to store.
    #[must_use]
    pub fn result_version(&self) -> u32 {
        self.result_version
    }

    /// Whether the handler of [`begin_with`](crate::Store::begin_with) has written anything for it.
    #[must_use]
    pub fn has_reserved(&self) -> bool {
        self.has_reserved
    }

    /// The claim as its copy stores it, with neither detail nor outline.
    pub(crate) fn without_detail(self) -> Self {
        Self { intent: Intent { outline: None, ..self.intent }, detail: None, ..self }
    }

    /// Whether it is processing or its outcome is unknown, as opposed to released.
    pub(crate) fn is_open(&self) -> bool {
        self.lease != LeaseState::Released
    }

    /// When its lease ends or has ended, unless it is released.
    pub(crate) fn lease_end(&self) -> Option<StoreTime> {
        match self.lease {
            LeaseState::Until(end) => Some(end),
            // The end was not stored, so it counts as earlier than any time.
            LeaseState::Lapsed => Some(StoreTime(i64::MIN)),
            LeaseState::Released => None,
        }
    }

    /// The claim as it stands at `now`.
    pub(crate) fn at(mut self, now: StoreTime) -> Self {
        if matches!(self.lease, LeaseState::Until(end) if end <= now) {
            self.lease = LeaseState::Lapsed;
        }
        self
    }
}

/// The right to end a claim. Dropping this changes nothing: the lease lapses, and the outcome is then unknown.
#[derive(Debug, Clone)]
pub struct HeldClaim(pub(crate) Box<Claim>);

impl HeldClaim {
    /// The claim as it stood when it began, with its id and its token.
    #[must_use]
    pub fn claim(&self) -> &Claim {
        &self.0
    }
}

/// What [`Store::begin`](crate::raw::Store::begin) answers.
#[derive(Debug, Clone)]
#[must_use]
pub enum Begun {
    /// The work is the caller's to do, and then to complete or release.
    Claimed(HeldClaim),
    /// The operation has its receipt, so there is nothing to do.
    Answered(Reply),
}

/// What became of a claim whose outcome was unknown. See [`Store::settle_all`](crate::Store::settle_all).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Settlement<T> {
    /// The work was done or refused, and retries get this.
    Decided(Outcome<T>),
    /// The work was not done and never will be by an earlier holder, so a retry may run.
    NothingHappened,
    /// Nobody will find out. Retries get [`Error::Expired`], and never run.
    Expired,
}

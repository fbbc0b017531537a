//! One id whose retries were refused.

use std::fmt;

use crate::time::timestamp::{StoreTime, Timestamp};
use crate::types::difference::Difference;
use crate::types::id::OperationId;

/// The retries of one id that a store has refused. See [`Store::refusals`](crate::Store::refusals).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusedRetry {
    /// The id.
    pub id: OperationId,
    /// The answer that the latest of them got.
    pub refused_as: RefusedAs,
    /// The kind that it came with.
    pub kind: String,
    /// What differed in it, if it was a mismatch. The paths of fields give way to
    /// [`Difference::Payload`] once the receipt has lost its detail.
    pub differs: Vec<Difference>,
    /// How many got that answer.
    pub count: u64,
    /// What the wall clock read at the first.
    pub first_at: Timestamp,
    /// What it read at the latest.
    pub last_at: Timestamp,
    pub(super) store_time: StoreTime,
    /// A later refusal has a higher number.
    pub(super) number: u64,
}

/// The answer to a retry that was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusedAs {
    /// [`Error::Mismatch`](crate::Error::Mismatch).
    Mismatch,
    /// [`Error::Expired`](crate::Error::Expired).
    Expired,
}

impl fmt::Display for RefusedAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mismatch => "mismatch",
            Self::Expired => "expired",
        })
    }
}

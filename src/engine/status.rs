//! What the store knows of an id.

use crate::claims::claim::Claim;
use crate::time::timestamp::Timestamp;
use crate::types::receipt::Receipt;

/// What the store can say about an id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The operation has a receipt.
    Recorded(Box<Evidence>),
    /// The operation has a claim whose lease is running.
    Processing(Box<Claim>),
    /// The operation has a claim whose lease has lapsed, or whose process has ended. Its work may
    /// or may not have been done.
    OutcomeUnknown(Box<Claim>),
    /// No operation with this id has been committed. One may still be on its way.
    #[non_exhaustive]
    NotSeen {
        /// `None` if the store vouches for its whole history. If it has ever forgotten opaque
        /// keys, it vouches only for what came after this time.
        since: Option<Timestamp>,
    },
    /// The id is too old for the store to tell. It will not run.
    Expired,
}

/// A receipt, with the later operations that link to it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The receipt.
    pub receipt: Receipt,
    /// The key of the operation that resolved this review.
    pub resolved_by: Option<String>,
    /// The keys of the operations that correct this one, oldest first.
    pub corrected_by: Vec<String>,
}

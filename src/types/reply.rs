//! What the store answers.

use std::time::Duration;

use super::encoded::Encoded;
use super::outcome::Outcome;
use super::receipt::{Epoch, Receipt};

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

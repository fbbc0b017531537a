//! What the store answers, with its result decoded.

use serde::de::DeserializeOwned;

use crate::engine::commit::shared::Shared;
use crate::error::{Result, catch_panic};
use crate::model::{Epoch, Outcome, Receipt, ResultType};
use crate::raw;

/// The durable answer to an operation, the first time or any later time.
#[derive(Debug, Clone)]
pub struct Reply<T> {
    raw: raw::Reply,
    outcome: Outcome<T>,
}

impl<T: DeserializeOwned> Reply<T> {
    /// `first` is the result that this call's handler has given, if it ran and accepted.
    pub(super) fn new(
        shared: &Shared,
        raw: raw::Reply,
        first: Option<T>,
        result_type: ResultType<T>,
    ) -> Result<Self> {
        let outcome = match first {
            Some(result) => Outcome::Accepted(result),
            // Decoding and upgrading run the application's code.
            None => catch_panic(|| raw.receipt().read(result_type))
                .inspect_err(|_| shared.count_unreadable())?,
        };
        debug_assert_eq!(outcome.verdict(), raw.outcome().verdict(), "the answer is the receipt's");
        Ok(Self { raw, outcome })
    }
}

impl<T> Reply<T> {
    /// The outcome, decoded from the stored bytes.
    #[must_use]
    pub fn outcome(&self) -> &Outcome<T> {
        &self.outcome
    }

    /// The outcome, by value.
    #[must_use]
    pub fn into_outcome(self) -> Outcome<T> {
        self.outcome
    }

    /// The receipt.
    #[must_use]
    pub fn receipt(&self) -> &Receipt {
        self.raw.receipt()
    }

    /// Whether the receipt already existed, so that no handler ran for this call.
    #[must_use]
    pub fn is_replay(&self) -> bool {
        self.raw.is_replay()
    }

    /// The store's epoch now, which differs from the receipt's after a restore.
    #[must_use]
    pub fn epoch(&self) -> Epoch {
        self.raw.epoch()
    }
}

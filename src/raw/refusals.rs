//! The store's handle: why a retry was refused.

use super::handle::Store;
use crate::commit::lookup;
use crate::fingerprint::operation::Operation;
use crate::refusals::refused::RefusedRetry;
use crate::sync::lock;
use crate::types::difference::Difference;
use crate::types::error::Result;

impl Store {
    /// As [`Store::explain`](crate::Store::explain).
    pub fn explain(&self, operation: Operation<'_>) -> Result<Vec<Difference>> {
        let operation = operation.prepare(&self.worker()?.shared.limits, true)?;
        self.read(|shared| lookup::differences(shared, &operation))
    }

    /// As [`Store::refusals`](crate::Store::refusals).
    #[must_use]
    pub fn refusals(&self) -> Vec<RefusedRetry> {
        lock(&self.0.worker.shared.refusals).newest_first()
    }

    #[cfg(feature = "http-server")]
    pub(crate) fn explains(&self) -> bool {
        self.0.worker.shared.explains
    }
}

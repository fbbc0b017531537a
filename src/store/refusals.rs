//! The store's handle: why a retry was refused.

use super::handle::Store;
use crate::commit::lookup;
use crate::fingerprint::operation::Operation;
use crate::refusals::refused::RefusedRetry;
use crate::sync::lock;
use crate::types::difference::Difference;
use crate::types::error::Result;

impl Store {
    /// What differs between `operation` and the one that its id has a receipt or a claim for. Call it after
    /// [`Mismatch`](crate::Error::Mismatch). It is empty if they match or there is no such record, and runs nothing.
    ///
    /// Fields are named only if the first was recorded under [`Options::explain_refusals`](crate::Options::explain_refusals),
    /// and only until its receipt is compact. Payloads of different kinds or versions are not compared, and
    /// without an outline a link that differs hides whether the payload does too.
    ///
    /// ```
    /// use counterfoil::{Error, JsonText, Operation, OperationId, Options, Outcome};
    ///
    /// let store = Options::new().explain_refusals(true).open_in_memory()?;
    /// let id = OperationId::new("till-4", "a")?;
    /// let sale = |json| Operation::new(id.clone(), "sale", JsonText(json));
    /// store.execute(sale(r#"{"item": "lamp", "cents": 250}"#), |_| Ok(Outcome::Accepted(())))?;
    ///
    /// let changed = r#"{"item": "lamp", "cents": 999}"#;
    /// assert!(matches!(store.execute(sale(changed), |_| Ok(Outcome::Accepted(()))), Err(Error::Mismatch)));
    /// assert_eq!(store.explain(sale(changed))?[0].to_string(), "cents");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) or [`TooLarge`](crate::Error::TooLarge) for bad input;
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn explain<T>(&self, operation: Operation<'_, T>) -> Result<Vec<Difference>> {
        let shared = &self.worker()?.shared;
        let operation = operation.prepare(&shared.limits, true)?;
        self.read(|shared| lookup::differences(shared, &operation))
    }

    /// The last 256 ids, or fewer if they are long, whose retries were mismatches or expired under
    /// [`Options::explain_refusals`](crate::Options::explain_refusals), the latest first.
    ///
    /// A refusal causes no write. It is saved with later commits and when the store closes, so a crash may lose
    /// the latest, and another process sees them only from then on. Upkeep drops those older than the default window.
    #[must_use]
    pub fn refusals(&self) -> Vec<RefusedRetry> {
        lock(&self.0.worker.shared.refusals).newest_first()
    }

    #[cfg(feature = "http-server")]
    pub(crate) fn explains(&self) -> bool {
        self.0.worker.shared.explains
    }
}

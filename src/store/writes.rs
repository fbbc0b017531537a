//! The store's handle: writes that have no id.

use super::handle::Store;
use super::pending::Pending;
use super::worker::Load;
use crate::commit::transaction::Transaction;
use crate::types::error::{BoxError, Result};

impl Store {
    /// Commits all that `write` does, or nothing, and returns once that is durable. It has no id and leaves no receipt,
    /// so it is for work that is safe to repeat: seeding, pruning and housekeeping.
    ///
    /// If it writes anything it takes a revision. It cannot [emit](Transaction::emit).
    ///
    /// ```
    /// use counterfoil::{Store, Table};
    ///
    /// const TARIFFS: Table<String, u32> = Table::new("tariffs");
    ///
    /// let store = Store::open_in_memory()?;
    /// store.write(|tx| Ok(tx.put(TARIFFS, "night", &12)?))?;
    /// assert_eq!(store.snapshot()?.get(TARIFFS, "night")?, Some(12));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`execute`](Self::execute) that are not about an id. A full store takes a write that frees space.
    pub fn write<A>(
        &self,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
    ) -> Result<A> {
        self.step(|engine| engine.write(write))
    }

    /// As [`write`](Self::write), on the store's own thread. See [`execute_async`](Self::execute_async).
    pub fn write_async<A: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError> + Send + 'static,
    ) -> Pending<A> {
        Pending::new(|sender| {
            self.worker()?.submit(
                Load::one(0),
                Box::new(move |engine| {
                    let answer = engine.write(write);
                    Box::new(move |_| sender.send(answer.wait()))
                }),
            )
        })
    }
}

//! Many operations, each answered on its own.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Store;
use super::pending::Pending;
use super::worker::Load;
use crate::commit::lookup::Mismatches;
use crate::commit::shared::Shared;
use crate::commit::transaction::{Decision, Transaction};
use crate::commit::writer::Provisional;
use crate::engine::Engine;
use crate::fingerprint::operation::Operation;
use crate::fingerprint::prepared::Prepared;
use crate::types::error::Result;
use crate::types::limits;
use crate::types::reply::Reply;

/// One answer for each operation, in their order.
pub type Answers<T> = Vec<Result<Reply<T>>>;

/// One batch that is executed in parts, such as a file too long to hold in memory.
///
/// It remembers the ids that were mismatches (about 20 bytes each), since those hold back the
/// operations that [depend](Operation::after) on them in later parts too.
pub struct Batch<'s> {
    store: &'s Store,
    mismatches: Mismatches,
}

impl Batch<'_> {
    /// Executes the next part, as [`Store::execute_batch`] does.
    ///
    /// # Errors
    ///
    /// As [`Store::execute_batch`].
    pub fn execute<'a, T: Serialize + DeserializeOwned>(
        &mut self,
        operations: impl IntoIterator<Item = Operation<'a, T>>,
        handler: impl FnMut(usize, &mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Answers<T>> {
        let worker = self.store.worker()?;
        let operations = prepare(operations, &worker.shared)?;
        let answers =
            apply(&mut *worker.lock.acquire()?, operations, &mut self.mismatches, handler);
        Ok(confirm(answers, &worker.shared))
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("mismatches", &self.mismatches.len()).finish_non_exhaustive()
    }
}

impl Store {
    /// Executes operations in order, sharing commits, and answers each on its own.
    ///
    /// `handler` is called with the position of each operation that is to run. One operation's
    /// failure harms no other, so resending or regrouping a batch is safe.
    ///
    /// ```
    /// use counterfoil::{Error, Operation, OperationId, Outcome, Store};
    ///
    /// let store = Store::open_in_memory()?;
    /// let operations = [
    ///     Operation::new(OperationId::new("till-4", "a")?, "sale", 250),
    ///     Operation::new(OperationId::new("till-4", "b")?, "refund", 250).after("missing"),
    /// ];
    /// let answers = store.execute_batch(operations, |position, _| Ok(Outcome::Accepted(position)))?;
    /// assert!(answers[0].is_ok());
    /// assert!(matches!(answers[1], Err(Error::NotAttempted { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The call itself fails, with nothing run, only with [`TooLarge`](crate::Error::TooLarge)
    /// or [`Reentrant`](crate::Error::Reentrant). Each answer can be any error of
    /// [`execute`](Self::execute).
    pub fn execute_batch<'a, T: Serialize + DeserializeOwned>(
        &self,
        operations: impl IntoIterator<Item = Operation<'a, T>>,
        handler: impl FnMut(usize, &mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Answers<T>> {
        self.batch().execute(operations, handler)
    }

    /// As [`execute_batch`](Self::execute_batch), on the store's own thread.
    /// See [`execute_async`](Self::execute_async).
    ///
    /// ```
    /// use counterfoil::{Operation, OperationId, Outcome, Store};
    ///
    /// # futures_executor::block_on(async {
    /// let store = Store::open_in_memory()?;
    /// let sale = Operation::new(OperationId::new("till-4", "a")?, "sale", 250);
    /// let answers = store.execute_batch_async([sale], |at, _| Ok(Outcome::Accepted(at))).await?;
    /// assert!(answers[0].is_ok());
    /// # Ok::<(), counterfoil::Error>(())
    /// # })?;
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    pub fn execute_batch_async<'a, T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operations: impl IntoIterator<Item = Operation<'a, T>>,
        handler: impl FnMut(usize, &mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Answers<T>> {
        Pending::new(|sender| {
            let worker = self.worker()?;
            let operations = prepare(operations, &worker.shared)?;
            let bytes = operations.iter().flatten().map(Prepared::heap_bytes).sum();
            worker.submit(
                Load { operations: operations.len().max(1), bytes },
                Box::new(move |engine| {
                    let answers = apply(engine, operations, &mut Mismatches::default(), handler);
                    Box::new(move |shared| sender.send(Ok(confirm(answers, shared))))
                }),
            )
        })
    }

    /// Starts a batch that is executed in parts.
    #[must_use]
    pub fn batch(&self) -> Batch<'_> {
        Batch { store: self, mismatches: Mismatches::default() }
    }
}

fn prepare<'a, T>(
    operations: impl IntoIterator<Item = Operation<'a, T>>,
    shared: &Shared,
) -> Result<Vec<Result<Prepared<T>>>> {
    let check =
        |count| limits::check("a batch", count, shared.limits.batch_operations, "operations");
    let operations = operations.into_iter();
    check(operations.size_hint().0)?;
    let mut prepared = Vec::with_capacity(operations.size_hint().0);
    for operation in operations {
        check(prepared.len() + 1)?;
        prepared.push(shared.prepare(operation));
    }
    Ok(prepared)
}

fn apply<T: Serialize + DeserializeOwned>(
    engine: &mut Engine,
    operations: Vec<Result<Prepared<T>>>,
    mismatches: &mut Mismatches,
    mut handler: impl FnMut(usize, &mut Transaction<'_>) -> Decision<T>,
) -> Vec<Provisional<Reply<T>>> {
    let apply = |(position, operation)| match operation {
        Ok(operation) => engine.apply(operation, mismatches, |tx| handler(position, tx)),
        Err(error) => Provisional::refused(error),
    };
    operations.into_iter().enumerate().map(apply).collect()
}

fn confirm<T>(answers: Vec<Provisional<Reply<T>>>, shared: &Shared) -> Answers<T> {
    answers.into_iter().map(|answer| shared.answer(answer.wait())).collect()
}

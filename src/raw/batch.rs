//! Many operations, each answered on its own.

use std::fmt;

use super::store::Store;
use crate::codec::Encoded;
use crate::engine::commit::lookup::Mismatches;
use crate::engine::commit::shared::Shared;
use crate::engine::commit::transaction::Transaction;
use crate::engine::commit::writer::Provisional;
use crate::engine::core::Engine;
use crate::error::{BoxError, Result};
use crate::fingerprint::{Operation, Prepared};
use crate::limits;
use crate::model::{Outcome, Reply};

/// Decides the operation at a position in a batch.
pub type BatchHandler<'h> =
    &'h mut dyn FnMut(usize, &mut Transaction<'_>) -> Result<Outcome<Encoded>, BoxError>;

/// One batch, which may be executed in parts. See the typed [`Batch`](crate::Batch).
pub struct Batch<'s> {
    pub(crate) store: &'s Store,
    mismatches: Mismatches,
}

impl Batch<'_> {
    /// Executes the next operations in order, sharing commits, and answers each on its own. See
    /// [`Store::execute_batch`](crate::Store::execute_batch).
    pub fn execute(
        &mut self,
        operations: &mut dyn Iterator<Item = Operation<'_>>,
        handler: BatchHandler<'_>,
    ) -> Result<Vec<Result<Reply>>> {
        let worker = self.store.worker()?;
        let operations = prepare(operations, &worker.shared)?;
        // The whole batch runs under one hold of the writer lock. The guard is dropped at the end
        // of this statement, which must happen before any answer is waited for.
        let answers =
            apply(&mut *worker.lock.acquire()?, operations, &mut self.mismatches, handler);
        Ok(answers.into_iter().map(|answer| worker.shared.answer(answer.wait())).collect())
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("mismatches", &self.mismatches.len()).finish_non_exhaustive()
    }
}

impl Store {
    /// Starts a batch.
    #[must_use]
    pub fn batch(&self) -> Batch<'_> {
        Batch { store: self, mismatches: Mismatches::default() }
    }
}

/// Checks and hashes a whole batch before the writer lock is taken. An endless one is refused at
/// the limit.
pub(crate) fn prepare(
    operations: &mut dyn Iterator<Item = Operation<'_>>,
    shared: &Shared,
) -> Result<Vec<Result<Prepared>>> {
    let check =
        |count| limits::check("a batch", count, shared.limits.batch_operations, "operations");
    check(operations.size_hint().0)?;
    let (mut prepared, mut bytes) = (Vec::with_capacity(operations.size_hint().0), 0_usize);
    for operation in operations {
        check(prepared.len() + 1)?;
        let operation = shared.prepare(operation);
        bytes = bytes.saturating_add(operation.as_ref().map_or(0, Prepared::heap_bytes));
        limits::check("a batch", bytes, shared.limits.batch_bytes, "bytes")?;
        prepared.push(operation);
    }
    Ok(prepared)
}

/// Runs a batch under the writer lock. An operation that failed its checks keeps its place in the
/// answers.
pub(crate) fn apply(
    engine: &mut Engine,
    mut operations: Vec<Result<Prepared>>,
    mismatches: &mut Mismatches,
    handler: BatchHandler<'_>,
) -> Vec<Provisional<Reply>> {
    engine.writer.prefetch(operations.iter_mut().flatten());
    let (limit, mut bytes) = (engine.writer.shared.limits.batch_bytes, 0_usize);
    let apply = |(position, operation)| {
        let answer = match limits::check("a batch's answers", bytes, limit, "bytes").and(operation)
        {
            Ok(operation) => engine.execute(operation, mismatches, &mut |tx| handler(position, tx)),
            Err(error) => Provisional::refused(error),
        };
        bytes = bytes.saturating_add(answer.peek().map_or(0, |Reply { receipt, .. }| {
            receipt.outcome.size() + receipt.intent.bytes_with_detail(receipt.detail.as_ref())
        }));
        answer
    };
    operations.into_iter().enumerate().map(apply).collect()
}

//! Many typed operations, each answered on its own.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operation::Operation;
use super::reply::Reply;
use super::store::Store;
use super::transaction::{Decision, Transaction, deciding};
use crate::codec::Encoded;
use crate::engine::commit::shared::Shared;
use crate::error::Result;
use crate::model::ResultType;
use crate::raw;

/// One answer for each operation, in their order.
pub type Answers<T> = Vec<Result<Reply<T>>>;

/// One batch that is executed in parts, such as a file too long to hold in memory.
///
/// It remembers the ids that were mismatches (about 20 bytes each), since those hold back the
/// operations that [depend](Operation::after) on them in later parts too.
pub struct Batch<'s>(raw::Batch<'s>);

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
        let (mut types, mut firsts) = (Vec::new(), Vec::new());
        let answers = self.0.execute(
            &mut untyped(operations, &mut types),
            &mut deciding_each(handler, &mut firsts),
        )?;
        Ok(decode(self.0.store.shared(), answers, firsts, types))
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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

    /// Starts a batch that is executed in parts.
    #[must_use]
    pub fn batch(&self) -> Batch<'_> {
        Batch(self.0.batch())
    }
}

/// Strips the operations of their types. As each is yielded, its result type is pushed onto
/// `types`.
pub(super) fn untyped<'a, T>(
    operations: impl IntoIterator<Item = Operation<'a, T>>,
    types: &mut Vec<ResultType<T>>,
) -> impl Iterator<Item = raw::Operation<'a>> {
    let operations = operations.into_iter();
    types.reserve(operations.size_hint().0.min(4096));
    operations.map(|operation| {
        types.push(operation.result_type);
        operation.raw
    })
}

/// Wraps a typed batch handler as one on bytes. Each accepted result is left in `firsts`, at its
/// operation's position.
pub(super) fn deciding_each<T: Serialize + DeserializeOwned>(
    mut handler: impl FnMut(usize, &mut Transaction<'_>) -> Decision<T>,
    firsts: &mut Vec<Option<T>>,
) -> impl FnMut(usize, &mut raw::Transaction<'_>) -> Decision<Encoded> {
    move |position, tx| {
        // Handlers run in the order of their positions, so this only grows.
        firsts.resize_with(position + 1, || None);
        deciding(|tx| handler(position, tx), &mut firsts[position])(tx)
    }
}

/// Gives each answer its type back.
pub(super) fn decode<T: DeserializeOwned>(
    shared: &Shared,
    answers: impl IntoIterator<Item = Result<raw::Reply>>,
    firsts: Vec<Option<T>>,
    types: Vec<ResultType<T>>,
) -> Answers<T> {
    let mut firsts = firsts.into_iter();
    let decode = |(answer, result_type): (Result<raw::Reply>, _)| {
        // This is taken before the `?`, so that a failed answer does not shift the later results.
        let first = firsts.next().flatten();
        Reply::new(shared, answer?, first, result_type)
    };
    answers.into_iter().zip(types).map(decode).collect()
}

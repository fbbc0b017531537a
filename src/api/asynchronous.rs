//! The calls that run on the store's own threads.
//!
//! Each hands the worker a job in two parts. The first runs under the writer lock, and returns the
//! second, which waits for the commit once that lock is released.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_channel::oneshot;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::batch::{Answers, deciding_each, decode, untyped};
use super::claims::{Begun, HeldClaim};
use super::operation::Operation;
use super::reply::Reply;
use super::store::Store;
use super::transaction::{Decision, Transaction, deciding, once, reserving, returned, writing};
use crate::engine::commit::lookup::Mismatches;
use crate::engine::commit::shared::Shared;
use crate::engine::commit::writer::Provisional;
use crate::engine::core::Engine;
use crate::engine::threads::{Load, Worker};
use crate::error::{BoxError, Error, Result};
use crate::fingerprint::Prepared;
use crate::model::{Outcome, ResultType};
use crate::raw;
use crate::raw::batch::{apply, prepare};
use crate::records::claims::claim::{Claim, Lease};

impl Store {
    /// As [`execute`](Self::execute), but the handler runs on the store's own thread, so the
    /// caller's executor never waits for the disk. Calls run in the order in which they are made.
    ///
    /// The answer can also be [`Error::Overloaded`], at once, if too many are waiting.
    ///
    /// ```
    /// use counterfoil::{Operation, OperationId, Outcome, Store};
    ///
    /// # futures_executor::block_on(async {
    /// let store = Store::open_in_memory()?;
    /// let operation = Operation::new(OperationId::new("till-4", "a")?, "sale", 250);
    /// let reply = store.execute_async(operation, |_| Ok(Outcome::Accepted(1_u32))).await?;
    /// assert_eq!(reply.outcome(), &Outcome::Accepted(1));
    /// # Ok::<(), counterfoil::Error>(())
    /// # })?;
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    pub fn execute_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation<'_, T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        Pending::new(|sender| {
            let (worker, result_type) = (self.0.worker()?, operation.result_type);
            let operation = worker.shared.prepare(operation.raw)?;
            submit(worker, Load::one(operation.heap_bytes()), move |engine| {
                // This part runs under the writer lock, and the closure that it returns runs after
                // the lock is released.
                let mut first = None;
                let answer = engine.execute(
                    operation,
                    &mut Mismatches::default(),
                    &mut deciding(handler, &mut first),
                );
                move |shared| sender.send(reply(shared, answer, first, result_type))
            })
        })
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
            let (worker, mut types) = (self.0.worker()?, Vec::new());
            let operations = prepare(&mut untyped(operations, &mut types), &worker.shared)?;
            let bytes = operations.iter().flatten().map(Prepared::heap_bytes).sum();
            // An empty batch counts as one operation, since a load of none is exempt from the
            // limit.
            submit(worker, Load { operations: operations.len().max(1), bytes }, move |engine| {
                let mut firsts = Vec::new();
                let answers = apply(
                    engine,
                    operations,
                    &mut Mismatches::default(),
                    &mut deciding_each(handler, &mut firsts),
                );
                move |shared| {
                    let answers = answers.into_iter().map(|answer| shared.answer(answer.wait()));
                    sender.send(Ok(decode(shared, answers, firsts, types)));
                }
            })
        })
    }

    /// As [`write`](Self::write), on the store's own thread. See
    /// [`execute_async`](Self::execute_async).
    pub fn write_async<A: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError> + Send + 'static,
    ) -> Pending<A> {
        Pending::new(|sender| {
            submit(self.0.worker()?, Load::one(0), move |engine| {
                let mut value = None;
                let answer = engine.write(&mut writing(write, &mut value));
                move |_| sender.send(answer.wait().map(|()| returned(value)))
            })
        })
    }

    /// As [`begin`](Self::begin), on the store's own thread. If the future is dropped before it
    /// has yielded the claim, the claim is released. See [`execute_async`](Self::execute_async).
    pub fn begin_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation<'_, T>,
        lease: Lease,
    ) -> Pending<Begun<T>> {
        self.begin_with_async(operation, lease, |_| Ok(None))
    }

    /// As [`begin_with`](Self::begin_with), on the store's own thread. If the future is dropped
    /// before it has yielded the claim, that is released; or if it has reserved, its lease ends, so
    /// that it can be settled.
    pub fn begin_with_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation<'_, T>,
        lease: Lease,
        reserve: impl FnOnce(&mut Transaction<'_>) -> Result<Option<Outcome<T>>, BoxError>
        + Send
        + 'static,
    ) -> Pending<Begun<T>> {
        Pending::new(|sender| {
            let (worker, result_type) = (self.0.worker()?, operation.result_type);
            let operation = worker.shared.prepare(operation.raw)?;
            // `give_up` lives in the future until that is polled or dropped. Its reference is weak,
            // so that a forgotten future does not keep the store open.
            let weak = Arc::downgrade(worker);
            let give_up = move |begun| {
                if let (Begun::<T>::Claimed(held), Some(worker)) = (begun, weak.upgrade()) {
                    drop(on_open_claim(Ok(&worker), held.claim(), |engine, claim| {
                        // A reservation can be returned only by the application's handler, so such
                        // a claim is left to be settled.
                        match claim.has_reserved {
                            true => engine.renew(claim, Duration::ZERO),
                            false => engine.release(claim, None),
                        }
                    }));
                }
            };
            submit(worker, Load::one(operation.heap_bytes()), move |engine| {
                let mut first = None;
                let begun = engine.begin(operation, lease, &mut reserving(reserve, &mut first));
                move |shared| {
                    let begun = shared.answer_begun(begun.wait());
                    sender.send_or_undo(
                        begun.and_then(|begun| Begun::new(shared, begun, first, result_type)),
                        give_up,
                    );
                }
            })
        })
    }

    /// As [`renew`](Self::renew), on the store's own thread. It is never overloaded.
    pub fn renew_async<T>(&self, held: &HeldClaim<T>, duration: Duration) -> Pending<()> {
        on_open_claim(self.0.worker(), held.claim(), move |engine, claim| {
            engine.renew(claim, duration)
        })
    }

    /// As [`complete`](Self::complete), on the store's own thread. It is never overloaded.
    pub fn complete_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        held: &HeldClaim<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        self.decide_claim(held.claim(), ResultType::default(), handler, Engine::complete)
    }

    /// As [`release`](Self::release), on the store's own thread. It is never overloaded.
    pub fn release_async<T>(&self, held: &HeldClaim<T>) -> Pending<()> {
        on_open_claim(self.0.worker(), held.claim(), |engine, claim| engine.release(claim, None))
    }

    /// As [`release_with`](Self::release_with), on the store's own thread. It is never overloaded.
    pub fn release_with_async<T>(
        &self,
        held: &HeldClaim<T>,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError> + Send + 'static,
    ) -> Pending<()> {
        on_open_claim(self.0.worker(), held.claim(), |engine, claim| {
            engine.release(claim, Some(&mut once(undo)))
        })
    }

    /// As [`settle`](Self::settle), on the store's own thread. It is never overloaded.
    pub fn settle_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        claim: &Claim,
        result_type: ResultType<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        self.decide_claim(claim, result_type, handler, move |engine, claim, handler| {
            engine.settle(claim, result_type.version, handler)
        })
    }

    /// As [`settle_nothing_happened`](Self::settle_nothing_happened), on the store's own thread. It
    /// is never overloaded.
    pub fn settle_nothing_happened_async(&self, claim: &Claim) -> Pending<()> {
        on_open_claim(self.0.worker(), claim, |engine, claim| {
            engine.settle_nothing_happened(claim, None)
        })
    }

    /// As [`settle_nothing_happened_with`](Self::settle_nothing_happened_with), on the store's own
    /// thread. It is never overloaded.
    pub fn settle_nothing_happened_with_async(
        &self,
        claim: &Claim,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError> + Send + 'static,
    ) -> Pending<()> {
        on_open_claim(self.0.worker(), claim, |engine, claim| {
            engine.settle_nothing_happened(claim, Some(&mut once(undo)))
        })
    }

    /// As [`on_open_claim`], for a step that ends the claim with a receipt.
    fn decide_claim<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        claim: &Claim,
        result_type: ResultType<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
        step: impl FnOnce(&mut Engine, &Claim, raw::Handler<'_>) -> Provisional<raw::Reply>
        + Send
        + 'static,
    ) -> Pending<Reply<T>> {
        let claim = claim.clone();
        Pending::new(|sender| {
            submit(self.0.worker()?, Load::default(), move |engine| {
                let mut first = None;
                let answer = step(engine, &claim, &mut deciding(handler, &mut first));
                move |shared| sender.send(reply(shared, answer, first, result_type))
            })
        })
    }
}

/// Queues a step on a claim that exists. It has no load, so a full queue never keeps work from
/// being ended.
fn on_open_claim(
    worker: Result<&Arc<Worker>>,
    claim: &Claim,
    step: impl FnOnce(&mut Engine, &Claim) -> Provisional<()> + Send + 'static,
) -> Pending<()> {
    let claim = claim.clone();
    Pending::new(|sender| {
        submit(worker?, Load::default(), move |engine| {
            let answer = step(engine, &claim);
            move |_| sender.send(answer.wait())
        })
    })
}

/// Boxes both parts of a job, and queues it.
fn submit<Then: FnOnce(&Shared) + 'static>(
    worker: &Arc<Worker>,
    load: Load,
    job: impl FnOnce(&mut Engine) -> Then + Send + 'static,
) -> Result<()> {
    worker.submit(load, Box::new(|engine| Box::new(job(engine))))
}

/// Waits for the commit, counts the answer and decodes it.
fn reply<T: DeserializeOwned>(
    shared: &Shared,
    answer: Provisional<raw::Reply>,
    first: Option<T>,
    result_type: ResultType<T>,
) -> Result<Reply<T>> {
    Reply::new(shared, shared.answer(answer.wait())?, first, result_type)
}

/// The answer to an asynchronous call, on any runtime.
///
/// The work was handed to the store when the call was made, and goes on if this is dropped: a
/// retry then gets its receipt. Polling never blocks.
#[must_use = "the operation runs anyway, but its answer is lost"]
pub struct Pending<T>(oneshot::Receiver<Parcel<T>>);

pub(super) struct Sender<T>(oneshot::Sender<Parcel<T>>);

/// An answer on its way, which calls `undo` if nobody takes it.
struct Parcel<T> {
    answer: Option<Result<T>>,
    undo: Option<Box<dyn FnOnce(T) + Send>>,
}

impl<T> Drop for Parcel<T> {
    fn drop(&mut self) {
        if let (Some(Ok(answer)), Some(undo)) = (self.answer.take(), self.undo.take()) {
            undo(answer);
        }
    }
}

impl<T> Sender<T> {
    pub fn send(self, answer: Result<T>) {
        let _caller_has_gone = self.0.send(Parcel { answer: Some(answer), undo: None });
    }

    /// Calls `undo` if the future is dropped, before or after this, without yielding the answer.
    pub fn send_or_undo(self, answer: Result<T>, undo: impl FnOnce(T) + Send + 'static) {
        let _undone = self.0.send(Parcel { answer: Some(answer), undo: Some(Box::new(undo)) });
    }
}

impl<T> Pending<T> {
    /// Calls `submit` with the sender of the answer. If that fails, its error is the answer.
    pub(super) fn new(submit: impl FnOnce(Sender<T>) -> Result<()>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let Err(error) = submit(Sender(sender)) else { return Self(receiver) };
        // `submit` has consumed the first sender, so the error needs a channel of its own.
        let (sender, receiver) = oneshot::channel();
        Sender(sender).send(Err(error));
        Self(receiver)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // The sender is lost only if the application's code panics outside any handler.
        let lost = || Err(Error::Panicked("the answer was lost; retry under the same id".into()));
        let sent = Pin::new(&mut self.0).poll(context);
        sent.map(|sent| sent.ok().and_then(|mut parcel| parcel.answer.take()).unwrap_or_else(lost))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}

//! The store's handle: claims that reserve state.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::claims::step_async;
use super::handle::Store;
use super::pending::Pending;
use super::worker::Load;
use crate::claims::claim::{Begun, Claim, HeldClaim, Lease};
use crate::commit::transaction::Transaction;
use crate::engine::Engine;
use crate::fingerprint::operation::Operation;
use crate::types::error::{BoxError, Result};
use crate::types::outcome::Outcome;

impl Store {
    /// As [`begin`](Self::begin), but first runs `reserve`, as [`execute`](Self::execute) runs a handler. If that
    /// returns an outcome, it is the operation's receipt. If it returns `None`, its writes commit with the claim.
    ///
    /// A claim that [has reserved](Claim::has_reserved) ends only with a handler, which spends the reservation or
    /// returns it. So the writes of [`complete`](Self::complete) and [`settle`](Self::settle) then commit even with a
    /// rejection. A holder that takes such a claim over inherits the reservation, and `reserve` does not run again.
    ///
    /// # Errors
    ///
    /// As [`begin`](Self::begin).
    pub fn begin_with<T: Serialize + DeserializeOwned>(
        &self,
        operation: Operation<'_, T>,
        lease: Lease,
        reserve: impl FnOnce(&mut Transaction<'_>) -> Result<Option<Outcome<T>>, BoxError>,
    ) -> Result<Begun<T>> {
        let shared = &self.worker()?.shared;
        let operation = shared.prepare(operation);
        shared.answer_begun(
            operation.and_then(|it| self.step(|engine| engine.begin(it, lease, reserve))),
        )
    }

    /// As [`release`](Self::release). If that frees a claim that has reserved, `undo` runs and commits with it.
    ///
    /// # Errors
    ///
    /// As [`complete`](Self::complete).
    pub fn release_with<T>(
        &self,
        held: &HeldClaim<T>,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError>,
    ) -> Result<()> {
        self.step(|engine| engine.release(held.claim(), undo))
    }

    /// As [`settle_nothing_happened`](Self::settle_nothing_happened). If the claim has reserved, `undo` runs and commits
    /// with that.
    ///
    /// # Errors
    ///
    /// As [`settle`](Self::settle).
    pub fn settle_nothing_happened_with(
        &self,
        claim: &Claim,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError>,
    ) -> Result<()> {
        self.step(|engine| engine.settle_nothing_happened(claim, undo))
    }

    /// As [`begin_with`](Self::begin_with), on the store's own thread. If the future is dropped before it has yielded the
    /// claim, that is released; or if it has reserved, its lease ends, so that it can be settled.
    pub fn begin_with_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation<'_, T>,
        lease: Lease,
        reserve: impl FnOnce(&mut Transaction<'_>) -> Result<Option<Outcome<T>>, BoxError>
        + Send
        + 'static,
    ) -> Pending<Begun<T>> {
        Pending::new(|sender| {
            let worker = self.worker()?;
            let operation = worker.shared.prepare(operation)?;
            let weak = Arc::downgrade(worker);
            let undo = move |begun| {
                if let (Begun::<T>::Claimed(held), Some(worker)) = (begun, weak.upgrade()) {
                    let claim = held.claim().clone();
                    let give_up = move |engine: &mut Engine| match claim.has_reserved {
                        true => engine.renew(&claim, Duration::ZERO),
                        false => engine.release(&claim, |_| Ok(())),
                    };
                    drop(step_async(Ok(&worker), give_up, |_, it| it));
                }
            };
            worker.submit(
                Load::one(operation.heap_bytes()),
                Box::new(move |engine| {
                    let begun = engine.begin(operation, lease, reserve);
                    Box::new(|shared| sender.send_or_undo(shared.answer_begun(begun.wait()), undo))
                }),
            )
        })
    }

    /// As [`release_with`](Self::release_with), on the store's own thread. It is never overloaded.
    pub fn release_with_async<T>(
        &self,
        held: &HeldClaim<T>,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError> + Send + 'static,
    ) -> Pending<()> {
        let claim = held.claim().clone();
        step_async(self.worker(), move |engine| engine.release(&claim, undo), |_, it| it)
    }

    /// As [`settle_nothing_happened_with`](Self::settle_nothing_happened_with), on the store's own thread. It is never
    /// overloaded.
    pub fn settle_nothing_happened_with_async(
        &self,
        claim: &Claim,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError> + Send + 'static,
    ) -> Pending<()> {
        let claim = claim.clone();
        step_async(
            self.worker(),
            move |engine| engine.settle_nothing_happened(&claim, undo),
            |_, it| it,
        )
    }
}

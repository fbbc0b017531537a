//! The store's handle: claims, for work that cannot run in a handler.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Store;
use super::pending::Pending;
use super::worker::{Load, Worker};
use crate::claims::claim::{Begun, Claim, HeldClaim, Lease, Settlement};
use crate::commit::shared::Shared;
use crate::commit::transaction::{Decision, Transaction};
use crate::commit::writer::Provisional;
use crate::engine::Engine;
use crate::engine::settling::{Page, Walk};
use crate::fingerprint::operation::Operation;
use crate::types::error::{BoxError, Result};
use crate::types::receipt::ResultType;
use crate::types::reply::Reply;

impl Store {
    /// Claims an operation whose work happens outside the store, unless it has a receipt.
    ///
    /// The claim is durable when this returns. Do the work, and then [`complete`](Self::complete)
    /// the claim, or [`release`](Self::release) it if you are sure that nothing happened. If the
    /// lease lapses or the store is reopened first, the outcome is unknown, and the operation
    /// does not run again until it is [settled](Self::settle).
    ///
    /// ```
    /// use counterfoil::{Begun, Lease, Operation, OperationId, Outcome, Store};
    /// use std::time::Duration;
    ///
    /// # let store = Store::open_in_memory()?;
    /// # let open_door = |_| 4_u32;
    /// let operation = Operation::new(OperationId::new("locker-2", "pickup-81")?, "open", 4);
    /// let reply = match store.begin(operation, Lease::new(Duration::from_secs(30)))? {
    ///     Begun::Answered(reply) => reply,
    ///     Begun::Claimed(held) => {
    ///         let door = open_door(held.claim().token());
    ///         store.complete(&held, |_| Ok(Outcome::Accepted(door)))?
    ///     }
    /// };
    /// # assert_eq!(reply.outcome(), &Outcome::Accepted(4));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Processing`](crate::Error::Processing) while another holder's lease runs;
    /// [`Unsettled`](crate::Error::Unsettled) if the outcome is unknown, as it also is for an id
    /// with no record that was issued before a restore; and those of [`execute`](Self::execute).
    pub fn begin<T: Serialize + DeserializeOwned>(
        &self,
        operation: Operation<'_, T>,
        lease: Lease,
    ) -> Result<Begun<T>> {
        self.begin_with(operation, lease, |_| Ok(None))
    }

    /// Lets the lease run for `duration` from now, even if it has lapsed. Zero ends it, which
    /// tells duplicates at once that the outcome is unknown.
    ///
    /// # Errors
    ///
    /// [`Superseded`](crate::Error::Superseded), with nothing changed;
    /// [`OutcomeUnknown`](crate::Error::OutcomeUnknown) if the commit fails.
    pub fn renew<T>(&self, held: &HeldClaim<T>, duration: Duration) -> Result<()> {
        self.step(|engine| engine.renew(held.claim(), duration))
    }

    /// Ends the claim with the receipt that `handler` decides, together with its writes and
    /// effects. It works after the lease has lapsed or the store has been reopened, and when the
    /// disk budget is used up.
    ///
    /// # Errors
    ///
    /// [`Superseded`](crate::Error::Superseded), with nothing run; or the handler's failure, as
    /// for [`execute`](Self::execute), which leaves the claim as it was.
    pub fn complete<T: Serialize + DeserializeOwned>(
        &self,
        held: &HeldClaim<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>> {
        self.worker()?.shared.answer(self.step(|engine| engine.complete(held.claim(), handler)))
    }

    /// Says that this holder did nothing, so that a retry may run. If it had taken over a claim
    /// whose outcome was unknown, the outcome is unknown again.
    ///
    /// # Errors
    ///
    /// As [`renew`](Self::renew); and [`Invalid`](crate::Error::Invalid) if the claim [has reserved](Claim::has_reserved).
    pub fn release<T>(&self, held: &HeldClaim<T>) -> Result<()> {
        held.claim().ensure_nothing_reserved()?;
        self.release_with(held, |_| Ok(()))
    }

    /// Ends a claim whose outcome is unknown with the receipt that `handler` decides, and
    /// supersedes its holder. The claim comes from [`claims`](Self::claims) or
    /// [`status`](Self::status), and may have been begun by an older release, so `result_type` says
    /// what is stored now.
    ///
    /// # Errors
    ///
    /// [`Processing`](crate::Error::Processing) while its lease runs; and as
    /// [`complete`](Self::complete).
    pub fn settle<T: Serialize + DeserializeOwned>(
        &self,
        claim: &Claim,
        result_type: ResultType<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>> {
        let reply = self.step(|engine| engine.settle(claim, result_type.version, handler));
        self.worker()?.shared.answer(reply)
    }

    /// Ends a claim whose outcome is unknown by saying that its work was not done and never will
    /// be by an earlier holder, so that a retry may run.
    ///
    /// # Errors
    ///
    /// [`Processing`](crate::Error::Processing) while its lease runs; and as
    /// [`release`](Self::release).
    pub fn settle_nothing_happened(&self, claim: &Claim) -> Result<()> {
        claim.ensure_nothing_reserved()?;
        self.settle_nothing_happened_with(claim, |_| Ok(()))
    }

    /// Calls `handler` for every claim whose outcome is unknown, and settles it so, or leaves it if that is `None`. Many
    /// share a commit, and other work gets in between. It returns how many it has settled.
    ///
    /// The handler's writes commit as for [`settle`](Self::settle) and
    /// [`settle_nothing_happened_with`](Self::settle_nothing_happened_with); [`Settlement::Expired`] counts as a rejection.
    ///
    /// ```
    /// use counterfoil::{ResultType, Settlement};
    ///
    /// # let store = counterfoil::Store::open_in_memory()?;
    /// let settled = store.settle_all(ResultType::<()>::default(), |claim, _| {
    ///     Ok((claim.kind() == "print").then_some(Settlement::NothingHappened))
    /// })?;
    /// # assert_eq!(settled, 0);
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It stops at the first failure of the handler or of a commit. What was settled before that stands.
    pub fn settle_all<T: Serialize + DeserializeOwned>(
        &self,
        result_type: ResultType<T>,
        mut handler: impl FnMut(&Claim, &mut Transaction<'_>) -> Result<Option<Settlement<T>>, BoxError>,
    ) -> Result<u64> {
        self.walk_claims(|engine, walk| engine.settle_page(walk, result_type.version, &mut handler))
    }

    /// The open claims of all scopes, in no order, from one snapshot. It ends after an error.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), as an item.
    pub fn claims(&self) -> Result<impl Iterator<Item = Result<Claim>> + Send + use<>> {
        let now = self.worker()?.shared.now().store;
        let claims = crate::claims::record::all(self.snapshot()?.state);
        let open = claims.filter(|claim| claim.as_ref().map_or(true, Claim::is_open));
        Ok(open.map(move |claim| Ok(claim?.at(now))))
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

    /// As [`renew`](Self::renew), on the store's own thread. It is never overloaded.
    pub fn renew_async<T>(&self, held: &HeldClaim<T>, duration: Duration) -> Pending<()> {
        let claim = held.claim().clone();
        step_async(self.worker(), move |engine| engine.renew(&claim, duration), |_, it| it)
    }

    /// As [`complete`](Self::complete), on the store's own thread. It is never overloaded.
    pub fn complete_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        held: &HeldClaim<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        let claim = held.claim().clone();
        step_async(self.worker(), move |engine| engine.complete(&claim, handler), Shared::answer)
    }

    /// As [`release`](Self::release), on the store's own thread. It is never overloaded.
    pub fn release_async<T>(&self, held: &HeldClaim<T>) -> Pending<()> {
        match held.claim().ensure_nothing_reserved() {
            Ok(()) => self.release_with_async(held, |_| Ok(())),
            Err(error) => Pending::new(|_| Err(error)),
        }
    }

    /// As [`settle`](Self::settle), on the store's own thread. It is never overloaded.
    pub fn settle_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        claim: &Claim,
        result_type: ResultType<T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        let claim = claim.clone();
        step_async(
            self.worker(),
            move |engine| engine.settle(&claim, result_type.version, handler),
            Shared::answer,
        )
    }

    /// As [`settle_nothing_happened`](Self::settle_nothing_happened), on the store's own thread. It is never overloaded.
    pub fn settle_nothing_happened_async(&self, claim: &Claim) -> Pending<()> {
        match claim.ensure_nothing_reserved() {
            Ok(()) => self.settle_nothing_happened_with_async(claim, |_| Ok(())),
            Err(error) => Pending::new(|_| Err(error)),
        }
    }

    pub(super) fn walk_claims(
        &self,
        mut visit: impl FnMut(&mut Engine, &mut Walk) -> Result<Page>,
    ) -> Result<u64> {
        let (lock, mut walk, mut settled) = (&self.worker()?.lock, Walk::default(), 0);
        while !walk.is_over {
            let page = visit(&mut *lock.acquire()?, &mut walk)?;
            settled += page.into_iter().map(|it| it.wait().map(u64::from)).sum::<Result<u64>>()?;
            lock.give_way();
        }
        Ok(settled)
    }

    pub(super) fn step<A>(&self, step: impl FnOnce(&mut Engine) -> Provisional<A>) -> Result<A> {
        let answer = step(&mut *self.worker()?.lock.acquire()?);
        answer.wait()
    }
}

/// A step for work that is open already, which the limit on the queue does not turn away.
pub(super) fn step_async<A: Send + 'static>(
    worker: Result<&Arc<Worker>>,
    step: impl FnOnce(&mut Engine) -> Provisional<A> + Send + 'static,
    count: fn(&Shared, Result<A>) -> Result<A>,
) -> Pending<A> {
    Pending::new(|sender| {
        worker?.submit(
            Load::default(),
            Box::new(move |engine| {
                let answer = step(engine);
                Box::new(move |shared| sender.send(count(shared, answer.wait())))
            }),
        )
    })
}

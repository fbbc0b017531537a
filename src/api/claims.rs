//! Typed claims, for work that cannot run in a handler.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operation::Operation;
use super::reply::Reply;
use super::store::Store;
use super::transaction::{Decision, Transaction, deciding, once, reserving};
use crate::engine::commit::shared::Shared;
use crate::error::{BoxError, Result};
use crate::model::{Outcome, ResultType};
use crate::raw;
use crate::records::claims::claim::{Claim, Lease, Settlement};

/// The right to end a claim, with a result of the type `T` that it began with.
///
/// Dropping this changes nothing: the lease lapses, and the outcome is then unknown.
pub struct HeldClaim<T> {
    pub(super) raw: raw::HeldClaim,
    result: PhantomData<fn() -> T>,
}

impl<T> HeldClaim<T> {
    /// The claim as it stood when it began, with its id and its token.
    #[must_use]
    pub fn claim(&self) -> &Claim {
        self.raw.claim()
    }
}

impl<T> Clone for HeldClaim<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), result: PhantomData }
    }
}

impl<T> fmt::Debug for HeldClaim<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

/// What [`Store::begin`](crate::Store::begin) answers.
#[derive(Debug, Clone)]
#[must_use]
pub enum Begun<T> {
    /// The work is the caller's to do, and then to complete or release.
    Claimed(HeldClaim<T>),
    /// The operation has its receipt, so there is nothing to do.
    Answered(Reply<T>),
}

impl<T: DeserializeOwned> Begun<T> {
    pub(super) fn new(
        shared: &Shared,
        begun: raw::Begun,
        first: Option<T>,
        result_type: ResultType<T>,
    ) -> Result<Self> {
        match begun {
            raw::Begun::Claimed(raw) => Ok(Self::Claimed(HeldClaim { raw, result: PhantomData })),
            raw::Begun::Answered(reply) => {
                Reply::new(shared, reply, first, result_type).map(Self::Answered)
            }
        }
    }
}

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

    /// As [`begin`](Self::begin), but first runs `reserve`, as [`execute`](Self::execute) runs a
    /// handler. If that returns an outcome, it is the operation's receipt. If it returns `None`,
    /// its writes commit with the claim.
    ///
    /// A claim that [has reserved](Claim::has_reserved) ends only with a handler, which spends the
    /// reservation or returns it. So the writes and the effects of [`complete`](Self::complete) and
    /// [`settle`](Self::settle) then commit even with a rejection. A holder that takes such a claim
    /// over inherits the reservation, and `reserve` does not run again.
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
        let mut first = None;
        let begun = self.0.begin(operation.raw, lease, &mut reserving(reserve, &mut first))?;
        Begun::new(self.0.shared(), begun, first, operation.result_type)
    }

    /// Lets the lease run for `duration` from now, even if it has lapsed. Zero ends it, which
    /// tells duplicates at once that the outcome is unknown.
    ///
    /// # Errors
    ///
    /// [`Superseded`](crate::Error::Superseded), with nothing changed;
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn renew<T>(&self, held: &HeldClaim<T>, duration: Duration) -> Result<()> {
        self.0.renew(&held.raw, duration)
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
        let mut first = None;
        let reply = self.0.complete(&held.raw, &mut deciding(handler, &mut first))?;
        Reply::new(self.0.shared(), reply, first, ResultType::default())
    }

    /// Says that this holder did nothing, so that a retry may run. If it had taken over a claim
    /// whose outcome was unknown, the outcome is unknown again.
    ///
    /// # Errors
    ///
    /// As [`renew`](Self::renew); and [`Invalid`](crate::Error::Invalid) if the claim
    /// [has reserved](Claim::has_reserved).
    pub fn release<T>(&self, held: &HeldClaim<T>) -> Result<()> {
        self.0.release(&held.raw, None)
    }

    /// As [`release`](Self::release). If that frees a claim that has reserved, `undo` runs and
    /// commits with it.
    ///
    /// # Errors
    ///
    /// As [`complete`](Self::complete).
    pub fn release_with<T>(
        &self,
        held: &HeldClaim<T>,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError>,
    ) -> Result<()> {
        self.0.release(&held.raw, Some(&mut once(undo)))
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
        let mut first = None;
        let reply =
            self.0.settle(claim, result_type.version, &mut deciding(handler, &mut first))?;
        Reply::new(self.0.shared(), reply, first, result_type)
    }

    /// Ends a claim whose outcome is unknown by saying that its work was not done and never will
    /// be by an earlier holder, so that a retry may run.
    ///
    /// # Errors
    ///
    /// [`Processing`](crate::Error::Processing) while its lease runs; and as
    /// [`release`](Self::release).
    pub fn settle_nothing_happened(&self, claim: &Claim) -> Result<()> {
        self.0.settle_nothing_happened(claim, None)
    }

    /// As [`settle_nothing_happened`](Self::settle_nothing_happened). If the claim has reserved,
    /// `undo` runs and commits with that.
    ///
    /// # Errors
    ///
    /// As [`settle`](Self::settle).
    pub fn settle_nothing_happened_with(
        &self,
        claim: &Claim,
        undo: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError>,
    ) -> Result<()> {
        self.0.settle_nothing_happened(claim, Some(&mut once(undo)))
    }

    /// Calls `handler` for every claim whose outcome is unknown, and settles it so, or leaves it if
    /// that is `None`. Many share a commit, and other work gets in between. It returns how many it
    /// has settled.
    ///
    /// The handler's writes commit as for [`settle`](Self::settle) and
    /// [`settle_nothing_happened_with`](Self::settle_nothing_happened_with);
    /// [`Settlement::Expired`] counts as a rejection.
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
    /// [`NotSettled`](crate::Error::NotSettled), once all others are settled, names the claims for which
    /// the handler has failed. A failure of the store stops it, and what was settled before that stands.
    pub fn settle_all<T: Serialize + DeserializeOwned>(
        &self,
        result_type: ResultType<T>,
        mut handler: impl FnMut(&Claim, &mut Transaction<'_>) -> Result<Option<Settlement<T>>, BoxError>,
    ) -> Result<u64> {
        self.0.settle_all(Some(result_type.version), &mut |claim, tx| {
            let tx = &mut Transaction(tx.reborrow());
            Ok(match handler(claim, tx)? {
                Some(Settlement::Decided(outcome)) => {
                    Some(Settlement::Decided(tx.encode(outcome, &mut None)?))
                }
                Some(Settlement::NothingHappened) => Some(Settlement::NothingHappened),
                Some(Settlement::Expired) => Some(Settlement::Expired),
                None => None,
            })
        })
    }

    /// The open claims of all scopes, in no order, from one snapshot. It ends after an error.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), as an item.
    pub fn claims(&self) -> Result<impl Iterator<Item = Result<Claim>> + Send + use<>> {
        self.0.claims()
    }
}

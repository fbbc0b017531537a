//! The handle on bytes: claims, for work that cannot run in a handler.

use std::time::Duration;

use super::store::Store;
use crate::engine::commit::transaction::{Handler, Reserve, Settle, Write};
use crate::engine::core::{Engine, Walk};
use crate::engine::settling::Page;
use crate::error::{Error, FailedClaim, Result};
use crate::fingerprint::Operation;
use crate::model::{MAX_PROBLEMS, Reply};
use crate::records::claims::claim::{Begun, Claim, HeldClaim, Lease};

impl Store {
    /// Claims an operation whose work happens outside the store, and runs `reserve` as it does. See
    /// [`Store::begin_with`](crate::Store::begin_with).
    pub fn begin(
        &self,
        operation: Operation<'_>,
        lease: Lease,
        reserve: Reserve<'_>,
    ) -> Result<Begun> {
        let shared = &self.worker()?.shared;
        let begin = |operation| self.step(|engine| engine.begin(operation, lease, reserve));
        shared.answer_begun(shared.prepare(operation).and_then(begin))
    }

    /// As [`Store::renew`](crate::Store::renew).
    pub fn renew(&self, held: &HeldClaim, duration: Duration) -> Result<()> {
        self.step(|engine| engine.renew(held.claim(), duration))
    }

    /// As [`Store::complete`](crate::Store::complete).
    pub fn complete(&self, held: &HeldClaim, handler: Handler<'_>) -> Result<Reply> {
        self.worker()?.shared.answer(self.step(|engine| engine.complete(held.claim(), handler)))
    }

    /// Says that this holder did nothing. A claim that [has reserved](Claim::has_reserved) needs an
    /// `undo`. See [`Store::release_with`](crate::Store::release_with).
    pub fn release(&self, held: &HeldClaim, undo: Option<Write<'_>>) -> Result<()> {
        self.step(|engine| engine.release(held.claim(), undo))
    }

    /// As [`Store::settle`](crate::Store::settle). A result is stored with `result_version`.
    pub fn settle(
        &self,
        claim: &Claim,
        result_version: u32,
        handler: Handler<'_>,
    ) -> Result<Reply> {
        self.worker()?
            .shared
            .answer(self.step(|engine| engine.settle(claim, result_version, handler)))
    }

    /// Says that the work of a claim whose outcome is unknown was not done. A claim that
    /// [has reserved](Claim::has_reserved) needs an `undo`. See
    /// [`Store::settle_nothing_happened_with`](crate::Store::settle_nothing_happened_with).
    pub fn settle_nothing_happened(&self, claim: &Claim, undo: Option<Write<'_>>) -> Result<()> {
        self.step(|engine| engine.settle_nothing_happened(claim, undo))
    }

    /// As [`Store::settle_all`](crate::Store::settle_all). Results are stored with
    /// `result_version`, or without one with the version that each claim was begun with.
    pub fn settle_all(&self, result_version: Option<u32>, handler: Settle<'_>) -> Result<u64> {
        self.walk_claims(|engine, walk| engine.settle_page(walk, result_version, handler))
    }

    /// As [`Store::claims`](crate::Store::claims).
    pub fn claims(&self) -> Result<impl Iterator<Item = Result<Claim>> + Send + use<>> {
        let now = self.worker()?.shared.now().store;
        let claims = crate::records::claims::record::all(self.snapshot()?.state);
        // Errors are kept, so that the caller sees them.
        let open = claims.filter(|claim| claim.as_ref().map_or(true, Claim::is_open));
        Ok(open.map(move |claim| Ok(claim?.at(now))))
    }

    /// Calls `visit` for each page of claims, and returns how many were settled. The writer lock is
    /// released after each page, which commits the page and lets other callers in.
    pub(super) fn walk_claims(
        &self,
        mut visit: impl FnMut(&mut Engine, &mut Walk) -> Result<Page>,
    ) -> Result<u64> {
        let (lock, mut walk, mut settled) = (&self.worker()?.lock, Walk::default(), 0);
        let (mut failed, mut claims) = (0, Vec::new());
        while !walk.is_over {
            let page = visit(&mut *lock.acquire()?, &mut walk)?;
            for (id, answer) in page {
                match answer.wait() {
                    Ok(is_settled) => settled += u64::from(is_settled),
                    Err(error) if error.is_of_the_store() => return Err(error),
                    Err(error) => {
                        let (scope, key) = (id.scope().to_owned(), id.key().to_owned());
                        claims.push(FailedClaim { scope, key, error });
                        claims.truncate(MAX_PROBLEMS);
                        failed += 1;
                    }
                }
            }
            lock.give_way();
        }
        if failed == 0 { Ok(settled) } else { Err(Error::NotSettled { settled, failed, claims }) }
    }
}

//! Ends many unknown outcomes, a page of claims at a time: as a handler says, or by their age.

use std::time::Duration;

use super::commit::execution::Execution;
use super::commit::group::Written;
use super::commit::transaction::{Settle, no_effects};
use super::commit::writer::Provisional;
use super::core::{Engine, Walk, Work};
use crate::codec::Encoded;
use crate::error::{Error, Result};
use crate::model::{OperationId, Outcome, Rejection};
use crate::records::claims::claim::{Claim, LeaseState, Settlement};
use crate::records::claims::record;
use crate::state::IdHash;

/// How many claims are read under one hold of the writer lock.
const PAGE_CLAIMS: usize = 1024;
/// A busy store reads a page each time that it has begun this many claims, so that the walk moves
/// faster than claims are added.
const BEGUN_PER_PAGE: u32 = PAGE_CLAIMS as u32 / 4;
/// The pause between two walks is the age at which claims expire, divided by this.
const WALKS_PER_AGE: u32 = 8;

/// For each claim that was looked at, whether it was settled.
pub(crate) type Page = Vec<(OperationId, Provisional<bool>)>;

impl Engine {
    /// Asks `handler` about each unknown outcome in the next page of claims.
    pub fn settle_page(
        &mut self,
        walk: &mut Walk,
        result_version: Option<u32>,
        handler: Settle<'_>,
    ) -> Result<Page> {
        self.visit_page(
            walk,
            |_| true,
            |execution, hash, claim| {
                let claim = claim.at(execution.now.store);
                let result_version = result_version.unwrap_or(claim.result_version);
                match execution.transact(Some(&claim.intent), |tx| handler(&claim, tx))? {
                    (Some(settlement), written) => execution
                        .settle(hash, Claim { result_version, ..claim }, settlement, written)
                        .map(|()| true),
                    (None, _) => Ok(false),
                }
            },
        )
    }

    /// Expires the claims in the next page whose outcome has been unknown for as long as the policy
    /// allows.
    pub fn expire_page(&mut self, walk: &mut Walk) -> Result<Page> {
        let Some(age) = self.age_of_expiry() else {
            walk.is_over = true;
            return Ok(Page::new());
        };
        let now = self.writer.shared.now().store;
        let is_due = |claim: &Claim| match claim.lease {
            // Only the application's handler can return a reservation.
            _ if claim.has_reserved => false,
            LeaseState::Until(end) => now.since(end) >= age,
            _ => true,
        };
        self.visit_page(walk, is_due, |execution, hash, claim| match claim.lease {
            LeaseState::Until(_) => execution
                .settle(hash, claim, Settlement::Expired, Written::default())
                .map(|()| true),
            // The record does not say when its lease ended. Store the present time, so that a later
            // walk can tell its age.
            _ => {
                execution.lapse(hash, claim);
                Ok(false)
            }
        })
    }

    /// Advances the walk as claims are begun, since the store may never be idle.
    pub(super) fn expire_claims_beside_work(&mut self) {
        if self.expiry.begun == 0 {
            self.expire_claims_if_due();
        }
        self.expiry.begun = (self.expiry.begun + 1) % BEGUN_PER_PAGE;
    }

    /// Goes on with the store's own walk, and says whether there may be more.
    pub(super) fn expire_claims_if_due(&mut self) -> bool {
        let Some(age) = self
            .age_of_expiry()
            .filter(|_| self.scheduler.sweeps() && self.writer.check_writable().is_ok())
        else {
            return false;
        };
        let (now, mut walk) = (self.writer.shared.now().store, self.expiry.walk);
        if self.expiry.paused_since.is_some_and(|since| now.since(since) < age / WALKS_PER_AGE) {
            return false;
        }
        // Nobody waits for the page's answers. A claim whose commit fails is met again by the next
        // walk.
        if let Err(error) = self.expire_page(&mut walk) {
            self.writer.shared.note_upkeep_error(error);
            walk.is_over = true;
        }
        self.expiry.paused_since = walk.is_over.then_some(now);
        self.expiry.walk = if walk.is_over { Walk::default() } else { walk };
        !walk.is_over
    }

    fn age_of_expiry(&self) -> Option<Duration> {
        self.writer
            .with_view(|view| Ok(view.state.manifest.policy.unknown_outcomes_expire_after()))
            .ok()?
    }

    /// Calls `act` on each wanted claim in the next page whose outcome is unknown, and stops if
    /// the store fails.
    fn visit_page(
        &mut self,
        walk: &mut Walk,
        is_wanted: impl Fn(&Claim) -> bool,
        mut act: impl FnMut(Execution<'_>, IdHash, Claim) -> Result<bool>,
    ) -> Result<Page> {
        self.recover_if_due();
        let (state, mut hashes, mut count) = (self.writer.shared.state()?, Vec::new(), 0);
        for claim in record::after(state.clone(), walk.last).take(PAGE_CLAIMS) {
            let claim = claim?;
            (walk.last, count) = (Some(state.header.hash(claim.id())), count + 1);
            hashes.extend(walk.last.filter(|_| is_wanted(&claim)).map(|it| (it, claim.intent.id)));
        }
        walk.is_over = count < PAGE_CLAIMS;
        // One of the steps below may run a repair, which would close this snapshot.
        drop(state);

        let mut page = Page::new();
        for (hash, id) in hashes {
            let mut has_failed = false;
            let answer = self.provisionally(|engine, now| {
                let settled = engine.stage(Work::Finishing, now, |execution| {
                    let is_unknown = |claim: &Claim| {
                        claim.is_open()
                            && !matches!(claim.lease, LeaseState::Until(end) if end > now.store)
                    };
                    // The page was read from the durable state, so read the claim again: a group
                    // that is pending or syncing may have renewed or ended it.
                    let claim = execution
                        .group
                        .claim(execution.view, hash)?
                        .filter(|claim| is_unknown(claim) && is_wanted(claim));
                    claim.map_or(Ok(false), |claim| act(execution, hash, claim))
                });
                has_failed = settled.as_ref().is_err_and(Error::is_of_the_store);
                settled
            });
            page.push((id, answer));
            if has_failed {
                break;
            }
        }
        Ok(page)
    }
}

impl Execution<'_> {
    /// Ends a claim as `settlement` says, together with what its handler has written.
    pub(super) fn settle(
        mut self,
        hash: IdHash,
        claim: Claim,
        settlement: Settlement<Encoded>,
        written: Written,
    ) -> Result<()> {
        let outcome = match settlement {
            Settlement::Decided(outcome) => outcome,
            Settlement::Expired => Outcome::rejected(Rejection::EXPIRED, ())?,
            Settlement::NothingHappened if !written.effects.is_empty() => return Err(no_effects()),
            Settlement::NothingHappened => {
                // The handler's writes are kept only as the return of a reservation.
                if claim.has_reserved {
                    self.reserve(written)?;
                }
                self.forget(hash, claim);
                return Ok(());
            }
        };
        self.conclude_claim(hash, claim, (outcome, written)).map(drop)
    }
}

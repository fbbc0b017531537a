//! Begins and ends claims. Each step joins the group, as an operation does.

use std::time::Duration;

use super::commit::execution::{Execution, Writing};
use super::commit::group::Written;
use super::commit::lookup::Mismatches;
use super::commit::transaction::{Handler, Reserve, Write};
use super::commit::writer::Provisional;
use super::core::{Engine, Work};
use crate::codec::Encoded;
use crate::error::{Error, Result};
use crate::events::event;
use crate::fingerprint::Prepared;
use crate::model::{Intent, Outcome, Reply};
use crate::records::claims::claim::{Begun, Claim, HeldClaim, Lease, LeaseState, Settlement};
use crate::state::IdHash;

impl Engine {
    /// Claims a new id, replays its receipt, or takes over its lapsed claim if the lease allows
    /// that.
    pub fn begin(
        &mut self,
        mut operation: Prepared,
        lease: Lease,
        reserve: Reserve<'_>,
    ) -> Provisional<Begun> {
        self.expire_claims_beside_work();
        self.provisionally(|engine, now| {
            match engine.writer.look_up(&mut operation, &mut Mismatches::default(), now) {
                Ok((_, Some(replay))) => Ok(Begun::Answered(replay)),
                Ok((hash, None)) => engine.stage(Work::New, now, |execution| {
                    execution.begin(operation, hash, lease, reserve)
                }),
                Err(Error::Unsettled) if lease.reruns => {
                    // The claim is stored already, so a full store lets it be taken over.
                    engine.stage(Work::Finishing, now, |execution| {
                        execution.take_over(operation, lease, reserve)
                    })
                }
                Err(error) => Err(error),
            }
        })
    }

    pub fn renew(&mut self, held: &Claim, duration: Duration) -> Provisional<()> {
        self.with_claim(held, |execution, hash, claim| {
            let lease = LeaseState::Until(execution.now.store.plus(duration));
            execution.group.set_claim(hash, Some(Claim { lease, ..claim }));
            Ok(())
        })
    }

    pub fn complete(&mut self, held: &Claim, handler: Handler<'_>) -> Provisional<Reply> {
        self.with_claim(held, |execution, hash, claim| execution.complete(hash, claim, handler))
    }

    pub fn release(&mut self, held: &Claim, undo: Option<Write<'_>>) -> Provisional<()> {
        self.with_claim(held, |execution, hash, claim| {
            check_undo(&claim, undo.is_some())?;
            // An earlier holder may have done the work, so this one's word does not free the claim.
            if claim.is_rerun {
                execution.lapse(hash, claim);
                return Ok(());
            }
            execution.free(hash, claim, undo)
        })
    }

    /// As [`complete`](Self::complete), for somebody other than the holder, so the lease must have
    /// lapsed.
    pub fn settle(
        &mut self,
        listed: &Claim,
        result_version: u32,
        handler: Handler<'_>,
    ) -> Provisional<Reply> {
        self.with_claim(listed, |execution, hash, claim| {
            execution.complete(hash, Claim { result_version, ..lapsed(claim)? }, handler)
        })
    }

    /// Settles a claim that has reserved nothing, and so needs no handler.
    pub fn settle_as(
        &mut self,
        listed: &Claim,
        settlement: Settlement<Encoded>,
    ) -> Provisional<()> {
        self.with_claim(listed, |execution, hash, claim| {
            check_undo(&claim, false)?;
            execution.settle(hash, lapsed(claim)?, settlement, Written::default())
        })
    }

    pub fn settle_nothing_happened(
        &mut self,
        listed: &Claim,
        undo: Option<Write<'_>>,
    ) -> Provisional<()> {
        self.with_claim(listed, |execution, hash, claim| execution.free(hash, lapsed(claim)?, undo))
    }

    /// Ends the leases that an earlier process held, and drops the records of released claims whose
    /// ids are stale. After a restore it drops all of those records, since the ids may have been
    /// begun again in the history that was lost.
    pub(super) fn lapse_claims(&mut self, after_restore: bool) -> Result<()> {
        let (state, now) = (self.writer.shared.state()?, self.writer.shared.now());
        let mut changes = Vec::new();
        for claim in crate::records::claims::record::all(state.clone()) {
            let claim = claim?;
            let window = state.manifest.policy.window_of(&claim.intent.kind);
            let is_stale =
                claim.intent.issue.time().is_none_or(|issued| now.is_stale(issued, window));
            let hash = state.header.hash(&claim.intent.id);
            let record = match claim.lease {
                LeaseState::Until(end) if end > now.store => {
                    Some(Claim { lease: LeaseState::Until(now.store), ..claim })
                }
                LeaseState::Released if after_restore || is_stale => None,
                LeaseState::Until(_) | LeaseState::Lapsed | LeaseState::Released => continue,
            };
            changes.push((hash, record));
        }
        // One of the steps below may run a repair, which would close this snapshot.
        drop(state);
        let steps = Vec::from_iter(changes.into_iter().map(|(hash, record)| {
            self.provisionally(|engine, now| {
                engine.stage(Work::Finishing, now, |execution| {
                    execution.group.set_claim(hash, record);
                    Ok(())
                })
            })
        }));
        self.writer.flush();
        steps.into_iter().try_for_each(Provisional::wait)
    }

    /// Acts on the stored claim, unless the token in `held` has been superseded.
    fn with_claim<A>(
        &mut self,
        held: &Claim,
        act: impl FnOnce(Execution<'_>, IdHash, Claim) -> Result<A>,
    ) -> Provisional<A> {
        self.provisionally(|engine, now| {
            engine.stage(Work::Finishing, now, |execution| {
                let hash = execution.view.state.header.hash(&held.intent.id);
                let claim = execution.group.claim(execution.view, hash)?;
                let claim = claim.filter(|claim| claim.is_open() && claim.token == held.token);
                let claim = claim.ok_or(Error::Superseded)?.at(execution.now.store);
                act(execution, hash, claim)
            })
        })
    }
}

/// Refuses to free a claim that has reserved state without a handler to return that state.
fn check_undo(claim: &Claim, has_undo: bool) -> Result<()> {
    if claim.has_reserved && !has_undo {
        return Err(Error::invalid(
            "claim",
            "it has reserved state, so it can end only with a handler that returns that",
        ));
    }
    Ok(())
}

/// Refuses a claim whose lease is still running.
fn lapsed(claim: Claim) -> Result<Claim> {
    if claim.is_processing() { Err(Error::Processing) } else { Ok(claim) }
}

impl Execution<'_> {
    /// Claims an id that has no receipt and no open claim.
    fn begin(
        self,
        operation: Prepared,
        hash: IdHash,
        lease: Lease,
        reserve: Reserve<'_>,
    ) -> Result<Begun> {
        self.admit(&operation, &Mismatches::default())?;
        if operation.intent.resolves.is_none() {
            self.room.check()?;
        }
        // After a restore, an id that was issued before it may have been worked on in the lost
        // history. A record of its release proves that it has been dealt with since. The lookup
        // found no open claim, so any record here is such a one.
        let was_released = self.group.claim(self.view, hash)?.is_some();
        let is_in_doubt = !was_released && self.may_have_been_lost(&operation.intent);
        // A broken link rejects the operation, unless its work may already have been done.
        if let (targets, Some(rejection)) = self.follow_links(&operation)?
            && !is_in_doubt
        {
            let reply =
                self.conclude(operation, hash, &targets, (rejection, Written::default()), false);
            return reply.map(Begun::Answered);
        }
        let claim = Claim {
            intent: operation.intent.clone(),
            result_version: operation.result_version,
            detail: operation.detail.clone(),
            token: self.group.issue_token(&self.view.state.manifest),
            begun_at: self.now.wall,
            lease: LeaseState::Until(self.now.store.plus(lease.duration)),
            is_rerun: is_in_doubt,
            has_reserved: false,
        };
        if is_in_doubt && !lease.reruns {
            // The caller gets an error, but the claim is stored so that it can be listed and
            // settled.
            self.lapse(hash, claim);
            return Err(Error::Unsettled);
        }
        self.hand_out(operation, hash, claim, reserve)
    }

    /// Gives a lapsed claim to a new holder, whose higher token supersedes the earlier one's.
    fn take_over(self, operation: Prepared, lease: Lease, reserve: Reserve<'_>) -> Result<Begun> {
        let hash = self.view.state.header.hash(&operation.intent.id);
        let earlier = self.group.claim(self.view, hash)?.ok_or(Error::Superseded)?;
        let claim = Claim {
            result_version: operation.result_version,
            token: self.group.issue_token(&self.view.state.manifest),
            begun_at: self.now.wall,
            lease: LeaseState::Until(self.now.store.plus(lease.duration)),
            is_rerun: true,
            ..earlier
        };
        self.hand_out(operation, hash, claim, reserve)
    }

    /// Runs `reserve` and stores the claim, or records a receipt instead if `reserve` decides the
    /// operation.
    fn hand_out(
        mut self,
        operation: Prepared,
        hash: IdHash,
        mut claim: Claim,
        reserve: Reserve<'_>,
    ) -> Result<Begun> {
        // A holder that takes a claim over inherits its reservation, so `reserve` does not run
        // twice.
        let (outcome, written) = match claim.has_reserved {
            true => Default::default(),
            false => self.transact(Some(&claim.intent), reserve)?,
        };
        if let Some(outcome) = outcome {
            let (targets, _) = self.follow_links(&operation)?;
            return self
                .conclude(operation, hash, &targets, (outcome, written), false)
                .map(Begun::Answered);
        }
        // A tracing subscriber may panic, so the event is sent before the group changes.
        event!(debug, id = ?claim.intent.id, token = %claim.token, "claimed");
        claim.has_reserved |= self.reserve(written)?;
        self.group.set_claim(hash, Some(claim.clone()));
        Ok(Begun::Claimed(HeldClaim(Box::new(claim))))
    }

    /// Ends the lease now, from when the outcome counts as unknown.
    pub(super) fn lapse(self, hash: IdHash, claim: Claim) {
        self.group
            .set_claim(hash, Some(Claim { lease: LeaseState::Until(self.now.store), ..claim }));
    }

    fn complete(self, hash: IdHash, claim: Claim, handler: Handler<'_>) -> Result<Reply> {
        let decided = self.transact(Some(&claim.intent), handler)?;
        self.conclude_claim(hash, claim, decided)
    }

    /// Replaces a claim with its receipt.
    pub(super) fn conclude_claim(
        self,
        hash: IdHash,
        claim: Claim,
        decided: (Outcome<Encoded>, Written),
    ) -> Result<Reply> {
        let mut operation = Prepared::new(claim.intent, claim.detail, claim.result_version);
        // The work is done, so a link that has broken meanwhile is no ground to reject it.
        let (targets, _) = self.follow_links(&operation)?;
        // But a review that another operation has resolved is not resolved again.
        operation.receipt.intent.resolves.take_if(|_| targets.resolves.is_none());
        self.conclude(operation, hash, &targets, decided, claim.has_reserved)
    }

    /// Returns the claim's reservation and ends it without a receipt, both in the same commit.
    fn free(mut self, hash: IdHash, claim: Claim, undo: Option<Write<'_>>) -> Result<()> {
        check_undo(&claim, undo.is_some())?;
        if let Some(undo) = undo.filter(|_| claim.has_reserved) {
            self.write(Writing::Application, undo)?;
        }
        self.forget(hash, claim);
        Ok(())
    }

    /// Ends a claim without a receipt, so that its id may run again.
    pub(super) fn forget(self, hash: IdHash, claim: Claim) {
        self.group.note_outline_dropped(&claim);
        // If a restore has put the id in doubt, removing the record would make its outcome unknown
        // again at the next `begin`. So a released record stays in that case.
        let is_worth_knowing = self.may_have_been_lost(&claim.intent);
        let released =
            Claim { lease: LeaseState::Released, has_reserved: false, ..claim.without_detail() };
        self.group.set_claim(hash, is_worth_knowing.then_some(released));
    }

    /// Whether work on this intent may have begun in a history that a restore has lost.
    fn may_have_been_lost(&self, intent: &Intent) -> bool {
        intent.issue.time().is_some_and(|issued| self.clocks.may_have_lost(intent.id.key(), issued))
    }
}

//! All that can change a store, one call at a time: the writer, with its upkeep and its budget.

use std::time::Duration;

use super::commit::execution::{Execution, Room, Writing};
use super::commit::group::Plan;
use super::commit::lookup::Mismatches;
use super::commit::transaction::{Handler, Write};
use super::commit::writer::{Provisional, Writer};
use super::recovery::Recoverer;
use super::upkeep::budget::Budget;
use super::upkeep::compaction;
use super::upkeep::compaction::Compaction;
use super::upkeep::scheduler::{Scheduler, in_background, save_time};
use super::upkeep::sweep::FullSweep;
use crate::clock::{Now, StoreTime};
use crate::error::{Error, Result, catch_panic};
use crate::fingerprint::Prepared;
use crate::model::{LostRows, OnProgress, Policy, Recovery, Reply};
use crate::state::{IdHash, Losses};
use crate::storage::volume::is_out_of_room;
use crate::storage::{Settings, Volume};

/// An idle store saves its time this often.
const SAVE_TIME_WHEN_IDLE: Duration = Duration::from_secs(3600);
/// Closing saves it too, unless there is next to nothing to save.
const SAVE_TIME_AT_CLOSE: Duration = Duration::from_secs(1);

/// Whether the disk budget applies to a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// It is refused when the budget is used up.
    New,
    /// It ends work that is already stored, so it is allowed even then.
    Open,
}

/// How far a walk through all claims has come.
#[derive(Default, Clone, Copy)]
pub(crate) struct Walk {
    pub last: Option<IdHash>,
    pub is_over: bool,
}

/// The walk that the store takes by itself, to expire unknown outcomes.
#[derive(Default)]
pub(crate) struct Expiry {
    pub walk: Walk,
    pub rests_since: Option<StoreTime>,
    pub begun: u32,
}

pub(crate) struct Engine {
    pub writer: Writer,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub recovery: Recovery,
    /// The version of the format that the file has. Only a read-only store can have an old one.
    pub format: u32,
    pub recoverer: Recoverer,
    pub expiry: Expiry,
}

impl Engine {
    /// Adds one operation to the group. Somebody must flush the writer afterwards.
    pub fn execute(
        &mut self,
        operation: Prepared,
        mismatches: &mut Mismatches,
        handler: Handler<'_>,
    ) -> Provisional<Reply> {
        self.provisionally(|engine, now| {
            let found = match engine.writer.look_up(&operation, mismatches, now) {
                Err(Error::Damaged(_)) if engine.recover_if_due() => {
                    engine.writer.look_up(&operation, mismatches, now)
                }
                found => found,
            };
            match found? {
                (_, Some(replay)) => Ok(replay),
                (hash, None) => engine.stage(Work::New, now, |it| it.run(operation, hash, handler)),
            }
        })
    }

    /// Adds a write without an id to the group.
    pub fn write(&mut self, write: Write<'_>) -> Provisional<()> {
        self.provisionally(|engine, now| {
            engine.stage(Work::New, now, |mut run| run.write(Writing::Application, write))
        })
    }

    /// As [`write`](Self::write), for the library's own tables. It takes no revision.
    pub fn write_own(&mut self, work: Work, write: Write<'_>) -> Provisional<()> {
        self.provisionally(|engine, now| {
            engine.stage(work, now, |mut run| {
                run.room.check().and_then(|()| run.write(Writing::Library, write))
            })
        })
    }

    /// Runs one step for a caller, who gets its answer or its panic once the group is durable.
    pub fn provisionally<A>(
        &mut self,
        act: impl FnOnce(&mut Self, Now) -> Result<A>,
    ) -> Provisional<A> {
        self.recover_if_due();
        let answer = catch_panic(|| act(self, self.writer.shared.now()));
        // A checkpoint that had no room has closed the database, but the journal lets the store go on.
        let had_no_room = match &answer {
            Err(Error::Recovering(cause)) => {
                matches!(&**cause, Error::Io(io) if is_out_of_room(io))
            }
            answer => matches!(answer, Err(Error::Full)),
        };
        let answer = if had_no_room && self.recover_if_due() { Err(Error::Full) } else { answer };
        self.writer.hold(answer)
    }

    pub fn stage<A>(
        &mut self,
        work: Work,
        now: Now,
        act: impl FnOnce(Execution<'_>) -> Result<A>,
    ) -> Result<A> {
        let Self { writer, scheduler, budget, .. } = self;
        writer.check_writable()?;
        let room = match work {
            Work::New => budget.make_room(writer, scheduler, now.store)?,
            Work::Open => Room::UNLIMITED,
        };
        let answer = writer.stage(now, |execution| act(Execution { room, ..execution }));
        if matches!((room, &answer), (Room::For(_), Err(Error::Full))) {
            budget.note_refusal(writer, scheduler);
        }
        answer
    }

    /// Deals with a failure or with damage, if there is any and the time for a try has come. Says whether the file has
    /// been opened again.
    pub fn recover_if_due(&mut self) -> bool {
        let Some(trouble) = self.writer.shared.condition.trouble() else { return false };
        let is_reopened =
            self.recoverer.recover_if_due(trouble, &mut self.writer, &mut self.scheduler);
        if is_reopened {
            self.budget.forget_measurement();
        }
        is_reopened
    }

    /// Lets the rows in a range that damage has taken read as absent.
    pub fn clear_lost_rows(&mut self, rows: &LostRows) -> Result<()> {
        let (mut writer, mut plan) = (self.writer.flush(), Plan::default());
        let (mut losses, cleared) = (Losses::clone(&writer.shared.state()?.losses), rows.to_span());
        losses.rows.retain(|span| !cleared.covers(span));
        losses.add_edits(&mut plan.edits);
        writer.publish(plan)
    }

    /// Moves the store's contents within its file, or into a new one.
    pub fn compact(
        &mut self,
        volume: &dyn Volume,
        settings: Settings,
        how: Compaction,
        progress: Option<&OnProgress>,
    ) -> Result<()> {
        self.budget.forget_measurement();
        self.scheduler.cancel_lookahead();
        let compacted =
            compaction::compact(&mut self.writer.flush(), volume, settings, how, progress);
        self.recover_if_due();
        self.budget.review_if_full(&mut self.writer);
        compacted
    }

    pub fn update_policy(&mut self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        let mut writer = self.writer.flush();
        let stored = &writer.shared.state()?.manifest.policy.clone();
        let policy = catch_panic(|| update(stored.clone()).succeeding(stored))?;

        if policy != *stored {
            writer.update_manifest(|manifest| manifest.set_policy(policy.clone()))?;
            self.budget = Budget::of(&self.writer.shared)?;
        }
        Ok(policy)
    }

    /// Takes one step of a sweep that was asked for, and says whether there may be more.
    pub fn continue_sweep(&mut self, sweep: &mut FullSweep) -> Result<bool> {
        let _still_no_room = self.budget.disk.end_stall(&mut self.writer);
        self.recover_if_due();
        let stepped = sweep.step(&mut self.writer.flush(), &mut self.scheduler.sweeper);
        if let Err(Error::Damaged(_)) = stepped {
            self.writer.shared.condition.note_damage();
        }
        // After a repair, or a checkpoint that had no room, the sweep goes on from where the store stands.
        if self.recover_if_due() && sweep.may_resume() {
            return Ok(true);
        }
        let more = stepped?;
        if !more {
            in_background(&mut self.writer, |writer| writer.save_refusals().map(|()| false));
            self.budget.forget_measurement();
            self.budget.review_if_full(&mut self.writer);
        }
        Ok(more)
    }

    /// Takes one step on the store's own thread, and says whether there may be more.
    pub fn upkeep_when_idle(&mut self) -> bool {
        if self.writer.disk().free_bytes().is_some() {
            let _still_no_room = self.budget.disk.end_stall(&mut self.writer);
        }
        self.budget.review_if_full(&mut self.writer);
        self.expire_claims_if_due()
            | in_background(&mut self.writer, |writer| {
                let more = self.scheduler.sweep(writer, 1)?;
                save_time(writer, SAVE_TIME_WHEN_IDLE)?;
                Ok(more)
            })
    }

    pub fn close(&mut self) -> Result<()> {
        self.scheduler.cancel_lookahead();
        in_background(&mut self.writer, |writer| self.scheduler.seal_full_tails(writer));
        in_background(&mut self.writer, |writer| writer.save_refusals().map(|()| false));
        // Damage that the last checkpoint meets is repaired now, and not left for the next open.
        if !self.writer.is_stalled() && self.writer.check_writable().is_ok() {
            match self.writer.flush().checkpoint() {
                Err(Error::Halted(cause)) => return Err((*cause).clone()),
                Err(_) => _ = self.recover_if_due(),
                Ok(()) => {}
            }
        }
        let mut writer = self.writer.flush();
        writer.shared.now();
        let saved = match save_time(&mut writer, SAVE_TIME_AT_CLOSE) {
            Err(Error::Closed | Error::Recovering(_) | Error::Full) => Ok(()),
            saved => saved,
        };
        saved.and(writer.close())
    }
}

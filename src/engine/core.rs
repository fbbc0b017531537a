//! The engine: the writer together with its upkeep, its disk budget and its recovery. Every method
//! runs with the writer lock held, or during an open, before there is a lock.

use std::sync::Arc;
use std::time::Duration;

use super::commit::execution::{Execution, Room, Writing};
use super::commit::lookup::Mismatches;
use super::commit::transaction::{Handler, Write};
use super::commit::writer::{Provisional, Writer};
use super::recovery::Recoverer;
use super::upkeep::budget::Budget;
use super::upkeep::compaction;
use super::upkeep::compaction::Compaction;
use super::upkeep::scheduler::{Scheduler, run_upkeep, save_time};
use super::upkeep::sweep::FullSweep;
use crate::clock::{Now, StoreTime};
use crate::error::{Error, Result, catch_panic};
use crate::fingerprint::Prepared;
use crate::model::{OnProgress, Policy, Recovery, Reply};
use crate::state::IdHash;
use crate::storage::{Settings, Volume};

/// An idle store saves its time this often.
const SAVE_TIME_WHEN_IDLE: Duration = Duration::from_secs(3600);
/// Closing saves the store's time too, unless it has advanced by less than this.
const SAVE_TIME_AT_CLOSE: Duration = Duration::from_secs(1);

/// Whether the disk budget applies to a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// It is refused when the budget is used up.
    New,
    /// The write ends work that is already stored, so it is allowed even when the budget is used
    /// up.
    Finishing,
}

/// How far a walk through all claims has come.
#[derive(Default, Clone, Copy)]
pub(crate) struct Walk {
    /// The last claim that was read. Claims are stored in the order of these hashes.
    pub last: Option<IdHash>,
    pub is_over: bool,
}

/// The walk that the store takes by itself, to expire unknown outcomes.
#[derive(Default)]
pub(crate) struct Expiry {
    pub walk: Walk,
    /// When the last walk ended, if the next has not started.
    pub paused_since: Option<StoreTime>,
    /// The calls to `begin` since one of them last advanced the walk.
    pub begun: u32,
}

/// The state that the writer lock protects.
pub(crate) struct Engine {
    pub writer: Writer,
    pub scheduler: Scheduler,
    pub budget: Budget,
    /// What the open found and had to repair.
    pub recovery: Recovery,
    /// The version of the format that the file has. Only a read-only store can have an old one.
    pub format: u32,
    /// See [`Header::is_inherited`](crate::state::Header::is_inherited).
    #[cfg(feature = "http-server")]
    pub is_inherited: bool,
    pub recoverer: Recoverer,
    /// A recovery may have lost commits, and the store has yet to [resume](super::resume).
    pub may_have_parted: bool,
    /// It is resuming, which stages work and may recover, and so must not start again.
    pub is_resuming: bool,
    /// See [`Settings::seed`].
    pub seed: Option<u64>,
    pub expiry: Expiry,
}

impl Engine {
    /// Looks an operation up and, if it is new, runs its handler and adds it to the group.
    ///
    /// Nothing is durable yet. Dropping the `WriterGuard` commits the group, and the caller then
    /// waits on the answer.
    pub fn execute(
        &mut self,
        mut operation: Prepared,
        mismatches: &mut Mismatches,
        handler: Handler<'_>,
    ) -> Provisional<Reply> {
        self.provisionally(|engine, now| {
            let found = match engine.writer.look_up(&mut operation, mismatches, now) {
                // The lookup met damage, and the file has been reopened since. No handler has run,
                // so it is safe to look again.
                Err(Error::Damaged(_)) if engine.recover_if_due() => {
                    engine.writer.look_up(&mut operation, mismatches, now)
                }
                found => found,
            };
            match found? {
                (_, Some(replay)) => Ok(replay),
                // The id is new. Next is `Execution::run`.
                (hash, None) => engine.stage(Work::New, now, |execution| {
                    execution.run(operation, hash, mismatches, handler)
                }),
            }
        })
    }

    /// Adds a write without an id to the group.
    pub fn write(&mut self, write: Write<'_>) -> Provisional<()> {
        self.provisionally(|engine, now| {
            engine
                .stage(Work::New, now, |mut execution| execution.write(Writing::Application, write))
        })
    }

    /// As [`write`](Self::write), for the library's own tables. It takes no revision.
    pub fn write_internal(&mut self, work: Work, write: Write<'_>) -> Provisional<()> {
        self.provisionally(|engine, now| {
            engine.stage(work, now, |mut execution| {
                execution.room.check().and_then(|()| execution.write(Writing::Library, write))
            })
        })
    }

    /// Runs one step for a caller, and holds its answer back until the group is durable. A panic in
    /// the step becomes that caller's error, and does not affect the rest of the group.
    pub fn provisionally<A>(
        &mut self,
        act: impl FnOnce(&mut Self, Now) -> Result<A>,
    ) -> Provisional<A> {
        // A batch takes many steps under one lock, and an earlier step may have met a failure.
        self.recover_if_due();
        let answer = catch_panic(|| act(self, self.writer.shared.now()));
        let answer = match answer {
            // A checkpoint that ran out of disk space has closed the database. The store can go on
            // from its journal, so reopen it at once.
            Err(Error::Full) => {
                self.recover_if_due();
                Err(Error::Full)
            }
            // A retry may well succeed, once the store has dealt with this.
            Err(cause @ (Error::Damaged(_) | Error::Io(_)))
                if self.writer.shared.condition.trouble().is_some() =>
            {
                Err(Error::Recovering(Arc::new(cause)))
            }
            answer => answer,
        };
        self.writer.hold(answer)
    }

    /// Checks that the store is writable, finds out how much room it has, and lets `act` add to the
    /// group. Call it inside [`provisionally`](Self::provisionally).
    pub fn stage<A>(
        &mut self,
        work: Work,
        now: Now,
        act: impl FnOnce(Execution<'_>) -> Result<A>,
    ) -> Result<A> {
        self.resume_if_parted()?;
        let Self { writer, scheduler, budget, .. } = self;
        writer.check_writable()?;
        // This comes before `Writer::stage` locks the view, because making room may commit the
        // pending group, sweep and checkpoint.
        let room = match work {
            Work::New => budget.make_room(writer, scheduler, now.store)?,
            Work::Finishing => Room::UNLIMITED,
        };
        let answer = writer.stage(now, |execution| act(Execution { room, ..execution }));
        // The store has room for ordinary work, so it was this write that was too large.
        if matches!((room, &answer), (Room::For(_), Err(Error::Full))) {
            budget.note_too_large(writer, scheduler);
        }
        answer
    }

    /// Recovers from a failure or from damage, if there is any and a try is due. Returns whether
    /// the file has been reopened.
    pub fn recover_if_due(&mut self) -> bool {
        let Some(trouble) = self.writer.shared.condition.trouble() else { return false };
        let is_reopened =
            self.recoverer.recover_if_due(trouble, &mut self.writer, &mut self.scheduler);
        if is_reopened {
            self.budget.forget_measurement();
            self.may_have_parted = true;
            let _tried_again_before_new_work = self.resume_if_parted();
        }
        is_reopened
    }

    /// Moves the store's contents within its file, or into a new one.
    pub fn compact(
        &mut self,
        volume: &dyn Volume,
        settings: Settings,
        how: Compaction,
        progress: Option<&OnProgress>,
    ) -> Result<()> {
        // A copy would leave out the note of a lost end.
        self.resume_if_parted()?;
        // The second copy of the last commit cannot wait for all of this.
        self.repeat_last();
        self.budget.forget_measurement();
        // The lookahead holds a snapshot, which would make a compaction in place fail as busy.
        self.scheduler.release_snapshots();
        let compacted =
            compaction::compact(&mut self.writer.flush(), volume, settings, how, progress);
        // A compaction that failed may have left the database closed.
        self.recover_if_due();
        self.budget.review_if_full(&mut self.writer);
        compacted
    }

    /// Commits the policy that `update` makes of the stored one, unless it is the same.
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
        // Earlier steps may have freed enough for a stalled checkpoint. If not, the sweep goes on,
        // since it is what frees more.
        let _still_no_room = self.budget.disk.end_stall(&mut self.writer);
        self.recover_if_due();
        let stepped = sweep.step(&mut self.writer.flush(), &mut self.scheduler.sweeper);
        if let Err(Error::Damaged(_)) = stepped {
            self.writer.shared.condition.note_damage();
        }
        // If the step led to a repair, or to a checkpoint that had no room, the file is reopened
        // here. The step's result is then dropped, and the sweep plans again from the new state.
        if self.recover_if_due() && sweep.may_resume() {
            return Ok(true);
        }
        let more = stepped?;
        if !more {
            run_upkeep(&mut self.writer, |writer| writer.save_refusals().map(|()| false));
            self.budget.forget_measurement();
            self.budget.review_if_full(&mut self.writer);
        }
        Ok(more)
    }

    /// See [`Scheduler::end_wait`].
    pub fn upkeep_after_commits(&mut self) {
        self.scheduler.end_wait(&mut self.writer);
    }

    /// Takes one step on the store's own thread, and says whether there may be more.
    pub fn upkeep_when_idle(&mut self) -> bool {
        // If the disk cannot report its free space, `end_stall` would retry the checkpoint at every
        // tick, so an idle store does not try.
        if self.writer.disk().free_bytes().is_some() {
            let _still_no_room = self.budget.disk.end_stall(&mut self.writer);
        }
        self.budget.review_if_full(&mut self.writer);
        self.scheduler.erase_if_due(&mut self.writer);
        self.scheduler.scrub_if_due(&self.writer);
        // This is `|` and not `||`, so that the sweep gets its step even while claims are expiring.
        self.expire_claims_if_due()
            | self.clear_debris()
            | run_upkeep(&mut self.writer, |writer| {
                let more = self.scheduler.sweep(writer, 1)?;
                save_time(writer, SAVE_TIME_WHEN_IDLE)?;
                Ok(more || self.scheduler.sweeper.catalog.is_partial)
            })
    }

    /// Gives the last commit its second copy, if it is waiting for one.
    pub fn repeat_last(&mut self) {
        if self.writer.shared.repeat_due().is_some() {
            run_upkeep(&mut self.writer, |writer| writer.repeat_last().map(|()| false));
        }
        self.writer.shared.set_repeat_due(None);
    }

    /// Saves what is only in memory, empties the journal and releases the file. Everything that was
    /// answered is durable already, so a crash at any point here loses no receipt.
    pub fn close(&mut self) -> Result<()> {
        self.scheduler.release_snapshots();
        run_upkeep(&mut self.writer, |writer| self.scheduler.seal_full_tails(writer));
        run_upkeep(&mut self.writer, |writer| writer.save_refusals().map(|()| false));
        // Checkpoint while the store can still recover, so that any damage which the checkpoint
        // meets is repaired here and not left for the next open.
        if !self.writer.is_stalled() && self.writer.check_writable().is_ok() {
            match self.writer.flush().checkpoint() {
                Err(error) if !self.recover_if_due() && !matches!(error, Error::Full) => {
                    let _the_first_error_counts = self.writer.flush().close();
                    return Err(error.into_cause());
                }
                _ => {}
            }
        }
        run_upkeep(&mut self.writer, |writer| self.scheduler.eraser.erase(writer));
        let mut writer = self.writer.flush();
        // Reading the clocks advances the store's time, which `save_time` compares with the saved
        // one.
        writer.shared.now();
        let saved = match save_time(&mut writer, SAVE_TIME_AT_CLOSE) {
            // These only mean that the time cannot be saved, which is no reason to fail the close.
            Err(Error::Closed | Error::Recovering(_) | Error::Full) => Ok(()),
            saved => saved,
        };
        // The file is released even if saving the time has failed.
        saved.and(writer.close())
    }
}

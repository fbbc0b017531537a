//! All that can change a store, one call at a time: the writer, with its upkeep and its budget.

mod claims;
pub(crate) mod open;
mod outbox;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::commit::execution::Execution;
use crate::commit::lookup::Mismatches;
use crate::commit::room::Room;
use crate::commit::transaction::{Decision, Transaction};
use crate::commit::writer::{Provisional, Writer};
use crate::fingerprint::operation::Prepared;
use crate::time::timestamp::Now;
use crate::types::error::{Error, Result, catch_panic};
use crate::types::policy::Policy;
use crate::types::recovery::Recovery;
use crate::types::reply::Reply;
use crate::upkeep::budget::Budget;
use crate::upkeep::full_sweep::FullSweep;
use crate::upkeep::scheduler::{Scheduler, in_background, save_time};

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

pub(crate) struct Engine {
    pub writer: Writer,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub recovery: Recovery,
}

impl Engine {
    /// Adds one operation to the group. Somebody must flush the writer afterwards.
    pub fn apply<T: Serialize + DeserializeOwned>(
        &mut self,
        operation: Prepared<T>,
        mismatches: &mut Mismatches,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Provisional<Reply<T>> {
        self.provisionally(|engine, now| {
            match engine.writer.look_up(&operation, mismatches, now)? {
                (_, Some(replay)) => replay.read(&operation),
                (hash, None) => engine.stage(Work::New, now, |it| it.run(operation, hash, handler)),
            }
        })
    }

    /// Runs one step for a caller, who gets its answer or its panic once the group is durable.
    pub fn provisionally<A>(
        &mut self,
        act: impl FnOnce(&mut Self, Now) -> Result<A>,
    ) -> Provisional<A> {
        let answer = catch_panic(|| act(self, self.writer.shared.now()));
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

    pub fn update_policy(&mut self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        let mut writer = self.writer.flush();
        let stored = &writer.shared.state()?.manifest.policy.clone();
        let policy = catch_panic(|| update(stored.clone()).succeeding(stored))?;
        if policy != *stored {
            writer.update_manifest(|manifest| manifest.set_policy(policy.clone()))?;
            self.budget = Budget::new(policy.disk_budget());
        }
        Ok(policy)
    }

    /// Takes one step of a sweep that was asked for, and says whether there may be more.
    pub fn continue_sweep(&mut self, sweep: &mut FullSweep) -> Result<bool> {
        let more = sweep.step(&mut self.writer.flush(), &mut self.scheduler.sweeper)?;
        if !more {
            self.budget.forget_measurement();
        }
        Ok(more)
    }

    /// Takes one step on the store's own thread, and says whether there may be more.
    pub fn upkeep_when_idle(&mut self) -> bool {
        in_background(&mut self.writer, |writer| {
            let more = self.scheduler.sweep(writer, 1)?;
            claims::date_restore(writer)?;
            save_time(writer, SAVE_TIME_WHEN_IDLE)?;
            Ok(more)
        })
    }

    pub fn close(&mut self) -> Result<()> {
        self.scheduler.cancel_lookahead();
        in_background(&mut self.writer, |writer| self.scheduler.seal_full_tails(writer));
        let mut writer = self.writer.flush();
        writer.shared.now();
        let saved = match save_time(&mut writer, SAVE_TIME_AT_CLOSE) {
            Err(Error::Closed) => Ok(()),
            saved => saved,
        };
        saved.and(writer.close())
    }
}

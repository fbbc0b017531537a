//! Decides when the store seals its tail and sweeps by itself.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::sweep::Sweeper;
use crate::clock::Now;
use crate::engine::commit::committer::{WriteTotals, tell};
use crate::engine::commit::writer::{Flushed, Writer};
use crate::error::{Error, Result, catch_panic};
use crate::events::event;
use crate::records::receipts::retention::ageing;
use crate::records::receipts::retention::ageing::{Ageing, STEP_RECEIPTS, Step};
use crate::records::receipts::retention::rebuild::Effort;
use crate::records::receipts::retention::stage::{Ages, Evaluator};
use crate::state::{Manifest, State};
use crate::task::{Runner, Task};

/// One step for this many new receipts, so that sweeps can go twice as fast as writes.
const RECEIPTS_PER_STEP: u64 = STEP_RECEIPTS as u64 / 2;
/// The most steps that an open, or an operation that finds the store full, waits for.
pub(crate) const STEPS_IN_A_ROW: u64 = 16;

/// When a store sweeps by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sweeping {
    /// When it opens, between commits, and on a thread of its own while it is idle.
    #[default]
    Always,
    /// When it opens and between commits. Nothing depends on real time, so runs are repeatable:
    /// checkpoints too are written by the callers, and not on a thread of their own.
    BetweenCommits,
    /// Never: only [`Store::sweep`](crate::Store::sweep) applies the policy.
    Never,
}

pub(crate) struct Scheduler {
    pub sweeper: Sweeper,
    sweeping: Sweeping,
    /// The part of [`WriteTotals::sweep_work`] that steps have been taken for.
    work_done: u64,
    groups_seen: u64,
    /// The last step left work behind, so the next need not wait for anything to be overdue.
    pub catching_up: bool,
    lookahead: Option<Lookahead>,
}

impl Scheduler {
    pub fn new(sweeping: Sweeping, sweeper: Sweeper) -> Self {
        Self { sweeper, sweeping, work_done: 0, groups_seen: 0, catching_up: true, lookahead: None }
    }

    pub fn sweeps(&self) -> bool {
        self.sweeping != Sweeping::Never
    }

    /// Whether the latest groups call for [upkeep](Self::after_commits), which has to wait for them.
    pub fn is_due(&mut self, writer: &Writer) -> bool {
        let WriteTotals { groups, sweep_work, .. } = writer.traffic();
        if std::mem::replace(&mut self.groups_seen, groups) == groups {
            return false;
        }
        let can_seal = writer.with_view(|view| Ok(self.sweeper.prepare_seal(view)));
        let steps = (sweep_work - self.work_done) / RECEIPTS_PER_STEP;
        can_seal.unwrap_or(false)
            || match (steps, &self.lookahead) {
                _ if self.sweeping == Sweeping::Never => false,
                (0, _) => false,
                (1, None) => !self.look_ahead(writer).unwrap_or(false),
                (..LOOKAHEAD_STEPS, Some(_)) => false,
                (LOOKAHEAD_STEPS, Some(lookahead)) => !lookahead.is_running(),
                _ => true,
            }
    }

    /// Starts to plan a step if there is one to take, and says so.
    fn look_ahead(&mut self, writer: &Writer) -> Result<bool> {
        let (state, now) = (writer.with_view(|view| Ok(view.state.clone()))?, writer.shared.now());
        if self.catching_up || ageing::is_overdue(Evaluator::new(&state, now, Ages::ByStoreTime))? {
            let (runner, wants_detail) = (self.sweeper.runner, self.sweeper.wants_detail(&state));
            self.lookahead =
                Some(Lookahead::start(runner, state, writer.traffic(), now, wants_detail));
        }
        Ok(self.lookahead.is_some())
    }

    /// Forgets all that was planned from a database that has been closed.
    pub fn start_afresh(&mut self) {
        (self.lookahead, self.catching_up) = (None, true);
        self.sweeper.start_afresh();
    }

    /// Lets go of the snapshot that a step is being planned from.
    pub fn cancel_lookahead(&mut self) {
        self.lookahead = None;
    }

    pub fn after_commits(&mut self, writer: &mut Writer) {
        writer.flush();
        let WriteTotals { groups, sweep_work, .. } = writer.traffic();
        self.groups_seen = groups;
        let steps = (sweep_work - self.work_done) / RECEIPTS_PER_STEP;
        self.work_done += steps * RECEIPTS_PER_STEP;
        in_background(writer, |writer| {
            // A commit that has had to wait for a seal does not wait for a step as well.
            if !self.sweeper.is_preparing_seal() && self.seal_full_tails(writer)? && steps == 1 {
                self.work_done -= RECEIPTS_PER_STEP;
                return Ok(true);
            }
            self.sweep(writer, steps)
        });
    }

    /// Takes up to `steps` steps, and says whether every one of them found something to do.
    pub fn sweep(&mut self, writer: &mut Flushed<'_>, steps: u64) -> Result<bool> {
        if self.sweeping == Sweeping::Never {
            return Ok(false);
        }
        let sweeper = &mut self.sweeper;
        let mut taken = 0;
        while taken < steps {
            taken += 1;
            let (now, ages) = (writer.shared.now(), Ages::ByStoreTime);
            // On top of the step, so that a run of resolved reviews cannot stop the cursors.
            let (revisit, ()) =
                sweeper.plan_ageing(writer, now, ages, |it| it.revisit_unpinned())?;
            let revisited = sweeper.take(writer, revisit)?;

            let state = writer.shared.state()?;
            let mut step = None;
            if !sweeper.is_preparing_seal() {
                step = sweeper.plan_rebuild(writer, now, ages, Effort::Thrifty)?;
            }
            let lookahead = self.lookahead.take().filter(|_| step.is_none());
            if let Some(planned) =
                lookahead.map_or(Ok(None), |it| it.finish(&state, writer.traffic()))?
            {
                (step, self.catching_up) = planned;
                taken += LOOKAHEAD_STEPS - 1;
            } else if step.is_none()
                && (self.catching_up || ageing::is_overdue(Evaluator::new(&state, now, ages))?)
            {
                (step, self.catching_up) = sweeper
                    .plan_ageing(writer, now, ages, |it| it.advance_cursors(state.head.next))?;
            }
            drop(state);
            if sweeper.take(writer, step)?.or(revisited).is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Says whether there was a full tail.
    pub fn seal_full_tails(&mut self, writer: &mut Flushed<'_>) -> Result<bool> {
        let mut sealed = false;
        loop {
            let now = writer.shared.now();
            let step =
                self.sweeper.plan_rebuild(writer, now, Ages::ByStoreTime, Effort::SealOnly)?;
            if self.sweeper.take(writer, step)?.is_none() {
                return Ok(sealed);
            }
            sealed = true;
        }
    }
}

/// Runs upkeep that the store has started by itself. That has no caller to return an error to, so
/// it is recorded in [`Counters::upkeep_error`](crate::Counters::upkeep_error).
pub(crate) fn in_background(
    writer: &mut Writer,
    upkeep: impl FnOnce(&mut Flushed<'_>) -> Result<bool>,
) -> bool {
    let mut writer = writer.flush();
    if writer.check_writable().is_err() {
        return false;
    }
    catch_panic(|| upkeep(&mut writer)).unwrap_or_else(|error| {
        tell(|| {
            event!(warn, %error, "upkeep failed");
        });
        if let Error::Damaged(_) = error {
            writer.shared.condition.note_damage();
        }
        writer.shared.note_upkeep_error(error);
        false
    })
}

/// Saves the store's time if it has moved on by `by`, so that a restart does not lose it.
pub(crate) fn save_time(writer: &mut Flushed<'_>, by: Duration) -> Result<()> {
    let saved = writer.shared.state()?.manifest;
    if writer.check_writable().is_ok() && writer.shared.clocks.have_moved(&saved, by) {
        writer.update_manifest(|_| {})?;
    }
    Ok(())
}

/// Nobody waits while it is planned, so one commit can stand for this many ordinary steps.
pub(super) const LOOKAHEAD_STEPS: u64 = 2;

/// A step, and whether more may be due after it.
pub(crate) type Planned = (Option<Step>, bool);

pub(crate) struct Lookahead {
    task: Task<Result<Planned>>,
    manifest: Arc<Manifest>,
    conflicts: u64,
}

impl Lookahead {
    pub fn start(
        runner: Runner,
        state: State,
        traffic: WriteTotals,
        now: Now,
        wants_detail: bool,
    ) -> Self {
        let manifest = state.manifest.clone();
        let plan = move || {
            let mut ageing =
                Ageing::new(Evaluator::new(&state, now, Ages::ByStoreTime), wants_detail)
                    .with_size(LOOKAHEAD_STEPS as usize);
            let more = ageing.advance_cursors(state.head.next)?;
            Ok((ageing.finish()?, more))
        };
        let task = match runner {
            Runner::Thread => Task::start(runner, plan),
            // At once, or the task would hold its snapshot for as long as the store is idle.
            Runner::Deferred => {
                let planned = plan();
                Task::start(runner, move || planned)
            }
        };
        Self { task, manifest, conflicts: traffic.conflicts }
    }

    pub fn is_running(&self) -> bool {
        self.task.is_running()
    }

    /// Gives nothing if a commit since its start has changed what the step was planned from.
    /// A plain group only adds receipts after those that the step visits.
    pub fn finish(self, state: &State, traffic: WriteTotals) -> Result<Option<Planned>> {
        let still_holds =
            Arc::ptr_eq(&self.manifest, &state.manifest) && self.conflicts == traffic.conflicts;
        still_holds.then(|| self.task.finish()).transpose()
    }
}

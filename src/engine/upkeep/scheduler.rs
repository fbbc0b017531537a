//! Decides when the store seals its tail and sweeps by itself, and plans the next sweep step on
//! another thread while commits go on.

use std::sync::Arc;
use std::time::Duration;

use super::erasure::Eraser;
use super::screening::Screener;
use super::scrub::Scrubber;
use super::sweep::Sweeper;
use crate::clock::Now;
use crate::engine::commit::committer::{WriteTotals, emit_guarded};
use crate::engine::commit::group::{Plan, Purpose};
use crate::engine::commit::writer::{Flushed, Writer};
use crate::error::{Error, Result, catch_panic};
use crate::events::event;
use crate::records::receipts::retention::ageing;
use crate::records::receipts::retention::ageing::{Ageing, STEP_RECEIPTS, Step};
use crate::records::receipts::retention::rebuild::Effort;
use crate::records::receipts::retention::stage::{Ages, Evaluator};
use crate::state::{Manifest, State};
use crate::storage::Settings;
use crate::task::{Helper, Runner, Task};

/// One step for this many new receipts, so that sweeps can go twice as fast as writes.
const RECEIPTS_PER_STEP: u64 = STEP_RECEIPTS as u64 / 2;
/// The most steps that an open, or an operation that finds the store full, waits for.
pub(crate) const STEPS_IN_A_ROW: u64 = 16;
/// A step that is planned ahead is this many ordinary steps large, since nobody waits for its
/// planning.
const LOOKAHEAD_STEPS: u64 = 2;

/// Upkeep that has waited for the store's own thread through this many groups or receipts falls to a
/// caller.
const MOST_WAITED: (u64, u64) = (64, 4096);

/// When a store sweeps by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sweeping {
    /// When it opens, and on a thread of its own: between commits, and while the store is idle.
    #[default]
    Always,
    /// When it opens and between commits. Nothing depends on real time, so runs are repeatable:
    /// the store has no thread, and the callers write checkpoints and look for damage too. The last
    /// commit gets its [second copy](crate::Recovery::dropped_last_commit) only with the next.
    BetweenCommits,
    /// Never: only [`Store::sweep`](crate::Store::sweep) applies the policy.
    Never,
}

/// Paces upkeep by the work that commits have added.
pub(crate) struct Scheduler {
    pub sweeper: Sweeper,
    pub eraser: Eraser,
    pub scrubber: Scrubber,
    screener: Screener,
    /// Does the long reads of those two, so that no sweep step waits behind one.
    reader: Helper,
    sweeping: Sweeping,
    /// The part of [`WriteTotals::sweep_work`] that steps have been taken for.
    work_done: u64,
    /// The count of groups when upkeep was last considered.
    groups_seen: u64,
    /// The counts of groups and of sweep work since which upkeep has been waiting.
    waiting_since: Option<(u64, u64)>,
    /// The last step left work behind, so the next need not wait for anything to be overdue.
    pub catching_up: bool,
    lookahead: Option<Lookahead>,
}

impl Scheduler {
    pub fn new(
        sweeping: Sweeping,
        sweeper: Sweeper,
        eraser: Eraser,
        scrubber: Scrubber,
        settings: Settings,
    ) -> Self {
        Self {
            sweeper,
            eraser,
            scrubber,
            screener: Screener::new(settings.memory.screen()),
            reader: Helper::new(settings.runner),
            sweeping,
            work_done: 0,
            groups_seen: 0,
            waiting_since: None,
            catching_up: true,
            lookahead: None,
        }
    }

    pub fn sweeps(&self) -> bool {
        self.sweeping != Sweeping::Never
    }

    /// Whether the groups since the last call have made [upkeep](Self::after_commits) due. This is
    /// asked at every release of the writer lock, and may start a task that prepares the upkeep.
    pub fn is_due(&mut self, writer: &Writer) -> bool {
        let WriteTotals { groups, sweep_work, .. } = writer.totals();
        if std::mem::replace(&mut self.groups_seen, groups) == groups {
            return false;
        }
        let has_index_work = writer
            .with_view(|view| Ok(self.sweeper.prepare_seal(view) || self.screener.is_due(view)));
        let steps = (sweep_work - self.work_done) / RECEIPTS_PER_STEP;
        let now = writer.shared.now().store;
        has_index_work.unwrap_or(false)
            || self.eraser.is_due(now)
            || self.scrubber.is_due(now)
            || match (steps, &self.lookahead) {
                _ if self.sweeping == Sweeping::Never => false,
                (0, _) => false,
                // One step is owed. Plan it beside the commits if there is anything to sweep. If
                // there is not, run the upkeep at once, which settles the debt cheaply.
                (1, None) => !self.look_ahead(writer).unwrap_or(false),
                // The lookahead is committed once all of its steps are owed and its plan is ready.
                (..LOOKAHEAD_STEPS, Some(_)) => false,
                (LOOKAHEAD_STEPS, Some(lookahead)) => !lookahead.is_running(),
                // Writes are getting ahead of the sweep, so the caller waits for it.
                _ => true,
            }
    }

    /// Whether upkeep that is due may still be left to the store's own thread.
    pub fn may_wait(&mut self, writer: &Writer) -> bool {
        let WriteTotals { groups, sweep_work, .. } = writer.totals();
        let since = *self.waiting_since.get_or_insert((groups, sweep_work));
        groups - since.0 < MOST_WAITED.0 && sweep_work - since.1 < MOST_WAITED.1
    }

    /// Does the upkeep that has been left to the store's own thread, unless a caller has meanwhile.
    pub fn end_wait(&mut self, writer: &mut Writer) {
        if self.waiting_since.is_some() {
            self.after_commits(writer);
        }
    }

    /// Starts to plan a step if any is due, and returns whether one is being planned.
    fn look_ahead(&mut self, writer: &Writer) -> Result<bool> {
        let (state, now) = (writer.with_view(|view| Ok(view.state.clone()))?, writer.shared.now());
        if self.catching_up || ageing::is_overdue(Evaluator::new(&state, now, Ages::ByStoreTime))? {
            let wants_detail = self.sweeper.wants_detail(&state);
            self.lookahead = Some(Lookahead::start(
                &mut self.sweeper.helper,
                state,
                writer.totals(),
                now,
                wants_detail,
            ));
        }
        Ok(self.lookahead.is_some())
    }

    /// Forgets all that was planned from a database that has been closed.
    pub fn reset(&mut self) {
        self.release_snapshots();
        self.catching_up = true;
        self.sweeper.reset();
        self.screener.reset();
    }

    /// Lets go of the snapshots that a step is being planned from, and that are being read.
    pub fn release_snapshots(&mut self) {
        self.lookahead = None;
        self.scrubber.wait();
        self.screener.wait();
    }

    /// Seals a full tail and takes the sweep steps that are owed. The writer lock is held
    /// throughout.
    pub fn after_commits(&mut self, writer: &mut Writer) {
        writer.flush();
        let WriteTotals { groups, sweep_work, .. } = writer.totals();
        (self.groups_seen, self.waiting_since) = (groups, None);
        let steps = (sweep_work - self.work_done) / RECEIPTS_PER_STEP;
        self.work_done += steps * RECEIPTS_PER_STEP;
        run_upkeep(writer, |writer| {
            // A caller that has waited for a seal does not wait for a step as well. The step stays
            // owed.
            if !self.sweeper.is_preparing_seal() && self.seal_full_tails(writer)? && steps == 1 {
                self.work_done -= RECEIPTS_PER_STEP;
                return Ok(true);
            }
            self.sweep(writer, steps)
        });
        self.erase_if_due(writer);
        run_upkeep(writer, |writer| self.screener.step(writer, &mut self.reader).map(|()| false));
        self.scrub_if_due(writer);
    }

    pub fn scrub_if_due(&mut self, writer: &Writer) {
        self.scrubber.step_if_due(writer, &mut self.reader);
    }

    pub fn erase_if_due(&mut self, writer: &mut Writer) {
        if self.eraser.is_due(writer.shared.now().store) {
            // They would keep pages from being freed.
            self.release_snapshots();
            run_upkeep(writer, |writer| self.eraser.erase_if_due(writer).map(|()| false));
        }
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
            // Receipts that have lost their pin are revisited in a commit of their own, which does
            // not count as the step. Otherwise a run of resolved reviews could keep the cursors
            // still.
            let (revisit, ()) =
                sweeper.plan_ageing(writer, now, ages, |ageing| ageing.revisit_unpinned())?;
            let revisited = sweeper.commit_step(writer, revisit)?;

            let state = writer.shared.state()?;
            let mut step = None;
            // Rebuilding a segment comes before ageing. It is skipped while the tail is being
            // sorted, since planning it would wait for that sort.
            if !sweeper.is_preparing_seal() {
                step = sweeper.plan_rebuild(writer, now, ages, Effort::Thrifty)?;
            }
            // A rebuild changes the manifest, so it makes the lookahead useless.
            let lookahead = self.lookahead.take().filter(|_| step.is_none());
            if let Some(planned) =
                lookahead.map_or(Ok(None), |lookahead| lookahead.finish(&state, writer.totals()))?
            {
                (step, self.catching_up) = planned;
                taken += LOOKAHEAD_STEPS - 1;
            } else if step.is_none()
                && (self.catching_up || ageing::is_overdue(Evaluator::new(&state, now, ages))?)
            {
                (step, self.catching_up) = sweeper.plan_ageing(writer, now, ages, |ageing| {
                    ageing.advance_cursors(state.head.next)
                })?;
            }
            drop(state);
            if sweeper.commit_step(writer, step)?.or(revisited).is_none() {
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
            if self.sweeper.commit_step(writer, step)?.is_none() {
                return Ok(sealed);
            }
            sealed = true;
        }
    }
}

/// Commits the pending group, and runs upkeep that the store has started by itself, on this thread.
/// There is no caller to return an error to, so an error is recorded in
/// [`Counters::upkeep_error`](crate::Counters::upkeep_error) and the result is false.
pub(crate) fn run_upkeep(
    writer: &mut Writer,
    upkeep: impl FnOnce(&mut Flushed<'_>) -> Result<bool>,
) -> bool {
    let mut writer = writer.flush();
    if writer.check_writable().is_err() {
        return false;
    }
    catch_panic(|| upkeep(&mut writer)).unwrap_or_else(|error| {
        emit_guarded(|| {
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
        writer.commit(Plan { purpose: Purpose::Routine, ..Manifest::clone(&saved).into() })?;
    }
    Ok(())
}

/// A step, and whether more may be due after it.
type Planned = (Option<Step>, bool);

/// A sweep step that is being planned from a snapshot, with what is needed to tell whether the plan
/// is still valid.
struct Lookahead {
    task: Task<Result<Planned>>,
    manifest: Arc<Manifest>,
    conflicts: u64,
}

impl Lookahead {
    pub fn start(
        helper: &mut Helper,
        state: State,
        totals: WriteTotals,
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
        let task = match helper.runner {
            Runner::Thread => helper.start(plan),
            // Plan at once, or the task would hold its snapshot for as long as the store is idle.
            Runner::Deferred => {
                let planned = plan();
                Task::deferred(move || planned)
            }
        };
        Self { task, manifest, conflicts: totals.conflicts }
    }

    pub fn is_running(&self) -> bool {
        self.task.is_running()
    }

    /// Returns the plan, or `None` if a commit has since changed what it was planned from. A group
    /// without links does not, since it only adds receipts after those that the step visits.
    pub fn finish(self, state: &State, totals: WriteTotals) -> Result<Option<Planned>> {
        let still_holds =
            Arc::ptr_eq(&self.manifest, &state.manifest) && self.conflicts == totals.conflicts;
        still_holds.then(|| self.task.finish()).transpose()
    }
}

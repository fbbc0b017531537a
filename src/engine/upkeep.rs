//! Decides when the writer sweeps, and commits the steps.

use std::sync::Arc;
use std::time::Duration;

use super::budget::Room;
use super::commit::Commit;
use super::event;
use super::writer::Writer;
use crate::receipts::retention::ageing::{self, Ageing, STEP_BYTES, STEP_RECEIPTS, Step};
use crate::receipts::retention::rebuild::{self, Effort};
use crate::receipts::retention::stage::{Ages, Evaluator};
use crate::state::manifest::SegmentId;
use crate::sync::lock;
use crate::time::timestamp::Now;
use crate::types::error::{BoxError, Error, Result, catch_panic};
use crate::types::receipt::Receipt;
use crate::types::sweep::SweepReport;

/// One step for this many new receipts, so that sweeps can go twice as fast as writes.
const RECEIPTS_PER_STEP: usize = STEP_RECEIPTS / 2;
/// The most steps that an open, or an operation that finds the store full, waits for.
const STEPS_IN_A_ROW: usize = 16;
/// An idle store saves its time this often.
const SAVE_TIME_WHEN_IDLE: Duration = Duration::from_secs(3600);

/// When a store sweeps by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sweeping {
    /// When it opens, between commits, and on a thread of its own while it is idle.
    #[default]
    Always,
    /// When it opens and between commits. Nothing depends on real time, so runs are repeatable.
    BetweenCommits,
    /// Never: only [`Store::sweep`](crate::Store::sweep) applies the policy.
    Never,
}

pub(crate) type Archive = Arc<dyn Fn(&[Receipt]) -> Result<(), BoxError> + Send + Sync>;

pub(super) struct Upkeep {
    sweeping: Sweeping,
    archive: Option<Archive>,
    /// New receipts that no step has answered yet.
    owed: usize,
    has_committed: bool,
    /// The last step left work behind, so the next need not wait for anything to be overdue.
    catching_up: bool,
    pub damaged_segments: Vec<SegmentId>,
}

impl Upkeep {
    pub fn new(sweeping: Sweeping, archive: Option<Archive>) -> Self {
        Self {
            sweeping,
            archive,
            owed: 0,
            has_committed: false,
            catching_up: true,
            damaged_segments: Vec::new(),
        }
    }

    /// A step is bounded in bytes too, so a large receipt counts for several.
    pub fn note_appended(&mut self, receipts: usize, bytes: usize) {
        self.owed += receipts.max(bytes / (STEP_BYTES / STEP_RECEIPTS));
        self.has_committed = true;
    }
}

impl Writer {
    pub(super) fn upkeep_at_open(&mut self) {
        self.by_itself(|writer| {
            writer.seal_full_tails()?;
            writer.sweep_steps(STEPS_IN_A_ROW)
        });
    }

    /// Does the upkeep that the latest commits have earned.
    pub fn upkeep_after_commit(&mut self) {
        if !self.upkeep.has_committed {
            return;
        }
        // Upkeep plans from the durable state, so nothing may be pending.
        self.commit();
        let steps = self.upkeep.owed / RECEIPTS_PER_STEP;
        self.upkeep.owed %= RECEIPTS_PER_STEP;
        self.upkeep.has_committed = false;
        self.by_itself(|writer| {
            // A commit that has had to wait for a seal does not wait for a step as well.
            if writer.seal_full_tails()? && steps == 1 {
                writer.upkeep.owed += RECEIPTS_PER_STEP;
                return Ok(true);
            }
            writer.sweep_steps(steps)
        });
    }

    /// Takes one step on the store's own thread, and says whether there may be more.
    pub fn upkeep_when_idle(&mut self) -> bool {
        self.commit();
        self.by_itself(|writer| {
            let more = writer.sweep_steps(1)?;
            writer.date_restore()?;
            writer.save_time(SAVE_TIME_WHEN_IDLE)?;
            Ok(more)
        })
    }

    /// Says whether there is room for new work. A full store sweeps before it refuses.
    pub(super) fn make_room(&mut self, budget: u64, now: Now) -> Result<bool> {
        let mut steps = 0..STEPS_IN_A_ROW;
        while !self.room.allows(self.group.bytes) {
            self.commit();
            self.room.refresh(budget, &self.shared.state()?, self.disk().size()?, now.store)?;
            if matches!(self.room, Room::Full { .. }) {
                self.upkeep.catching_up = true;
                if steps.next().is_none() || !self.by_itself(|writer| writer.sweep_steps(1)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Takes up to `steps` steps, and says whether every one of them found something to do.
    fn sweep_steps(&mut self, steps: usize) -> Result<bool> {
        if self.upkeep.sweeping == Sweeping::Never {
            return Ok(false);
        }
        for _ in 0..steps {
            let (now, ages) = (self.shared.now(), Ages::ByStoreTime);
            // On top of the step, so that a run of resolved reviews cannot stop the cursors.
            let (released, ()) = self.plan_ageing(now, ages, |it| it.revisit_unpinned())?;
            let had_released = released.map(|step| self.take_step(step)).transpose()?.is_some();

            let state = self.shared.state()?;
            let mut step = self.plan_rebuild(now, ages, Effort::Thrifty)?;
            if step.is_none()
                && (self.upkeep.catching_up
                    || ageing::is_overdue(Evaluator::new(&state, now, ages))?)
            {
                (step, self.upkeep.catching_up) =
                    self.plan_ageing(now, ages, |it| it.advance_cursors(state.head.next))?;
            }
            drop(state);
            if step.map(|step| self.take_step(step)).transpose()?.is_none() && !had_released {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn seal_full_tails(&mut self) -> Result<bool> {
        let mut sealed = false;
        while let Some(step) =
            self.plan_rebuild(self.shared.now(), Ages::ByStoreTime, Effort::SealOnly)?
        {
            self.take_step(step)?;
            sealed = true;
        }
        Ok(sealed)
    }

    pub(super) fn plan_rebuild(
        &mut self,
        now: Now,
        ages: Ages,
        effort: Effort,
    ) -> Result<Option<Step>> {
        let damaged = &mut self.upkeep.damaged_segments;
        self.shared.with_view(|view| {
            rebuild::plan(Evaluator::new(&view.state, now, ages), &view.index, effort, damaged)
        })
    }

    pub(super) fn plan_ageing<T>(
        &self,
        now: Now,
        ages: Ages,
        visit: impl FnOnce(&mut Ageing<'_>) -> Result<T>,
    ) -> Result<(Option<Step>, T)> {
        let state = self.shared.state()?;
        let wants_detail =
            self.upkeep.archive.is_some() || state.manifest.policy.archive_required();
        let mut ageing = Ageing::new(Evaluator::new(&state, now, ages), wants_detail);
        let visited = visit(&mut ageing)?;
        Ok((ageing.finish()?, visited))
    }

    pub(super) fn take_step(&mut self, step: Step) -> Result<SweepReport> {
        if !step.losing_detail.is_empty() {
            let archive = self.upkeep.archive.as_ref().ok_or_else(|| {
                Error::invalid(
                    "sweep",
                    "the policy requires an archive, and the store was opened without one",
                )
            })?;
            catch_panic(|| {
                archive(&step.losing_detail).map_err(|error| Error::Application(error.into()))
            })?;
        }
        self.publish_upkeep(Commit { index: step.index, ..step.change.into() })?;
        event!(trace, report = ?step.report, "sweep step");
        let mut counters = lock(&self.shared.counters);
        counters.swept.add(step.report);
        counters.upkeep_error = None;
        Ok(step.report)
    }

    /// Nobody waits for the result of upkeep that the store starts, so a failure is put on show.
    fn by_itself(&mut self, upkeep: impl FnOnce(&mut Self) -> Result<bool>) -> bool {
        if !self.database.is_writable() {
            return false;
        }
        catch_panic(|| upkeep(self)).unwrap_or_else(|error| {
            event!(warn, %error, "upkeep failed");
            lock(&self.shared.counters).upkeep_error = Some(error);
            false
        })
    }
}

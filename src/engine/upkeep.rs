//! Decides when the writer sweeps, and commits the steps.

use std::sync::Arc;
use std::time::Duration;

use super::budget::Room;
use super::event;
use super::writer::Writer;
use crate::format::place::{Area, Seq};
use crate::retention::ageing::{self, Ageing, STEP_RECEIPTS, Step};
use crate::retention::rebuild::{self, Effort};
use crate::retention::stage::{Ages, Judge, SweepReport};
use crate::values::error::{BoxError, Error, Result, contain};
use crate::values::progress::Progress;
use crate::values::receipt::Receipt;
use crate::values::sync::lock;
use crate::values::time::Now;

/// One step for this many new receipts, so that sweeps can go twice as fast as writes.
const RECEIPTS_PER_STEP: usize = STEP_RECEIPTS / 2;
/// A process that lives for a second still sweeps, but its start is not held up for long.
const STEPS_AT_OPEN: usize = 16;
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
}

impl Upkeep {
    pub fn new(sweeping: Sweeping, archive: Option<Archive>) -> Self {
        Self { sweeping, archive, owed: 0, has_committed: false, catching_up: true }
    }

    pub fn note_appended(&mut self, receipts: usize) {
        self.owed += receipts;
        self.has_committed = true;
    }
}

/// A sweep to the end, which lets other work in between its steps.
pub(crate) struct FullSweep {
    /// Fixed at the start, or a busy store with a short window would never finish.
    now: Now,
    /// The times recorded are in no order, so going by them takes a pass over the whole log.
    by_wall_clock: Option<std::ops::Range<Seq>>,
    ages: Ages,
    receipts: u64,
    pub report: SweepReport,
}

impl FullSweep {
    /// How many are due is not known, so this counts towards all the receipts that there were.
    pub fn progress(&self) -> Progress {
        let SweepReport { compacted, tombstoned, forgotten, .. } = self.report;
        Progress {
            done: (compacted + tombstoned + forgotten).min(self.receipts),
            total: self.receipts,
        }
    }
}

impl Writer {
    pub(super) fn upkeep_at_open(&mut self) {
        self.by_itself(|writer| {
            writer.seal_full_tails()?;
            writer.sweep_steps(STEPS_AT_OPEN)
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
            writer.save_time(SAVE_TIME_WHEN_IDLE)?;
            Ok(more)
        })
    }

    /// Says whether there is room for new work. A full store sweeps before it refuses.
    pub(super) fn make_room(&mut self, budget: u64, now: Now) -> Result<bool> {
        while !self.room.allows(self.group.bytes) {
            self.commit();
            self.room.refresh(budget, &self.shared.state()?, self.disk().size()?, now.store)?;
            if matches!(self.room, Room::Full { .. }) {
                self.upkeep.catching_up = true;
                if !self.by_itself(|writer| writer.sweep_steps(1)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub fn begin_full_sweep(&mut self, ages: Ages) -> Result<FullSweep> {
        self.check_writable()?;
        self.commit();
        let state = self.shared.state()?;
        let (log, receipts) = (Seq(0)..state.head.next, state.tables.count(Area::Log)?);
        let by_wall_clock = (ages == Ages::ByWallClock).then_some(log);
        Ok(FullSweep {
            now: self.shared.now(),
            by_wall_clock,
            ages,
            receipts,
            report: SweepReport::default(),
        })
    }

    /// Takes one step, and says whether it found anything to do.
    pub fn continue_full_sweep(&mut self, sweep: &mut FullSweep) -> Result<bool> {
        self.commit();
        self.room = Room::Unknown;
        let step = match sweep.by_wall_clock.take() {
            Some(span) => {
                let state = self.shared.state()?;
                let mut ageing =
                    Ageing::new(Judge::new(&state, sweep.now, sweep.ages), self.wants_detail()?);
                let reached = ageing.visit(span.clone(), Duration::ZERO)?;
                sweep.by_wall_clock = reached.more.then_some(reached.next..span.end);
                let Some(step) = ageing.finish()? else { return Ok(true) };
                Some(step)
            }
            // Rebuilding comes last, so that a directory is rewritten once and not at each step.
            None => match self.plan_rebuild(sweep.now, sweep.ages, Effort::Thrifty)? {
                None if sweep.ages == Ages::ByStoreTime => self.plan_ageing(sweep.now)?,
                step => step,
            }
            .map_or_else(
                || self.plan_rebuild(sweep.now, sweep.ages, Effort::Thorough),
                |step| Ok(Some(step)),
            )?,
        };
        let Some(step) = step else { return Ok(false) };
        sweep.report.add(self.take_step(step)?);
        Ok(true)
    }

    /// Takes up to `steps` steps, and says whether every one of them found something to do.
    fn sweep_steps(&mut self, steps: usize) -> Result<bool> {
        if self.upkeep.sweeping == Sweeping::Never {
            return Ok(false);
        }
        for _ in 0..steps {
            let now = self.shared.now();
            let is_overdue = |state| ageing::is_overdue(Judge::new(&state, now, Ages::ByStoreTime));
            let step = match self.plan_rebuild(now, Ages::ByStoreTime, Effort::Thrifty)? {
                None if self.upkeep.catching_up || is_overdue(self.shared.state()?)? => {
                    self.plan_ageing(now)?
                }
                step => step,
            };
            let Some(step) = step else { return Ok(false) };
            self.take_step(step)?;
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

    fn plan_rebuild(&self, now: Now, ages: Ages, effort: Effort) -> Result<Option<Step>> {
        self.shared.with_view(|view| {
            rebuild::plan(Judge::new(&view.state, now, ages), &view.index, effort)
        })
    }

    fn plan_ageing(&mut self, now: Now) -> Result<Option<Step>> {
        let state = self.shared.state()?;
        let mut ageing =
            Ageing::new(Judge::new(&state, now, Ages::ByStoreTime), self.wants_detail()?);
        self.upkeep.catching_up = ageing.visit_released()? || ageing.advance_cursors()?;
        ageing.finish()
    }

    fn wants_detail(&self) -> Result<bool> {
        Ok(self.upkeep.archive.is_some()
            || self.shared.state()?.checkpoint.policy.archive_required())
    }

    fn take_step(&mut self, step: Step) -> Result<SweepReport> {
        if !step.losing_detail.is_empty() {
            let archive = self.upkeep.archive.as_ref().ok_or_else(|| {
                Error::invalid(
                    "sweep",
                    "the policy requires an archive, and the store was opened without one",
                )
            })?;
            contain(|| {
                archive(&step.losing_detail).map_err(|error| Error::Application(error.into()))
            })?;
        }
        self.publish_upkeep(step.change)?;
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
        contain(|| upkeep(self)).unwrap_or_else(|error| {
            event!(warn, %error, "upkeep failed");
            lock(&self.shared.counters).upkeep_error = Some(error);
            false
        })
    }
}

//! Plans and commits the steps of a sweep, and runs one to the end when the application asks.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Now;
use crate::engine::commit::view::View;
use crate::engine::commit::writer::Flushed;
use crate::error::{BoxError, Error, Result, catch_panic};
use crate::model::{Progress, Receipt, SweepReport};
use crate::records::receipts::log::Log;
use crate::records::receipts::retention::ageing::{Ageing, Step};
use crate::records::receipts::retention::rebuild;
use crate::records::receipts::retention::rebuild::{Effort, SortedTail};
use crate::records::receipts::retention::stage::{Ages, Evaluator};
use crate::state::{SegmentId, Seq, State};
use crate::task::{Runner, Task};

pub(crate) type Archive = Arc<dyn Fn(&[Receipt]) -> Result<(), BoxError> + Send + Sync>;

pub(crate) struct Sweeper {
    archive: Option<Archive>,
    pub damaged_segments: Vec<SegmentId>,
    pub runner: Runner,
    sorting: Option<Task<SortedTail>>,
}

impl Sweeper {
    pub fn new(archive: Option<Archive>, runner: Runner) -> Self {
        Self { archive, damaged_segments: Vec::new(), runner, sorting: None }
    }

    pub fn start_afresh(&mut self) {
        (self.sorting, self.damaged_segments) = (None, Vec::new());
    }

    /// Has a full tail sorted beside the commits, and says whether it is time to seal it.
    pub fn prepare_seal(&mut self, view: &View) -> bool {
        let (tail, capacity) = (&view.index.tail, view.state.header.capacity());
        match (tail.hashes().len() / capacity, &self.sorting) {
            (0, _) => false,
            (1, None) if view.state.tables.journal_bytes() > 0 => {
                let (start, hashes) = (tail.span().start, tail.hashes()[..capacity].to_vec());
                self.sorting =
                    Some(Task::start(self.runner, move || SortedTail::new(start, &hashes)));
                false
            }
            (1, Some(sorting)) => !sorting.is_running(),
            // Without a journal a commit takes as long as the sort. And a tail must not grow for ever.
            _ => {
                self.sorting = None;
                true
            }
        }
    }

    pub fn is_preparing_seal(&self) -> bool {
        self.sorting.as_ref().is_some_and(Task::is_running)
    }

    pub fn plan_rebuild(
        &mut self,
        writer: &Flushed<'_>,
        now: Now,
        ages: Ages,
        effort: Effort,
    ) -> Result<Option<Step>> {
        let sorted = self.sorting.take().map(Task::finish);
        writer.with_view(|view| {
            let evaluator = Evaluator::new(&view.state, now, ages);
            rebuild::plan(evaluator, &view.index, effort, sorted, &mut self.damaged_segments)
        })
    }

    pub fn wants_detail(&self, state: &State) -> bool {
        self.archive.is_some() || state.manifest.policy.archive_required()
    }

    pub fn plan_ageing<T>(
        &self,
        writer: &Flushed<'_>,
        now: Now,
        ages: Ages,
        visit: impl FnOnce(&mut Ageing<'_>) -> Result<T>,
    ) -> Result<(Option<Step>, T)> {
        let state = writer.shared.state()?;
        let mut ageing = Ageing::new(Evaluator::new(&state, now, ages), self.wants_detail(&state));
        let visited = visit(&mut ageing)?;
        Ok((ageing.finish()?, visited))
    }

    /// Commits a step, if there is one, after the archive has taken the detail that it drops.
    pub fn take(
        &self,
        writer: &mut Flushed<'_>,
        step: Option<Step>,
    ) -> Result<Option<SweepReport>> {
        let Some(step) = step else { return Ok(None) };
        if !step.losing_detail.is_empty() {
            let archive = self.archive.as_ref().ok_or_else(|| {
                Error::invalid(
                    "sweep",
                    "the policy requires an archive, and the store was opened without one",
                )
            })?;
            catch_panic(|| {
                archive(&step.losing_detail).map_err(|error| Error::Application(error.into()))
            })?;
        }
        let report = step.report;
        writer.publish(step).map(|()| Some(report))
    }
}

/// A sweep to the end, which lets other work in between its steps.
pub(crate) struct FullSweep {
    /// Both fixed at the start, or a busy store with a short window would never finish.
    now: Now,
    end: Seq,
    /// The times recorded are in no order, so going by them takes a pass over the whole log.
    by_wall_clock: Option<Seq>,
    ages: Ages,
    receipts: u64,
    resumptions: u32,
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

    pub fn begin(writer: &Flushed<'_>, ages: Ages) -> Result<Self> {
        writer.check_writable()?;
        let state = writer.shared.state()?;
        Ok(Self {
            now: writer.shared.now(),
            end: state.head.next,
            by_wall_clock: (ages == Ages::ByWallClock).then_some(Seq(0)),
            ages,
            receipts: Log(&state).count()?,
            resumptions: 0,
            report: SweepReport::default(),
        })
    }

    /// Whether it is to go on now that the store has recovered. A disk that keeps failing ends it.
    pub fn may_resume(&mut self) -> bool {
        self.resumptions += 1;
        self.by_wall_clock = (self.ages == Ages::ByWallClock).then_some(Seq(0));
        self.resumptions <= 3
    }

    /// Takes one step, and says whether there may be more.
    pub fn step(&mut self, writer: &mut Flushed<'_>, sweeper: &mut Sweeper) -> Result<bool> {
        let Self { now, end, ages, .. } = *self;
        let mut step = sweeper.plan_rebuild(writer, now, ages, Effort::Thrifty)?;
        if let (None, Some(next)) = (&step, self.by_wall_clock) {
            let reached;
            (step, reached) =
                sweeper.plan_ageing(writer, now, ages, |it| it.visit(next..end, Duration::ZERO))?;
            self.by_wall_clock = reached.more.then_some(reached.next);
        }
        if step.is_none() && ages == Ages::ByStoreTime {
            (step, ()) = sweeper.plan_ageing(writer, now, ages, |it| it.revisit_unpinned())?;
            if step.is_none() {
                (step, _) = sweeper.plan_ageing(writer, now, ages, |it| it.advance_cursors(end))?;
            }
        }
        // Last, so that a segment is rewritten once and not after each step.
        if step.is_none() && self.by_wall_clock.is_none() {
            step = sweeper.plan_rebuild(writer, now, ages, Effort::Thorough)?;
        }
        let more = step.is_some() || self.by_wall_clock.is_some();
        if let Some(report) = sweeper.take(writer, step)? {
            self.report.add(report);
        } else if !more {
            writer.checkpoint()?;
            self.report.damaged += sweeper.damaged_segments.len() as u64;
        }
        Ok(more)
    }
}

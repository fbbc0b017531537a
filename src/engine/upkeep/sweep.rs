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
use crate::records::receipts::retention::catalog::Catalog;
use crate::records::receipts::retention::rebuild;
use crate::records::receipts::retention::rebuild::{Effort, SortedTail};
use crate::records::receipts::retention::stage::{Ages, Evaluator};
use crate::state::{Seq, State};
use crate::task::{Helper, Runner, Task};

/// What one step of a sweep that runs by itself may read of the catalog.
const CATALOG_PAGES: usize = 16;

pub(crate) type Archive = Arc<dyn Fn(&[Receipt]) -> Result<(), BoxError> + Send + Sync>;

/// Plans and commits single steps, for the scheduler and for a [`FullSweep`].
pub(crate) struct Sweeper {
    archive: Option<Archive>,
    pub catalog: Catalog,
    /// Sorts the tail and plans steps.
    pub helper: Helper,
    /// The sort of a full tail, which runs beside the commits.
    sorting: Option<Task<SortedTail>>,
}

impl Sweeper {
    pub fn new(archive: Option<Archive>, runner: Runner) -> Self {
        Self { archive, catalog: Catalog::default(), helper: Helper::new(runner), sorting: None }
    }

    pub fn reset(&mut self) {
        (self.sorting, self.catalog) = (None, Catalog::default());
    }

    /// Starts to sort a full tail beside the commits, and returns whether it is time to seal it.
    pub fn prepare_seal(&mut self, view: &View) -> bool {
        let (tail, capacity) = (&view.index.tail, view.state.header.capacity());
        match (tail.hashes().len() / capacity, &self.sorting) {
            (0, _) => false,
            (1, None) => {
                let (start, hashes) = (tail.span().start, tail.hashes()[..capacity].to_vec());
                let id = view.state.manifest.next_segment;
                self.sorting = Some(self.helper.start(move || SortedTail::new(id, start, hashes)));
                false
            }
            (1, Some(sorting)) => !sorting.is_running(),
            // The tail has reached twice its capacity. Seal it without a prepared sort, so that it
            // cannot grow without bound.
            _ => {
                self.sorting = None;
                true
            }
        }
    }

    pub fn is_preparing_seal(&self) -> bool {
        self.sorting.as_ref().is_some_and(Task::is_running)
    }

    /// Plans a seal of the tail or a rewrite of segments. It waits for the tail's sort, if that is
    /// running.
    pub fn plan_rebuild(
        &mut self,
        writer: &Flushed<'_>,
        now: Now,
        ages: Ages,
        effort: Effort,
    ) -> Result<Option<Step>> {
        let sorted = self.sorting.take().map(Task::finish);
        writer.with_view(|view| {
            match effort {
                Effort::SealOnly => {}
                Effort::Thrifty => self.catalog.follow(&view.state, CATALOG_PAGES)?,
                Effort::Thorough => self.catalog.follow(&view.state, usize::MAX)?,
            }
            let evaluator = Evaluator::new(&view.state, now, ages);
            rebuild::plan(evaluator, &view.index, effort, sorted, &mut self.catalog)
        })
    }

    /// Whether a step must collect the receipts whose detail it drops, for an archive.
    pub fn wants_detail(&self, state: &State) -> bool {
        self.archive.is_some() || state.manifest.policy.archive_required()
    }

    /// Plans a step from the receipts that `visit` goes through.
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
    pub fn commit_step(
        &mut self,
        writer: &mut Flushed<'_>,
        step: Option<Step>,
    ) -> Result<Option<SweepReport>> {
        let Some(step) = step else { return Ok(None) };
        // The archive comes before the commit. A crash between them offers the same receipts again,
        // where the other order would lose their detail.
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
        let (report, marked) =
            (step.report, Vec::from_iter(step.index.marked.iter().map(|it| it.seq)));
        writer.commit(step)?;
        marked.into_iter().for_each(|seq| self.catalog.note_mark(seq));
        Ok(Some(report))
    }
}

/// A sweep to the end, which lets other work in between its steps.
pub(crate) struct FullSweep {
    /// The time and the end of the log are fixed at the start, or a busy store with a short window
    /// would never finish.
    now: Now,
    end: Seq,
    /// The next position to visit in a sweep by the wall clock. Those times are in no order, so
    /// such a sweep passes over the whole log.
    by_wall_clock: Option<Seq>,
    ages: Ages,
    receipts: u64,
    resumptions: u32,
    pub report: SweepReport,
}

impl FullSweep {
    /// The number of receipts that are due is not known, so the total is all that there were at the
    /// start.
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

    /// Restarts the sweep's pass after a recovery, and returns whether it may go on. It may three
    /// times, so that a disk that keeps failing ends it.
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
            (step, reached) = sweeper
                .plan_ageing(writer, now, ages, |ageing| ageing.visit(next..end, Duration::ZERO))?;
            self.by_wall_clock = reached.more.then_some(reached.next);
        }
        if step.is_none() && ages == Ages::ByStoreTime {
            (step, ()) =
                sweeper.plan_ageing(writer, now, ages, |ageing| ageing.revisit_unpinned())?;
            if step.is_none() {
                (step, _) =
                    sweeper.plan_ageing(writer, now, ages, |ageing| ageing.advance_cursors(end))?;
            }
        }
        // The thorough rebuild comes last, so that a segment is rewritten once and not after each
        // step.
        if step.is_none() && self.by_wall_clock.is_none() {
            step = sweeper.plan_rebuild(writer, now, ages, Effort::Thorough)?;
        }
        let more = step.is_some() || self.by_wall_clock.is_some();
        if let Some(report) = sweeper.commit_step(writer, step)? {
            self.report.add(report);
        } else if !more {
            // The pages of what the sweep removed become free only at a checkpoint.
            writer.checkpoint()?;
            // Nor does a rewritten segment free its old routes until they are merged away.
            if writer.tidy_router()? {
                return Ok(true);
            }
            self.report.damaged += sweeper.catalog.damaged;
        }
        Ok(more)
    }
}

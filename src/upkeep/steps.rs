//! Plans and commits the steps of a sweep.

use std::sync::Arc;

use crate::commit::view::View;
use crate::commit::writer::Flushed;
use crate::receipts::retention::ageing::{Ageing, Step};
use crate::receipts::retention::rebuild::{self, Effort, SortedTail};
use crate::receipts::retention::stage::{Ages, Evaluator};
use crate::state::durable::State;
use crate::state::manifest::SegmentId;
use crate::task::{Runner, Task};
use crate::time::now::Now;
use crate::types::error::{BoxError, Error, Result, catch_panic};
use crate::types::receipt::Receipt;
use crate::types::sweep::SweepReport;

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

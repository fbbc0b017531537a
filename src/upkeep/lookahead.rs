//! Plans the next step of a sweep beside the commits, so that callers wait only for its write.

use std::sync::Arc;

use crate::commit::publisher::Traffic;
use crate::receipts::retention::ageing::{Ageing, Step};
use crate::receipts::retention::stage::{Ages, Evaluator};
use crate::state::durable::State;
use crate::state::manifest::Manifest;
use crate::task::{Runner, Task};
use crate::time::now::Now;
use crate::types::error::Result;

/// Nobody waits while it is planned, so one commit can stand for this many ordinary steps.
pub(super) const LOOKAHEAD_STEPS: u64 = 2;

/// A step, and whether more may be due after it.
pub(crate) type Planned = (Option<Step>, bool);

pub(crate) struct Lookahead {
    task: Task<Result<Planned>>,
    manifest: Arc<Manifest>,
    entanglements: u64,
}

impl Lookahead {
    pub fn start(
        runner: Runner,
        state: State,
        traffic: Traffic,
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
        Self { task, manifest, entanglements: traffic.entanglements }
    }

    pub fn is_running(&self) -> bool {
        self.task.is_running()
    }

    /// Gives nothing if a commit since its start has changed what the step was planned from.
    /// A plain group only adds receipts after those that the step visits.
    pub fn finish(self, state: &State, traffic: Traffic) -> Result<Option<Planned>> {
        let still_holds = Arc::ptr_eq(&self.manifest, &state.manifest)
            && self.entanglements == traffic.entanglements;
        still_holds.then(|| self.task.finish()).transpose()
    }
}

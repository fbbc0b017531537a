//! Makes a planned commit durable, and only then shows it to readers.

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use super::invariants;
use super::plan::{Plan, Purpose};
use super::shared::Shared;
use super::view::View;
use crate::events::event;
use crate::receipts::log::Log;
use crate::receipts::retention::ageing;
use crate::state::change::Change;
use crate::state::durable::State;
use crate::state::manifest::Manifest;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::sync::{lock, write};
use crate::types::error::{Error, Result, catch_panic};

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);

/// Running totals since the store was opened, which pace its upkeep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub added_bytes: u64,
    pub freed_bytes: u64,
    pub groups: u64,
    /// The work that new receipts will be for a sweep, in receipts of an ordinary size.
    pub sweep_work: u64,
}

pub(super) struct Publisher {
    shared: Arc<Shared>,
    pub database: Database,
    pub traffic: Traffic,
}

impl Publisher {
    pub fn new(shared: Arc<Shared>, database: Database) -> Self {
        Self { shared, database, traffic: Traffic::default() }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.database.is_writable() {
            Ok(())
        } else {
            self.shared.state().and(Err(Error::ReadOnly))
        }
    }

    /// Commits what `plan` makes of the durable state. Any failure or panic halts the store, since
    /// the file may then hold a change that the indexes in memory do not.
    pub fn publish(&mut self, plan: impl FnOnce(&State) -> Plan) -> Result<()> {
        let state = self.shared.state()?;
        catch_panic(|| self.commit(plan(&state), &state))
            .map_err(|error| Error::OutcomeUnknown(self.halt(error)))
    }

    fn commit(&mut self, plan: Plan, before: &State) -> Result<()> {
        let mut state = before.clone();
        let Plan { purpose, mut change, index, claims, woken_lanes } = plan;
        if let Purpose::Group { head, .. } = purpose {
            state.head = head;
        }
        let time_is_due =
            self.shared.time_has_moved(&state.manifest.timekeeping, SAVE_TIME_WITH_COMMIT);
        let manifest =
            change.manifest.take().or_else(|| time_is_due.then(|| (*state.manifest).clone()));
        if let Some(manifest) = manifest {
            let manifest =
                Manifest { head: state.head, timekeeping: self.shared.timekeeping(), ..manifest };
            change.edits.put(Area::Meta, manifest.encode());
            state.manifest = Arc::new(manifest);
        }

        if cfg!(debug_assertions) {
            invariants::check_commit(before, &state, &index);
        }

        self.database.commit(&change.edits)?;
        state.tables = Arc::new(self.database.tables()?);

        let receipts = index.appended.len();
        if let Ok(view) = &mut *write(&self.shared.view) {
            view.advance(state, index, &claims);
            if cfg!(debug_assertions) {
                invariants::check_view(view);
            }
        }
        if !woken_lanes.is_empty() {
            self.shared.wake_relay(woken_lanes);
        }
        self.count(purpose, receipts, &change);
        Ok(())
    }

    fn count(&mut self, purpose: Purpose, receipts: usize, change: &Change) {
        self.traffic.added_bytes += change.edits.bytes() as u64;
        self.traffic.freed_bytes += change.freed_bytes;
        match purpose {
            Purpose::Group { log_bytes, .. } => {
                event!(trace, receipts, "commit");
                self.traffic.groups += 1;
                self.traffic.sweep_work += ageing::sweep_work(receipts, log_bytes);
                lock(&self.shared.counters).count_group(receipts);
            }
            Purpose::Sweep(report) => {
                event!(trace, ?report, "sweep step");
                lock(&self.shared.counters).count_sweep_step(report);
            }
            Purpose::OtherUpkeep => lock(&self.shared.counters).upkeep_commits += 1,
        }
    }

    /// Runs `act`, which may move or replace the file but not change what it holds, with readers
    /// shut out and the store's own snapshot closed. A failure halts the store, since it leaves no
    /// telling which file the handle is on.
    pub fn with_file<T>(&mut self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let mut slot = write(&self.shared.view);
        slot.as_ref().map_err(Clone::clone)?;
        let View { state, index, claims } = replace(&mut *slot, Err(Error::Closed))?;
        let State { tables, header, manifest, head, .. } = state;
        drop(tables);
        let acted = act(&mut self.database).and_then(|done| {
            let found = Log::load_state(self.database.tables()?)?;
            // Another process can slip in between a rename and the lock that follows it.
            let contents = |it: &Manifest| (it.segments.clone(), it.retired, it.policy.clone());
            if found.head != head || contents(&found.manifest) != contents(&manifest) {
                return Err(Error::Busy);
            }
            *slot = Ok(View { state: State { header, manifest, ..found }, index, claims });
            Ok(done)
        });
        drop(slot);
        acted.map_err(|error| Error::Halted(self.halt(error)))
    }

    /// Also lets go of the file, so that it can be reopened while old handles are still about.
    fn halt(&mut self, cause: Error) -> Arc<Error> {
        let cause = Arc::new(cause);
        let _already_failing = self.close(Error::Halted(cause.clone()));
        // The subscriber may be what panicked.
        let _nobody_to_tell = catch_panic(|| {
            event!(error, %cause, "halted");
            Ok(())
        });
        cause
    }

    /// From now on, every call fails with `error`.
    pub fn close(&mut self, error: Error) -> Result<()> {
        *write(&self.shared.view) = Err(error);
        self.shared.wake_relay(Vec::new());
        self.database.close()
    }
}

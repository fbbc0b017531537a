//! Makes a planned commit durable, and only then shows it to readers.

use std::mem::replace;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::invariants;
use super::plan::{Plan, Purpose};
use super::shared::Shared;
use super::view::View;
use crate::claims::index::ClaimWrites;
use crate::events::event;
use crate::receipts::index::lookup::IndexChange;
use crate::receipts::log::Log;
use crate::receipts::retention::ageing;
use crate::state::durable::State;
use crate::state::manifest::Manifest;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::storage::journal::Unsynced;
use crate::sync::{lock, write};
use crate::types::error::{Error, Result, catch_panic};

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);

/// Running totals since the store was opened, which pace its upkeep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub added_bytes: u64,
    /// About the most that the file can have grown by.
    pub most_growth: u64,
    pub freed_bytes: u64,
    pub groups: u64,
    /// The commits that may have touched an older receipt: upkeep, and groups with links.
    pub entanglements: u64,
    /// The work that new receipts will be for a sweep, in receipts of an ordinary size.
    pub sweep_work: u64,
}

/// It is shared between the writer and the thread that syncs a group without the writer lock.
pub(super) struct Publisher {
    shared: Arc<Shared>,
    database: Mutex<Database>,
    is_writable: bool,
}

/// A commit that the writer can build on, and that has yet to be [completed](Publisher::complete).
#[must_use]
pub(super) struct Staged {
    unsynced: Option<(Unsynced, Arc<AtomicBool>)>,
    purpose: Purpose,
    receipts: usize,
    woken_lanes: Vec<String>,
}

impl Publisher {
    pub fn new(shared: Arc<Shared>, database: Database) -> Self {
        Self { shared, is_writable: database.is_writable(), database: Mutex::new(database) }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.shared.with_latest(|_| if self.is_writable { Ok(()) } else { Err(Error::ReadOnly) })
    }

    pub fn database(&self) -> MutexGuard<'_, Database> {
        lock(&self.database)
    }

    /// Stages what `plan` makes of the durable state. The commit before it must be complete.
    pub fn stage(
        &self,
        plan: impl FnOnce(&State) -> Plan,
        traffic: &mut Traffic,
    ) -> Result<Staged> {
        let state = self.shared.state()?;
        self.halting(|| self.commit(plan(&state), &state, traffic))
    }

    /// Syncs a commit, and shows it to readers.
    pub fn complete(&self, staged: Staged) -> Result<()> {
        let Staged { unsynced, purpose, receipts, woken_lanes } = staged;
        self.halting(|| {
            if let Some((unsynced, is_durable)) = unsynced {
                unsynced.sync()?;
                is_durable.store(true, SeqCst);
            }
            if !woken_lanes.is_empty() {
                self.shared.wake_relay(woken_lanes);
            }
            self.count(purpose, receipts);
            Ok(())
        })
    }

    /// Any failure or panic in a commit halts the store, since the file and the indexes in memory
    /// may then disagree.
    fn halting<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(step).map_err(|error| Error::OutcomeUnknown(self.halt(error)))
    }

    fn commit(&self, plan: Plan, before: &State, traffic: &mut Traffic) -> Result<Staged> {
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

        let mut database = self.database();
        let mut unsynced = database.stage(&change.edits)?;
        state.tables = Arc::new(database.tables()?);
        traffic.most_growth += database.most_growth(&change.edits);
        drop(database);
        // Readers can look past a group, but not past what upkeep does to the index.
        if !matches!(purpose, Purpose::Group { .. }) {
            unsynced.take().map_or(Ok(()), Unsynced::sync)?;
        }
        let unsynced = unsynced.map(|unsynced| (unsynced, Arc::<AtomicBool>::default()));

        let receipts = index.appended.len();
        if let Ok(view) = &mut *write(&self.shared.view) {
            view.advance(state, index, claims, unsynced.as_ref().map(|it| it.1.clone()));
            if cfg!(debug_assertions) {
                invariants::check_view(view);
            }
        }
        traffic.added_bytes += change.edits.bytes() as u64;
        traffic.freed_bytes += change.freed_bytes;
        let is_plain =
            matches!(purpose, Purpose::Group { .. }) && !change.edits.touches(Area::Links);
        traffic.entanglements += u64::from(!is_plain);
        if let Purpose::Group { log_bytes, .. } = purpose {
            traffic.groups += 1;
            traffic.sweep_work += ageing::sweep_work(receipts, log_bytes);
        }
        Ok(Staged { unsynced, purpose, receipts, woken_lanes })
    }

    fn count(&self, purpose: Purpose, receipts: usize) {
        match purpose {
            Purpose::Group { .. } => {
                event!(trace, receipts, "commit");
                lock(&self.shared.counters).count_group(receipts);
            }
            Purpose::Sweep(report) => {
                event!(trace, ?report, "sweep step");
                lock(&self.shared.counters).count_sweep_step(report);
            }
            Purpose::OtherUpkeep => lock(&self.shared.counters).upkeep_commits += 1,
        }
    }

    /// Runs `act`, which may move records from the journal into redb, while readers go on.
    pub fn with_checkpoint(&self, act: impl FnOnce(&mut Database) -> Result<()>) -> Result<()> {
        let state = self.shared.state()?;
        let checkpointed = catch_panic(|| {
            let mut database = self.database();
            act(&mut database).and_then(|()| database.tables())
        });
        let tables = Arc::new(checkpointed.map_err(|error| Error::Halted(self.halt(error)))?);
        if let Ok(view) = &mut *write(&self.shared.view) {
            view.advance(
                State { tables, ..state },
                IndexChange::default(),
                ClaimWrites::default(),
                None,
            );
        }
        Ok(())
    }

    /// Runs `act`, which may move or replace the file but not change what it holds, with readers
    /// shut out and the store's own snapshot closed. A failure halts the store, since it leaves no
    /// telling which file the handle is on.
    pub fn with_file<T>(&self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let mut slot = write(&self.shared.view);
        slot.as_ref().map_err(Clone::clone)?;
        let (state, index, claims) = replace(&mut *slot, Err(Error::Closed))?.into_parts();
        let State { tables, header, manifest, head, .. } = state;
        drop(tables);
        let acted = catch_panic(|| {
            let mut database = self.database();
            let done = act(&mut database)?;
            let found = Log::load_state(database.tables()?)?;
            // Another process can slip in between a rename and the lock that follows it.
            let contents = |it: &Manifest| (it.segments.clone(), it.retired, it.policy.clone());
            if found.head != head || contents(&found.manifest) != contents(&manifest) {
                return Err(Error::Busy);
            }
            *slot = Ok(View::new(State { header, manifest, ..found }, index, claims));
            Ok(done)
        });
        drop(slot);
        acted.map_err(|error| Error::Halted(self.halt(error)))
    }

    /// Also lets go of the file, so that it can be reopened while old handles are still about.
    fn halt(&self, cause: Error) -> Arc<Error> {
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
    pub fn close(&self, error: Error) -> Result<()> {
        *write(&self.shared.view) = Err(error);
        self.shared.wake_relay(Vec::new());
        self.database().close()
    }
}

//! Makes a planned commit durable, and only then shows it to readers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, RwLockWriteGuard};
use std::time::Duration;

use super::group::{Plan, Purpose};
use super::shared::Shared;
use super::view::View;
use crate::error::{Error, Result, catch_panic};
use crate::events::event;
use crate::model::OperationId;
use crate::records::claims::index::ClaimWrites;
use crate::records::receipts::index::lookup::IndexChange;
use crate::records::receipts::index::tail_ids;
use crate::records::receipts::log::Log;
use crate::records::receipts::retention::ageing;
use crate::state::{Losses, Manifest, State};
use crate::storage::volume::is_out_of_room;
use crate::storage::{Database, Edits, KeptLocks, TableId, Unsynced};
use crate::sync::{lock, write};

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);
/// With a lone receipt, this much still fits into one block of the journal.
const REFUSAL_BYTES_WITH_COMMIT: usize = 1024;

/// Running totals since the store was opened, which pace its upkeep.
#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTotals {
    pub added_bytes: u64,
    /// About the most that the file can have grown by.
    pub most_growth: u64,
    pub freed_bytes: u64,
    pub groups: u64,
    /// The commits that may have touched an older receipt: upkeep, and groups with links.
    pub conflicts: u64,
    /// The work that new receipts will be for a sweep, in receipts of an ordinary size.
    pub sweep_work: u64,
}

/// It is shared between the writer and the thread that syncs a group without the writer lock.
pub(super) struct Committer {
    shared: Arc<Shared>,
    database: Mutex<Database>,

    /// Whether any failure is recovered from in place. Damage and a checkpoint without room always are.
    recovers: bool,
    /// Keeps other processes out of the file while the database is closed for a recovery.
    kept_locks: Mutex<Option<KeptLocks>>,
}

/// A commit that the writer can build on, and that has yet to be [completed](Committer::complete).
#[must_use]
pub(super) struct Staged {
    unsynced: Option<(Unsynced, Arc<AtomicBool>)>,
    purpose: Purpose,
    receipts: usize,
    woken_lanes: Vec<String>,
    /// By the monotonic clock.
    began: Duration,
}

impl Committer {
    pub fn new(shared: Arc<Shared>, database: Database, recovers: bool) -> Self {
        Self { shared, recovers, kept_locks: Mutex::default(), database: Mutex::new(database) }
    }

    pub fn database(&self) -> MutexGuard<'_, Database> {
        lock(&self.database)
    }

    /// Stages what `plan` makes of the durable state. The commit before it must be complete.
    pub fn stage(
        &self,
        plan: impl FnOnce(&State) -> Plan,
        traffic: &mut WriteTotals,
    ) -> Result<Staged> {
        let state = self.shared.state()?;
        self.halting(|| self.commit(plan(&state), &state, traffic))
    }

    /// Syncs a commit, and shows it to readers.
    pub fn complete(&self, staged: Staged) -> Result<()> {
        let Staged { unsynced, purpose, receipts, woken_lanes, began } = staged;
        self.halting(|| {
            if let Some((unsynced, is_durable)) = unsynced {
                unsynced.sync()?;
                is_durable.store(true, SeqCst);
            }
            let took = self.shared.clocks.source.elapsed().saturating_sub(began);
            lock(&self.shared.commit_latency).add(took);
            if !woken_lanes.is_empty() {
                self.shared.wake_relay(woken_lanes);
            }
            self.count(purpose, receipts);
            Ok(())
        })
    }

    /// Any failure or panic in a commit stops the store, since the file and the indexes in memory
    /// may then disagree.
    fn halting<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(step).inspect_err(|_| lock(&self.shared.refusals).doubt_saved()).map_err(
            |error| match error {
                // With these two, nothing of the commit has been written.
                Error::Full => Error::Full,
                Error::Recovering(cause) => self.fail_outside_a_commit((*cause).clone()),
                error => match self.fail(error) {
                    Error::Halted(cause) => Error::OutcomeUnknown(cause),
                    recovering => Error::OutcomeUnknown(Arc::new(recovering)),
                },
            },
        )
    }

    fn commit(&self, plan: Plan, before: &State, traffic: &mut WriteTotals) -> Result<Staged> {
        let mut state = before.clone();
        let Plan { purpose, mut edits, manifest, index, claims, woken_lanes, losing_outline } =
            plan;
        let began = self.shared.clocks.source.elapsed();
        if let Purpose::Group { head, last_recorded_at, .. } = purpose {
            state.head = head;
            state.last_recorded_at = last_recorded_at.or(before.last_recorded_at);
        }
        self.carry_refusals(purpose, &losing_outline, &mut edits);
        let time_is_due = self.shared.clocks.have_moved(&state.manifest, SAVE_TIME_WITH_COMMIT);
        let manifest = manifest.or_else(|| time_is_due.then(|| (*state.manifest).clone()));
        if let Some(manifest) = manifest {
            let mut manifest = Manifest { head: state.head, ..manifest };
            self.shared.clocks.save_into(&mut manifest);
            manifest.add_edits_since(&before.manifest.schema, &mut edits);
            state.manifest = Arc::new(manifest);
        }

        tail_ids::add(before.head.next, &index.appended, &mut edits);
        if state.manifest.sealed != before.manifest.sealed {
            tail_ids::drop_sealed(state.manifest.sealed, &mut edits);
        }
        if cfg!(debug_assertions) {
            check_commit(before, &state, &index, purpose);
        }

        let mut database = self.database();
        let unsynced = database.stage(&edits)?;
        state.tables = Arc::new(database.tables()?);
        if edits.touches(TableId::Losses) {
            state.losses = Arc::new(Losses::load(&state.tables)?);
        }
        traffic.most_growth += database.most_growth(&edits);
        drop(database);
        // Readers can look past a group, but not past what upkeep does to the index.
        let unsynced = match purpose {
            Purpose::Group { .. } => Some((unsynced, Arc::<AtomicBool>::default())),
            _ => unsynced.sync().map(|()| None)?,
        };

        if !Arc::ptr_eq(&state.manifest, &before.manifest) {
            self.shared.clocks.follow(&state.manifest);
        }
        let receipts = index.appended.len();
        if let Some(view) = &mut *write(&self.shared.view) {
            view.advance(state, index, claims, unsynced.as_ref().map(|it| it.1.clone()));
            if cfg!(debug_assertions) {
                check_view(view);
            }
        }
        // A mismatch may have read one of those outlines meanwhile.
        lock(&self.shared.refusals).drop_paths(&losing_outline);
        traffic.added_bytes += edits.bytes() as u64;
        traffic.freed_bytes += edits.freed_bytes;
        let is_plain = matches!(purpose, Purpose::Group { .. }) && !edits.touches(TableId::Links);
        traffic.conflicts += u64::from(!is_plain);
        if let Purpose::Group { log_bytes, .. } = purpose {
            traffic.groups += 1;
            traffic.sweep_work += ageing::sweep_work(receipts, log_bytes);
        }
        Ok(Staged { unsynced, purpose, receipts, woken_lanes, began })
    }

    /// Refusals cause no commit of their own, so that a bad client cannot wear the flash.
    fn carry_refusals(&self, purpose: Purpose, losing_outline: &[OperationId], edits: &mut Edits) {
        if !matches!(purpose, Purpose::Group { .. }) {
            self.shared.age_refusals();
        }
        let mut refusals = lock(&self.shared.refusals);
        let due = refusals.drop_paths(losing_outline);
        refusals.save(&due, REFUSAL_BYTES_WITH_COMMIT, edits);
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
            Purpose::Lift | Purpose::OtherUpkeep => lock(&self.shared.counters).upkeep_commits += 1,
        }
    }

    /// Runs `act`, which may move records from the journal into redb, while readers go on.
    pub fn with_checkpoint(&self, act: impl FnOnce(&mut Database) -> Result<()>) -> Result<()> {
        let state = self.shared.state()?;
        let checkpointed = catch_panic(|| {
            let mut database = self.database();
            act(&mut database)?;
            self.shared.condition.set_stalled(database.is_stalled());
            database.tables()
        });
        let tables = Arc::new(checkpointed.map_err(|error| self.fail_outside_a_commit(error))?);
        if let Some(view) = &mut *write(&self.shared.view) {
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
    /// shut out and the store's own snapshot closed. After a failure the database is opened again.
    pub fn with_file<T>(&self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        // The move is announced first, so that `health` does not wait for the lock.
        self.shared.condition.begin_move()?;
        let mut slot = write(&self.shared.view);
        let acted = catch_panic(|| {
            let (State { tables, header, manifest, .. }, index, claims) =
                slot.take().ok_or(Error::Closed)?.into_parts();
            drop(tables);
            let mut database = self.database();
            let done = act(&mut database)?;
            let found = Log::load_state(database.tables()?)?;
            *slot = Some(View::new(State { header, manifest, ..found }, index, claims));
            self.shared.condition.reopen(&database);
            Ok(done)
        });
        acted.inspect_err(|error| drop(self.interrupt_holding(slot, error.clone())))
    }

    fn fail_outside_a_commit(&self, error: Error) -> Error {
        match &error {
            Error::Io(io) if is_out_of_room(io) => {
                self.interrupt(error);
                Error::Full
            }
            _ => self.fail(error),
        }
    }

    /// Stops the store for a while or for good, and returns what calls get from now on.
    fn fail(&self, cause: Error) -> Error {
        if self.recovers || matches!(cause, Error::Damaged(_)) {
            self.interrupt(cause)
        } else {
            self.halt(cause)
        }
    }

    /// Closes the database until it is [resumed](Self::resume).
    pub fn interrupt(&self, cause: Error) -> Error {
        self.interrupt_holding(write(&self.shared.view), cause)
    }

    fn interrupt_holding(
        &self,
        mut view: RwLockWriteGuard<'_, Option<View>>,
        cause: Error,
    ) -> Error {
        // The database is taken before the condition changes, so that no recovery starts until it is closed.
        let mut database = self.database();
        let error = self.shared.condition.begin_recovery(cause);
        *view = None;
        drop(view);
        if let Error::Recovering(_cause) = &error {
            lock(&self.kept_locks).get_or_insert_with(|| KeptLocks::new(&database.opened));
            let _already_failing = catch_panic(|| database.close());
            drop(database);
            tell(|| {
                event!(warn, cause = %_cause, "recovering");
            });
        }
        error
    }

    /// Goes on with a database that has been opened on the same file.
    pub fn resume(&self, database: Database, view: View) {
        self.shared.clocks.follow(&view.state.manifest);
        lock(&self.shared.refusals).doubt_saved();
        let mut slot = write(&self.shared.view);
        *slot = Some(view);
        self.shared.condition.reopen(&database);
        *self.database() = database;
        drop(slot);
        lock(&self.kept_locks).take().into_iter().for_each(KeptLocks::hand_over);
        lock(&self.shared.counters).recoveries += 1;
        self.shared.wake_relay(Vec::new());
    }

    /// Also lets go of the file, so that it can be reopened while old handles are still about.
    pub fn halt(&self, cause: Error) -> Error {
        let error = self.shared.condition.halt(cause.clone());
        let _already_failing = self.let_go();
        tell(|| {
            event!(error, %cause, "halted");
        });
        error
    }

    pub fn close(&self) -> Result<()> {
        self.shared.condition.close();
        self.let_go()
    }

    fn let_go(&self) -> Result<()> {
        *write(&self.shared.view) = None;
        self.shared.wake_relay(Vec::new());
        let closed = self.database().close();
        *lock(&self.kept_locks) = None;
        closed
    }
}

/// Sends an event whose subscriber may be what has panicked.
pub(crate) fn tell(send: impl FnOnce()) {
    let _nobody_to_tell = catch_panic(|| {
        send();
        Ok(())
    });
}

/// Checks a commit that leads from `before` to `after`.
pub(super) fn check_commit(before: &State, after: &State, index: &IndexChange, purpose: Purpose) {
    let (old, new) = (&before.manifest, &after.manifest);
    assert_eq!(
        before.head.next.plus(index.appended.len()),
        after.head.next,
        "each new position in the log has one new id in the index"
    );
    assert!(before.head.revision <= after.head.revision, "the revision never goes back");
    assert_eq!(
        old.retired + index.marked.len() as u64,
        new.retired,
        "each receipt that leaves the log is counted, and leaves one mark"
    );
    assert!(old.tokens <= new.tokens, "no fencing token is issued twice");
    assert!(old.next_segment <= new.next_segment, "no segment's id is used twice");
    assert!(
        (old.sealed..=after.head.next).contains(&new.sealed),
        "the sealed part of the log only grows, and never past the log"
    );
    assert!(
        matches!(purpose, Purpose::Lift) || new.horizon.includes(&old.horizon),
        "the horizon only grows, unless somebody lifts dates"
    );
}

/// Checks the indexes in memory once they have followed a commit.
pub(super) fn check_view(view: &View) {
    assert_eq!(view.index.tail.span(), view.state.tail_span(), "the tail has every unsealed id");
    assert!(
        view.index.segments.iter().all(|it| view.state.manifest.segments.contains(&it.id)),
        "the index has no segment that the manifest has dropped"
    );
}

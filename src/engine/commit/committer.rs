//! Makes a planned commit durable, and only then shows it to readers. If a commit fails, this is
//! also where the store closes its database for a recovery.
//!
//! A commit has two halves. [`Committer::stage`] runs under the writer lock and changes the state
//! that the next group builds on. [`Committer::complete`] writes and syncs the journal record, and
//! needs no writer lock.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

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
use crate::storage::volume::check_still_named;
use crate::storage::{Database, Edits, KeptLocks, TableId, Unsynced};
use crate::storage::{Disk, Volume};
use crate::sync::{lock, write};

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);
/// The bytes of refusals that one commit carries. Beside a single receipt, this much still fits
/// into one block of the journal.
const REFUSAL_BYTES_WITH_COMMIT: usize = 1024;

/// A commit that no other has followed for this long is written a second time.
const REPEAT_AFTER: Duration = Duration::from_secs(1);

/// Running totals since the store was opened, which pace its upkeep.
#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTotals {
    /// The size of all edits.
    pub added_bytes: u64,
    /// An estimate of the most that the file can have grown by.
    pub most_growth: u64,
    pub freed_bytes: u64,
    pub groups: u64,
    /// The commits that may have removed or replaced something of the application's.
    pub drops: u64,
    /// The commits that may have touched an older receipt: upkeep, and groups with links. A sweep
    /// step that was planned before one of these is discarded.
    pub conflicts: u64,
    /// The work that new receipts will be for a sweep, in receipts of an ordinary size.
    pub sweep_work: u64,
}

/// Owns the database. The writer shares it with the thread that syncs a group without the writer
/// lock.
pub(super) struct Committer {
    shared: Arc<Shared>,
    database: Mutex<Database>,
    volume: Arc<dyn Volume>,
    /// Keeps other processes out of the file while the database is closed for a recovery.
    kept_locks: Mutex<Option<KeptLocks>>,
}

/// A commit that the writer can build on, and that has yet to be [completed](Committer::complete).
#[must_use]
pub(super) struct Staged {
    /// The record to write, and the flag that shows it to readers. Upkeep is synced as it is
    /// staged, and has `None`.
    unsynced: Option<(Unsynced, Arc<AtomicBool>)>,
    file: Arc<dyn Disk>,
    purpose: Purpose,
    receipts: usize,
    woken_lanes: Vec<String>,
    /// When staging began, by the monotonic clock.
    began: Duration,
}

impl Committer {
    pub fn new(shared: Arc<Shared>, database: Database, volume: Arc<dyn Volume>) -> Self {
        Self { shared, volume, kept_locks: Mutex::default(), database: Mutex::new(database) }
    }

    pub fn database(&self) -> MutexGuard<'_, Database> {
        lock(&self.database)
    }

    /// Stages what `plan` makes of the durable state. The commit before it must be complete.
    pub fn stage(
        &self,
        plan: impl FnOnce(&State) -> Plan,
        totals: &mut WriteTotals,
    ) -> Result<Staged> {
        let state = self.shared.state()?;
        self.stop_on_failure(|| self.stage_plan(plan(&state), &state, totals))
    }

    /// Syncs a commit, and shows it to readers. This is the last step of an operation: the result
    /// goes into the group's ticket, on which its callers wait.
    pub fn complete(&self, staged: Staged) -> Result<()> {
        let Staged { unsynced, file, purpose, receipts, woken_lanes, began } = staged;
        self.stop_on_failure(|| {
            let is_durable = unsynced
                .map(|(unsynced, is_durable)| unsynced.sync().map(|()| is_durable))
                .transpose()?;
            // This follows the sync, so that an answer means that the commit was at the store's path.
            if let Err(gone) = check_still_named(&*self.volume, &*file) {
                return Err(self.halt(gone.into()));
            }
            // A commit repeats the one before it, so only the last can be waiting.
            let is_repeated = !matches!(purpose, Purpose::Routine | Purpose::Sweep(_));
            self.shared.set_repeat_due(is_repeated.then(|| Instant::now() + REPEAT_AFTER));
            // Readers switch to the new state at this store. It takes no lock on the view, which a
            // handler of the next group may be holding.
            is_durable.inspect(|is_durable| is_durable.store(true, SeqCst));
            let took = self.shared.clocks.source.elapsed().saturating_sub(began);
            lock(&self.shared.commit_latency).add(took);
            // The relay reads only durable effects, so it is woken after the sync. An empty list is
            // not sent, since that is the signal that the store has stopped or resumed.
            if !woken_lanes.is_empty() {
                self.shared.wake_relay(woken_lanes);
            }
            self.count(purpose, receipts);
            Ok(())
        })
    }

    /// Runs one half of a commit. A failure or a panic starts a recovery,
    /// since the file and the indexes in memory may then disagree. The refusals that the commit
    /// carried are marked as unsaved again.
    fn stop_on_failure<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(step).inspect_err(|_| lock(&self.shared.refusals).mark_all_unsaved()).map_err(
            |error| match error {
                // A stalled journal had no room for the record. Nothing was written, and the store
                // goes on.
                Error::Full => Error::Full,
                // The commit was never written, so it is not uncertain.
                Error::Recovering(cause) => self.interrupt(Error::clone(&cause)),
                Error::Halted(cause) => Error::CommitUncertain(cause),
                // The record may have reached the disk in spite of the error.
                error => {
                    self.interrupt(error.clone());
                    Error::CommitUncertain(Arc::new(Error::Recovering(Arc::new(error))))
                }
            },
        )
    }

    /// Completes the plan's edits, hands them to the journal, and advances the view to the new
    /// state.
    fn stage_plan(&self, plan: Plan, before: &State, totals: &mut WriteTotals) -> Result<Staged> {
        let mut state = before.clone();
        let Plan {
            purpose,
            mut edits,
            manifest,
            mut index,
            claims,
            woken_lanes,
            parked,
            losing_outline,
        } = plan;
        state.parked.change += parked;
        let began = self.shared.clocks.source.elapsed();
        if let Purpose::Group { head, last_recorded_at, .. } = purpose {
            state.head = head;
            state.last_recorded_at = last_recorded_at.or(before.last_recorded_at);
        }
        self.carry_refusals(purpose, &losing_outline, &mut edits);
        // Most groups do not write the manifest. It is written only if the plan changes it, or if
        // too much of the store's time would be lost in a crash.
        let time_is_due = self.shared.clocks.have_moved(&state.manifest, SAVE_TIME_WITH_COMMIT);
        let manifest = manifest.or_else(|| time_is_due.then(|| (*state.manifest).clone()));
        if let Some(manifest) = manifest {
            let mut manifest = Manifest { head: state.head, ..manifest };
            self.shared.clocks.save_into(&mut manifest);
            manifest.add_edits_since(Some(&before.manifest.schema), &mut edits);
            state.manifest = Arc::new(manifest);
        }

        // The hashes of unsealed ids are stored in the same commit as their receipts, and dropped
        // in the commit that seals them into a segment.
        tail_ids::add(before.head.next, &index.appended, &mut edits);
        if state.manifest.sealed != before.manifest.sealed {
            tail_ids::drop_sealed(state.manifest.sealed, &mut edits);
        }
        if cfg!(debug_assertions) {
            check_commit(before, &state, &index, purpose);
        }

        let mut database = self.database();
        // This puts the edits into the journal's overlay, where `tables` sees them. It may first
        // have to wait for a checkpoint. The record itself is written by `Unsynced::sync`.
        let unsynced = database.stage(&edits)?;
        state.tables = Arc::new(database.tables()?);
        if edits.touches(TableId::Losses) {
            state.losses = Arc::new(Losses::load(&state.tables)?);
        }
        totals.most_growth += database.most_growth(&edits);
        let file = database.disk();
        // The view is locked below, and must never be locked after the database.
        drop(database);
        // A group only appends to the index, so readers can ignore it until it is durable and its
        // sync can wait. Upkeep rewrites the index in ways that cannot be hidden, so it is synced
        // before the view changes.
        let unsynced = match purpose {
            Purpose::Group { .. } => Some((unsynced, Arc::<AtomicBool>::default())),
            _ => unsynced.sync().map(|()| None)?,
        };

        if !Arc::ptr_eq(&state.manifest, &before.manifest) || edits.touches(TableId::Losses) {
            self.shared.clocks.follow(&state);
        }
        let receipts = index.appended.len();
        index.receipts = (receipts > 0).then(|| edits.take_fill(Log::TABLE)).flatten();
        if let Some(view) = &mut *write(&self.shared.view) {
            let is_durable = unsynced.as_ref().map(|(_, is_durable)| is_durable.clone());
            view.advance(state, index, claims, is_durable);
            if cfg!(debug_assertions) {
                check_view(view);
            }
        }
        // A mismatch on another thread may have read one of the dropped outlines since
        // `carry_refusals` ran. The view no longer has them, so this second pass is the last that
        // is needed.
        lock(&self.shared.refusals).drop_paths(&losing_outline);
        totals.added_bytes += edits.bytes() as u64;
        totals.freed_bytes += edits.freed_bytes;
        totals.drops += u64::from(edits.may_drop_data());
        let is_plain = matches!(purpose, Purpose::Group { .. }) && !edits.touches(TableId::Links);
        totals.conflicts += u64::from(!is_plain);
        if let Purpose::Group { log_bytes, .. } = purpose {
            totals.groups += 1;
            totals.sweep_work += ageing::sweep_work(receipts, log_bytes);
        }
        Ok(Staged { unsynced, file, purpose, receipts, woken_lanes, began })
    }

    /// Adds unsaved refusals to a commit. They cause no commit of their own, so that a bad client
    /// cannot wear out the flash.
    fn carry_refusals(&self, purpose: Purpose, losing_outline: &[OperationId], edits: &mut Edits) {
        if !matches!(purpose, Purpose::Group { .. }) {
            self.shared.age_refusals();
        }
        let mut refusals = lock(&self.shared.refusals);
        // The field names in a refusal came from an outline, and are as private as it is. They
        // leave the file in the same commit, whatever the limit on bytes.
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
            Purpose::Lift | Purpose::Routine | Purpose::OtherUpkeep => {
                lock(&self.shared.counters).upkeep_commits += 1
            }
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
        let tables = Arc::new(checkpointed.map_err(|error| self.interrupt(error.into_cause()))?);
        // The contents are the same, but the view must let go of its old snapshot of redb, or the
        // pages that the checkpoint replaced could not be reused.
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

    /// Runs `act`, which may move or replace the file but not change what it holds. Readers are
    /// locked out meanwhile, and the store's own snapshot is closed. A failure starts a recovery.
    pub fn with_file<T>(&self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        // The move is announced first, so that `health` does not wait for the lock.
        self.shared.condition.begin_move()?;
        let mut slot = write(&self.shared.view);
        let acted = catch_panic(|| {
            let (State { tables, header, manifest, .. }, index, claims) =
                slot.take().ok_or(Error::Closed)?.into_parts();
            // redb cannot move pages while a snapshot is open. The indexes in memory are kept,
            // since the contents stay the same.
            drop(tables);
            let mut database = self.database();
            let done = act(&mut database)?;
            let found = Log::load_state(database.tables()?)?;
            *slot = Some(View::new(State { header, manifest, ..found }, index, claims));
            self.shared.condition.reopen(&database);
            Ok(done)
        });
        // The view stays locked until the condition says why it is empty. Otherwise a reader could
        // find no view and report the store as closed.
        acted.inspect_err(|error| drop(self.interrupt_holding(slot, error.clone())))
    }

    /// Closes the database until it is [resumed](Self::resume), and returns the error that calls get
    /// meanwhile.
    pub fn interrupt(&self, cause: Error) -> Error {
        self.interrupt_holding(write(&self.shared.view), cause)
    }

    /// As [`interrupt`](Self::interrupt), for a caller that has locked the view.
    fn interrupt_holding(
        &self,
        mut view: RwLockWriteGuard<'_, Option<View>>,
        cause: Error,
    ) -> Error {
        // The database is locked before the condition changes, so that no recovery can start until
        // it has been closed.
        let mut database = self.database();
        let is_recovering = self.shared.condition.begin_recovery(cause);
        let error = self.shared.condition.check_open().err().unwrap_or(Error::Closed);
        *view = None;
        drop(view);
        // Otherwise the store has halted or closed, which releases the file.
        if is_recovering {
            // This comes before the close, which would otherwise unlock the file and let another
            // process in. An error from the close adds nothing to the failure that led here.
            lock(&self.kept_locks).get_or_insert_with(|| KeptLocks::new(&database.opened));
            let _already_failing = catch_panic(|| database.close());
            drop(database);
            self.shared.wake_if_troubled();
            emit_guarded(|| {
                event!(warn, cause = %error, "recovering");
            });
        }
        error
    }

    /// Goes on with a database that has been opened on the same file.
    pub fn resume(&self, database: Database, view: View) {
        self.shared.clocks.follow(&view.state);
        lock(&self.shared.refusals).mark_all_unsaved();
        // The view, the condition and the database change under one lock, so that a reader sees
        // either the recovery or the open store.
        let mut slot = write(&self.shared.view);
        *slot = Some(view);
        self.shared.condition.reopen(&database);
        *self.database() = database;
        drop(slot);
        // The new database holds the file's locks, and is the one to release them.
        lock(&self.kept_locks).take().into_iter().for_each(KeptLocks::hand_over);
        lock(&self.shared.counters).recoveries += 1;
        // The commit that failed may have been durable after all, and have left effects to deliver.
        self.shared.wake_relay(Vec::new());
    }

    /// Stops the store for good. It releases the file, so that the application can reopen it while
    /// old handles still exist.
    pub fn halt(&self, cause: Error) -> Error {
        let error = self.shared.condition.halt(cause.clone());
        let _already_failing = self.release_file();
        emit_guarded(|| {
            event!(error, %cause, "halted");
        });
        error
    }

    pub fn close(&self) -> Result<()> {
        self.shared.condition.close();
        self.release_file()
    }

    /// Closes the database and unlocks the file. The condition must have changed first, since
    /// readers that find no view take their error from it.
    fn release_file(&self) -> Result<()> {
        *write(&self.shared.view) = None;
        self.shared.wake_relay(Vec::new());
        let mut database = self.database();
        let closed = database.close();
        // A snapshot from before a recovery may still hold locks that its database did not release.
        if database.answered().is_some() {
            database.opened.unlock();
        }
        *lock(&self.kept_locks) = None;
        closed
    }
}

/// Sends a tracing event, and ignores a panic in the subscriber. This is for paths that handle a
/// failure, which may itself have been such a panic.
pub(crate) fn emit_guarded(send: impl FnOnce()) {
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
    let mut listed = view.state.manifest.segments.clone();
    listed.sort_unstable();
    assert_eq!(view.index.segments(), listed, "the index has the manifest's segments");
}

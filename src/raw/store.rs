//! The handle on bytes: executing operations, asking about them, and the store's date.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::snapshot::Snapshot;
use crate::clock::{ClockReport, Timestamp};
use crate::engine::commit::counters::Counters;
use crate::engine::commit::lookup;
use crate::engine::commit::lookup::{Mismatches, Status};
use crate::engine::commit::shared::Shared;
use crate::engine::commit::transaction::{Handler, Write};
use crate::engine::commit::writer::Provisional;
use crate::engine::core::{Engine, Work};
use crate::engine::threads::Worker;
use crate::error::Result;
use crate::fingerprint::Operation;
use crate::limits::Limits;
use crate::model::{Difference, OnProgress, OperationId, Recovery, Reply};
use crate::rebuild::inspect::with_progress;
use crate::records::refusals::record::RefusedRetry;
use crate::storage::{Disk, Settings, Volume, Written};
use crate::sync::Owner;
use crate::sync::lock;

/// An open store, on bytes. Clones are cheap and share it; dropping the last one closes it.
///
/// Each method has the rules and the errors of the typed [`Store`](crate::Store)'s method of the
/// same name.
#[derive(Clone)]
pub struct Store(
    pub(super) Arc<Open>,
    #[expect(dead_code, reason = "it is only dropped")] Option<Arc<CloseOnDrop>>,
);

/// What the clones of a handle share.
pub(super) struct Open {
    pub worker: Arc<Worker>,
    pub owner: Owner,
    pub volume: Arc<dyn Volume>,
    pub settings: Settings,
    pub format: u32,
    pub recovery: Recovery,
    pub is_read_only: bool,
    #[cfg(feature = "http-server")]
    pub is_inherited: bool,
    /// Each snapshot holds a clone, so the reference count says how many are open.
    pub snapshots: Arc<()>,
    /// The bytes written to the file since the open.
    pub written: Written,
    pub progress: Option<OnProgress>,
}

/// Only the application's handles hold this, so dropping the last of them stops the store's threads.
struct CloseOnDrop(Arc<Open>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let Open { owner, worker, .. } = &*self.0;
        // Closing would write to the file and release the locks, which are still the parent's.
        if !owner.is_this_process() {
            return std::mem::forget(worker.clone());
        }
        // On one of the store's own threads `stop` cannot wait, and the `Worker` closes the file
        // when it is dropped.
        let _nobody_to_tell = worker.stop().then(|| worker.close());
    }
}

impl Store {
    /// The application's first handle.
    pub(super) fn owning(open: Arc<Open>) -> Self {
        Self(open.clone(), Some(Arc::new(CloseOnDrop(open))))
    }

    /// A handle that does not keep the store open.
    #[cfg(target_os = "linux")]
    pub(super) fn borrowing(open: Arc<Open>) -> Self {
        Self(open, None)
    }

    /// Runs `handler` if the operation's id is new, and commits its receipt together with its
    /// writes. If the id has a receipt for the same intent, that is replayed instead. See
    /// [`Store::execute`](crate::Store::execute).
    pub fn execute(&self, operation: Operation<'_>, handler: Handler<'_>) -> Result<Reply> {
        let Worker { shared, lock, .. } = &**self.worker()?;
        // The operation is checked and fingerprinted on this thread, before any lock is taken.
        shared.answer(shared.prepare(operation).and_then(|mut operation| {
            // An id with a durable record is answered without waiting for the writer.
            if let Some(answer) = lookup::answer_if_recorded(shared, &mut operation) {
                return answer;
            }
            // `Engine::execute` runs the handler and adds the receipt to the pending group. The
            // guard is dropped at the end of this statement, which commits the group or leaves that
            // to a thread that is waiting for the lock: see `WriterGuard`.
            let answer = lock.acquire()?.execute(operation, &mut Mismatches::default(), handler);
            // This returns once the group has been synced, by whichever thread.
            answer.wait()
        }))
    }

    /// As [`Store::write`](crate::Store::write).
    pub fn write(&self, write: Write<'_>) -> Result<()> {
        self.step(|engine| engine.write(write))
    }

    /// As [`write`](Self::write), for the library's own tables.
    pub(crate) fn write_internal(&self, work: Work, write: Write<'_>) -> Result<()> {
        self.step(|engine| engine.write_internal(work, write))
    }

    /// As [`Store::snapshot`](crate::Store::snapshot).
    pub fn snapshot(&self) -> Result<Snapshot> {
        let (state, owner) = (self.read(Shared::state)?, self.0.owner.clone());
        Ok(Snapshot { state, _token: self.0.snapshots.clone(), owner })
    }

    /// As [`Store::status`](crate::Store::status).
    pub fn status(&self, id: &OperationId) -> Result<Status> {
        self.read(|shared| lookup::status(shared, id))
    }

    /// As [`Store::explain`](crate::Store::explain).
    pub fn explain(&self, operation: Operation<'_>) -> Result<Vec<Difference>> {
        // The operation is outlined whatever the options say, since its receipt may have an outline
        // from an earlier open.
        let operation = operation.prepare(&self.worker()?.shared.limits, true)?;
        self.read(|shared| lookup::differences(shared, &operation))
    }

    /// As [`Store::refusals`](crate::Store::refusals).
    #[must_use]
    pub fn refusals(&self) -> Vec<RefusedRetry> {
        lock(&self.0.worker.shared.refusals).newest_first()
    }

    /// As [`Store::clock`](crate::Store::clock).
    pub fn clock(&self) -> Result<ClockReport> {
        Ok(self.worker()?.shared.clocks.report())
    }

    /// As [`Store::vouch_for_date`](crate::Store::vouch_for_date).
    pub fn vouch_for_date(&self) -> Result<()> {
        self.worker()?.lock.acquire()?.vouch_for_date()
    }

    /// As [`Store::lift_dates`](crate::Store::lift_dates).
    pub fn lift_dates(&self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        self.worker()?.lock.acquire()?.lift_dates(dates)
    }

    /// As [`Store::generate_key`](crate::Store::generate_key).
    pub fn generate_key(&self) -> Result<String> {
        self.0.owner.check().and_then(|()| self.0.worker.shared.clocks.generate_key())
    }

    /// As [`Store::counters`](crate::Store::counters).
    #[must_use]
    pub fn counters(&self) -> Counters {
        self.0.worker.shared.counters()
    }

    /// As [`Store::recovery`](crate::Store::recovery).
    #[must_use]
    pub fn recovery(&self) -> &Recovery {
        &self.0.recovery
    }

    /// As [`Store::limits`](crate::Store::limits).
    #[must_use]
    pub fn limits(&self) -> Limits {
        self.0.worker.shared.limits
    }

    /// As [`Store::close`](crate::Store::close).
    pub fn close(&self) -> Result<()> {
        let worker = self.worker()?;
        // The asynchronous calls that were accepted run before the file is closed.
        worker.stop();
        worker.close()
    }

    /// Checks that this thread may call the store. A binding asks before it waits for anything of its own.
    ///
    /// # Errors
    ///
    /// [`Error::Reentrant`](crate::Error::Reentrant) in one of the store's handlers;
    /// [`Error::Forked`](crate::Error::Forked).
    pub fn check_caller(&self) -> Result<()> {
        self.worker().map(drop)
    }

    /// Recovers from a failure or from damage, if a try is due.
    pub(crate) fn recover_if_due(&self) -> Result<()> {
        self.worker()?.lock.acquire().map(drop)
    }

    /// The clock that the store was opened with.
    #[cfg(feature = "ledger")]
    pub(crate) fn clock_source(&self) -> Result<Arc<dyn crate::clock::source::Clock>> {
        Ok(self.worker()?.shared.clocks.source.clone())
    }

    #[cfg(feature = "http-server")]
    pub(crate) fn explains(&self) -> bool {
        self.0.worker.shared.explains
    }

    /// Whether it may hold records that an older format has stored.
    #[cfg(feature = "http-server")]
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.is_inherited
    }

    pub(crate) fn is_stale(&self, issued: Timestamp, window: Duration) -> bool {
        self.0.worker.shared.now().is_stale(issued, window)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.worker.shared
    }

    pub(crate) fn waiting_callers(&self) -> usize {
        self.0.worker.lock.waiting()
    }

    pub(crate) fn finish_upkeep(&self) -> Result<()> {
        self.worker()?.lock.acquire().map(|mut engine| engine.upkeep_after_commits())
    }

    /// Does what the store's own thread does after a second of quiet.
    pub(crate) fn tick(&self) -> Result<()> {
        let mut engine = self.worker()?.lock.acquire()?;
        engine.repeat_last();
        engine.upkeep_when_idle();
        Ok(())
    }

    /// Runs `step` under the writer lock, and waits for its commit once the lock is released.
    pub(super) fn step<A>(&self, step: impl FnOnce(&mut Engine) -> Provisional<A>) -> Result<A> {
        let answer = step(&mut *self.worker()?.lock.acquire()?);
        answer.wait()
    }

    /// The worker, or `Error::Reentrant` if one of the store's own handlers is calling.
    pub(crate) fn worker(&self) -> Result<&Arc<Worker>> {
        self.0.owner.check()?;
        self.0.worker.lock.check_not_reentrant()?;
        Ok(&self.0.worker)
    }

    /// Runs a read without the writer lock. If it fails and the store has a failure or damage to
    /// recover from, it is run once more.
    pub(super) fn read<T>(&self, read: impl Fn(&Shared) -> Result<T>) -> Result<T> {
        let Worker { shared, lock, .. } = &**self.worker()?;
        match read(shared) {
            Err(_) if shared.condition.trouble().is_some() => {
                // Taking the lock runs the recovery, or waits for the thread that is running it.
                drop(lock.acquire()?);
                read(shared)
            }
            // An earlier snapshot may have met damage, which an idle store would be slow to notice.
            read => read.inspect(|_| shared.wake_if_troubled()),
        }
    }

    /// A snapshot for a read that passes over the log `passes` times, and reports its progress.
    pub(super) fn long_read(&self, passes: u64) -> Result<Snapshot> {
        let snapshot = self.snapshot()?;
        Ok(Snapshot {
            state: with_progress(snapshot.state, self.0.progress.as_ref(), passes)?,
            ..snapshot
        })
    }

    pub(super) fn disk(&self) -> Result<Arc<dyn Disk>> {
        Ok(self.worker()?.lock.acquire()?.writer.disk())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.0.volume).finish()
    }
}

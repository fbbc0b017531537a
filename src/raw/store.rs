//! The handle on bytes: opening a store, executing operations, asking about them, and the store's
//! date.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::options::Options;
use super::snapshot::Snapshot;
use crate::clock::{ClockReport, Timestamp};
use crate::engine::commit::counters::Counters;
use crate::engine::commit::lookup;
use crate::engine::commit::lookup::{Mismatches, Status};
use crate::engine::commit::shared::Shared;
use crate::engine::commit::transaction::{Handler, Write};
use crate::engine::commit::writer::Provisional;
use crate::engine::config::{Access, Config};
use crate::engine::core::{Engine, Work};
use crate::engine::open::open;
use crate::engine::threads::{Idling, Worker};
use crate::engine::upkeep::scheduler::Sweeping;
use crate::error::{Error, Result};
use crate::fingerprint::Operation;
use crate::limits::Limits;
use crate::model::{Difference, OnProgress, OperationId, Recovery, Reply};
use crate::rebuild::inspect::with_progress;
use crate::records::refusals::record::RefusedRetry;
use crate::storage::{
    Database, Disk, FileVolume, MemoryVolume, Metered, Retrying, Settings, Volume, Written,
};
use crate::sync::Owner;
use crate::sync::lock;

/// An open store, on bytes. Clones are cheap and share it; dropping the last one closes it.
///
/// Each method has the rules and the errors of the typed [`Store`](crate::Store)'s method of the
/// same name.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Open>);

/// What the clones of a handle share. The store's threads hold only the `Worker`, so dropping the
/// last handle drops this and stops them.
pub(super) struct Open {
    pub worker: Arc<Worker>,
    owner: Owner,
    pub volume: Arc<dyn Volume>,
    pub settings: Settings,
    pub format: u32,
    recovery: Recovery,
    pub is_read_only: bool,
    #[cfg(feature = "http-server")]
    is_inherited: bool,
    /// Each snapshot holds a clone, so the reference count says how many are open.
    pub snapshots: Arc<()>,
    /// The bytes written to the file since the open.
    pub written: Written,
    pub progress: Option<OnProgress>,
}

impl Drop for Open {
    fn drop(&mut self) {
        // Closing would write to the file and release the locks, which are still the parent's.
        if !self.owner.is_this_process() {
            return std::mem::forget(self.worker.clone());
        }
        // On one of the store's own threads `stop` cannot wait, and the `Worker` closes the file
        // when it is dropped.
        let _nobody_to_tell = self.worker.stop().then(|| self.worker.close());
    }
}

impl Store {
    /// Opens the store at `path`, as [`Options::open`] does.
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let volume = FileVolume::new(path).map_err(Error::from);
        volume
            .and_then(|volume| Self::on(Arc::new(volume), &options.0))
            .map_err(|error| error.opening(path))
    }

    /// Makes a store that lives in memory, for tests.
    pub fn open_in_memory(options: &Options) -> Result<Self> {
        let mut config = options.0.clone();
        // A test makes many stores, and should not wait for a large journal in each.
        config.settings.journal_bytes.get_or_insert(256 << 10);
        Self::on(Arc::new(MemoryVolume::default()), &config)
    }

    /// As [`Options::open_copy_in_memory`].
    pub fn open_copy_in_memory(&self, options: &Options) -> Result<Self> {
        let mut engine = self.worker()?.lock.acquire()?;
        engine.writer.check_writable()?;
        // Wait for a running checkpoint. With the writer lock held, nothing then changes the file
        // while it is copied.
        engine.writer.flush().with_file(Database::quiesce)?;
        let disk = engine.writer.disk();
        let mut bytes = vec![0; usize::try_from(disk.size()?).map_err(std::io::Error::other)?];
        disk.read(0, &mut bytes)?;
        drop(engine);
        Self::on(Arc::new(MemoryVolume::holding(bytes)), &options.0)
    }

    /// Opens a store on any volume.
    pub(crate) fn on(volume: Arc<dyn Volume>, config: &Config) -> Result<Self> {
        let written = Written::default();
        let volume: Arc<dyn Volume> = Arc::new(Retrying::new(volume));
        let volume: Arc<dyn Volume> = Arc::new(Metered(volume, written.clone()));
        let engine = open(&volume, config)?;
        let (recovery, format) = (engine.recovery.clone(), engine.format);
        let read_only = config.access == Access::ReadOnly;
        #[cfg(feature = "http-server")]
        let is_inherited = engine.is_inherited;
        let idling = match config.sweeping {
            Sweeping::Always if !read_only => Idling::Sweeps,
            // A simulation depends on real time only if it asks for that.
            Sweeping::Never if !read_only && config.settings.seed.is_none() => Idling::Repeats,
            _ => Idling::Nothing,
        };
        let worker = Worker::new(engine, idling)?;
        let progress = config.progress.clone();
        Ok(Self(Arc::new(Open {
            #[cfg(feature = "http-server")]
            is_inherited,
            worker,
            owner: Owner::this_process(),
            volume,
            settings: config.settings,
            format,
            recovery,
            is_read_only: read_only,
            snapshots: Arc::default(),
            written,
            progress,
        })))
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
        Ok(Snapshot { state: self.read(Shared::state)?, _token: self.0.snapshots.clone() })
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
        self.check_process().and_then(|()| self.0.worker.shared.clocks.generate_key())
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

    fn check_process(&self) -> Result<()> {
        if self.0.owner.is_this_process() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The worker, or [`Error::Reentrant`] if one of the store's own handlers is calling.
    pub(crate) fn worker(&self) -> Result<&Arc<Worker>> {
        self.check_process()?;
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
            read => read,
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

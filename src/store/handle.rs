//! The store's handle: executing operations and asking about them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pending::Pending;
use super::snapshot::Snapshot;
use super::worker::{Load, Worker};
use crate::admin::progress::with_progress;
use crate::commit::counters::Counters;
use crate::commit::lookup::{self, Mismatches};
use crate::commit::shared::Shared;
use crate::commit::status::{self, Status};
use crate::commit::transaction::{Decision, Transaction};
use crate::engine::open::{Access, Config, open};
use crate::fingerprint::operation::Operation;
use crate::storage::filesystem::FileVolume;
use crate::storage::memory::MemoryVolume;
use crate::storage::metered::{Metered, Written};
use crate::storage::settings::Settings;
use crate::storage::volume::{Disk, Volume};
use crate::types::error::{Error, Result};
use crate::types::id::OperationId;
use crate::types::limits::Limits;
use crate::types::progress::OnProgress;
use crate::types::recovery::Recovery;
use crate::types::reply::Reply;
use crate::upkeep::scheduler::Sweeping;

/// An open store. Clones are cheap and share it; dropping the last one closes it.
///
/// Every method fails with [`Error::Closed`] once the store is closed, with [`Error::Halted`]
/// after a failed commit or [`Error::Recovering`] while it [recovers](crate::Options::recover_in_place),
/// and with [`Error::Reentrant`] when called from one of its own handlers.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Open>);

pub(super) struct Open {
    pub worker: Arc<Worker>,
    pub volume: Arc<dyn Volume>,
    pub settings: Settings,
    pub format: u32,
    recovery: Recovery,
    pub is_read_only: bool,
    pub snapshots: Arc<()>,
    pub written: Written,
    pub progress: Option<OnProgress>,
}

impl Drop for Open {
    fn drop(&mut self) {
        let _nobody_to_tell = self.worker.stop().then(|| self.worker.close());
    }
}

impl Store {
    /// Opens the store at `path` with the default [`Options`](crate::Options), and creates it,
    /// readable by its owner only, if it is missing. A file of an older format is
    /// [converted](crate::Options::upgrade) first.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the file is locked, newer, unreadable, no store, so damaged that it
    /// needs a [salvage](crate::Options::salvage), or of an older format with [no room](crate::Refusal::NoRoom) to convert it.
    /// It is never replaced by an empty one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::at(path.as_ref(), &Config::default())
    }

    /// Makes a store that lives in memory, for tests.
    ///
    /// # Errors
    ///
    /// [`Error::Io`] if there is no memory, thread or randomness to be had.
    pub fn open_in_memory() -> Result<Self> {
        Self::in_memory(Config::default())
    }

    pub(super) fn in_memory(mut config: Config) -> Result<Self> {
        // A test makes many stores, and should not wait for a large journal in each.
        config.settings.journal_bytes.get_or_insert(256 << 10);
        Self::on(Arc::new(MemoryVolume::default()), &config)
    }

    pub(super) fn at(path: &Path, config: &Config) -> Result<Self> {
        let volume = FileVolume::new(path).map_err(Error::from);
        volume
            .and_then(|volume| Self::on(Arc::new(volume), config))
            .map_err(|error| error.opening(path))
    }

    pub(super) fn on(volume: Arc<dyn Volume>, config: &Config) -> Result<Self> {
        let written = Written::default();
        let volume: Arc<dyn Volume> = Arc::new(Metered(volume, written.clone()));
        let engine = open(&volume, config)?;
        let (recovery, format) = (engine.recovery.clone(), engine.format);
        let read_only = config.access == Access::ReadOnly;
        let worker = Worker::new(engine, config.sweeping == Sweeping::Always && !read_only)?;
        let progress = config.progress.clone();
        Ok(Self(Arc::new(Open {
            worker,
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
    /// writes. If the id has a receipt for the same intent, that is replayed instead.
    ///
    /// The call returns once the answer is durable. The handler runs on this thread while no
    /// other handler does, so it should be quick, and must not wait for another thread that
    /// uses the store. Callers on other threads share the commit.
    ///
    /// ```
    /// use counterfoil::{Error, Operation, OperationId, Outcome, Store};
    ///
    /// let store = Store::open_in_memory()?;
    /// let sell = |cents: u64| {
    ///     let operation = Operation::new(OperationId::new("till-4", "a")?, "sale", cents);
    ///     store.execute(operation, |tx| Ok(Outcome::Accepted(tx.revision().get())))
    /// };
    /// assert!(!sell(250)?.is_replay());
    /// assert!(sell(250)?.is_replay());
    /// assert!(matches!(sell(999), Err(Error::Mismatch)));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Mismatch`], [`Error::Expired`], [`Error::NotAttempted`], [`Error::Full`],
    ///   [`Error::HeldBySnapshot`]: the store's answers to an operation that it will not take.
    /// - [`Error::Processing`], [`Error::Unsettled`]: the id has a [claim](Self::begin).
    /// - [`Error::Invalid`], [`Error::TooLarge`]: bad input, or a result that cannot be stored.
    /// - [`Error::Application`], [`Error::Panicked`]: the handler failed; a retry runs it afresh.
    /// - [`Error::Unreadable`]: there is a receipt, but its result is not a `T`.
    /// - [`Error::Damaged`], [`Error::Io`]: a record could not be read.
    ///
    /// None of those stores anything. After [`Error::OutcomeUnknown`], either the receipt and
    /// the writes are both on disk or neither is: reopen and retry under the same id.
    pub fn execute<T: Serialize + DeserializeOwned>(
        &self,
        operation: Operation<'_, T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>> {
        let Worker { shared, lock, .. } = &**self.worker()?;
        let operation = match shared.prepare(operation) {
            Ok(operation) => operation,
            Err(error) => return shared.answer(Err(error)),
        };
        if let Some(answer) = lookup::answer_if_recorded(shared, &operation) {
            return shared.answer(answer);
        }
        let answer = lock.acquire()?.apply(operation, &mut Mismatches::default(), handler);
        shared.answer(answer.wait())
    }

    /// As [`execute`](Self::execute), but the handler runs on the store's own thread, so the
    /// caller's executor never waits for the disk. Calls run in the order in which they are made.
    ///
    /// The answer can also be [`Error::Overloaded`], at once, if too many are waiting.
    ///
    /// ```
    /// use counterfoil::{Operation, OperationId, Outcome, Store};
    ///
    /// # futures_executor::block_on(async {
    /// let store = Store::open_in_memory()?;
    /// let operation = Operation::new(OperationId::new("till-4", "a")?, "sale", 250);
    /// let reply = store.execute_async(operation, |_| Ok(Outcome::Accepted(1_u32))).await?;
    /// assert_eq!(reply.outcome(), &Outcome::Accepted(1));
    /// # Ok::<(), counterfoil::Error>(())
    /// # })?;
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    pub fn execute_async<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation<'_, T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T> + Send + 'static,
    ) -> Pending<Reply<T>> {
        Pending::new(|sender| {
            let worker = self.worker()?;
            let operation = worker.shared.prepare(operation)?;
            worker.submit(
                Load::one(operation.heap_bytes()),
                Box::new(move |engine| {
                    let answer = engine.apply(operation, &mut Mismatches::default(), handler);
                    Box::new(move |shared| sender.send(shared.answer(answer.wait())))
                }),
            )
        })
    }

    /// What the store can say about `id`. It never runs anything, and waits only for a recovery.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::Io`]. Damage is never reported as "not seen".
    pub fn status(&self, id: &OperationId) -> Result<Status> {
        self.read(|shared| status::status(shared, id))
    }

    /// The current state, to read from.
    ///
    /// # Errors
    ///
    /// Only those that every method has.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot { state: self.read(Shared::state)?, _token: self.0.snapshots.clone() })
    }

    /// What the store has done since it was opened.
    #[must_use]
    pub fn counters(&self) -> Counters {
        self.0.worker.shared.counters()
    }

    /// What the store found when it was opened, such as a commit that a power cut had torn.
    #[must_use]
    pub fn recovery(&self) -> &Recovery {
        &self.0.recovery
    }

    /// The limits that the store was opened with.
    #[must_use]
    pub fn limits(&self) -> Limits {
        self.0.worker.shared.limits
    }

    /// Finishes the asynchronous calls already made, and closes the store for every clone.
    /// Everything that was answered is durable without this; it reports what dropping cannot.
    ///
    /// # Errors
    ///
    /// [`Error::Io`] or [`Error::Halted`]. The next open then recovers the file.
    pub fn close(&self) -> Result<()> {
        let worker = self.worker()?;
        worker.stop();
        worker.close()
    }

    pub(crate) fn waiting_callers(&self) -> usize {
        self.0.worker.lock.waiting()
    }

    pub(crate) fn tick(&self) -> Result<()> {
        self.worker()?.lock.acquire().map(|mut engine| _ = engine.upkeep_when_idle())
    }

    pub(super) fn worker(&self) -> Result<&Arc<Worker>> {
        self.0.worker.lock.check_outside()?;
        Ok(&self.0.worker)
    }

    /// Reads again if the writer has had a failure or damage to deal with.
    pub(super) fn read<T>(&self, read: impl Fn(&Shared) -> Result<T>) -> Result<T> {
        let Worker { shared, lock, .. } = &**self.worker()?;
        match read(shared) {
            Err(_) if shared.is_troubled() => {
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

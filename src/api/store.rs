//! The typed handle: opening a store, executing operations and asking about them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operation::Operation;
use super::reply::Reply;
use super::snapshot::Snapshot;
use super::transaction::{Decision, Transaction, deciding, returned, writing};
#[cfg(doc)]
use crate::Error;
use crate::engine::commit::counters::Counters;
use crate::engine::commit::lookup::Status;
use crate::error::{BoxError, Result};
use crate::limits::Limits;
use crate::model::{Difference, OperationId, Recovery};
use crate::raw;
use crate::raw::options::Options;
use crate::storage::Volume;

/// An open store. Clones are cheap and share it; dropping the last one closes it.
///
/// Every method fails with [`Error::Closed`] once the store is closed, with [`Error::Recovering`]
/// while it puts itself right after a failure, with [`Error::Reentrant`] when called from one of its
/// own handlers, and with [`Error::Forked`] in the child of a `fork`. It [halts](Error::Halted) if its
/// file is no longer at its path.
#[derive(Clone)]
pub struct Store(pub(crate) raw::Store);

impl Store {
    /// Opens the store at `path` with the default [`Options`], and creates it,
    /// readable by its owner only, if it is missing. A file of an older format is
    /// [converted](crate::Options::upgrade) first.
    ///
    /// # Errors
    ///
    /// [`Error::UnusableFile`] if the file is locked, newer, unreadable, no store, damaged beyond
    /// repair, or of an older format with
    /// [no room](crate::FileProblem::NoRoom) to convert it. It is never replaced by an empty one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    /// Makes a store that lives in memory, for tests.
    ///
    /// # Errors
    ///
    /// [`Error::Io`] if there is no memory, thread or randomness to be had.
    pub fn open_in_memory() -> Result<Self> {
        Options::new().open_in_memory()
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
    /// - [`Error::Newer`]: a newer release of the application wrote the receipt, or a row that the
    ///   handler needs.
    /// - [`Error::Damaged`], [`Error::Io`]: a record could not be read.
    ///
    /// None of those stores anything. After [`Error::CommitUncertain`], either the receipt and
    /// the writes are both on disk or neither is: retry under the same id.
    pub fn execute<T: Serialize + DeserializeOwned>(
        &self,
        operation: Operation<'_, T>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>> {
        // The handler is wrapped as one on bytes, which leaves its typed result in `first`. A
        // replay runs no handler, and is decoded from the receipt. Next is `raw::Store::execute`.
        let mut first = None;
        let reply = self.0.execute(operation.raw, &mut deciding(handler, &mut first))?;
        Reply::new(self.0.shared(), reply, first, operation.result_type)
    }

    /// Commits all that `write` does, or nothing, and returns once that is durable. It has no id
    /// and leaves no receipt, so it is for work that is safe to repeat: seeding, pruning and
    /// housekeeping.
    ///
    /// If it writes anything it takes a revision. It cannot [emit](Transaction::emit).
    ///
    /// ```
    /// use counterfoil::{Store, Table};
    ///
    /// const TARIFFS: Table<String, u32> = Table::new("tariffs");
    ///
    /// let store = Store::open_in_memory()?;
    /// store.write(|tx| Ok(tx.put(TARIFFS, "night", &12)?))?;
    /// assert_eq!(store.snapshot()?.get(TARIFFS, "night")?, Some(12));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`execute`](Self::execute) that are not about an id. A full store takes a write
    /// that frees space.
    pub fn write<A>(
        &self,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
    ) -> Result<A> {
        let mut value = None;
        self.0.write(&mut writing(write, &mut value))?;
        Ok(returned(value))
    }

    /// As [`write`](Self::write), for the library's own tables. It takes no revision, and its error
    /// is passed on as it is.
    #[cfg(feature = "ledger")]
    pub(crate) fn write_internal<A>(
        &self,
        work: crate::engine::core::Work,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A>,
    ) -> Result<A> {
        let mut value = None;
        let write = |tx: &mut Transaction<'_>| {
            let written = write(tx);
            // Recording the error as the transaction's keeps it from being wrapped in
            // `Application`.
            Ok(tx.0.must(written)?)
        };
        self.0.write_internal(work, &mut writing(write, &mut value))?;
        Ok(returned(value))
    }

    /// The current state, to read from.
    ///
    /// # Errors
    ///
    /// Only those that every method has.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.0.snapshot().map(Snapshot)
    }

    /// What differs between `operation` and the one that its id has a receipt or a claim for. Call
    /// it after [`Mismatch`](crate::Error::Mismatch). It is empty if they match or there is no such
    /// record, and runs nothing.
    ///
    /// Fields are named only if the first was recorded under
    /// [`Options::explain_refusals`](crate::Options::explain_refusals), and only until its receipt
    /// is compact. Payloads of different kinds or versions are not compared, and without an outline
    /// a link that differs hides whether the payload does too.
    ///
    /// ```
    /// use counterfoil::{Error, JsonText, Operation, OperationId, Options, Outcome};
    ///
    /// let store = Options::new().explain_refusals(true).open_in_memory()?;
    /// let id = OperationId::new("till-4", "a")?;
    /// let sale = |json| Operation::new(id.clone(), "sale", JsonText(json));
    /// store.execute(sale(r#"{"item": "lamp", "cents": 250}"#), |_| Ok(Outcome::Accepted(())))?;
    ///
    /// let changed = r#"{"item": "lamp", "cents": 999}"#;
    /// assert!(matches!(store.execute(sale(changed), |_| Ok(Outcome::Accepted(()))), Err(Error::Mismatch)));
    /// assert_eq!(store.explain(sale(changed))?[0].to_string(), "cents");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) or [`TooLarge`](crate::Error::TooLarge) for bad input;
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn explain<T>(&self, operation: Operation<'_, T>) -> Result<Vec<Difference>> {
        self.0.explain(operation.raw)
    }

    /// What the store can say about `id`. It never runs anything, and waits only for a recovery.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::Io`]. Damage is never reported as "not seen".
    pub fn status(&self, id: &OperationId) -> Result<Status> {
        self.0.status(id)
    }

    /// What the store has done since it was opened.
    #[must_use]
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }

    /// What the store found when it was opened, such as a commit that a power cut had torn.
    #[must_use]
    pub fn recovery(&self) -> &Recovery {
        self.0.recovery()
    }

    /// The limits that the store was opened with.
    #[must_use]
    pub fn limits(&self) -> Limits {
        self.0.limits()
    }

    /// Finishes the asynchronous calls already made, and closes the store for every clone.
    /// Everything that was answered is durable without this; it reports what dropping cannot.
    ///
    /// # Errors
    ///
    /// [`Error::Io`]. The next open then recovers the file.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    /// The same store on bytes.
    #[must_use]
    pub fn raw(&self) -> &raw::Store {
        &self.0
    }
}

impl From<raw::Store> for Store {
    fn from(store: raw::Store) -> Self {
        Self(store)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Options {
    /// Opens the store at `path`.
    ///
    /// # Errors
    ///
    /// As [`Store::open`]; and [`Invalid`](crate::Error::Invalid) or
    /// [`TooLarge`](crate::Error::TooLarge) for a policy or a limit that cannot be used.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        raw::Store::open(path.as_ref(), self).map(Store)
    }

    /// Makes a store that lives in memory, for tests.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub fn open_in_memory(&self) -> Result<Store> {
        raw::Store::open_in_memory(self).map(Store)
    }

    /// Opens a copy of `store` in memory, as a crash at this moment would leave it. This is how a
    /// test restarts without a disk.
    ///
    /// ```
    /// use counterfoil::{Ages, Error, ManualClock, Operation, OperationId, Options, Outcome, Store};
    /// use std::time::{Duration, SystemTime};
    ///
    /// let send = |store: &Store| {
    ///     let operation = Operation::new(OperationId::new("meter-7", "a")?, "top-up", 500);
    ///     store.execute(operation, |_| Ok(Outcome::Accepted(())))
    /// };
    /// let clock = ManualClock::new(SystemTime::now().into());
    /// let options = Options::new().clock(clock.clone());
    /// let store = options.open_in_memory()?;
    /// send(&store)?;
    ///
    /// let restarted = options.open_copy_in_memory(&store)?;
    /// assert!(send(&restarted)?.is_replay());
    /// clock.advance(Duration::from_secs(31 * 24 * 60 * 60));
    /// restarted.sweep(Ages::ByStoreTime)?;
    /// assert!(matches!(send(&restarted), Err(Error::Expired)));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub fn open_copy_in_memory(&self, store: &Store) -> Result<Store> {
        store.0.open_copy_in_memory(self).map(Store)
    }

    pub(crate) fn open_on(&self, volume: Arc<dyn Volume>) -> Result<Store> {
        raw::Store::on(volume, &self.0).map(Store)
    }
}

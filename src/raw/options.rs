//! How a store is opened.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(doc)]
use crate::Store;
use crate::clock::Clock;
use crate::engine::config::{Access, Config};
use crate::engine::upkeep::scheduler::Sweeping;
use crate::error::{BoxError, Result};
use crate::limits::Limits;
use crate::memory::Memory;
use crate::model::{Policy, Progress, Receipt};
use crate::task::Runner;

/// Settings for one open of a store. Only the [`Policy`] is kept in the file.
///
/// ```
/// use counterfoil::Options;
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("shop.db");
/// let store = Options::new().memory_bytes(8 << 20).open(path)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options(pub(crate) Config);

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the file may be created and written. Default: both.
    pub fn access(mut self, access: Access) -> Self {
        self.0.access = access;
        self
    }

    /// Sets the memory budget, which covers the caches, the index, the journal's commits and the
    /// store's buffers, however many ids and threads there are. Default: 32 MiB.
    ///
    /// A smaller budget costs only speed. Below 8 MiB little more is saved, since some buffers have a
    /// fixed size. The values that calls pass in and get back come on top, within their [`Limits`].
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.0.settings.memory = Memory(bytes);
        self
    }

    /// Sets the size of the journal, from 32 KiB to 256 MiB. Default: 4 MiB, or for a copy the size
    /// that its source has; and at most an eighth of the [disk budget](Policy::with_disk_budget), down to 64 KiB.
    ///
    /// It applies whenever a file is made, so a store that exists gets it from a
    /// [rewrite](crate::Compaction::Rewrite).
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.0.settings.journal_bytes = Some(bytes);
        self
    }

    /// Checks every page and every record before the store opens, and refuses it if any is
    /// damaged. That reads the whole file. Default: off.
    pub fn verify_on_open(mut self, verify: bool) -> Self {
        self.0.settings.check_pages = verify;
        self
    }

    /// Keeps what it takes to say why a retry was refused. Default: off.
    ///
    /// Each new receipt and claim then keeps an **outline** of its payload, from which
    /// [`Store::explain`] names the fields that differ: their names, and a 32-bit hash of each
    /// value. A value that can be guessed can be checked against its hash, and the keys of maps
    /// count as names. So an outline is as private as [detail](crate::Operation::detail), and is
    /// dropped with it. The store also notes its latest [refusals](Store::refusals).
    pub fn explain_refusals(mut self, explain: bool) -> Self {
        self.0.explains = explain;
        self
    }

    /// Sets whether the `counterfoil` tool may ask this program to change the store, such as to retry an
    /// effect or settle a claim. Default: on.
    ///
    /// Only a process that may write the store's file is served. It asks through a Unix socket beside that
    /// file, which is there on Linux, unless the store is read-only or [has no thread](Sweeping::BetweenCommits).
    pub fn control_socket(mut self, listen: bool) -> Self {
        self.0.has_control_socket = listen;
        self
    }

    /// Sets the limits on input.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Sets where the time comes from. Default: the operating system.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.0.clock = Arc::new(clock);
        self
    }

    /// Sets the most that a forward gap in the wall clock, such as the time for which the store was
    /// closed, adds to the store's time. No receipt expires more than twice this early. Default: 24
    /// hours.
    pub fn gap_limit(mut self, limit: Duration) -> Self {
        self.0.gap_limit = limit;
        self
    }

    /// Sets when the store sweeps by itself. Default: [`Sweeping::Always`].
    pub fn sweeping(mut self, sweeping: Sweeping) -> Self {
        self.0.sweeping = sweeping;
        self.0.settings.runner =
            if sweeping == Sweeping::BetweenCommits { Runner::Deferred } else { Runner::Thread };
        self
    }

    /// Sets the policy of a store that is created. One that exists keeps its own, with whatever an
    /// operator has changed.
    pub fn initial_policy(mut self, policy: Policy) -> Self {
        self.0.initial_policy = policy;
        self
    }

    /// Opens a store whatever migrations it has had, and makes none. This is for tools that touch
    /// no rows.
    pub fn any_schema(mut self) -> Self {
        self.0.migrations = None;
        self
    }

    /// Changes the stored policy as the store opens, before anything is swept under the old one.
    /// See [`Store::update_policy`].
    pub fn update_policy(
        mut self,
        update: impl Fn(Policy) -> Policy + Send + Sync + 'static,
    ) -> Self {
        self.0.update_policy = Some(Arc::new(update));
        self
    }

    /// Hands receipts to `archive` before a sweep drops their detail.
    ///
    /// It must have made them durable when it returns. After an error the detail stays and is
    /// offered again, as it may be after a crash, so the archive should take duplicates. Commits
    /// wait while it runs. See also [`Policy::with_archive_required`].
    pub fn archive(
        mut self,
        archive: impl Fn(&[Receipt]) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.0.archive = Some(Arc::new(archive));
        self
    }

    /// Calls `report` now and then during work that reads the whole store, such as statistics,
    /// verification, a backup or a sweep to the end.
    pub fn progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.0.progress = Some(Arc::new(report));
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { access, settings, limits, sweeping, .. } = &self.0;
        f.debug_struct("Options")
            .field("access", access)
            .field("settings", settings)
            .field("limits", limits)
            .field("sweeping", sweeping)
            .finish_non_exhaustive()
    }
}

//! The store's handle: its health.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::handle::Store;
use crate::commit::shared::Shared;
use crate::outbox::lanes;
use crate::sync::lock;
use crate::time::report::ClockReport;
use crate::types::error::{Error, Result};
use crate::types::latency::Latency;
use crate::types::space::Space;

/// Whether a store takes new work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// It does, unless it was opened read-only.
    Running,
    /// It is opening its file again, after a failure or to repair it.
    Recovering,
    /// It has no room in its budget or on its disk. Retries still get their receipts.
    /// It finds out that it has room again at new work, a sweep or a compaction, or [while idle](crate::Sweeping::Always).
    Full,
    /// A commit has failed, and it must be reopened.
    Halted,
    /// It has been closed.
    Closed,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Recovering => "recovering",
            Self::Full => "full",
            Self::Halted => "halted",
            Self::Closed => "closed",
        })
    }
}

/// How a store is faring. It holds no key and no data, but for what an error's message may name.
///
/// What has to be read from the file is `None` while the store cannot read it, or is compacting it in place.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Health {
    /// Whether it takes new work.
    pub condition: Condition,
    /// Why it is recovering or has halted, or why the file could not be read.
    pub error: Option<Error>,
    /// Whether it has met damage since it was opened, repaired or not, or still lacks rows or ids that damage took.
    pub has_seen_damage: bool,
    /// How much of its disk it takes.
    pub space: Option<Space>,
    /// The [disk budget](crate::Policy::with_disk_budget), if there is one.
    pub disk_budget: Option<u64>,
    /// Its clocks, and its doubts of the date.
    pub clock: ClockReport,
    /// How long the oldest effect in the outbox has waited, by the store's time. It is zero if there is none.
    pub oldest_effect_age: Option<Duration>,
    /// The claims whose outcome is unknown.
    pub unknown_outcomes: Option<u64>,
    /// How long its commits have taken since it was opened, each up to the end of its sync.
    pub commit_latency: Latency,
    /// The asynchronous operations that are queued or running, and the threads that wait for the writer.
    pub queue_depth: usize,
    /// The bytes that it has written to its file since it was opened. The filesystem and the flash add their own.
    pub bytes_written: u64,
}

impl Store {
    /// How the store is faring, in any condition. It reads a few pages, writes nothing and waits for no handler,
    /// sync or compaction, so a daemon can poll it.
    ///
    /// ```
    /// use counterfoil::{Condition, Store};
    ///
    /// let health = Store::open_in_memory()?.health();
    /// assert_eq!((health.condition, health.unknown_outcomes), (Condition::Running, Some(0)));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    #[must_use]
    pub fn health(&self) -> Health {
        let worker = &self.0.worker;
        let (shared, recovery) = (&worker.shared, self.recovery());
        let mut health = Health {
            condition: Condition::Running,
            error: None,
            has_seen_damage: recovery.repair.is_some() || shared.counters().last_repair.is_some(),
            space: None,
            disk_budget: shared.clocks.manifest().policy.disk_budget(),
            clock: shared.clocks.report(),
            oldest_effect_age: None,
            unknown_outcomes: None,
            commit_latency: lock(&shared.gauges.commit_latency).clone(),
            queue_depth: worker.queued_operations() + worker.lock.waiting(),
            bytes_written: *lock(&self.0.written),
        };
        // A handler already holds the view, and would wait for itself behind a commit.
        health.error = worker.lock.check_outside().and_then(|()| read(shared, &mut health)).err();
        match &health.error {
            Some(Error::Recovering(_)) => health.condition = Condition::Recovering,
            Some(Error::Halted(_)) => health.condition = Condition::Halted,
            Some(Error::Closed) => health.condition = Condition::Closed,
            _ if shared.gauges.is_full.load(Relaxed) => health.condition = Condition::Full,
            _ => {}
        }
        health.has_seen_damage |= health.error.as_ref().is_some_and(is_damage);
        health
    }
}

fn read(shared: &Shared, health: &mut Health) -> Result<()> {
    let (now, gauges) = (shared.now().store, &shared.gauges);
    shared.glance(|view| {
        let state = view.state;
        health.unknown_outcomes = Some(view.unknown_outcomes(now));
        health.has_seen_damage |= state.tables.alarms().damage.is_raised()
            || !state.losses.rows.is_empty()
            || state.losses.doubts.iter().any(|doubt| !doubt.is_accepted);
        // The map of free pages is also missing for a moment during a checkpoint.
        let (space, mut last) = (state.tables.space()?, lock(&gauges.measured_space));
        *last = space.or(*last);
        health.space = *last;
        drop(last);
        let oldest = lanes::oldest(state)?;
        health.oldest_effect_age = Some(oldest.map_or(Duration::ZERO, |it| now.since(it)));
        Ok(())
    })
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::Recovering(cause) | Error::Halted(cause) => is_damage(cause),
        error => matches!(error, Error::Damaged(_)),
    }
}

//! The handle on bytes: the store's health.

use std::time::Duration;

use super::store::Store;
use crate::clock::ClockReport;
use crate::engine::commit::condition::Condition;
use crate::engine::commit::shared::Shared;
use crate::error::{Error, Result};
use crate::model::{Latency, Loss, Space};
use crate::records::outbox::lanes;
use crate::sync::lock;

/// How a store is faring. It holds no key and no data, but for what an error's message may name.
///
/// What has to be read from the file is `None` while the store cannot read it, or is compacting it
/// in place.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Health {
    /// Whether it takes new work.
    pub condition: Condition,
    /// Why it is recovering or has halted, or why the file could not be read.
    pub error: Option<Error>,
    /// Whether it has met damage since it was opened, repaired or not, or still lacks rows or ids
    /// that damage took.
    pub has_seen_damage: bool,
    /// What it refuses because damage has taken rows or ids for good.
    pub loss: Option<Loss>,
    /// How much of its disk it takes.
    pub space: Option<Space>,
    /// The [disk budget](crate::Policy::with_disk_budget), if there is one.
    pub disk_budget: Option<u64>,
    /// The room that is left on its filesystem.
    pub free_bytes: Option<u64>,
    /// Its clocks, and its doubts of the date.
    pub clock: ClockReport,
    /// How long the oldest effect in the outbox has waited, by the store's time. It is zero if
    /// there is none.
    pub oldest_effect_age: Option<Duration>,
    /// The effects that are parked.
    pub parked_effects: Option<u64>,
    /// The claims whose outcome is unknown.
    pub unknown_outcomes: Option<u64>,
    /// How long its commits have taken since it was opened, each up to the end of its sync.
    pub commit_latency: Latency,
    /// The asynchronous operations that are queued or running, and the threads that wait for the
    /// writer.
    pub queue_depth: usize,
    /// The bytes that it has written to its file since it was opened. The filesystem and the flash
    /// add their own.
    pub bytes_written: u64,
}

impl Store {
    /// As [`Store::health`](crate::Store::health).
    #[must_use]
    pub fn health(&self) -> Health {
        let worker = &self.0.worker;
        let (shared, recovery) = (&worker.shared, self.recovery());
        let mut health = Health {
            condition: Condition::Running,
            error: None,
            has_seen_damage: recovery.repair.is_some() || shared.counters().last_repair.is_some(),
            loss: None,
            space: None,
            disk_budget: shared.clocks.manifest().policy.disk_budget(),
            clock: shared.clocks.report(),
            free_bytes: None,
            oldest_effect_age: None,
            parked_effects: None,
            unknown_outcomes: None,
            commit_latency: lock(&shared.commit_latency).clone(),
            queue_depth: worker.queued_operations() + worker.lock.waiting(),
            bytes_written: *lock(&self.0.written),
        };
        // A handler already holds the view's read lock. Taking it again could deadlock behind a
        // thread that waits to write, so a handler gets `Reentrant` here.
        health.error = self.worker().and_then(|_| read(shared, &mut health)).err();
        // It is read last, since the reads above may be what has met a failure.
        health.condition = match (&health.error, shared.condition.get()) {
            (Some(Error::Forked), _) => Condition::Halted,
            (_, Condition::Running) if health.loss.is_some() => Condition::Limited,
            (_, condition) => condition,
        };
        shared.wake_if_troubled();
        health.has_seen_damage |= health.error.as_ref().is_some_and(is_damage);
        health
    }

    /// [`Health::loss`] alone. The first call of [`health`](Self::health) reads the whole outbox,
    /// and this reads nothing.
    pub fn loss(&self) -> Result<Option<Loss>> {
        Ok(self.snapshot()?.state.losses.unaccepted())
    }
}

/// Fills in the fields that have to be read from the file.
fn read(shared: &Shared, health: &mut Health) -> Result<()> {
    let now = shared.now().store;
    let state = shared.try_with_view(|view| {
        let state = view.state;
        health.unknown_outcomes = Some(view.unknown_outcomes(now));
        health.loss = state.losses.unaccepted();
        health.has_seen_damage |= state.tables.alarms().damage.is_raised() || health.loss.is_some();
        // redb's map of free pages can be missing, as it is for a moment during a checkpoint. The
        // last figure is reported then.
        let (space, mut last) = (state.tables.space()?, lock(&shared.measured_space));
        *last = space.or(*last);
        health.space = *last;
        drop(last);
        let oldest = lanes::oldest(state)?;
        health.oldest_effect_age =
            Some(oldest.map_or(Duration::ZERO, |emitted| now.since(emitted)));
        Ok(state.clone())
    })?;
    // The first count may take long, so it holds no lock.
    health.free_bytes = state.tables.disk().free_bytes();
    lanes::parked_count(&state).map(|count| health.parked_effects = Some(count))
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::Recovering(cause) | Error::Halted(cause) => is_damage(cause),
        error => matches!(error, Error::Damaged(_)),
    }
}

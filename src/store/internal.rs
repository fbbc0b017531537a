//! All that the relay and the ledger may use of a store beyond its public API.

use std::sync::Arc;

use super::handle::Store;
use crate::commit::shared::Shared;
use crate::outbox::effect::{Effect, Order};
use crate::outbox::lanes::{self, LaneCursor};
use crate::storage::scan::Scan;
use crate::sync::lock;
use crate::types::error::{Error, Result};

/// A store's one subscription to its outbox. It reads the latest durable state, and holds no
/// snapshot between its calls.
pub(crate) struct OutboxFeed(Arc<Shared>);

impl OutboxFeed {
    /// Subscribes. `wake` is called with the lanes that a commit has added to, and with none when
    /// the store stops. It runs inside the commit, so it must be quick.
    pub fn new(store: &Store, wake: impl Fn(Vec<String>) + Send + 'static) -> Result<Self> {
        let worker = store.worker()?;
        worker.lock.acquire()?.writer.check_writable()?;
        match &mut *lock(&worker.shared.relay) {
            Some(_) => return Err(Error::invalid("relay", "the store has one running already")),
            relay => *relay = Some(Box::new(wake)),
        }
        Ok(Self(worker.shared.clone()))
    }

    /// Fails if the store has been closed or has halted.
    pub fn check_running(&self) -> Result<()> {
        self.0.with_view(|_| Ok(()))
    }

    /// How often the store has opened its file again. A commit that failed may have shown up since.
    pub fn recoveries(&self) -> u64 {
        self.0.recoveries()
    }

    /// Asks for a repair.
    pub fn note_damage(&self) {
        let _already_recovering = self.0.state().map(|state| state.tables.alarms().damage.raise());
    }

    pub fn next_lane(&self, cursor: &mut LaneCursor) -> Result<Option<String>> {
        self.0.with_view(|view| cursor.next_lane(view.state))
    }

    /// Offers `take` a lane's effects in order, from its first or from the one that follows
    /// `after`, for as long as it returns true.
    pub fn read_lane(
        &self,
        lane: &str,
        after: Option<Order>,
        mut take: impl FnMut(Effect) -> bool,
    ) -> Result<()> {
        let visit = |effect| if take(effect) { Scan::Continue } else { Scan::Stop };
        self.0.with_view(|view| lanes::scan(view.state, lane, after, visit))
    }
}

impl Drop for OutboxFeed {
    fn drop(&mut self) {
        *lock(&self.0.relay) = None;
    }
}

impl Store {
    /// Recovers from a failure or from damage, if a try is due.
    pub(crate) fn recover_if_due(&self) -> Result<()> {
        self.worker()?.lock.acquire().map(drop)
    }
}

#[cfg(feature = "ledger")]
impl Store {
    /// Commits all that `write` does, or nothing. It leaves no receipt and takes no revision.
    pub(crate) fn write_without_receipt<A>(
        &self,
        work: crate::engine::Work,
        write: impl FnOnce(&mut crate::commit::transaction::Transaction<'_>) -> Result<A>,
    ) -> Result<A> {
        use crate::commit::execution::Writing;
        use crate::commit::transaction::Transaction;

        self.step(|engine| {
            engine.provisionally(|engine, now| {
                engine.stage(work, now, |mut run| {
                    run.room.check()?;
                    let mut failure = None;
                    let write = |tx: &mut Transaction<'_>| {
                        write(tx).map_err(|error| failure.insert(error).clone().into())
                    };
                    run.write(Writing::Ledger, write).map_err(|error| failure.unwrap_or(error))
                })
            })
        })
    }

    /// The clock that the store was opened with.
    pub(crate) fn clock_source(&self) -> Result<Arc<dyn crate::time::clock::Clock>> {
        Ok(self.worker()?.shared.clocks.source.clone())
    }
}

//! What the relay and the ledger use of a store beyond its public API.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Store;
use crate::commit::shared::Shared;
use crate::engine::Work;
use crate::outbox::attempts::{Attempts, SAVED_KEY, saved_table};
use crate::outbox::effect::{Effect, Order};
use crate::outbox::lanes;
use crate::outbox::lanes::LaneCursor;
use crate::receipts::log::Log;
use crate::state::seq::Seq;
use crate::storage::scan::Scan;
use crate::sync::lock;
use crate::types::encoded::Encoded;
use crate::types::error::{Error, Result};

/// A store's one subscription to its outbox. It reads the latest durable state, and holds no
/// snapshot between its calls.
pub(crate) struct OutboxFeed(Arc<Shared>);

impl OutboxFeed {
    /// Subscribes. `wake` is called with the lanes that a commit has added to, and with none when
    /// the store stops. It runs inside the commit, so it must be quick.
    pub fn new(store: &Store, wake: impl Fn(Vec<String>) + Send + 'static) -> Result<Self> {
        let worker = store.worker()?;
        // Taking the lock lets a recovery that is due come first.
        worker.lock.acquire()?.writer.check_writable()?;
        match &mut *lock(&worker.shared.relay) {
            Some(_) => return Err(Error::invalid("relay", "the store has one running already")),
            relay => *relay = Some(Box::new(wake)),
        }
        let (feed, mut saved) = (Self(worker.shared.clone()), store.saved_attempts());
        saved.retain(|(lane, receipt, position, ..)| {
            let found =
                feed.0.with_view(|view| lanes::get(view.state, lane, (Seq(*receipt), *position)));
            matches!(found, Ok(Some(effect)) if effect.parked.is_none())
        });
        *lock(&feed.0.attempts) = Some(Attempts::from_saved(saved));
        Ok(feed)
    }

    pub fn attempts<T>(&self, act: impl FnOnce(&mut Attempts) -> T) -> T {
        act(lock(&self.0.attempts).get_or_insert_default())
    }

    /// Saves the attempts if they have changed.
    pub fn save_attempts(&self, store: &Store) -> Result<()> {
        let latest = self.attempts(|it| it.to_saved());
        if latest == store.saved_attempts() {
            return Ok(());
        }
        let value = Encoded::from_value(&latest)?;
        store.write_own(Work::New, &mut |tx| match latest.is_empty() {
            true => Ok(tx.remove(&saved_table(), SAVED_KEY)?),
            false => Ok(tx.put(&saved_table(), SAVED_KEY, &value)?),
        })
    }

    /// How long ago an effect was emitted, by the store's time.
    pub fn age(&self, effect: &Effect) -> Result<Duration> {
        let receipt = self.0.with_view(|view| Log(view.state).get(effect.order.0))?;
        Ok(receipt.map(|it| self.0.now().store.since(it.store_time)).unwrap_or_default())
    }

    /// Fails if the store has been closed or has halted.
    pub fn check_running(&self) -> Result<()> {
        self.0.condition.check_open()
    }

    /// How often the store has opened its file again. A commit that failed may have shown up since.
    pub fn recoveries(&self) -> u64 {
        self.0.recoveries()
    }

    /// Asks for a repair.
    pub fn note_damage(&self) {
        self.0.condition.note_damage();
    }

    pub fn next_lane(&self, cursor: &mut LaneCursor) -> Result<Option<(String, bool)>> {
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
        *lock(&self.0.attempts) = None;
        *lock(&self.0.relay) = None;
    }
}

impl Store {
    /// Recovers from a failure or from damage, if a try is due.
    pub(crate) fn recover_if_due(&self) -> Result<()> {
        self.worker()?.lock.acquire().map(drop)
    }

    /// The clock that the store was opened with.
    #[cfg(feature = "ledger")]
    pub(crate) fn clock_source(&self) -> Result<Arc<dyn crate::time::clock::Clock>> {
        Ok(self.worker()?.shared.clocks.source.clone())
    }
}

//! The outbox on the handle, and the feed through which a [`Relay`](crate::Relay) reads it.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::store::Store;
use crate::codec::Encoded;
use crate::engine::commit::shared::Shared;
use crate::engine::core::Work;
use crate::error::{Error, Result};
use crate::records::outbox::attempts::{Attempts, SAVED_KEY, Saved, saved_table};
use crate::records::outbox::effect::{Effect, EffectId, Order};
use crate::records::outbox::lanes;
use crate::records::outbox::lanes::LaneCursor;
use crate::records::receipts::log::Log;
use crate::state::Seq;
use crate::storage::Scan;
use crate::sync::lock;

impl Store {
    /// As [`Store::effect_count`](crate::Store::effect_count).
    pub fn effect_count(&self) -> Result<u64> {
        lanes::count(&self.snapshot()?.state)
    }

    /// As [`Store::lanes`](crate::Store::lanes).
    pub fn lanes(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::first_effects(self.snapshot()?.state).map(move |effect| effect.map(&annotate)))
    }

    /// As [`Store::effects`](crate::Store::effects).
    pub fn effects(
        &self,
        lane: &str,
    ) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::effects(self.snapshot()?.state, lane.to_owned())
            .map(move |effect| effect.map(&annotate)))
    }

    /// As [`Store::parked_effects`](crate::Store::parked_effects).
    pub fn parked_effects(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        Ok(lanes::parked(self.snapshot()?.state))
    }

    /// As [`Store::effect`](crate::Store::effect).
    pub fn effect(&self, id: EffectId) -> Result<Option<Effect>> {
        Ok(self.find_effects(&[id])?.remove(&id))
    }

    /// As [`effect`](Self::effect) for several ids, in one pass over the outbox.
    pub fn find_effects(&self, ids: &[EffectId]) -> Result<BTreeMap<EffectId, Effect>> {
        let (found, annotate) = (lanes::find(self.snapshot()?.state, ids)?, self.annotator()?);
        Ok(found.into_iter().map(|(id, effect)| (id, annotate(effect))).collect())
    }

    /// As [`Store::confirm_effects`](crate::Store::confirm_effects).
    pub fn confirm_effects(&self, effects: &[Effect]) -> Result<()> {
        self.worker()?.lock.acquire()?.remove_effects(effects)
    }

    /// As [`Store::drop_effect`](crate::Store::drop_effect).
    pub fn drop_effect(&self, effect: &Effect) -> Result<()> {
        self.drop_effects(slice::from_ref(effect))
    }

    pub(super) fn drop_effects(&self, effects: &[Effect]) -> Result<()> {
        self.confirm_effects(effects).map(|()| self.note_withdrawal())
    }

    fn note_withdrawal(&self) {
        self.shared().withdrawals.fetch_add(1, SeqCst);
    }

    /// As [`Store::park_effect`](crate::Store::park_effect).
    pub fn park_effect(&self, effect: &Effect, reason: &str) -> Result<()> {
        self.worker()?.lock.acquire()?.set_parked(slice::from_ref(effect), Some(reason))?;
        self.note_withdrawal();
        Ok(())
    }

    /// As [`Store::retry_effect`](crate::Store::retry_effect).
    pub fn retry_effect(&self, effect: &Effect) -> Result<()> {
        self.worker()?.lock.acquire()?.set_parked(slice::from_ref(effect), None)
    }

    /// Adds its attempts to an effect: those of the running relay, or else the saved ones.
    fn annotator(&self) -> Result<impl Fn(Effect) -> Effect + Send + use<>> {
        let shared = &self.worker()?.shared;
        let is_live = lock(&shared.attempts).is_some();
        let saved =
            Attempts::from_saved(if is_live { Saved::new() } else { self.saved_attempts() });
        // The reference is weak, so that an iterator which outlives the store does not keep it in
        // memory.
        let shared = Arc::downgrade(shared);
        Ok(move |effect| {
            match shared.upgrade().as_ref().map(|shared| lock(&shared.attempts)).as_deref() {
                Some(Some(live)) => live.annotate(effect),
                _ => saved.annotate(effect),
            }
        })
    }

    /// The attempts that a relay last saved. They are only informational, so a failure to read them
    /// counts as none.
    pub(super) fn saved_attempts(&self) -> Saved {
        let row = self.snapshot().and_then(|snapshot| snapshot.get(&saved_table(), SAVED_KEY));
        row.ok().flatten().and_then(|row| row.value.decode().ok()).unwrap_or_default()
    }
}

/// A store's one subscription to its outbox. It reads the latest durable state, and holds no
/// snapshot between its calls.
pub(crate) struct OutboxFeed(Arc<Shared>);

impl OutboxFeed {
    /// Subscribes. `wake` is called with the lanes that a commit has added to, and with none when
    /// the store stops. It runs inside the commit, so it must be quick.
    pub fn new(store: &Store, wake: impl Fn(Vec<String>) + Send + 'static) -> Result<Self> {
        let worker = store.worker()?;
        // Taking the lock runs a recovery first, if one is due.
        worker.lock.acquire()?.writer.check_writable()?;
        match &mut *lock(&worker.shared.relay) {
            Some(_) => return Err(Error::invalid("relay", "the store has one running already")),
            relay => *relay = Some(Box::new(wake)),
        }
        let (feed, mut saved) = (Self(worker.shared.clone()), store.saved_attempts());
        // Drop the saved attempts of effects that have been confirmed or parked since.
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
        let latest = self.attempts(|attempts| attempts.to_saved());
        if latest == store.saved_attempts() {
            return Ok(());
        }
        let value = Encoded::from_value(&latest)?;
        store.write_internal(Work::New, &mut |tx| match latest.is_empty() {
            true => Ok(tx.remove(&saved_table(), SAVED_KEY)?),
            false => Ok(tx.put(&saved_table(), SAVED_KEY, &value)?),
        })
    }

    /// How long ago an effect was emitted, by the store's time.
    pub fn age(&self, effect: &Effect) -> Result<Duration> {
        let receipt = self.0.with_view(|view| Log(view.state).get(effect.order.0))?;
        Ok(receipt.map(|receipt| self.0.now().store.since(receipt.store_time)).unwrap_or_default())
    }

    /// Fails if the store has been closed, has halted or is recovering.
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
        // The subscription goes last, since a new feed can start as soon as it is gone.
        *lock(&self.0.attempts) = None;
        *lock(&self.0.relay) = None;
    }
}

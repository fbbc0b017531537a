//! The store's handle: the outbox. A [`Relay`](crate::Relay) does the delivering.

use std::sync::Arc;

use super::handle::Store;
use crate::outbox::attempts::{Attempts, SAVED_KEY, Saved, saved_table};
use crate::outbox::effect::Effect;
use crate::outbox::lanes;
use crate::sync::lock;
use crate::types::error::Result;

impl Store {
    /// As [`Store::effect_count`](crate::Store::effect_count).
    pub fn effect_count(&self) -> Result<u64> {
        lanes::count(&self.snapshot()?.state)
    }

    /// As [`Store::lanes`](crate::Store::lanes).
    pub fn lanes(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::first_effects(self.snapshot()?.state).map(move |it| it.map(&annotate)))
    }

    /// As [`Store::effects`](crate::Store::effects).
    pub fn effects(
        &self,
        lane: &str,
    ) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::effects(self.snapshot()?.state, lane.to_owned()).map(move |it| it.map(&annotate)))
    }

    /// As [`Store::confirm_effects`](crate::Store::confirm_effects).
    pub fn confirm_effects(&self, effects: &[Effect]) -> Result<()> {
        self.worker()?.lock.acquire()?.confirm_effects(effects)
    }

    /// As [`Store::park_effect`](crate::Store::park_effect).
    pub fn park_effect(&self, effect: &Effect, reason: &str) -> Result<()> {
        self.worker()?.lock.acquire()?.set_parked(effect, Some(reason))
    }

    /// As [`Store::retry_effect`](crate::Store::retry_effect).
    pub fn retry_effect(&self, effect: &Effect) -> Result<()> {
        self.worker()?.lock.acquire()?.set_parked(effect, None)
    }

    /// Adds its attempts to an effect: those of the running relay, or else the saved ones.
    fn annotator(&self) -> Result<impl Fn(Effect) -> Effect + Send + use<>> {
        let shared = &self.worker()?.shared;
        let is_live = lock(&shared.attempts).is_some();
        let saved =
            Attempts::from_saved(if is_live { Saved::new() } else { self.saved_attempts() });
        let shared = Arc::downgrade(shared);
        Ok(move |effect| match shared.upgrade().as_ref().map(|it| lock(&it.attempts)).as_deref() {
            Some(Some(live)) => live.annotate(effect),
            _ => saved.annotate(effect),
        })
    }

    /// They are only for show, so if they cannot be read there are none.
    pub(super) fn saved_attempts(&self) -> Saved {
        let row = self.snapshot().and_then(|snapshot| snapshot.get(&saved_table(), SAVED_KEY));
        row.ok().flatten().and_then(|row| row.value.decode().ok()).unwrap_or_default()
    }
}

//! The store's handle: the outbox. A [`Relay`](crate::Relay) does the delivering.

use std::sync::Arc;

use super::handle::Store;
use crate::outbox::attempts::{Attempts, SAVED, Saved};
use crate::outbox::effect::Effect;
use crate::outbox::lanes;
use crate::sync::lock;
use crate::types::error::Result;

impl Store {
    /// How many effects are in the outbox. It reads none of them.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn effect_count(&self) -> Result<u64> {
        lanes::count(&self.snapshot()?.state)
    }

    /// The first effect of each lane that has any, by the lanes' names, from one snapshot.
    /// Those that a relay has parked are among them. It ends after an error.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), as an item.
    pub fn lanes(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::first_effects(self.snapshot()?.state).map(move |it| it.map(&annotate)))
    }

    /// The effects of one lane, in order, from one snapshot. It ends after an error.
    ///
    /// # Errors
    ///
    /// As [`lanes`](Self::lanes).
    pub fn effects(
        &self,
        lane: &str,
    ) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        let annotate = self.annotator()?;
        Ok(lanes::effects(self.snapshot()?.state, lane.to_owned()).map(move |it| it.map(&annotate)))
    }

    /// Takes effects out of the outbox in one commit, because they were delivered or are given
    /// up. One that is no longer there is passed over. This is allowed even when the
    /// disk budget is used up.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), with nothing changed;
    /// [`OutcomeUnknown`](crate::Error::OutcomeUnknown) if the commit fails.
    pub fn confirm_effects(&self, effects: &[Effect]) -> Result<()> {
        self.worker()?.lock.acquire()?.confirm_effects(effects)
    }

    /// Holds back an effect, and so the rest of its lane. Up to 500 characters of the reason
    /// are kept.
    ///
    /// # Errors
    ///
    /// As [`confirm_effects`](Self::confirm_effects).
    pub fn park_effect(&self, effect: &Effect, reason: &str) -> Result<()> {
        self.worker()?.lock.acquire()?.set_parked(effect, Some(reason))
    }

    /// Lets a parked effect be delivered again.
    ///
    /// # Errors
    ///
    /// As [`confirm_effects`](Self::confirm_effects).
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
        self.snapshot().and_then(|it| it.get(SAVED, 0)).ok().flatten().unwrap_or_default()
    }
}

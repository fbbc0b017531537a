//! Takes effects out of the outbox, and parks them. A full store takes all of this.

use super::writer::Writer;
use crate::format::effect;
use crate::format::link::Pin;
use crate::index::change::Change;
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::types::effect::Effect;
use crate::types::error::Result;

/// A reason may quote a receiver, which can say anything.
const MAX_REASON_CHARS: usize = 500;

impl Writer {
    pub fn confirm_effects(&mut self, effects: &[Effect]) -> Result<()> {
        self.change_effects(effects, |state, effect, change| {
            let seq = Seq(effect.order.0);
            change.edits.remove(Area::Outbox, effect::key(&effect.lane, effect.order));
            change.edits.remove(Area::Pins, effect::pin_key(effect.order));
            if state.is_swept_past(seq) {
                change.edits.put(Area::Pins, Pin::Revisit.encode(seq));
            }
            change.freed_bytes += (effect.body.len() + 2 * effect.lane.len()) as u64;
            if effect.parked.is_some() {
                change.woken_lanes.push(effect.lane);
            }
        })
    }

    /// Parks an effect for `reason`, or without one lets it be delivered again.
    pub fn set_parked(&mut self, effect: &Effect, reason: Option<&str>) -> Result<()> {
        self.change_effects(std::slice::from_ref(effect), |_, mut effect, change| {
            effect.parked = reason.map(|reason| reason.chars().take(MAX_REASON_CHARS).collect());
            change.edits.put(Area::Outbox, effect::encode(&effect));
            change.woken_lanes.extend(reason.is_none().then_some(effect.lane));
        })
    }

    /// Commits `edit` for each of `effects` that is still in this store's outbox.
    fn change_effects(
        &mut self,
        effects: &[Effect],
        edit: impl Fn(&State, Effect, &mut Change),
    ) -> Result<()> {
        self.check_writable()?;
        self.commit();
        let (state, mut change) = (self.shared.state()?, Change::default());
        for effect in effects {
            let stored = state.effect(&effect.lane, effect.order)?;
            if let Some(stored) = stored.filter(|stored| stored.id == effect.id) {
                edit(&state, stored, &mut change);
            }
        }
        drop(state);
        if change.edits.is_empty() { Ok(()) } else { self.publish_upkeep(change) }
    }
}

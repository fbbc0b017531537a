//! Takes effects out of the outbox, and parks them. A full store takes all of this.

use super::commit::Commit;
use super::writer::Writer;
use crate::outbox::effect::Effect;
use crate::outbox::lanes;
use crate::state::durable::State;
use crate::types::error::Result;

impl Writer {
    pub fn confirm_effects(&mut self, effects: &[Effect]) -> Result<()> {
        self.change_effects(effects, |state, effect, change| {
            crate::outbox::edits::remove(state, &effect, &mut change.change);
            if effect.parked.is_some() {
                change.woken_lanes.push(effect.lane);
            }
        })
    }

    /// Parks an effect for `reason`, or without one lets it be delivered again.
    pub fn set_parked(&mut self, effect: &Effect, reason: Option<&str>) -> Result<()> {
        self.change_effects(std::slice::from_ref(effect), |_, mut effect, change| {
            crate::outbox::edits::set_parked(&mut effect, reason, &mut change.change.edits);
            change.woken_lanes.extend(reason.is_none().then_some(effect.lane));
        })
    }

    /// Commits `edit` for each of `effects` that is still in this store's outbox.
    fn change_effects(
        &mut self,
        effects: &[Effect],
        edit: impl Fn(&State, Effect, &mut Commit),
    ) -> Result<()> {
        self.check_writable()?;
        self.commit();
        let (state, mut change) = (self.shared.state()?, Commit::default());
        for effect in effects {
            let stored = lanes::get(&state, &effect.lane, effect.order)?;
            if let Some(stored) = stored.filter(|stored| stored.id == effect.id) {
                edit(&state, stored, &mut change);
            }
        }
        drop(state);
        if change.change.edits.is_empty() { Ok(()) } else { self.publish_upkeep(change) }
    }
}

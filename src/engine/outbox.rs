//! Takes effects out of the outbox, and parks them. All of this is allowed when the disk budget is
//! used up.

use super::Engine;
use crate::commit::plan::Plan;
use crate::outbox::effect::Effect;
use crate::outbox::lanes;
use crate::state::durable::State;
use crate::sync::lock;
use crate::types::error::{Error, Result};

impl Engine {
    pub fn confirm_effects(&mut self, effects: &[Effect]) -> Result<()> {
        let shared = self.writer.shared.clone();
        self.change_effects(effects, |state, effect, plan| {
            crate::outbox::edits::remove(state, &effect, &mut plan.edits);
            let had_failed =
                lock(&shared.attempts).as_mut().is_some_and(|it| it.forget_effect(&effect));
            if had_failed || effect.parked.is_some() {
                plan.woken_lanes.push(effect.lane);
            }
        })
    }

    /// Parks an effect for `reason`, or without one lets it be delivered again.
    pub fn set_parked(&mut self, effect: &Effect, reason: Option<&str>) -> Result<()> {
        if effect.is_lost && reason.is_none() {
            return Err(Error::damaged("the effect has lost its body, and can only be dropped"));
        }
        self.change_effects(std::slice::from_ref(effect), |_, mut effect, plan| {
            if effect.is_lost {
                return;
            }
            crate::outbox::edits::set_parked(&mut effect, reason, &mut plan.edits);
            plan.woken_lanes.extend(reason.is_none().then_some(effect.lane));
        })
    }

    /// Commits `edit` for each of `effects` that is still in this store's outbox.
    fn change_effects(
        &mut self,
        effects: &[Effect],
        edit: impl Fn(&State, Effect, &mut Plan),
    ) -> Result<()> {
        let mut writer = self.writer.flush();
        writer.check_writable()?;
        let (state, mut plan) = (writer.shared.state()?, Plan::default());
        for effect in effects {
            let stored = lanes::get(&state, &effect.lane, effect.order)?;
            if let Some(stored) = stored.filter(|stored| stored.id == effect.id) {
                edit(&state, stored, &mut plan);
            }
        }
        drop(state);
        if plan.edits.is_empty() { Ok(()) } else { writer.publish(plan) }
    }
}

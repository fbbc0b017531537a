//! Small changes that are commits of their own: vouching for the date, lifting dates, confirming or
//! parking effects, accepting losses, and recording what an operator has asked for.
//! They are allowed even when the disk budget is used up.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::commit::group::{Plan, Purpose};
use super::core::Engine;
use crate::clock::{DateDoubt, Timestamp};
use crate::error::{Error, Result};
use crate::model::{Loss, LostRows};
use crate::records::changes;
use crate::records::changes::record::Change;
use crate::records::outbox::effect::Effect;
use crate::records::outbox::lanes::{self, EffectCursor};
use crate::state::{Losses, State};
use crate::sync::lock;

impl Engine {
    pub fn vouch_for_date(&mut self) -> Result<()> {
        let mut writer = self.writer.flush();
        writer.check_writable()?;
        writer.shared.clocks.with_keeper(|keeper, report| match report.doubt {
            Some(DateDoubt::NotSet) => {
                Err(Error::invalid("date", "the wall clock reads before 2020"))
            }
            _ => {
                keeper.vouch();
                Ok(())
            }
        })?;
        // Any write of the manifest saves the clocks' state, which is all that has changed.
        writer.update_manifest(|_| {})
    }

    pub fn lift_dates(&mut self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        let mut writer = self.writer.flush();
        writer.check_writable()?;
        let dates = writer.shared.clocks.with_keeper(|keeper, report| {
            // Only future dates may be lifted. With a slow clock, past dates would look like future
            // ones, so the date must have been vouched for.
            if !report.is_vouched {
                return Err(Error::invalid("date", "vouch for it before lifting any"));
            }
            let dates = report.wall.max(*dates.start())..=*dates.end();
            keeper.lift(&dates);
            Ok(dates)
        })?;
        writer.lift_horizon(&dates)
    }

    /// Lets the rows in a range that damage has taken read as absent.
    pub fn clear_lost_rows(&mut self, rows: &LostRows) -> Result<()> {
        let (mut writer, mut plan) = (self.writer.flush(), Plan::default());
        let (mut losses, cleared) = (Losses::clone(&writer.shared.state()?.losses), rows.to_span());
        losses.rows.retain(|span| !cleared.covers(span));
        losses.add_edits(&mut plan.edits);
        writer.commit(plan)
    }

    /// Lets lost rows read as absent and untraced ids run, and drops the effects that have no bodies.
    /// It returns the loss and the number of those effects.
    pub fn accept_loss(&mut self) -> Result<(Option<Loss>, u64)> {
        let (mut writer, mut plan) = (self.writer.flush(), Plan::default());
        writer.check_writable()?;
        let state = writer.shared.state()?;
        let (mut losses, loss) = (Losses::clone(&state.losses), state.losses.unaccepted());
        if loss.is_some() {
            losses.rows.clear();
            losses.untraced_ids.iter_mut().for_each(|doubt| doubt.is_accepted = true);
            losses.add_edits(&mut plan.edits);
        }
        for effect in EffectCursor::default().matching(state.clone(), Effect::is_lost) {
            let effect = effect?;
            crate::records::outbox::edits::remove(&state, &effect, &mut plan.edits);
            plan.parked -= i64::from(effect.parked.is_some());
        }
        drop(state);
        let accepted = (loss, plan.parked.unsigned_abs());
        if plan.edits.is_empty() { Ok(accepted) } else { writer.commit(plan).map(|()| accepted) }
    }

    pub fn record_change(&mut self, change: &Change) -> Result<()> {
        let mut plan = Plan::default();
        changes::record::add_edits(change, &mut plan.edits);
        self.writer.flush().commit(plan)
    }

    pub fn remove_effects(&mut self, effects: &[Effect]) -> Result<()> {
        let shared = self.writer.shared.clone();
        self.change_effects(effects, |state, effect, plan| {
            plan.purpose = Purpose::Routine;
            crate::records::outbox::edits::remove(state, &effect, &mut plan.edits);
            plan.parked -= i64::from(effect.parked.is_some());
            let had_failed = lock(&shared.attempts)
                .as_mut()
                .is_some_and(|attempts| attempts.forget_effect(&effect));
            // This effect was holding up its lane, so the relay must look at the lane again.
            if had_failed || effect.parked.is_some() {
                plan.woken_lanes.push(effect.lane);
            }
        })
    }

    /// Parks effects for `reason`, or without one lets them be delivered again.
    pub fn set_parked(&mut self, effects: &[Effect], reason: Option<&str>) -> Result<()> {
        effects.iter().filter(|_| reason.is_none()).try_for_each(Effect::check_can_be_retried)?;
        self.change_effects(effects, |_, mut effect, plan| {
            // This is the stored effect, which may have lost its body since the caller read it.
            if effect.is_lost {
                return;
            }
            plan.parked += i64::from(reason.is_some()) - i64::from(effect.parked.is_some());
            crate::records::outbox::edits::set_parked(&mut effect, reason, &mut plan.edits);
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
        let mut seen = HashSet::new();
        for effect in effects.iter().filter(|effect| seen.insert((effect.id, effect.order))) {
            let stored = lanes::get(&state, &effect.lane, effect.order)?;
            // An effect from another store, or from before a restore, may name a position that a
            // different effect has here.
            if let Some(stored) = stored.filter(|stored| stored.id == effect.id) {
                edit(&state, stored, &mut plan);
            }
        }
        drop(state);
        if plan.edits.is_empty() { Ok(()) } else { writer.commit(plan) }
    }
}

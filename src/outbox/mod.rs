//! The outbox: effects that were committed with their receipts and wait to be delivered.

pub(crate) mod attempts;
pub(crate) mod edits;
pub(crate) mod effect;
#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod lanes;
mod record;
pub(crate) mod repair;

use crate::kind::Kind;
use crate::kind::repairing::Repairing;
use crate::kind::stats::Stats;
use crate::kind::verification::Verification;
use crate::receipts::log::Log;
use crate::receipts::pins::Pin;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::time::now::Now;
use crate::types::error::Result;
use crate::types::receipt::Receipt;

pub(crate) struct OutboxRecords;

impl Kind for OutboxRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        let scanned = state
            .read(Area::Pins)
            .each(Pin::Effect.keys(), |key, value| found.note(check_pin(state, key, value)));
        found.note(scanned)?;
        found
            .check_area(state, Area::Outbox, |key, value| check_effect(state, key, value))
            .map(drop)
    }

    fn repair(&self, repair: &mut Repairing<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn measure(&self, state: &State, _: Now, stats: &mut Stats) -> Result<()> {
        state.each_record(Area::Outbox, |key, value| {
            let effect = record::decode(&state.header, key, value)?;
            stats.parked_effects += u64::from(effect.parked.is_some());
            stats.effects.add(1, (key.len() + value.len()) as u64);
            Ok(())
        })
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::kind::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}

fn check_pin(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let (lane, order) = record::decode_pin(key, value)?;
    Log::ensure(lanes::get(state, lane, order)?.is_some(), order.0, "has lost an effect")
}

fn check_effect(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let effect = record::decode(&state.header, key, value)?;
    let (seq, (pin_key, pin)) = (effect.order.0, record::encode_pin(&effect));
    let is_its_receipt = |it: Receipt| *it.id() == effect.operation && it.revision().is_some();
    let agrees = state.read(Area::Pins).get(&pin_key, |value| Ok(value == pin))? == Some(true)
        && (Log(state).has(seq)? || crate::receipts::may_have_vanished(state)?)
        && Log(state).get(seq)?.is_none_or(is_its_receipt);
    Log::ensure(agrees, seq, "does not agree with its effect")
}

//! The outbox: effects that were committed with their receipts and wait to be delivered.

pub(crate) mod attempts;
pub(crate) mod edits;
pub(crate) mod effect;
#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod lanes;
mod record;
pub(crate) mod repair;

use super::kind::{RecordKind, Verification};
use super::receipts::log::Log;
use super::receipts::pins::Pin;
use super::repair::RepairContext;
use crate::clock::Now;
use crate::error::Result;
use crate::model::{Receipt, Stats};
use crate::state::State;
use crate::storage::TableId;

pub(crate) struct OutboxRecords;

impl RecordKind for OutboxRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        // Check both ways: every pin has its effect, and every effect has its pin and its receipt.
        let scanned = state
            .read(TableId::Pins)
            .each(Pin::Effect.keys(), |key, value| found.note(check_pin(state, key, value)));
        found.note(scanned)?;
        found
            .check_table(state, TableId::Outbox, |key, value| check_effect(state, key, value))
            .map(drop)
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn measure(&self, state: &State, _: Now, stats: &mut Stats) -> Result<()> {
        state.each_record(TableId::Outbox, |key, value| {
            let effect = record::decode(&state.header, key, value)?;
            stats.parked_effects += u64::from(effect.parked.is_some());
            stats.effects.add(1, (key.len() + value.len()) as u64);
            Ok(())
        })
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::records::lines::LineWriter<'_>) -> Result<()> {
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
    let is_its_receipt = |receipt: Receipt| *receipt.id() == effect.operation;
    // After a repair the receipt may be lost, or gone without a placeholder. Only a receipt that
    // can be read is compared with the effect. One that is lost itself may not know its operation.
    let agrees = state.read(TableId::Pins).get(&pin_key, |value| Ok(value == pin))? == Some(true)
        && (effect.is_lost
            || Log(state).has(seq)?
            || crate::records::receipts::may_have_vanished(state, &effect.operation)?)
        && Log(state).get(seq)?.is_none_or(is_its_receipt);
    Log::ensure(agrees, seq, "does not agree with its effect")
}

//! Repairs the outbox. An effect and its pin are in different tables, so each can show the loss of
//! the other.

use super::effect::{Effect, EffectId, Order};
use super::{lanes, record};
use crate::error::Result;
use crate::model::{LostEffect, OperationId};
use crate::records::receipts::log::Log;
use crate::records::receipts::pins::Pin;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::Header;
use crate::storage::{ALL, TableId};

const REASON: &str = "damage has taken its body";

pub(super) fn run(repair: &mut RepairContext<'_>) -> Result<()> {
    let header = repair.state.header;
    repair.remove_damaged(TableId::Outbox, |key, value| {
        record::decode(&header, key, value).map(drop)
    })?;
    // An effect may be gone together with its pin, and then nothing can name it.
    if [TableId::Outbox, TableId::Pins].iter().all(|&table| repair.gaps_in(table).next().is_some())
    {
        repair.start_epoch()?;
    }
    let state = repair.state.clone();
    // A pin without its effect means that the effect is lost.
    state.read(TableId::Pins).each(Pin::Effect.keys(), |key, value| {
        let Some((lane, order)) = unless_damaged(record::decode_pin(key, value))? else {
            repair.edits.remove(TableId::Pins, key.to_vec());
            return Ok(());
        };
        match lanes::get(&state, lane, order)? {
            // A salvage also removes the placeholders that earlier repairs have left.
            Some(effect) if !(effect.is_lost && repair.is_salvage) => Ok(()),
            _ => settle_lost_effect(repair, lane, order),
        }
    })?;
    // An effect has all that its pin holds, so a lost or wrong pin is simply written again.
    state.read(TableId::Outbox).each(ALL, |key, value| {
        let effect = record::decode(&header, key, value)?;
        let (pin_key, pin) = record::encode_pin(&effect);
        if state.read(TableId::Pins).get(&pin_key, |stored| Ok(stored == pin))? != Some(true) {
            repair.edits.put(TableId::Pins, (pin_key, pin));
        }
        repair.commit_if_large()
    })?;
    repair.commit()
}

/// Reports a lost effect, and parks a placeholder for it until the loss is accepted. A salvage
/// accepts it, and removes the placeholder.
fn settle_lost_effect(repair: &mut RepairContext<'_>, lane: &str, order: Order) -> Result<()> {
    let receipt = Log(&repair.state).get(order.0)?;
    let operation = receipt.as_ref().map(|receipt| receipt.id().clone());
    repair
        .report
        .lost_effects
        .push(LostEffect { lane: lane.to_owned(), operation: operation.clone() });
    if repair.is_salvage {
        repair.edits.remove(TableId::Outbox, record::key(lane, order));
        repair.edits.remove(TableId::Pins, record::pin_key(order));
        return Ok(());
    }
    // If the receipt is lost too, the placeholder is named after its position.
    let operation =
        operation.map_or_else(|| OperationId::new("unknown", order.0.to_string()), Ok)?;
    let effect = Effect {
        id: EffectId::implied(&repair.state.header.store_id, &operation, order.1),
        lane: lane.to_owned(),
        order,
        operation,
        recorded_at: receipt.map_or(repair.now.wall, |receipt| receipt.recorded_at),
        body: Vec::new(),
        parked: Some(REASON.to_owned()),
        is_lost: true,
        failures: None,
    };
    repair.edits.put(TableId::Outbox, record::encode(&effect));
    Ok(())
}

/// Names an effect of a commit that could not be replayed.
pub(crate) fn name(header: &Header, key: &[u8], value: &[u8]) -> Option<LostEffect> {
    record::decode(header, key, value)
        .ok()
        .map(|effect| LostEffect { lane: effect.lane, operation: Some(effect.operation) })
}

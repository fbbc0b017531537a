//! Adds effects to the outbox, parks them and removes them.

use super::effect::Effect;
use super::record;
use crate::records::receipts::pins;
use crate::state::State;
use crate::storage::{Edits, TableId};

/// A reason may quote a receiver, which can say anything.
const MAX_REASON_CHARS: usize = 500;

/// Adds an effect, and pins its receipt.
pub(crate) fn add(effect: &Effect, edits: &mut Edits) {
    edits.put(TableId::Outbox, record::encode(effect));
    edits.put(TableId::Pins, record::encode_pin(effect));
}

/// Removes an effect and its pin.
pub(crate) fn remove(state: &State, effect: &Effect, edits: &mut Edits) {
    edits.remove(TableId::Outbox, record::key(&effect.lane, effect.order));
    pins::unpin(state, effect.order.0, record::pin_key(effect.order), edits);
    // The lane's name is stored twice: in the effect's key and in its pin.
    edits.freed_bytes += (effect.body.len() + 2 * effect.lane.len()) as u64;
}

/// Parks an effect for `reason`, or without one lets it be delivered again.
pub(crate) fn set_parked(effect: &mut Effect, reason: Option<&str>, edits: &mut Edits) {
    effect.parked = reason.map(|reason| reason.chars().take(MAX_REASON_CHARS).collect());
    edits.put(TableId::Outbox, record::encode(effect));
}

//! Effects in an export.

use serde::{Deserialize, Serialize};

use super::effect::{Effect, EffectId};
use super::{edits, record};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::OperationId;
use crate::records::lines::{Base64, Hex, Import, LineWriter};
use crate::records::receipts::log::Log;
use crate::state::{Seq, State};
use crate::storage::TableId;

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    state.each_record(TableId::Outbox, |key, value| {
        let effect = record::decode(&state.header, key, value)?;
        // A lost receipt is exported as a tombstone, and an import refuses an effect that has no receipt.
        if Log(state).get(effect.order.0)?.is_none() {
            return Err(Error::damaged(
                "an effect has lost its receipt, which an export cannot tell; take a backup",
            ));
        }
        out.write("effect", &EffectLine::from(effect))
    })
}

/// An effect as a line of an export.
#[derive(Serialize, Deserialize)]
pub(crate) struct EffectLine {
    /// Older releases left it out.
    id: Option<Hex<16>>,
    lane: String,
    receipt_position: u64,
    position: u32,
    scope: String,
    key: String,
    recorded_at: i64,
    body: Base64,
    parked: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lost: bool,
}

impl From<Effect> for EffectLine {
    fn from(effect: Effect) -> Self {
        Self {
            id: Some(Hex(effect.id.to_bytes())),
            lane: effect.lane,
            receipt_position: effect.order.0.0,
            position: effect.order.1,
            scope: effect.operation.scope().to_owned(),
            key: effect.operation.key().to_owned(),
            recorded_at: effect.recorded_at.unix_millis(),
            body: Base64(effect.body),
            parked: effect.parked,
            lost: effect.is_lost,
        }
    }
}

impl EffectLine {
    pub fn import(self, import: &mut Import) -> Result<()> {
        let operation = OperationId::new(self.scope, self.key)?;
        let effect = Effect {
            id: match self.id {
                Some(Hex(id)) => EffectId::from_bytes(id),
                None => EffectId::implied(&import.header.store_id, &operation, self.position),
            },
            lane: self.lane,
            order: (Seq(self.receipt_position), self.position),
            operation,
            recorded_at: Timestamp::from_unix_millis(self.recorded_at),
            body: self.body.0,
            parked: self.parked,
            is_lost: self.lost,
            failures: None,
        };
        edits::add(&effect, &mut import.edits);
        Ok(())
    }
}

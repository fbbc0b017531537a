//! The lines of effects and of claims.

use serde::{Deserialize, Serialize};

use super::bytes::{Base64, Hex};
use crate::state::header::Header;
use crate::time::timestamp::Timestamp;
use crate::types::claim::{Claim, FencingToken, LeaseState};
use crate::types::effect::{Effect, EffectId};
use crate::types::encoded::Encoded;
use crate::types::error::Result;
use crate::types::id::{Issue, OperationId};
use crate::types::receipt::{Epoch, Fingerprint};

#[derive(Serialize, Deserialize)]
pub(super) struct EffectLine {
    lane: String,
    receipt_position: u64,
    position: u32,
    scope: String,
    key: String,
    recorded_at: i64,
    body: Base64,
    parked: Option<String>,
}

impl From<Effect> for EffectLine {
    fn from(effect: Effect) -> Self {
        Self {
            lane: effect.lane,
            receipt_position: effect.order.0,
            position: effect.order.1,
            scope: effect.operation.scope().to_owned(),
            key: effect.operation.key().to_owned(),
            recorded_at: effect.recorded_at.unix_millis(),
            body: Base64(effect.body),
            parked: effect.parked,
        }
    }
}

impl EffectLine {
    pub fn into_effect(self, header: &Header) -> Result<Effect> {
        let operation = OperationId::new(self.scope, self.key)?;
        Ok(Effect {
            id: EffectId::derive(&header.store_id, &operation, self.position),
            lane: self.lane,
            order: (self.receipt_position, self.position),
            operation,
            recorded_at: Timestamp::from_unix_millis(self.recorded_at),
            body: self.body.0,
            parked: self.parked,
        })
    }
}

/// It has no lease, since no holder survives an import.
#[derive(Serialize, Deserialize)]
pub(super) struct ClaimLine {
    scope: String,
    key: String,
    issued_at: Option<i64>,
    dated: bool,
    kind: String,
    payload_version: u32,
    fingerprint: Hex<32>,
    resolves: Option<String>,
    corrects: Option<String>,
    result_version: u32,
    detail: Option<Base64>,
    epoch: Hex<8>,
    token: u64,
    begun_at: i64,
    rerun: bool,
}

impl From<Claim> for ClaimLine {
    fn from(claim: Claim) -> Self {
        Self {
            scope: claim.id.scope().to_owned(),
            key: claim.id.key().to_owned(),
            issued_at: claim.issue.time().map(Timestamp::unix_millis),
            dated: matches!(claim.issue, Issue::Dated(_)),
            kind: claim.kind,
            payload_version: claim.payload_version,
            fingerprint: Hex(claim.fingerprint.0),
            resolves: claim.resolves,
            corrects: claim.corrects,
            result_version: claim.result_version,
            detail: claim.detail.map(|detail| Base64(detail.0.into_vec())),
            epoch: Hex(claim.token.epoch.0),
            token: claim.token.number,
            begun_at: claim.begun_at.unix_millis(),
            rerun: claim.is_rerun,
        }
    }
}

impl ClaimLine {
    pub fn into_claim(self) -> Result<Claim> {
        Ok(Claim {
            id: OperationId::new(self.scope, self.key)?,
            issue: Issue::new(self.issued_at.map(Timestamp::from_unix_millis), self.dated),
            kind: self.kind,
            payload_version: self.payload_version,
            fingerprint: Fingerprint(self.fingerprint.0),
            resolves: self.resolves,
            corrects: self.corrects,
            result_version: self.result_version,
            detail: self.detail.map(|detail| Encoded(detail.0.into())),
            token: FencingToken { epoch: Epoch(self.epoch.0), number: self.token },
            begun_at: Timestamp::from_unix_millis(self.begun_at),
            lease: LeaseState::Lapsed,
            is_rerun: self.rerun,
        })
    }
}

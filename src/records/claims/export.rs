//! Claims in an export.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, FencingToken, LeaseState};
use super::record;
use crate::clock::Timestamp;
use crate::codec::Encoded;
use crate::error::Result;
use crate::model::Epoch;
use crate::records::lines::{Base64, Hex, Import, LineWriter};
use crate::records::receipts::export::line::IntentLine;
use crate::state::State;
use crate::storage::TableId;

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    // A released claim is left out. An import counts as a restore, so its id is in doubt again.
    state.each_record(TableId::Claims, |key, value| match record::decode(key, value)? {
        (_, claim) if claim.is_open() => out.write("claim", &ClaimLine::from(claim)),
        _ => Ok(()),
    })
}

/// A claim as a line of an export. It has no lease, since no holder survives an import.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClaimLine {
    #[serde(flatten)]
    intent: IntentLine<false>,
    result_version: u32,
    detail: Option<Base64>,
    epoch: Hex<8>,
    token: u64,
    begun_at: i64,
    rerun: bool,
    #[serde(default)]
    reserved: bool,
}

impl From<Claim> for ClaimLine {
    fn from(claim: Claim) -> Self {
        Self {
            intent: claim.intent.into(),
            result_version: claim.result_version,
            detail: claim.detail.map(|detail| Base64(detail.0.into_vec())),
            epoch: Hex(claim.token.epoch.0),
            token: claim.token.number,
            begun_at: claim.begun_at.unix_millis(),
            rerun: claim.is_rerun,
            reserved: claim.has_reserved,
        }
    }
}

impl ClaimLine {
    pub fn import(self, import: &mut Import) -> Result<()> {
        let claim = Claim {
            intent: self.intent.into_intent()?,
            result_version: self.result_version,
            detail: self.detail.map(|detail| Encoded(detail.0.into())),
            token: FencingToken { epoch: Epoch(self.epoch.0), number: self.token },
            begun_at: Timestamp::from_unix_millis(self.begun_at),
            lease: LeaseState::Lapsed,
            is_rerun: self.rerun,
            has_reserved: self.reserved,
        };
        let Import { header, edits, .. } = import;
        // The hash is not exported, since the header's salt and the id give it again.
        record::add_edits(header.hash(claim.id()), Some(&claim), edits);
        Ok(())
    }
}

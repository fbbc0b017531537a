//! Claims in an export.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, FencingToken, LeaseState};
use super::record;
use crate::kind::bytes::{Base64, Hex};
use crate::kind::import::Import;
use crate::kind::lines::LineWriter;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::time::timestamp::Timestamp;
use crate::types::encoded::Encoded;
use crate::types::error::Result;
use crate::types::id::{Issue, OperationId};
use crate::types::receipt::{Epoch, Fingerprint};

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    state.each_record(Area::Claims, |key, value| match record::decode(key, value)? {
        (_, claim) if claim.is_open() => out.write("claim", &ClaimLine::from(claim)),
        _ => Ok(()),
    })
}

/// It has no lease, since no holder survives an import.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClaimLine {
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
    pub fn import(self, import: &mut Import) -> Result<()> {
        let claim = Claim {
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
        };
        import.edits.put(Area::Claims, record::encode(import.header.hash(claim.id()), &claim));
        Ok(())
    }
}

//! A claim, under the hash of its id.

use std::ops::Bound;

use bincode::{BorrowDecode, Encode};

use super::claim::{Claim, FencingToken, LeaseState};
use crate::receipts::record::StoredIssue;
use crate::state::durable::State;
use crate::state::id_hash::IdHash;
use crate::storage::area::{Area, Record};
use crate::storage::frame::{self, LARGE};
use crate::storage::tables::End;
use crate::time::timestamp::Timestamp;
use crate::types::encoded::Encoded;
use crate::types::error::{Result, until_error};
use crate::types::id::OperationId;
use crate::types::receipt::{Epoch, Fingerprint};

#[derive(Encode, BorrowDecode)]
struct Stored<'a> {
    scope: &'a str,
    key: &'a str,
    issue: StoredIssue,
    kind: &'a str,
    payload_version: u32,
    fingerprint: [u8; 32],
    resolves: Option<&'a str>,
    corrects: Option<&'a str>,
    result_version: u32,
    detail: Option<&'a [u8]>,
    token: ([u8; 8], u64),
    begun_at: i64,
    lease: LeaseState,
    is_rerun: bool,
}

pub(crate) fn encode(hash: IdHash, claim: &Claim) -> Record {
    let stored = Stored {
        scope: claim.id.scope(),
        key: claim.id.key(),
        issue: claim.issue.into(),
        kind: &claim.kind,
        payload_version: claim.payload_version,
        fingerprint: claim.fingerprint.0,
        resolves: claim.resolves.as_deref(),
        corrects: claim.corrects.as_deref(),
        result_version: claim.result_version,
        detail: claim.detail.as_ref().map(Encoded::as_bytes),
        token: (claim.token.epoch.0, claim.token.number),
        begun_at: claim.begun_at.unix_millis(),
        lease: claim.lease,
        is_rerun: claim.is_rerun,
    };
    (hash.0.to_vec(), frame::seal_encoded(Area::Claims, &hash.0, 160, &stored))
}

pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<(IdHash, Claim)> {
    let stored: Stored<'_> = frame::open_decoded::<_, LARGE>(Area::Claims, key, value)?;
    let (Ok(hash), Ok(id)) = (key.try_into(), OperationId::new(stored.scope, stored.key)) else {
        return Err(frame::malformed(Area::Claims, key));
    };
    let claim = Claim {
        id,
        issue: stored.issue.into(),
        kind: stored.kind.to_owned(),
        payload_version: stored.payload_version,
        fingerprint: Fingerprint(stored.fingerprint),
        resolves: stored.resolves.map(str::to_owned),
        corrects: stored.corrects.map(str::to_owned),
        result_version: stored.result_version,
        detail: stored.detail.map(|detail| Encoded(detail.into())),
        token: FencingToken { epoch: Epoch(stored.token.0), number: stored.token.1 },
        begun_at: Timestamp::from_unix_millis(stored.begun_at),
        lease: stored.lease,
        is_rerun: stored.is_rerun,
    };
    Ok((IdHash(hash), claim))
}

/// Every record of a claim, open or not.
pub(crate) fn all(state: State) -> impl Iterator<Item = Result<Claim>> {
    let mut from = Bound::Unbounded;
    until_error(move || {
        let keys = (from.as_ref(), Bound::Unbounded);
        let Some((key, value)) = state.read(Area::Claims).end::<Vec<u8>>(keys, End::First)? else {
            return Ok(None);
        };
        let (_, claim) = decode(&key, &value)?;
        from = Bound::Excluded(key);
        Ok(Some(claim))
    })
}

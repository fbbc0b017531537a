//! The stored form of a claim and of its copy, each under the hash of its id.

use std::ops::Bound;

use bincode::{BorrowDecode, Encode};

use super::claim::{Claim, FencingToken, LeaseState};
use crate::clock::Timestamp;
use crate::codec::Encoded;
use crate::error::{Result, until_error};
use crate::model::Epoch;
use crate::records::receipts::record::IntentRef;
use crate::state::{IdHash, State};
use crate::storage::{Edits, End, Record, TableId, frame};

/// The fields that every claim's record has, in their stored order.
#[derive(Encode, BorrowDecode)]
struct Stored<'a> {
    intent: IntentRef<'a>,
    result_version: u32,
    detail: Option<&'a [u8]>,
    token: ([u8; 8], u64),
    begun_at: i64,
    lease: LeaseState,
    is_rerun: bool,
}

/// The fields that follow [`Stored`], and are left out if both have their defaults.
#[derive(Default, PartialEq, Encode, BorrowDecode)]
struct Extension<'a> {
    has_reserved: bool,
    outline: Option<&'a [u8]>,
}

/// Writes or removes a claim. A copy without its detail goes into another table, so that one
/// damaged page cannot take every trace of the claim.
pub(crate) fn add_edits(hash: IdHash, claim: Option<&Claim>, edits: &mut Edits) {
    for table in [TableId::Claims, TableId::ClaimCopies] {
        match claim {
            Some(claim) => edits.put(table, encode(table, hash, claim)),
            None => edits.remove(table, hash.0.to_vec()),
        }
    }
}

/// The record for `Claims`, or the shorter one for `ClaimCopies`.
pub(crate) fn encode(table: TableId, hash: IdHash, claim: &Claim) -> Record {
    let stored = Stored {
        intent: (&claim.intent).into(),
        result_version: claim.result_version,
        detail: claim.detail.as_ref().filter(|_| table == TableId::Claims).map(Encoded::as_bytes),
        token: (claim.token.epoch.0, claim.token.number),
        begun_at: claim.begun_at.unix_millis(),
        lease: claim.lease,
        is_rerun: claim.is_rerun,
    };
    let outline = claim.intent.outline.as_ref().filter(|_| table == TableId::Claims);
    let extension =
        Extension { has_reserved: claim.has_reserved, outline: outline.map(|outline| &*outline.0) };
    let value = match extension == Extension::default() {
        true => frame::seal_encoded(table, &hash.0, 160, &stored),
        false => frame::seal_encoded(table, &hash.0, 160, &(stored, extension)),
    };
    (hash.0.to_vec(), value)
}

pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<(IdHash, Claim)> {
    decode_in(TableId::Claims, key, value)
}

pub(super) fn decode_in(table: TableId, key: &[u8], value: &[u8]) -> Result<(IdHash, Claim)> {
    let (stored, extension) = frame::open_extended::<Stored<'_>, Extension<'_>>(table, key, value)?;
    let Extension { has_reserved, outline } = extension.unwrap_or_default();
    let (Ok(hash), Some(intent)) = (key.try_into(), stored.intent.to_intent(outline)) else {
        return Err(frame::malformed(table, key));
    };
    let claim = Claim {
        intent,
        result_version: stored.result_version,
        detail: stored.detail.map(|detail| Encoded(detail.into())),
        token: FencingToken { epoch: Epoch(stored.token.0), number: stored.token.1 },
        begun_at: Timestamp::from_unix_millis(stored.begun_at),
        lease: stored.lease,
        is_rerun: stored.is_rerun,
        has_reserved,
    };
    Ok((IdHash(hash), claim))
}

pub(crate) fn get(state: &State, hash: IdHash) -> Result<Option<Claim>> {
    state.read(TableId::Claims).get(&hash.0, |value| Ok(decode(&hash.0, value)?.1))
}

/// Every record of a claim, open or not.
pub(crate) fn all(state: State) -> impl Iterator<Item = Result<Claim>> {
    after(state, None)
}

/// The records of claims in the order of their hashes, from the one that follows `hash`.
pub(crate) fn after(state: State, hash: Option<IdHash>) -> impl Iterator<Item = Result<Claim>> {
    let mut from = hash.map_or(Bound::Unbounded, |hash| Bound::Excluded(hash.0.to_vec()));
    until_error(move || {
        let keys = (from.as_ref(), Bound::Unbounded);
        let Some((key, value)) = state.read(TableId::Claims).end::<Vec<u8>>(keys, End::First)?
        else {
            return Ok(None);
        };
        let (_, claim) = decode(&key, &value)?;
        from = Bound::Excluded(key);
        Ok(Some(claim))
    })
}

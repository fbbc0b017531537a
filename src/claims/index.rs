//! Knows which ids have the record of a claim, so that a lost record cannot pass for "not seen".

use std::collections::{HashMap, HashSet};

use super::claim::Claim;
use super::record;
use crate::state::change::Change;
use crate::state::durable::State;
use crate::state::id_hash::{IdHash, Prehashed};
use crate::storage::area::Area;
use crate::types::error::Result;
use crate::types::format::Format;

/// About what the record of a claim takes without its detail.
pub(crate) const USUAL_CLAIM_BYTES: usize = 160;

/// Records of claims that are not committed yet, where `None` removes one.
pub(crate) type ClaimWrites = HashMap<IdHash, Option<Claim>, Prehashed>;

pub(crate) struct ClaimIndex(HashSet<IdHash, Prehashed>);

impl ClaimIndex {
    pub fn load(state: &State) -> Result<Self> {
        let mut hashes = HashSet::default();
        state.each_record(Area::Claims, |key, value| {
            hashes.insert(record::decode(key, value)?.0);
            Ok(())
        })?;
        Ok(Self(hashes))
    }

    pub fn contains(&self, hash: IdHash) -> bool {
        self.0.contains(&hash)
    }

    /// The record of an id's claim, open or not.
    pub fn get(&self, state: &State, hash: IdHash) -> Result<Option<Claim>> {
        let decode = |value: &[u8]| Ok(record::decode(&hash.0, value)?.1);
        self.contains(hash).then(|| state.read(Area::Claims).require(&hash.0, decode)).transpose()
    }

    pub fn apply(&mut self, writes: &ClaimWrites) {
        for (&hash, claim) in writes {
            let _changed = if claim.is_some() { self.0.insert(hash) } else { self.0.remove(&hash) };
        }
    }
}

pub(crate) fn add_edits(format: Format, writes: &ClaimWrites, change: &mut Change) {
    for (&hash, claim) in writes {
        change.freed_bytes += if claim.is_none() { USUAL_CLAIM_BYTES as u64 } else { 0 };
        record::add_edits(format, hash, claim.as_ref(), &mut change.edits);
    }
}

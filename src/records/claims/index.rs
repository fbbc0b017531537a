//! Knows which ids have the record of a claim, so that a lost record cannot pass for "not seen".

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use super::claim::Claim;
use super::record;
use crate::clock::StoreTime;
use crate::error::Result;
use crate::state::{IdHash, Prehashed, State};
use crate::storage::{Edits, TableId};

/// About what the record of a claim takes without its detail.
pub(crate) const USUAL_CLAIM_BYTES: usize = 160;

/// Records of claims that are not committed yet, where `None` removes one.
pub(crate) type ClaimWrites = HashMap<IdHash, Option<Claim>, Prehashed>;

#[derive(Default)]
pub(crate) struct ClaimIndex {
    /// With the end of the lease, for one that is open.
    records: HashMap<IdHash, Option<StoreTime>, Prehashed>,
    /// How many leases end at each time. Few are still running, so the others are counted without a visit.
    lease_ends: BTreeMap<StoreTime, u64>,
    open: u64,
}

impl ClaimIndex {
    pub fn load(state: &State) -> Result<Self> {
        let mut index = Self::default();
        state.each_record(TableId::Claims, |key, value| {
            let (hash, claim) = record::decode(key, value)?;
            index.set(hash, Some(&claim));
            Ok(())
        })?;
        Ok(index)
    }

    pub fn contains(&self, hash: IdHash) -> bool {
        self.records.contains_key(&hash)
    }

    /// How many claims have an unknown outcome at `now`.
    pub fn lapsed_by(&self, now: StoreTime) -> u64 {
        self.open - self.lease_ends.range((Excluded(now), Unbounded)).map(|it| it.1).sum::<u64>()
    }

    /// The record of an id's claim, open or not.
    pub fn get(&self, state: &State, hash: IdHash) -> Result<Option<Claim>> {
        let decode = |value: &[u8]| Ok(record::decode(&hash.0, value)?.1);
        self.contains(hash)
            .then(|| state.read(TableId::Claims).require(&hash.0, decode))
            .transpose()
    }

    /// Returns the ends of the leases that it has replaced.
    pub fn apply(&mut self, writes: &ClaimWrites) -> Vec<StoreTime> {
        writes.iter().filter_map(|(&hash, claim)| self.set(hash, claim.as_ref())).collect()
    }

    fn set(&mut self, hash: IdHash, claim: Option<&Claim>) -> Option<StoreTime> {
        if let Some(end) = claim.and_then(Claim::lease_end) {
            *self.lease_ends.entry(end).or_default() += 1;
            self.open += 1;
        }
        let replaced = match claim {
            Some(claim) => self.records.insert(hash, claim.lease_end()),
            None => self.records.remove(&hash),
        }??;
        match self.lease_ends.get_mut(&replaced) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.lease_ends.remove(&replaced),
        }
        self.open -= 1;
        Some(replaced)
    }
}

pub(crate) fn add_edits(writes: &ClaimWrites, edits: &mut Edits) {
    for (&hash, claim) in writes {
        edits.freed_bytes += if claim.is_none() { USUAL_CLAIM_BYTES as u64 } else { 0 };
        record::add_edits(hash, claim.as_ref(), edits);
    }
}

//! The index of claims in memory. It knows which ids have a claim's record, so that a lost record
//! is reported as damage and never as an id that was not seen.

use std::collections::BTreeSet;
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

/// The ids that have a claim's record, and when their leases end.
#[derive(Default)]
pub(crate) struct ClaimIndex {
    /// Each id with the end of its lease, or `None` if its claim is released.
    records: HashMap<IdHash, Option<StoreTime>, Prehashed>,
    /// How many leases end at each time. Few are still running, so the lapsed ones are counted by
    /// subtracting those from `open`.
    lease_ends: BTreeMap<StoreTime, u64>,
    /// How many claims are not released.
    open: u64,
    /// The review that each claim resolves, if it resolves one, and the same pairs by review.
    reviews: HashMap<IdHash, ReviewId, Prehashed>,
    by_review: BTreeSet<(ReviewId, IdHash)>,
}

/// A scope and a canonical key.
type ReviewId = (String, String);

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

    /// The ids whose claims, open or not, resolve this review.
    pub fn resolving(&self, review: &ReviewId) -> impl Iterator<Item = IdHash> {
        let claims = (review.clone(), IdHash::MIN)..=(review.clone(), IdHash::MAX);
        self.by_review.range(claims).map(|(_, hash)| *hash)
    }

    /// How many claims have an unknown outcome at `now`.
    pub fn lapsed_by(&self, now: StoreTime) -> u64 {
        self.open
            - self.lease_ends.range((Excluded(now), Unbounded)).map(|(_, count)| count).sum::<u64>()
    }

    /// The record of an id's claim, open or not.
    pub fn get(&self, state: &State, hash: IdHash) -> Result<Option<Claim>> {
        let decode = |value: &[u8]| Ok(record::decode(&hash.0, value)?.1);
        // Most ids have no claim and cost no read. For one that has, a missing record is damage.
        self.contains(hash)
            .then(|| state.read(TableId::Claims).require(&hash.0, decode))
            .transpose()
    }

    /// Follows a commit. Returns the ends of the leases that it has replaced or removed.
    pub fn apply(&mut self, writes: &ClaimWrites) -> Vec<StoreTime> {
        writes.iter().filter_map(|(&hash, claim)| self.set(hash, claim.as_ref())).collect()
    }

    /// Sets or removes one id's entry, and returns the end of the lease that it had.
    fn set(&mut self, hash: IdHash, claim: Option<&Claim>) -> Option<StoreTime> {
        if let Some(review) = self.reviews.remove(&hash) {
            self.by_review.remove(&(review, hash));
        }
        if let Some(review) = claim.and_then(|claim| claim.intent.review()) {
            self.by_review.insert((review.clone(), hash));
            self.reviews.insert(hash, review);
        }
        if let Some(end) = claim.and_then(Claim::lease_end) {
            *self.lease_ends.entry(end).or_default() += 1;
            self.open += 1;
        }
        // The two `?` return early if the id had no record, or a released one: neither was counted.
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

/// Adds the writes to a commit. The size of a removed record is estimated, which spares a read.
pub(crate) fn add_edits(writes: &ClaimWrites, edits: &mut Edits) {
    for (&hash, claim) in writes {
        edits.freed_bytes += if claim.is_none() { USUAL_CLAIM_BYTES as u64 } else { 0 };
        record::add_edits(hash, claim.as_ref(), edits);
    }
}

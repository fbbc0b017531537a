//! The recent refusals in memory, and which of them the file has yet to get.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use super::record;
use super::record::{RefusedAs, RefusedRetry};
use crate::clock::{Now, StoreTime};
use crate::model::{Difference, Intent, OperationId};
use crate::state::State;
use crate::storage::{ALL, Edits, TableId};

/// The most text that all refusals may hold. It fits into the least reserve that a disk budget
/// keeps.
const MAX_BYTES_OF_TEXT: usize = 20 << 10;

/// The latest refusals, one for each id, in up to 256 slots. A slot's number is its record's key.
#[derive(Default)]
pub(crate) struct RecentRefusals {
    slots: BTreeMap<u8, RefusedRetry>,
    /// The slots whose refusal has changed since it was last written.
    unsaved: BTreeSet<u8>,
    /// The slots that the file has had a record in.
    used: BTreeSet<u8>,
    /// The used slots that have been vacated, and whose record may still be in the file.
    outdated: BTreeSet<u8>,
    next_number: u64,
}

impl RecentRefusals {
    /// Loads what can be read. Damage here must not keep a store from opening, so errors are
    /// ignored and left to a repair.
    pub fn load(state: &State) -> Self {
        let mut recent = Self::default();
        let _best_effort = state.read(TableId::Refusals).each(ALL, |key, value| {
            if let Ok((slot, retry)) = record::decode(key, value) {
                recent.next_number = recent.next_number.max(retry.number.saturating_add(1));
                recent.slots.insert(slot, retry);
                recent.used.insert(slot);
            }
            Ok(())
        });
        recent
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn newest_first(&self) -> Vec<RefusedRetry> {
        let mut all = Vec::from_iter(self.slots.values().cloned());
        all.sort_by_key(|retry| Reverse(retry.number));
        all
    }

    /// Records a refusal in memory, and evicts the oldest ones if it needs their room.
    pub fn note(
        &mut self,
        sent: &Intent,
        refused_as: RefusedAs,
        differs: Vec<Difference>,
        now: Now,
    ) {
        let own = self.slots.iter().find(|(_, retry)| retry.id == sent.id).map(|(&slot, _)| slot);
        let earlier = own.and_then(|slot| self.slots.remove(&slot));
        // The count and the first time carry on only while the id gets the same answer.
        let earlier = earlier.filter(|earlier| earlier.refused_as == refused_as);
        let retry = RefusedRetry {
            id: sent.id.clone(),
            refused_as,
            kind: sent.kind.clone(),
            differs,
            count: earlier.as_ref().map_or(0, |earlier| earlier.count).saturating_add(1),
            first_at: earlier.map_or(now.wall, |earlier| earlier.first_at),
            last_at: now.wall,
            store_time: now.store,
            number: self.next_number,
        };
        self.next_number = self.next_number.saturating_add(1);

        let mut bytes = self.slots.values().chain([&retry]).map(bytes_of_text).sum::<usize>();
        let mut freed = None;
        // Evict until the text fits and at least one of the 256 slots is free.
        while (bytes > MAX_BYTES_OF_TEXT || self.slots.len() > u8::MAX.into())
            && let Some((&oldest, other)) = self.slots.iter().min_by_key(|(_, other)| other.number)
        {
            (bytes, freed) = (bytes - bytes_of_text(other), Some(oldest));
            self.vacate(oldest);
        }
        let free = || (0..=u8::MAX).find(|slot| !self.slots.contains_key(slot));
        // A slot is free by this point, so the fallback to 0 is never taken.
        let slot = own.or(freed).or_else(free).unwrap_or(0);
        self.slots.insert(slot, retry);
        self.unsaved.insert(slot);
    }

    pub fn drop_older_than(&mut self, window: Duration, now: StoreTime) {
        let old = self.slots.iter().filter(|(_, retry)| now.since(retry.store_time) >= window);
        Vec::from_iter(old.map(|(&slot, _)| slot)).into_iter().for_each(|slot| self.vacate(slot));
    }

    /// Drops the paths of fields from these ids' refusals, and returns the slots that had any. The
    /// paths come from a receipt's outline, so they must not outlast it.
    pub fn drop_paths(&mut self, losing_outline: &[OperationId]) -> Vec<u8> {
        let is_path = |difference: &Difference| matches!(difference, Difference::Field(_));
        let mut changed = Vec::new();
        // Nearly every commit drops no outline, and then the loop visits nothing.
        for (&slot, retry) in self.slots.iter_mut().take_while(|_| !losing_outline.is_empty()) {
            if retry.differs.iter().any(is_path) && losing_outline.contains(&retry.id) {
                retry.differs.retain(|difference| {
                    !is_path(difference) && *difference != Difference::Payload
                });
                retry.differs.insert(0, Difference::Payload);
                changed.push(slot);
            }
        }
        self.unsaved.extend(&changed);
        changed
    }

    /// Adds unsaved refusals to a commit: those in the slots that are `due`, and others, the newest
    /// first, until the commit has grown by `bytes`.
    pub fn save(&mut self, due: &[u8], bytes: usize, edits: &mut Edits) {
        let full = edits.bytes().saturating_add(bytes);
        let mut unsaved =
            Vec::from_iter(self.unsaved.iter().map(|slot| (*slot, &self.slots[slot])));
        unsaved.sort_by_key(|(_, retry)| Reverse(retry.number));
        for (slot, retry) in unsaved {
            if edits.bytes() < full || due.contains(&slot) {
                edits.put(TableId::Refusals, record::encode(slot, retry));
                self.unsaved.remove(&slot);
                self.outdated.remove(&slot);
                self.used.insert(slot);
            }
        }
        // Removals are never put off, so the records in the file are as bounded as those in memory.
        take(&mut self.outdated)
            .into_iter()
            .for_each(|slot| edits.remove(TableId::Refusals, vec![slot]));
    }

    /// Marks everything as unsaved. After a failed commit or a reopening, the file may lack any
    /// change.
    pub fn mark_all_unsaved(&mut self) {
        self.outdated =
            self.used.iter().copied().filter(|slot| !self.slots.contains_key(slot)).collect();
        self.unsaved = self.slots.keys().copied().collect();
    }

    /// Frees a slot, and has the next save remove its record if the file may have one.
    fn vacate(&mut self, slot: u8) {
        self.slots.remove(&slot);
        self.unsaved.remove(&slot);
        self.outdated.extend(self.used.get(&slot));
    }
}

fn bytes_of_text(retry: &RefusedRetry) -> usize {
    let paths = retry
        .differs
        .iter()
        .map(|difference| if let Difference::Field(path) = difference { path.len() } else { 0 });
    retry.id.scope().len() + retry.id.key().len() + retry.kind.len() + paths.sum::<usize>()
}

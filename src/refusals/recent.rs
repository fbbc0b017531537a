//! The recent refusals in memory, and which of them the file has yet to get.
//!
//! Each id takes one of 256 slots, so the file's record is bounded however little of it a commit carries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::record;
use super::refused::{RefusedAs, RefusedRetry};
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::edits::Edits;
use crate::storage::scan::ALL;
use crate::time::now::Now;
use crate::time::timestamp::StoreTime;
use crate::types::difference::Difference;
use crate::types::id::OperationId;
use crate::types::intent::Intent;

const MAX_DIFFERENCES: usize = 16;
const MAX_BYTES_OF_PATHS: usize = 1024;

#[derive(Default)]
pub(crate) struct RecentRefusals {
    /// A slot that has been emptied stays, since the file may still have its record.
    slots: BTreeMap<u8, Option<RefusedRetry>>,
    unsaved: BTreeSet<u8>,
    next_number: u64,
}

impl RecentRefusals {
    /// Damage here must not keep a store shut, so it takes what it can read and leaves the rest to a repair.
    pub fn load(state: &State) -> Self {
        let mut recent = Self::default();
        let _as_far_as_it_goes = state.read(Area::Refusals).each(ALL, |key, value| {
            if let Ok((slot, retry)) = record::decode(key, value) {
                recent.next_number = recent.next_number.max(retry.number.saturating_add(1));
                recent.slots.insert(slot, Some(retry));
            }
            Ok(())
        });
        // An id that lost its slot and came back may have been saved before that slot was.
        let all = recent.newest_first();
        recent.change(|slot| {
            slot.take_if(|it| all.iter().any(|new| new.id == it.id && new.number > it.number))
                .is_some()
        });
        recent
    }

    pub fn newest_first(&self) -> Vec<RefusedRetry> {
        let mut all = Vec::from_iter(self.slots.values().flatten().cloned());
        all.sort_by_key(|retry| Reverse(retry.number));
        all
    }

    pub fn note(
        &mut self,
        sent: &Intent,
        refused_as: RefusedAs,
        differs: Vec<Difference>,
        now: Now,
    ) {
        let slot = self.slot_for(&sent.id);
        let held = self.slots.entry(slot).or_default();
        let earlier = held.take().filter(|earlier| earlier.id == sent.id);
        *held = Some(RefusedRetry {
            id: sent.id.clone(),
            refused_as,
            kind: sent.kind.clone(),
            differs: bounded(differs),
            count: earlier.as_ref().map_or(0, |it| it.count).saturating_add(1),
            first_at: earlier.map_or(now.wall, |it| it.first_at),
            last_at: now.wall,
            store_time: now.store,
            number: self.next_number,
        });
        self.next_number = self.next_number.saturating_add(1);
        self.unsaved.insert(slot);
    }

    /// Drops the refusals that are older than `window`, and the paths of those whose receipts are losing
    /// their outlines. The sweep's own commit saves that.
    pub fn sweep(
        &mut self,
        losing_outline: &[OperationId],
        (now, window): (StoreTime, Duration),
        edits: &mut Edits,
    ) {
        let changed = self.change(|slot| {
            slot.take_if(|it| now.since(it.store_time) >= window).is_some()
                || slot.as_mut().is_some_and(|it| {
                    it.differs.iter().any(is_field)
                        && losing_outline.contains(&it.id)
                        && drop_paths(&mut it.differs)
                })
        });
        changed.into_iter().for_each(|slot| self.save_slot(slot, edits));
    }

    /// Adds unsaved slots to a commit, the newest first, until it has gained `bytes`.
    pub fn save(&mut self, bytes: usize, edits: &mut Edits) {
        let full = edits.bytes().saturating_add(bytes);
        let mut slots = Vec::from_iter(self.unsaved.iter().copied());
        slots.sort_by_key(|slot| Reverse(self.slots[slot].as_ref().map(|it| it.number)));
        for slot in slots {
            if edits.bytes() < full {
                self.save_slot(slot, edits);
            }
        }
    }

    /// A commit has failed, so the file may lack any of them.
    pub fn doubt_saved(&mut self) {
        self.unsaved = self.slots.keys().copied().collect();
    }

    fn save_slot(&mut self, slot: u8, edits: &mut Edits) {
        self.unsaved.remove(&slot);
        match &self.slots[&slot] {
            Some(retry) => edits.put(Area::Refusals, record::encode(slot, retry)),
            None => edits.remove(Area::Refusals, vec![slot]),
        }
    }

    /// Returns the slots that `change` says it has changed.
    fn change(&mut self, mut change: impl FnMut(&mut Option<RefusedRetry>) -> bool) -> Vec<u8> {
        let changed = self.slots.iter_mut().filter_map(|(&slot, it)| change(it).then_some(slot));
        let changed = Vec::from_iter(changed);
        self.unsaved.extend(&changed);
        changed
    }

    /// The id's own slot, or else a free one, or else that of the oldest refusal.
    fn slot_for(&self, id: &OperationId) -> u8 {
        let taken = self.slots.iter().filter_map(|(&slot, it)| Some((slot, it.as_ref()?)));
        let is_free = |slot: &u8| self.slots.get(slot).is_none_or(Option::is_none);
        let free = || (0..=u8::MAX).find(is_free);
        let is_full = taken.clone().count() > usize::from(u8::MAX);
        match taken.min_by_key(|(_, it)| (it.id != *id, it.number)) {
            Some((slot, it)) if is_full || it.id == *id => slot,
            _ => free().unwrap_or(0),
        }
    }
}

fn is_field(difference: &Difference) -> bool {
    matches!(difference, Difference::Field(_))
}

/// Says whether there were any.
fn drop_paths(differs: &mut Vec<Difference>) -> bool {
    let had_any = differs.iter().any(is_field);
    differs.retain(|it| !is_field(it));
    differs.splice(..0, had_any.then_some(Difference::Payload));
    had_any
}

/// Leaves out the last paths. The few differences of other sorts all stay.
fn bounded(mut differs: Vec<Difference>) -> Vec<Difference> {
    let others = differs.iter().filter(|it| !is_field(it)).count();
    let (mut paths, mut bytes) = (others, 0);
    differs.retain(|difference| {
        let Difference::Field(path) = difference else { return true };
        (paths, bytes) = (paths + 1, bytes + path.len());
        paths <= MAX_DIFFERENCES && bytes <= MAX_BYTES_OF_PATHS
    });
    if differs.is_empty() && bytes > 0 { vec![Difference::Payload] } else { differs }
}

//! How often the first effect of each lane has failed, and why.
//!
//! A relay keeps this in memory, and now and then saves the worst cases as one row.

use std::collections::HashMap;

use super::effect::{Effect, Failures};
use crate::codec::KeyPart;
use crate::records::rows::table::Table;
use crate::state::{Place, Seq};

const MAX_ERROR_CHARS: usize = 250;
/// Once the entries in memory take this much, failures in further lanes are not recorded.
const MAX_BYTES: usize = 4 << 20;
/// The most that the saved row may hold.
const MAX_SAVED_BYTES: usize = 64 << 10;
/// About what an entry takes beside its texts.
const ENTRY_BYTES: usize = 32;

/// The saved row. Each item has the lane, the two parts of the effect's order, its count of
/// failures and the last error.
pub(crate) type Saved = Vec<(String, u64, u32, u32, String)>;
pub(crate) const SAVED_KEY: &[KeyPart] = &[KeyPart::Unsigned(0)];

/// The table whose one row has the saved attempts.
pub(crate) fn saved_table() -> Table<'static> {
    Table {
        name: "counterfoil.outbox.attempts",
        key_form: b"u8"[..].into(),
        version: 1,
        is_reserved: true,
        place: Place::default(),
    }
}

/// The failures of each lane's first effect, in bounded memory.
#[derive(Default)]
pub(crate) struct Attempts {
    by_lane: HashMap<String, Failures>,
    bytes: usize,
}

impl Attempts {
    pub fn from_saved(saved: Saved) -> Self {
        let mut attempts = Self::default();
        for (lane, receipt, position, count, last_error) in saved {
            attempts.insert(lane, Failures { order: (Seq(receipt), position), count, last_error });
        }
        attempts
    }

    /// The lanes with the most failures, as many as fit into the saved row.
    pub fn to_saved(&self) -> Saved {
        let (mut worst, mut bytes) = (Vec::from_iter(&self.by_lane), 0);
        worst.sort_unstable_by_key(|&(lane, failures)| (std::cmp::Reverse(failures.count), lane));
        let fitting = worst.into_iter().take_while(|(lane, failures)| {
            bytes += size(lane, failures);
            bytes <= MAX_SAVED_BYTES
        });
        fitting
            .map(|(lane, failures)| {
                (
                    lane.clone(),
                    failures.order.0.0,
                    failures.order.1,
                    failures.count,
                    failures.last_error.clone(),
                )
            })
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_lane.is_empty()
    }

    pub fn has(&self, lane: &str) -> bool {
        self.by_lane.contains_key(lane)
    }

    /// Gives an effect its failures.
    pub fn annotate(&self, effect: Effect) -> Effect {
        // The lane's entry may be left from an earlier effect, so the order must match too.
        let failures =
            self.by_lane.get(&effect.lane).filter(|failures| failures.order == effect.order);
        Effect { failures: failures.cloned(), ..effect }
    }

    /// Notes an error, and counts one more failure than `effect` was read with if it `is_its_own`.
    pub fn note_failure(&mut self, effect: &mut Effect, error: &str, is_its_own: bool) {
        let last_error = error.chars().take(MAX_ERROR_CHARS).collect();
        let failures = Failures {
            order: effect.order,
            count: effect.attempts().saturating_add(is_its_own.into()),
            last_error,
        };
        effect.failures = Some(failures.clone());
        self.insert(effect.lane.clone(), failures);
    }

    /// Drops the failures of this effect, and says whether it had any.
    pub fn forget_effect(&mut self, effect: &Effect) -> bool {
        self.by_lane.get(&effect.lane).is_some_and(|failures| failures.order == effect.order)
            && self.forget(&effect.lane)
    }

    /// Drops the failures of a lane, and says whether it had any.
    pub fn forget(&mut self, lane: &str) -> bool {
        self.by_lane.remove(lane).inspect(|failures| self.bytes -= size(lane, failures)).is_some()
    }

    fn insert(&mut self, lane: String, failures: Failures) {
        // A lane that has an entry may always replace it. Only new lanes are turned away when full.
        if self.forget(&lane) || self.bytes < MAX_BYTES {
            self.bytes += size(&lane, &failures);
            self.by_lane.insert(lane, failures);
        }
    }
}

fn size(lane: &str, failures: &Failures) -> usize {
    ENTRY_BYTES + lane.len() + failures.last_error.len()
}

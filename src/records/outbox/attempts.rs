//! How often the first effect of each lane has failed, and why.
//!
//! A relay keeps this in memory, and now and then saves the worst cases as one row.

use std::collections::HashMap;

use super::effect::{Effect, Failures};
use crate::codec::KeyPart;
use crate::records::rows::table::Table;
use crate::state::Seq;

const MAX_ERROR_CHARS: usize = 250;
const MAX_BYTES: usize = 4 << 20;
const MAX_SAVED_BYTES: usize = 64 << 10;
/// About what an entry takes beside its texts.
const ENTRY_BYTES: usize = 32;

/// The lane, the two parts of the effect's order, its failures and the last error.
pub(crate) type Saved = Vec<(String, u64, u32, u32, String)>;
pub(crate) const SAVED_KEY: &[KeyPart] = &[KeyPart::Unsigned(0)];

/// The table whose one row has the saved attempts.
pub(crate) fn saved_table() -> Table<'static> {
    Table {
        name: "counterfoil.outbox.attempts",
        key_form: b"u8"[..].into(),
        version: 1,
        is_reserved: true,
    }
}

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

    pub fn to_saved(&self) -> Saved {
        let (mut worst, mut bytes) = (Vec::from_iter(&self.by_lane), 0);
        worst.sort_unstable_by_key(|&(lane, it)| (std::cmp::Reverse(it.count), lane));
        let fitting = worst.into_iter().take_while(|(lane, it)| {
            bytes += size(lane, it);
            bytes <= MAX_SAVED_BYTES
        });
        fitting
            .map(|(lane, it)| {
                (lane.clone(), it.order.0.0, it.order.1, it.count, it.last_error.clone())
            })
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_lane.is_empty()
    }

    pub fn has(&self, lane: &str) -> bool {
        self.by_lane.contains_key(lane)
    }

    pub fn annotate(&self, effect: Effect) -> Effect {
        let failures = self.by_lane.get(&effect.lane).filter(|it| it.order == effect.order);
        Effect { failures: failures.cloned(), ..effect }
    }

    /// Counts one more failure than `effect` was read with.
    pub fn note_failure(&mut self, effect: &mut Effect, error: &str) {
        let last_error = error.chars().take(MAX_ERROR_CHARS).collect();
        let failures = Failures {
            order: effect.order,
            count: effect.attempts().saturating_add(1),
            last_error,
        };
        effect.failures = Some(failures.clone());
        self.insert(effect.lane.clone(), failures);
    }

    /// Says whether the effect had failed.
    pub fn forget_effect(&mut self, effect: &Effect) -> bool {
        self.by_lane.get(&effect.lane).is_some_and(|it| it.order == effect.order)
            && self.forget(&effect.lane)
    }

    /// Says whether the lane had failed.
    pub fn forget(&mut self, lane: &str) -> bool {
        self.by_lane.remove(lane).inspect(|it| self.bytes -= size(lane, it)).is_some()
    }

    fn insert(&mut self, lane: String, failures: Failures) {
        if self.forget(&lane) || self.bytes < MAX_BYTES {
            self.bytes += size(&lane, &failures);
            self.by_lane.insert(lane, failures);
        }
    }
}

fn size(lane: &str, failures: &Failures) -> usize {
    ENTRY_BYTES + lane.len() + failures.last_error.len()
}

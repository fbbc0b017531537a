//! Keeps a store within its disk budget.
//!
//! redb can count live pages only by reading them all. So one count buys an allowance of bytes
//! that can be written before the budget could be reached, and only then is there another.

use std::time::Duration;

use crate::receipts::index::segment::BYTES_PER_ENTRY;
use crate::state::durable::State;
use crate::time::timestamp::StoreTime;
use crate::types::error::Result;

/// A page is half full at worst just after a split.
const PAGE_BYTES_PER_RECORD_BYTE: u64 = 2;
/// A full store that frees little counts again only this often.
const RECOUNT_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) enum Room {
    #[default]
    Unknown,
    Allowance(u64),
    Full {
        counted_at: StoreTime,
        freed_bytes: u64,
    },
}

/// The part of a budget that is kept for ending open work, for sweeps and for redb's own pages.
fn reserve(budget: u64) -> u64 {
    (budget / 16).max((budget / 2).min(64 << 10))
}

impl Room {
    pub fn allows(&self, pending_bytes: usize) -> bool {
        matches!(*self, Self::Allowance(left) if left > pending_bytes as u64 * PAGE_BYTES_PER_RECORD_BYTE)
    }

    pub fn note_commit(&mut self, added_bytes: usize, freed: u64) {
        match self {
            Self::Unknown => {}
            Self::Allowance(left) => {
                *left = left.saturating_sub(added_bytes as u64 * PAGE_BYTES_PER_RECORD_BYTE)
            }
            Self::Full { freed_bytes, .. } => *freed_bytes += freed,
        }
    }

    /// Counts the live pages, unless the store is full and too little has changed since.
    pub fn refresh(
        &mut self,
        budget: u64,
        state: &State,
        file_bytes: u64,
        now: StoreTime,
    ) -> Result<()> {
        let reserve = reserve(budget);
        if let Self::Full { counted_at, freed_bytes } = *self
            && freed_bytes <= reserve / 8
            && (freed_bytes == 0 || now.since(counted_at) < RECOUNT_AFTER)
        {
            return Ok(());
        }
        // The tail's ids take no pages yet, but will once it is sealed.
        let tail = state.tail_span();
        let usable =
            (budget - reserve).saturating_sub((tail.end.0 - tail.start.0) * BYTES_PER_ENTRY);
        let live = if file_bytes < usable { file_bytes } else { state.tables.live_bytes()? };
        *self = match usable.saturating_sub(live) {
            0 => Self::Full { counted_at: now, freed_bytes: 0 },
            left => Self::Allowance(left.max(reserve / 4)),
        };
        Ok(())
    }
}

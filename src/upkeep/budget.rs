//! Keeps a store within its disk budget.
//!
//! redb can count live pages only by reading them all. So one count buys an allowance of bytes
//! that can be written before the budget could be reached, and only then is there another.

use std::time::Duration;

use super::scheduler::{STEPS_IN_A_ROW, Scheduler, in_background};
use crate::commit::publisher::Traffic;
use crate::commit::writer::Writer;
use crate::receipts::index::segment::BYTES_PER_ENTRY;
use crate::time::timestamp::StoreTime;
use crate::types::error::Result;

/// A page is half full at worst just after a split.
const PAGE_BYTES_PER_RECORD_BYTE: u64 = 2;
/// A full store that frees little counts again only this often.
const RECOUNT_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Budget {
    /// The policy's, kept here to spare each operation a look at the view.
    limit: Option<u64>,
    count: Option<Count>,
}

/// What the last count of the pages found.
#[derive(Clone, Copy)]
struct Count {
    /// Zero if the store was full.
    allowance: u64,
    time: StoreTime,
    traffic: Traffic,
}

/// The part of a budget that is kept for ending open work, for sweeps and for redb's own pages.
fn reserve(budget: u64) -> u64 {
    (budget / 16).max((budget / 2).min(64 << 10))
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, count: None }
    }

    /// Has the next operation count the pages again.
    pub fn forget_count(&mut self) {
        self.count = None;
    }

    /// Says whether there is room for new work. A full store sweeps before it refuses.
    pub fn make_room(
        &mut self,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
        now: StoreTime,
    ) -> Result<bool> {
        let Some(limit) = self.limit else { return Ok(true) };
        let mut steps = 0..STEPS_IN_A_ROW;
        while !self.count.is_some_and(|count| count.admits(writer)) {
            writer.flush().check_writable()?;
            let count = match self.count {
                Some(count) if count.is_still_full(limit, writer.traffic(), now) => count,
                _ => *self.count.insert(Count::take(limit, writer, now)?),
            };
            if count.allowance == 0 {
                scheduler.catching_up = true;
                if steps.next().is_none() || !in_background(writer, |it| scheduler.sweep(it, 1)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl Count {
    fn take(limit: u64, writer: &mut Writer, time: StoreTime) -> Result<Self> {
        writer.flush().checkpoint()?;
        let state = writer.shared.state()?;
        let file_bytes = writer.disk().size()?.saturating_sub(state.tables.journal_bytes);
        // The tail's ids take no pages yet, but will once it is sealed.
        let tail = state.tail_span();
        let usable =
            (limit - reserve(limit)).saturating_sub((tail.end.0 - tail.start.0) * BYTES_PER_ENTRY);
        let live = if file_bytes < usable { file_bytes } else { state.tables.live_bytes()? };
        let allowance = match usable.saturating_sub(live) {
            0 => 0,
            left => left.max(reserve(limit) / 4),
        };
        Ok(Self { allowance, time, traffic: writer.traffic() })
    }

    fn admits(self, writer: &Writer) -> bool {
        let added = writer.traffic().added_bytes - self.traffic.added_bytes;
        self.allowance > (added + writer.pending_bytes() as u64) * PAGE_BYTES_PER_RECORD_BYTE
    }

    /// Whether the store was full, and has freed too little since to be worth another count.
    fn is_still_full(self, limit: u64, traffic: Traffic, now: StoreTime) -> bool {
        let freed = traffic.freed_bytes - self.traffic.freed_bytes;
        self.allowance == 0
            && freed <= reserve(limit) / 8
            && (freed == 0 || now.since(self.time) < RECOUNT_AFTER)
    }
}

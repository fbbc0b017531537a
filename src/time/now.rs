//! All that is known of the time at one moment.

use std::time::Duration;

use super::timestamp::{StoreTime, Timestamp};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Now {
    pub wall: Timestamp,
    pub store: StoreTime,
    /// The best date, which is also the latest that may be right.
    pub date: Timestamp,
    /// The earliest date that may be right, unless a step of up to `longest_step` was wrong.
    pub(super) earliest: Timestamp,
    /// The date that has come if whoever last vouched for it was right.
    pub(super) vouched: Option<Timestamp>,
    pub(super) longest_step: Duration,
    pub(super) gap_limit: Duration,
}

impl Now {
    /// Whether work is too old for its window. Past the gap limit, no wrong step makes fresh work stale.
    pub fn is_stale(self, issued: Timestamp, window: Duration) -> bool {
        let is_long = self.longest_step > window.max(self.gap_limit);
        let allowance = if is_long { self.longest_step } else { Duration::ZERO };
        self.earliest.since(issued) >= window.saturating_add(allowance)
    }

    /// The latest issue time that may be forgotten: one that is stale, and that has surely come.
    pub fn forgettable(self, window: Duration, requires_vouching: bool) -> Option<Timestamp> {
        match requires_vouching {
            true => self.vouched?.less(window),
            false => self.earliest.less(window.max(self.longest_step)),
        }
    }
}

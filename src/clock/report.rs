//! What the clocks say at one moment: to the engine, and to the application.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::timestamp::{StoreTime, Timestamp};

/// What the engine knows of the time at one reading of the clocks.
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
    /// Whether work that was issued then is too old for its window.
    pub fn is_stale(self, issued: Timestamp, window: Duration) -> bool {
        // The date may be fast by the longest step, which was followed under the policy's longest
        // window. If that step exceeds both this window and the gap limit, allow for it, so that it
        // cannot make fresh work stale.
        let is_long = self.longest_step > window.max(self.gap_limit);
        let allowance = if is_long { self.longest_step } else { Duration::ZERO };
        self.earliest.since(issued) >= window.saturating_add(allowance)
    }

    /// The latest issue time that may be forgotten: one that is stale, and that has surely come.
    pub fn forgettable(self, window: Duration, requires_vouching: bool) -> Option<Timestamp> {
        match requires_vouching {
            // Until somebody has vouched, such a policy forgets nothing.
            true => self.vouched?.less(window),
            // Going back by the longest step keeps the horizon in the past if that step was wrong.
            false => self.earliest.less(window.max(self.longest_step)),
        }
    }
}

/// The clocks, and whether the wall clock has misbehaved.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockReport {
    /// The wall clock.
    pub wall: Timestamp,
    /// The store's own time, which ages follow. It is a count, and need not be near the date.
    pub store_time: Timestamp,
    /// How far the store's time is behind the wall clock.
    pub lag: Duration,
    /// How often the wall clock has jumped, either way, by more than the gap limit.
    /// A long downtime counts, since it looks the same.
    pub jumps: u64,
    /// The readings before and after the latest of those jumps.
    pub last_jump: Option<(Timestamp, Timestamp)>,
    /// The store's best date: the wall clock, unless that has gone back by more than a window.
    pub date: Timestamp,
    /// Why the store waits for somebody to [vouch](crate::Store::vouch_for_date) for the date, if it does.
    pub doubt: Option<DateDoubt>,
    /// Whether the wall clock has advanced without a jump since somebody vouched for it.
    pub is_vouched: bool,
    /// The future dates under which new work will not run until they are
    /// [lifted](crate::Store::lift_dates). Either keys with these dates were forgotten under a fast
    /// clock, or such a clock may have given these dates to claims that a restore has lost.
    pub blocked_dates: Vec<RangeInclusive<Timestamp>>,
}

/// Why the store is unsure of the date. Work goes on meanwhile, and dated keys keep their tombstones for longer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DateDoubt {
    /// The wall clock reads before 2020.
    NotSet,
    /// It has jumped ahead by more than the window, or the store was closed for that long.
    JumpedAhead,
    /// It has gone back by more than the window. Generated keys have the later date.
    JumpedBack,
    /// The [policy](crate::Policy::with_vouched_date_required) asks for a date that has been vouched for.
    NotVouched,
}

impl fmt::Display for DateDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSet => "not-set",
            Self::JumpedAhead => "jumped-ahead",
            Self::JumpedBack => "jumped-back",
            Self::NotVouched => "not-vouched",
        })
    }
}

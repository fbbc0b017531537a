//! The figures that a store reports: what it holds, the space that this takes, what sweeps do and
//! how long commits take.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::receipt::{Epoch, Revision};
use crate::clock::{ClockReport, Timestamp};

/// The upper bounds of the latency buckets, from a fast disk's sync to the worst of a worn SD card.
const BOUNDS_IN_MICROSECONDS: [u64; 14] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

/// A number of records, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many there are.
    pub count: u64,
    /// Their bytes, without the unused parts of their pages.
    pub bytes: u64,
}

impl Usage {
    pub(crate) fn add(&mut self, count: u64, bytes: u64) {
        self.count += count;
        self.bytes += bytes;
    }
}

/// A store's contents at one revision.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The version of the file's format. It is older than [`FORMAT_VERSION`](crate::FORMAT_VERSION)
    /// only for a store that is open read-only.
    pub format: u32,
    /// The revision.
    pub revision: Revision,
    /// The epoch.
    pub epoch: Epoch,
    /// Receipts that still have whatever detail they came with.
    pub full: Usage,
    /// Compact receipts.
    pub compact: Usage,
    /// Tombstones.
    pub tombstones: Usage,
    /// Receipts that have left no trace but the horizon.
    pub forgotten: u64,
    /// The application's rows.
    pub rows: Usage,
    /// Effects in the outbox.
    pub effects: Usage,
    /// How many of those are parked.
    pub parked_effects: u64,
    /// Open claims.
    pub claims: Usage,
    /// How many of those have an unknown outcome.
    pub unsettled_claims: u64,
    /// Receipts that no sweep may touch: unresolved reviews, and those with effects in the outbox.
    pub pinned: Usage,
    /// When the oldest of those was recorded.
    pub pinned_since: Option<Timestamp>,
    /// When the oldest receipt was recorded.
    pub oldest_receipt: Option<Timestamp>,
    /// What a sweep would do now.
    pub due: SweepReport,
    /// The issue times at which a dated key with no record is expired.
    pub horizon: Vec<RangeInclusive<Timestamp>>,
    /// The two clocks.
    pub clock: ClockReport,
    /// The pages in use, which is what the disk budget counts.
    pub live_bytes: u64,
    /// The file's length. The rest of it is free for reuse, or held by snapshots.
    pub file_bytes: u64,
    /// The part of the file that is its journal, or zero if it has none.
    pub journal_bytes: u64,
    /// The snapshots of this handle that are open. Each keeps the pages that it can see from
    /// being reused, so one that is held for long makes the file grow.
    pub open_snapshots: usize,
}

/// A store's use of its disk, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The pages that hold records, and the records that are still only in the journal. New work
    /// is refused when this nears the [budget](crate::Policy::with_disk_budget).
    pub live_bytes: u64,
    /// Pages that only snapshots still see. The latest commit always leaves a few.
    pub held_bytes: u64,
    /// The journal, which the budget does not count.
    pub journal_bytes: u64,
    /// The blocks of the whole file: all of the above, and free pages that wait to be reused.
    pub disk_bytes: u64,
}

/// What a sweep did, or would do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct SweepReport {
    /// Receipts made compact.
    pub compacted: u64,
    /// Receipts replaced by tombstones.
    pub tombstoned: u64,
    /// Receipts forgotten outright.
    pub forgotten: u64,
    /// Tombstones of dated keys that were forgotten, now that the horizon covers them.
    pub tombstones_forgotten: u64,
    /// Receipts and parts of the index that were passed over because they are damaged.
    pub damaged: u64,
    /// The bytes of receipts and detail that were dropped. The file reuses them.
    pub freed_bytes: u64,
}

impl SweepReport {
    pub(crate) fn add(&mut self, other: Self) {
        self.compacted += other.compacted;
        self.tombstoned += other.tombstoned;
        self.forgotten += other.forgotten;
        self.tombstones_forgotten += other.tombstones_forgotten;
        self.damaged += other.damaged;
        self.freed_bytes += other.freed_bytes;
    }
}

/// How long some events took.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    /// How many there were.
    pub count: u64,
    /// What they took together.
    pub total: Duration,
    /// What the slowest took.
    pub slowest: Duration,
    in_bucket: [u64; BOUNDS_IN_MICROSECONDS.len()],
}

impl Latency {
    /// Ascending bounds, each with the number of events that took no longer than it.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_IN_MICROSECONDS.into_iter().zip(self.in_bucket).scan(0, |within, (bound, count)| {
            *within += count;
            Some((Duration::from_micros(bound), *within))
        })
    }

    pub(crate) fn add(&mut self, took: Duration) {
        self.count += 1;
        self.total = self.total.saturating_add(took);
        self.slowest = self.slowest.max(took);
        let bucket =
            BOUNDS_IN_MICROSECONDS.partition_point(|&bound| Duration::from_micros(bound) < took);
        // An event that is slower than the last bound is in no bucket, but is in `count`.
        self.in_bucket.get_mut(bucket).into_iter().for_each(|count| *count += 1);
    }
}

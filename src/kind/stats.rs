//! What a store holds, and what takes the space.

use std::ops::RangeInclusive;

use crate::time::report::ClockReport;
use crate::time::timestamp::Timestamp;
use crate::types::receipt::{Epoch, Revision};
use crate::types::sweep::SweepReport;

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
    /// The version of the file's format. It is older than [`FORMAT_VERSION`](crate::FORMAT_VERSION) only for a
    /// store that is open read-only.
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

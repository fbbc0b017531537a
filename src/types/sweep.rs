//! The report of a sweep.

/// What a sweep did, or would do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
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

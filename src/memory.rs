//! The memory budget, and how it is shared out.

/// A store's budget in bytes. What the shares below leave is for the tail of the index and for the
/// buffers of a commit, a sweep step and a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Memory(pub usize);

impl Default for Memory {
    fn default() -> Self {
        Self(32 << 20)
    }
}

impl Memory {
    /// The cache of pages that snapshots read through.
    pub fn pages(self) -> usize {
        self.0 / 16 * 3
    }

    /// redb's own cache, which serves only checkpoints.
    pub fn redb(self) -> usize {
        self.0 / 32
    }

    /// The checksums that redb's pages are expected to have.
    pub fn checksums(self) -> usize {
        self.0 / 64
    }

    /// The commits that are only in the journal. A checkpoint starts at half of this.
    pub fn overlay(self) -> usize {
        (self.0 / 64 * 7).max(1 << 20)
    }

    /// The newest receipts.
    pub fn recent(self) -> usize {
        self.0 / 16
    }

    /// The rows that a replacement sorts at a time. Their buffers grow by doubling, so they may take twice this.
    pub fn sorting(self) -> usize {
        self.0 / 16
    }

    /// The index's Bloom filter.
    pub fn screen(self) -> usize {
        self.0 / 32 * 5
    }
}

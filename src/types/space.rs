//! How much of the disk a store takes.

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

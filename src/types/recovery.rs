//! What opening a store had to do.

use std::fmt::Debug;

use super::repair::Repair;

/// What the store found when it was opened. After a clean close there is nothing to report.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// The commits that were read back from the journal.
    pub replayed_commits: u64,
    /// The journal ended in an incomplete commit, which was dropped whole.
    ///
    /// Almost always a power cut tore it, and nobody had been answered. It may instead have been answered and
    /// damaged later, and its operations then run again when they are retried.
    pub dropped_last_commit: bool,
    /// The version of the format that the file had, if this open has converted it.
    pub converted_from: Option<u32>,
    /// The damage that was met, if the store had to be repaired or
    /// [salvaged](crate::Options::salvage_on_open) before it could open.
    pub repair: Option<Repair>,
}

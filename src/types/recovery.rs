//! What opening a store had to do.

use std::fmt::Debug;

use super::error::Error;
use super::repair::Repair;

/// What the store found when it was opened. After a clean close there is nothing to report.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// The commits that were read back from the journal.
    pub replayed_commits: u64,
    /// The journal ended in an incomplete commit, which was dropped whole.
    ///
    /// Almost always a power cut tore it, and nobody had been answered. Under
    /// [`OnePhase`](crate::CommitMode::OnePhase) it may instead have been answered and damaged
    /// later, and its operations then run again when they are retried.
    pub dropped_last_commit: bool,
    /// Why an [upgrade at open](crate::Options::upgrade_on_open) failed, if it did.
    pub upgrade_error: Option<Error>,
    /// The damage that was met, if the store had to be repaired or
    /// [salvaged](crate::Options::salvage_on_open) before it could open.
    pub repair: Option<Repair>,
}

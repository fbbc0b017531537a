//! What opening a store had to do, and what a repair has found.

use super::id::OperationId;
use super::receipt::Epoch;
use crate::clock::Timestamp;
use crate::error::UntracedIds;

/// The most sentences that a repair or a verification reports, which bounds its memory.
pub(crate) const MAX_PROBLEMS: usize = 100;

/// What the store found when it was opened. After a clean close there is nothing to report.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// The commits that were read back from the journal.
    pub replayed_commits: u64,
    /// The journal ended in an incomplete commit, which was dropped whole.
    ///
    /// Almost always a power cut tore it, and nobody had been answered. A commit gets a second copy
    /// with the next one, or after a second of quiet. If its block was lost before that, and so may
    /// have held answered work, the store has also started a new epoch.
    pub dropped_last_commit: bool,
    /// The version of the format that the file had, if this open has converted it.
    pub converted_from: Option<u32>,
    /// The damage that was met, if the store had to be repaired or rebuilt before it could open.
    pub repair: Option<Repair>,
}

/// What was damaged, and what is gone for it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The damaged pages and records, one sentence each.
    pub damage: Vec<String>,
    /// How many receipts are gone whose ids are known. Those do not run again.
    pub lost_receipts: u64,
    /// The ids of which no trace is left.
    pub untraced_ids: Option<UntracedIds>,
    /// The rows that read as damaged until they are [cleared](crate::Store::clear_lost_rows).
    pub lost_rows: Vec<LostRows>,
    /// The effects that cannot be delivered.
    pub lost_effects: Vec<LostEffect>,
    /// The claims that have lost their detail, or whose ids are expired instead.
    pub lost_claims: Vec<OperationId>,
    /// The epoch that has started, if rows, effects or ids are lost.
    pub new_epoch: Option<Epoch>,
}

impl Repair {
    /// Adds ids that were recorded after `since`, if that is known.
    pub(crate) fn add_untraced(&mut self, count: u64, since: Option<Timestamp>) {
        let ids = self.untraced_ids.get_or_insert(UntracedIds { count: 0, since });
        (ids.count, ids.since) = (ids.count.saturating_add(count), ids.since.min(since));
    }
}

/// Whether a salvage goes on when ids are lost without trace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LostIds {
    /// Fail with [`FileProblem::LostIds`](crate::FileProblem::LostIds).
    #[default]
    Refuse,
    /// **Gives up the guarantee** for those ids: a retry under an opaque key runs again. A dated
    /// key from before the loss is expired.
    Accept,
}

/// A range of the application's rows, of which some or all are gone. It may span tables.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostRows {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
    /// The tables whose rows were on their second side when this was made.
    pub(crate) on_second_side: Vec<String>,
}

/// An effect whose body is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostEffect {
    /// Its lane.
    pub lane: String,
    /// The operation that emitted it, unless its receipt is gone too.
    pub operation: Option<OperationId>,
}

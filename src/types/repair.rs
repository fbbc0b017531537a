//! The report of a repair or a salvage.

use std::fmt::{self, Debug};
use std::hash::Hash;

use super::id::OperationId;
use super::receipt::Epoch;
use crate::time::timestamp::Timestamp;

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
    /// The epoch that a salvage has started.
    pub new_epoch: Option<Epoch>,
}

impl Repair {
    /// Adds ids that were recorded after `since`, if that is known.
    pub(crate) fn add_untraced(&mut self, count: u64, since: Option<Timestamp>) {
        let ids = self.untraced_ids.get_or_insert(UntracedIds { count: 0, since });
        (ids.count, ids.since) = (ids.count.saturating_add(count), ids.since.min(since));
    }
}

/// Ids that had a receipt, a tombstone or a claim, and that the store can no longer tell from new ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct UntracedIds {
    /// About how many there are. It is zero if nothing is left that counts them.
    pub count: u64,
    /// None was recorded before this, if that is known.
    pub since: Option<Timestamp>,
}

impl fmt::Display for UntracedIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => f.write_str("an unknown number of ids may be lost without trace"),
            count => write!(f, "about {count} ids are lost without trace"),
        }
    }
}

/// Whether a salvage goes on when ids are lost without trace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LostIds {
    /// Fail with [`Refusal::LostIds`](crate::Refusal::LostIds).
    #[default]
    Refuse,
    /// **Gives up the guarantee** for those ids: a retry under an opaque key runs again. A dated key from
    /// before the loss is expired.
    Accept,
}

/// A range of the application's rows, of which some or all are gone. It may span tables.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostRows {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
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

//! One commit, worked out in full before anything is written.

use super::segments::Segment;
use crate::format::retired::Mark;
use crate::state::id_hash::IdHash;
use crate::state::manifest::{Head, Manifest, SegmentId};
use crate::storage::edits::Edits;

#[derive(Default)]
pub(crate) struct Change {
    pub edits: Edits,
    /// Set if the log grows.
    pub head: Option<Head>,
    /// Set if it changes. The writer fills in its head and its time.
    pub manifest: Option<Manifest>,
    pub index: IndexChange,
    /// Roughly the bytes that leave the store.
    pub freed_bytes: u64,
    /// The lanes that may have something new to deliver.
    pub woken_lanes: Vec<String>,
}

/// What a commit does to the index, to be applied once it is durable.
#[derive(Default)]
pub(crate) struct IndexChange {
    pub appended: Vec<IdHash>,
    pub marked: Vec<Mark>,
    /// Ids, and whether each now has the record of a claim.
    pub claims: Vec<(IdHash, bool)>,
    pub dropped: Vec<SegmentId>,
    /// A new segment, with its filter.
    pub written: Option<(Segment, Vec<u8>)>,
}

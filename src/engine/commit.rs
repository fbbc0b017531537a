//! One commit: a change, and all that follows from it in memory once it is durable.

use crate::claims::index::ClaimWrites;
use crate::receipts::index::lookup::IndexChange;
use crate::state::change::Change;
use crate::state::manifest::Head;

#[derive(Default)]
pub(crate) struct Commit {
    pub change: Change,
    /// Set if the log grows.
    pub head: Option<Head>,
    pub index: IndexChange,
    pub claims: ClaimWrites,
    /// The lanes that may have something new to deliver.
    pub woken_lanes: Vec<String>,
}

impl From<Change> for Commit {
    fn from(change: Change) -> Self {
        Self { change, ..Self::default() }
    }
}

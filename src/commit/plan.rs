//! One commit: a change, and all that follows from it in memory once it is durable.

use crate::claims::index::ClaimWrites;
use crate::receipts::index::lookup::IndexChange;
use crate::receipts::retention::ageing::Step;
use crate::state::manifest::{Head, Manifest};
use crate::storage::edits::Edits;
use crate::time::timestamp::Timestamp;
use crate::types::id::OperationId;
use crate::types::sweep::SweepReport;

#[derive(Default)]
pub(crate) struct Plan {
    pub purpose: Purpose,
    pub edits: Edits,
    /// Set if it changes. The commit fills in its head and its time.
    pub manifest: Option<Manifest>,
    pub index: IndexChange,
    pub claims: ClaimWrites,
    /// The lanes that may have something new to deliver.
    pub woken_lanes: Vec<String>,
    pub losing_outline: Vec<OperationId>,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Purpose {
    /// A group, which takes the log to `head` by adding receipts of this size.
    Group {
        head: Head,
        log_bytes: usize,
        last_recorded_at: Option<Timestamp>,
    },
    Sweep(SweepReport),
    /// The horizon loses dates.
    Lift,
    #[default]
    OtherUpkeep,
}

impl From<Manifest> for Plan {
    fn from(manifest: Manifest) -> Self {
        Self { manifest: Some(manifest), ..Self::default() }
    }
}

impl From<Step> for Plan {
    fn from(Step { edits, manifest, index, report, losing_outline, .. }: Step) -> Self {
        Self {
            purpose: Purpose::Sweep(report),
            edits,
            manifest,
            index,
            losing_outline,
            ..Self::default()
        }
    }
}

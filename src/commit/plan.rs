//! One commit: a change, and all that follows from it in memory once it is durable.

use crate::claims::index::ClaimWrites;
use crate::receipts::index::lookup::IndexChange;
use crate::receipts::retention::ageing::Step;
use crate::state::change::Change;
use crate::state::manifest::{Head, Manifest};
use crate::time::timestamp::Timestamp;
use crate::types::id::OperationId;
use crate::types::sweep::SweepReport;

#[derive(Default)]
pub(crate) struct Plan {
    pub purpose: Purpose,
    pub change: Change,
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
        Self { change: Change { manifest: Some(manifest), ..Change::default() }, ..Self::default() }
    }
}

impl From<Step> for Plan {
    fn from(Step { change, index, report, losing_outline, .. }: Step) -> Self {
        Self { purpose: Purpose::Sweep(report), change, index, losing_outline, ..Self::default() }
    }
}

//! Receipts: the log that holds them, the index that finds them, and their retention.

#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod intent;
pub(crate) mod links;
pub(crate) mod log;
pub(crate) mod lost;
pub(crate) mod marks;
pub(crate) mod packing;
pub(crate) mod pins;
pub(crate) mod record;
pub(crate) mod repair;
pub(crate) mod retention;
pub(crate) mod scopes;
pub(crate) mod setbacks;
mod stats;
mod verify;

use crate::kind::Kind;
use crate::kind::repairing::Repairing;
use crate::kind::stats::Stats;
use crate::kind::verification::Verification;
use crate::state::durable::State;
use crate::time::now::Now;
use crate::types::error::Result;

pub(crate) struct ReceiptRecords;

impl Kind for ReceiptRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        verify::check(state, found)
    }

    fn repair(&self, repair: &mut Repairing<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn measure(&self, state: &State, now: Now, stats: &mut Stats) -> Result<()> {
        stats::measure(state, now, stats)
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::kind::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}

/// Whether damage has taken both a receipt and its entry, so that nothing stands in its place.
pub(crate) fn may_have_vanished(state: &State) -> Result<bool> {
    let mut may = !state.losses.doubts.is_empty();
    for &id in &state.manifest.segments {
        may |= index::stored::summary(state, id)?.is_shadow();
    }
    Ok(may)
}

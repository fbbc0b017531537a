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

use self::log::Log;
use crate::kind::repairing::Repairing;
use crate::kind::stats::Stats;
use crate::kind::verification::Verification;
use crate::kind::{Kind, Upgraded};
use crate::receipts::index::tail::Tail;
use crate::receipts::index::tail_ids;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::time::now::Now;
use crate::types::error::Result;
use crate::types::format::Format;

pub(crate) struct ReceiptRecords;

impl Kind for ReceiptRecords {
    fn areas(&self) -> &'static [Area] {
        &[Log::AREA, Area::Segments, Area::Marks, Area::Links, Area::Pins, Area::TailIds]
    }

    fn upgraded<'a>(&self, state: &'a State, area: Area, to: Format) -> Option<Upgraded<'a>> {
        if area == Area::TailIds {
            let ids =
                Tail::load(state).map(|tail| tail_ids::encode(tail.span().start, tail.hashes()));
            return Some(Box::new(std::iter::once(ids)));
        }
        let segments = state.manifest.segments.iter();
        let in_format = move |&id| index::stored::in_format(state, id, to);
        (area == Area::Segments).then(|| Box::new(segments.map(in_format)) as _)
    }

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

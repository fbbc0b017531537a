//! What a sweep would do, worked out on a snapshot.

use super::stage::{Evaluator, SweepReport};
use crate::format::receipt::ReceiptRef;
use crate::format::retired::{self, Fate};
use crate::format::segment::Slot;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::tables::{ALL, Scan};
use crate::time::timestamp::Timestamp;
use crate::types::error::{Error, Result};

/// Reads the whole log, and shows each sound receipt with its stored length to `visit` on the way.
pub(crate) fn forecast(
    evaluator: Evaluator<'_>,
    mut visit: impl FnMut(Seq, &ReceiptRef<'_>, usize),
) -> Result<SweepReport> {
    let state = evaluator.state;
    let mut report = SweepReport::default();
    let mut horizon = state.manifest.horizon.clone();
    state.scan_log(Seq(0)..state.head.next, |seq, value| {
        let judged = ReceiptRef::decode(seq, value).and_then(|receipt| {
            visit(seq, &receipt, value.len());
            report.count(evaluator.due(seq, &receipt, &mut horizon)?, &receipt, value.len());
            Ok(())
        });
        match judged {
            Err(Error::Damaged(_)) => report.damaged += 1,
            judged => judged?,
        }
        Ok(Scan::Continue)
    })?;

    let mut forget = |issued: Timestamp, recorded| {
        report.tombstones_forgotten +=
            u64::from(evaluator.has_outlived(recorded) && horizon.cover(issued, evaluator.reach));
    };
    for &id in &state.manifest.segments {
        let summary = state.summary(id)?;
        let Some(dated) = summary.dated else { continue };
        let issued =
            state.entries(id, &summary)?.into_iter().filter_map(|entry| match entry.slot {
                Slot::DatedTombstone(issued) => Some(issued),
                Slot::Log(_) | Slot::Tombstone => None,
            });
        let mut issued: Vec<_> = issued.collect();
        issued.sort_unstable();
        issued.into_iter().for_each(|issued| forget(issued, dated.latest_recorded));
    }
    state.read(Area::Retired).each(ALL, |key, value| {
        for mark in retired::decode(key, value)? {
            if let Fate::DatedTombstone { issued, recorded } = mark.fate {
                forget(Timestamp::from_unix_millis(issued), recorded);
            }
        }
        Ok(())
    })?;
    Ok(report)
}

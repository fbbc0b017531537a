//! What a sweep would do, worked out on a snapshot.

use super::stage::Evaluator;
use crate::receipts::index::page::Slot;
use crate::receipts::index::stored;
use crate::receipts::log::{Log, LogEntry};
use crate::receipts::marks::{self, Fate};
use crate::receipts::record::ReceiptRef;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::scan::{ALL, Scan};
use crate::time::timestamp::Timestamp;
use crate::types::error::{Error, Result};
use crate::types::sweep::SweepReport;

/// Reads the whole log, and shows each sound receipt to `visit` on the way.
pub(crate) fn forecast(
    evaluator: Evaluator<'_>,
    mut visit: impl FnMut(LogEntry<'_>, &ReceiptRef<'_>),
) -> Result<SweepReport> {
    let state = evaluator.state;
    let mut report = SweepReport::default();
    let mut horizon = state.manifest.horizon.clone();
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        let judged = entry.decode().and_then(|receipt| {
            visit(entry, &receipt);
            report.count(evaluator.due(entry.seq, &receipt, &mut horizon)?, &receipt, entry);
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
        let summary = stored::summary(state, id)?;
        let Some(dated) = summary.dated else { continue };
        let issued = stored::entries(state, id, &summary)?.into_iter().filter_map(|entry| {
            match entry.slot {
                Slot::DatedTombstone(issued) => Some(issued),
                Slot::Log(_) | Slot::Tombstone => None,
            }
        });
        let mut issued: Vec<_> = issued.collect();
        issued.sort_unstable();
        issued.into_iter().for_each(|issued| forget(issued, dated.latest_recorded));
    }
    state.read(Area::Marks).each(ALL, |key, value| {
        for mark in marks::decode(key, value)? {
            if let Fate::DatedTombstone { issued, recorded } = mark.fate {
                forget(Timestamp::from_unix_millis(issued), recorded);
            }
        }
        Ok(())
    })?;
    Ok(report)
}

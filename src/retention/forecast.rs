//! What a sweep would do, worked out on a snapshot.

use super::stage::{Judge, SweepReport};
use crate::format::directory::Slot;
use crate::format::place::{Area, Seq};
use crate::format::receipt::Envelope;
use crate::format::retired::{self, Fate};
use crate::storage::tables::{ALL, Scan};
use crate::time::timestamp::Timestamp;
use crate::types::error::{Error, Result};

/// Reads the whole log, and shows each sound receipt with its stored length to `visit` on the way.
pub(crate) fn forecast(
    judge: Judge<'_>,
    mut visit: impl FnMut(Seq, &Envelope<'_>, usize),
) -> Result<SweepReport> {
    let state = judge.state;
    let mut report = SweepReport::default();
    let mut horizon = state.checkpoint.horizon.clone();
    state.scan_log(Seq(0)..state.head.next, |seq, value| {
        let judged = Envelope::decode(seq, value).and_then(|receipt| {
            visit(seq, &receipt, value.len());
            report.count(judge.due(seq, &receipt, &mut horizon)?, &receipt, value.len());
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
            u64::from(judge.has_outlived(recorded) && horizon.cover(issued, judge.reach));
    };
    for &id in &state.checkpoint.directories {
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
    state.tables.each(Area::Retired, ALL, |key, value| {
        for mark in retired::decode(key, value)? {
            if let Fate::DatedTombstone { issued, recorded } = mark.fate {
                forget(Timestamp::from_unix_millis(issued), recorded);
            }
        }
        Ok(())
    })?;
    Ok(report)
}

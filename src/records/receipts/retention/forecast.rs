//! What a sweep would do, worked out on a snapshot.

use std::collections::HashSet;
use std::mem::replace;

use super::stage::{Ages, Evaluator};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::SweepReport;
use crate::records::receipts::index::page::Slot;
use crate::records::receipts::index::stored;
use crate::records::receipts::log::{Log, LogEntry};
use crate::records::receipts::marks;
use crate::records::receipts::marks::Fate;
use crate::records::receipts::pins::Pin;
use crate::state::Seq;
use crate::storage::{ALL, Scan, TableId};

/// Counts what a sweep would do. By the store's time it reads only what a sweep would visit, and by
/// the wall clock the whole log.
pub(crate) fn forecast(evaluator: Evaluator<'_>) -> Result<SweepReport> {
    let state = evaluator.state;
    let mut report = SweepReport::default();
    // Judging a receipt may grow the horizon, which affects later ones, so work on a copy.
    let mut horizon = state.manifest.horizon.clone();
    each_visited(evaluator, |entry| {
        let judged = entry.decode().and_then(|receipt| {
            report.count(evaluator.due(entry.seq, &receipt, &mut horizon)?, &receipt, entry);
            Ok(())
        });
        match judged {
            Err(Error::Damaged(_)) => {
                report.count_unread(entry, evaluator.lost_and_due(entry)?.is_some())
            }
            judged => judged?,
        }
        Ok(Scan::Continue)
    })?;

    // Then count the dated tombstones that could be forgotten, in segments and in marks.
    let mut forget = |issued: Timestamp, recorded| {
        report.tombstones_forgotten += u64::from(
            evaluator.has_outlived(recorded) && evaluator.reach.cover(&mut horizon, issued),
        );
    };
    for &id in &state.manifest.segments {
        let summary = stored::summary(state, id)?;
        let outlived = summary
            .dated
            .filter(|dated| !summary.is_shadow() && evaluator.has_outlived(dated.latest_recorded));
        let Some(dated) = outlived else { continue };
        let issued = stored::entries(state, id, &summary)?.into_iter().filter_map(|entry| {
            match entry.slot {
                Slot::DatedTombstone(issued) => Some(issued),
                Slot::Log(_) | Slot::Tombstone => None,
            }
        });
        let mut issued: Vec<_> = issued.collect();
        // Take them in the order in which a rewrite would grow the horizon.
        issued.sort_unstable();
        issued.into_iter().for_each(|issued| forget(issued, dated.latest_recorded));
    }
    state.read(TableId::Marks).each(ALL, |key, value| {
        for mark in marks::decode(key, value)? {
            if let Fate::DatedTombstone { issued, recorded } = mark.fate {
                forget(Timestamp::from_unix_millis(issued), recorded);
            }
        }
        Ok(())
    })?;
    Ok(report)
}

/// Visits each entry that a sweep would, once: those to be revisited, and then each cursor's.
fn each_visited(
    evaluator: Evaluator<'_>,
    mut visit: impl FnMut(LogEntry<'_>) -> Result<Scan>,
) -> Result<()> {
    let (state, end) = (evaluator.state, evaluator.state.head.next);
    if evaluator.ages == Ages::ByWallClock {
        return Log(state).scan(Seq(0)..end, visit);
    }
    let mut revisited = HashSet::new();
    state.read(TableId::Pins).each(Pin::Revisit.keys(), |key, value| {
        let (_, seq) = Pin::decode(key, value)?;
        revisited.insert(seq);
        Log(state).scan(seq..seq.next(), &mut visit)
    })?;
    let mut passed = Seq(0);
    for cursor in &state.manifest.cursors {
        // Start where the cursor before stopped. Unless the scan stops early, this one reaches the
        // end.
        let start = replace(&mut passed, end).max(cursor.next);
        Log(state).scan(start..end, |entry| {
            if evaluator.is_younger(entry, &entry.decode(), cursor.age) {
                passed = entry.seq;
                return Ok(Scan::Stop);
            }
            if revisited.contains(&entry.seq) { Ok(Scan::Continue) } else { visit(entry) }
        })?;
    }
    Ok(())
}

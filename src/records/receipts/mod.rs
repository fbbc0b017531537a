//! Receipts: the log that holds them, the index that finds them, and their retention.

#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod links;
pub(crate) mod log;
pub(crate) mod marks;
pub(crate) mod packing;
pub(crate) mod pins;
pub(crate) mod record;
pub(crate) mod repair;
pub(crate) mod retention;
pub(crate) mod rewinds;
mod verify;

use self::index::page::Slot;
use self::index::segment::BYTES_PER_ENTRY;
use self::index::stored;
use self::log::Log;
use self::marks::Fate;
use self::pins::Pin;
use self::retention::forecast;
use self::retention::stage::{Ages, Evaluator};
use super::kind::{RecordKind, Verification};
use super::repair::RepairContext;
use crate::clock::{Now, Timestamp};
use crate::error::Result;
use crate::model::id::OperationId;
use crate::model::{Stats, Usage};
use crate::state::{Seq, State};
use crate::storage::{ALL, Scan, TableId};

pub(crate) struct ReceiptRecords;

impl RecordKind for ReceiptRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        verify::check(state, found)
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn measure(&self, state: &State, now: Now, stats: &mut Stats) -> Result<()> {
        measure(state, now, stats)
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::records::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}

/// Whether the receipt of `id` may be missing from the log because damage has taken it. Then either its entry is gone
/// too, or an import has left only a tombstone of it.
pub(crate) fn may_have_vanished(state: &State, id: &OperationId) -> Result<bool> {
    let (mut may, hash) = (!state.losses.untraced_ids.is_empty(), state.header.hash(id));
    for &segment in &state.manifest.segments {
        let summary = stored::summary(state, segment)?;
        may = may
            || summary.is_shadow()
            || stored::is_shadowed(state, segment, &summary, hash)?
            || stored::find(state, segment, &summary, hash)? == Some(Slot::Tombstone);
    }
    Ok(may)
}

/// Fills in the statistics of receipts, pins and tombstones.
pub(super) fn measure(state: &State, now: Now, stats: &mut Stats) -> Result<()> {
    (stats.full, stats.compact) = Log(state).usage()?;
    // Pass over lost and damaged entries to the first receipt that can be read.
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        stats.oldest_receipt = entry.decode().ok().map(|receipt| receipt.recorded_at());
        Ok(if stats.oldest_receipt.is_some() { Scan::Stop } else { Scan::Continue })
    })?;
    stats.due = forecast::forecast(Evaluator::new(state, now, Ages::ByStoreTime))?;
    (stats.pinned, stats.pinned_since) = pinned(state)?;
    stats.tombstones = tombstones(state)?;
    // Nothing is stored of a forgotten id: it is a retired receipt that has no tombstone.
    stats.forgotten = state.manifest.retired.saturating_sub(stats.tombstones.count);
    Ok(())
}

/// What the pinned receipts take, and when the first of them in the log was recorded.
fn pinned(state: &State) -> Result<(Usage, Option<Timestamp>)> {
    let (mut usage, mut oldest, mut previous) = (Usage::default(), None, None);
    for reason in [Pin::Review, Pin::Effect] {
        state.read(TableId::Pins).each(reason.keys(), |key, value| {
            let (_, seq) = Pin::decode(key, value)?;
            // A receipt has a pin for each of its effects. They are adjacent, and it counts once.
            if previous.replace(seq) == Some(seq) {
                return Ok(());
            }
            // An effect may outlive its receipt, if damage has taken that.
            Log(state)
                .read(seq, |entry| {
                    if entry.lost().is_none() {
                        let this = (seq, entry.decode()?.recorded_at());
                        oldest = Some(this.min(oldest.unwrap_or(this)));
                    }
                    usage.add(1, entry.stored_bytes());
                    Ok(())
                })
                .map(drop)
        })?;
    }
    Ok((usage, oldest.map(|(_, recorded_at)| recorded_at)))
}

/// What the tombstones take, both in segments and in marks that are not folded in yet.
fn tombstones(state: &State) -> Result<Usage> {
    let mut usage = Usage::default();
    for &id in &state.manifest.segments {
        let summary = stored::summary(state, id)?;
        let count = u64::from(summary.entries - summary.in_log);
        usage.add(count, count * BYTES_PER_ENTRY);
    }
    state.read(TableId::Marks).each(ALL, |key, value| {
        let marks = marks::decode(key, value)?;
        let count = marks.iter().filter(|mark| mark.fate != Fate::Forgotten).count();
        // Share the block's bytes out evenly among its marks.
        usage.add(count as u64, (value.len() * count / marks.len().max(1)) as u64);
        Ok(())
    })?;
    Ok(usage)
}

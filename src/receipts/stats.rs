//! Counts receipts by their stage.

use super::index::segment::BYTES_PER_ENTRY;
use super::index::stored;
use super::log::Log;
use super::marks;
use super::marks::Fate;
use super::pins::Pin;
use super::retention::forecast;
use super::retention::stage::{Ages, Evaluator};
use crate::kind::stats::{Stats, Usage};
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::scan::{ALL, Scan};
use crate::time::now::Now;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;

pub(super) fn measure(state: &State, now: Now, stats: &mut Stats) -> Result<()> {
    (stats.full, stats.compact) = Log(state).usage()?;
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        stats.oldest_receipt = entry.decode().ok().map(|receipt| receipt.recorded_at());
        Ok(if stats.oldest_receipt.is_some() { Scan::Stop } else { Scan::Continue })
    })?;
    stats.due = forecast::forecast(Evaluator::new(state, now, Ages::ByStoreTime))?;
    (stats.pinned, stats.pinned_since) = pinned(state)?;
    stats.tombstones = tombstones(state)?;
    stats.forgotten = state.manifest.retired.saturating_sub(stats.tombstones.count);
    Ok(())
}

fn pinned(state: &State) -> Result<(Usage, Option<Timestamp>)> {
    let (mut usage, mut oldest, mut previous) = (Usage::default(), None, None);
    for reason in [Pin::Review, Pin::Effect] {
        state.read(Area::Pins).each(reason.keys(), |key, value| {
            let (_, seq) = Pin::decode(key, value)?;
            // A receipt has a pin for each of its effects.
            if previous.replace(seq) == Some(seq) {
                return Ok(());
            }
            Log(state).require(seq, |entry| {
                if entry.lost().is_none() {
                    let this = (seq, entry.decode()?.recorded_at());
                    oldest = Some(this.min(oldest.unwrap_or(this)));
                }
                usage.add(1, entry.stored_bytes());
                Ok(())
            })
        })?;
    }
    Ok((usage, oldest.map(|(_, recorded_at)| recorded_at)))
}

fn tombstones(state: &State) -> Result<Usage> {
    let mut usage = Usage::default();
    for &id in &state.manifest.segments {
        let summary = stored::summary(state, id)?;
        let count = u64::from(summary.entries - summary.in_log);
        usage.add(count, count * BYTES_PER_ENTRY);
    }
    state.read(Area::Marks).each(ALL, |key, value| {
        let marks = marks::decode(key, value)?;
        let count = marks.iter().filter(|mark| mark.fate != Fate::Forgotten).count();
        usage.add(count as u64, (value.len() * count / marks.len().max(1)) as u64);
        Ok(())
    })?;
    Ok(usage)
}

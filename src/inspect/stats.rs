//! What a store holds, and what takes the space.

use std::ops::RangeInclusive;

use crate::format::link::Pin;
use crate::format::receipt::ReceiptRef;
use crate::format::retired::{self, Fate};
use crate::format::segment::BYTES_PER_ENTRY;
use crate::format::{claim, effect};
use crate::retention::forecast::forecast;
use crate::retention::stage::{Ages, Evaluator, SweepReport, stored_receipt_bytes};
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::tables::ALL;
use crate::time::timekeeping::ClockReport;
use crate::time::timestamp::{Now, Timestamp};
use crate::types::error::Result;
use crate::types::receipt::{Epoch, Revision};

/// A number of records, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many there are.
    pub count: u64,
    /// Their bytes, without the unused parts of their pages.
    pub bytes: u64,
}

impl Usage {
    fn add(&mut self, count: u64, bytes: u64) {
        self.count += count;
        self.bytes += bytes;
    }
}

/// A store's contents at one revision.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The revision.
    pub revision: Revision,
    /// The epoch.
    pub epoch: Epoch,
    /// Receipts that still have whatever detail they came with.
    pub full: Usage,
    /// Compact receipts.
    pub compact: Usage,
    /// Tombstones.
    pub tombstones: Usage,
    /// Receipts that have left no trace but the horizon.
    pub forgotten: u64,
    /// The application's rows.
    pub rows: Usage,
    /// Effects in the outbox.
    pub effects: Usage,
    /// How many of those are parked.
    pub parked_effects: u64,
    /// Open claims.
    pub claims: Usage,
    /// How many of those have an unknown outcome.
    pub unsettled_claims: u64,
    /// Receipts that no sweep may touch: unresolved reviews, and those with effects in the outbox.
    pub pinned: Usage,
    /// When the oldest of those was recorded.
    pub pinned_since: Option<Timestamp>,
    /// When the oldest receipt was recorded.
    pub oldest_receipt: Option<Timestamp>,
    /// What a sweep would do now.
    pub due: SweepReport,
    /// The issue times at which a dated key with no record is expired.
    pub horizon: Vec<RangeInclusive<Timestamp>>,
    /// The two clocks.
    pub clock: ClockReport,
    /// The pages in use, which is what the disk budget counts.
    pub live_bytes: u64,
    /// The file's length. The rest of it is free for reuse, or held by snapshots.
    pub file_bytes: u64,
    /// The snapshots of this handle that are open. Each keeps the pages that it can see from
    /// being reused, so one that is held for long makes the file grow.
    pub open_snapshots: usize,
}

pub(crate) fn live_bytes(state: &State) -> Result<u64> {
    Area::ALL.iter().map(|&area| state.read(area).live_bytes()).sum()
}

/// Leaves `file_bytes` and `open_snapshots`, which no snapshot knows, at zero.
pub(crate) fn stats(state: &State, now: Now, clock: ClockReport) -> Result<Stats> {
    let (mut full, mut compact, mut oldest_receipt) = (Usage::default(), Usage::default(), None);
    let due = forecast(Evaluator::new(state, now, Ages::ByStoreTime), |_, receipt, length| {
        if receipt.is_compact() { &mut compact } else { &mut full }
            .add(1, stored_receipt_bytes(length));
        oldest_receipt.get_or_insert(receipt.recorded_at());
    })?;

    let (pinned, pinned_since) = pinned(state)?;

    let (mut effects, mut parked_effects) = (Usage::default(), 0);
    state.each_record(Area::Outbox, |key, value| {
        parked_effects += u64::from(effect::decode(&state.header, key, value)?.parked.is_some());
        effects.add(1, (key.len() + value.len()) as u64);
        Ok(())
    })?;

    let (mut claims, mut unsettled_claims) = (Usage::default(), 0);
    state.each_record(Area::Claims, |key, value| {
        let claim = claim::decode(key, value)?.1.at(now.store);
        if claim.is_open() {
            claims.add(1, (key.len() + value.len()) as u64);
            unsettled_claims += u64::from(!claim.is_processing());
        }
        Ok(())
    })?;

    let mut rows = Usage::default();
    state.each_record(Area::Rows, |key, value| {
        rows.add(1, (key.len() + value.len()) as u64);
        Ok(())
    })?;

    let tombstones = tombstones(state)?;
    Ok(Stats {
        revision: state.head.revision,
        epoch: state.manifest.epoch,
        full,
        compact,
        tombstones,
        forgotten: state.manifest.retired.saturating_sub(tombstones.count),
        rows,
        effects,
        parked_effects,
        claims,
        unsettled_claims,
        pinned,
        pinned_since,
        oldest_receipt,
        due,
        horizon: state.manifest.horizon.ranges(),
        clock,
        live_bytes: live_bytes(state)?,
        file_bytes: 0,
        open_snapshots: 0,
    })
}

fn pinned(state: &State) -> Result<(Usage, Option<Timestamp>)> {
    let (mut usage, mut oldest, mut previous) = (Usage::default(), None, None);
    let mut count = |seq: Seq| {
        // A receipt has a pin for each of its effects.
        if previous.replace(seq) == Some(seq) {
            return Ok(());
        }
        state.read(Area::Log).require(&seq.key(), |value| {
            let this = (seq, ReceiptRef::decode(seq, value)?.recorded_at());
            oldest = Some(this.min(oldest.unwrap_or(this)));
            usage.add(1, stored_receipt_bytes(value.len()));
            Ok(())
        })
    };
    state
        .read(Area::Pins)
        .each(Pin::Review.keys(), |key, value| count(Pin::decode(key, value)?.1))?;
    state.read(Area::Pins).each(effect::pin_keys(Seq(0)..Seq::LIMIT), |key, value| {
        let (_, (receipt, _)) = effect::decode_pin(key, value)?;
        count(Seq(receipt))
    })?;
    Ok((usage, oldest.map(|(_, recorded_at)| recorded_at)))
}

fn tombstones(state: &State) -> Result<Usage> {
    let mut usage = Usage::default();
    for &id in &state.manifest.segments {
        let summary = state.summary(id)?;
        let count = u64::from(summary.entries - summary.in_log);
        usage.add(count, count * BYTES_PER_ENTRY);
    }
    state.read(Area::Retired).each(ALL, |key, value| {
        let marks = retired::decode(key, value)?;
        let count = marks.iter().filter(|mark| mark.fate != Fate::Forgotten).count();
        usage.add(count as u64, (value.len() * count / marks.len().max(1)) as u64);
        Ok(())
    })?;
    Ok(usage)
}

//! Verification and statistics.

use super::KINDS;
use crate::kind::stats::{Stats, Usage};
use crate::kind::verification::Verification;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::time::timekeeping::ClockReport;
use crate::time::timestamp::Now;
use crate::types::error::{Error, Result};
use crate::types::sweep::SweepReport;

pub(crate) fn verify(state: &State) -> Result<Verification> {
    let mut found = Verification::default();
    KINDS.iter().try_for_each(|kind| kind.verify(state, &mut found))?;
    found.check_area(state, Area::Meta, |key, value| {
        frame::open(Area::Meta, key, value).map(drop)
    })?;
    Ok(found)
}

/// Fails with the first problem that verification finds.
pub(crate) fn ensure_sound(state: &State) -> Result<()> {
    verify(state)?.problems.into_iter().next().map_or(Ok(()), |it| Err(Error::Damaged(it)))
}

/// Leaves `file_bytes` and `open_snapshots`, which no snapshot knows, at zero.
pub(crate) fn stats(state: &State, now: Now, clock: ClockReport) -> Result<Stats> {
    let mut stats = Stats {
        format: state.header.format,
        journal_bytes: state.tables.journal_bytes(),
        revision: state.head.revision,
        epoch: state.manifest.epoch,
        full: Usage::default(),
        compact: Usage::default(),
        tombstones: Usage::default(),
        forgotten: 0,
        rows: Usage::default(),
        effects: Usage::default(),
        parked_effects: 0,
        claims: Usage::default(),
        unsettled_claims: 0,
        pinned: Usage::default(),
        pinned_since: None,
        oldest_receipt: None,
        due: SweepReport::default(),
        horizon: state.manifest.horizon.ranges(),
        clock,
        live_bytes: state.tables.space_by_any_means()?.live_bytes,
        file_bytes: 0,
        open_snapshots: 0,
    };
    KINDS.iter().try_for_each(|kind| kind.measure(state, now, &mut stats))?;
    Ok(stats)
}

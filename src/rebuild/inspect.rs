//! Verification and statistics, and progress reports for such long reads.

use std::sync::Arc;

use crate::clock::{ClockReport, Now};
use crate::error::{Error, Result, UntracedIds};
use crate::model::{Meter, OnProgress, Stats, SweepReport, Usage};
use crate::records::KINDS;
use crate::records::kind::Verification;
use crate::records::receipts::log::Log;
use crate::state::State;
use crate::storage::{FORMAT_VERSION, TableId, frame};

/// Checks every record of the store, and adds the problems to `found`.
pub(crate) fn verify_into(state: &State, found: &mut Verification) -> Result<()> {
    KINDS.iter().try_for_each(|kind| kind.verify(state, found))?;
    // No kind of record owns the meta table, so its checksums are checked here.
    found.check_table(state, TableId::Meta, |key, value| {
        frame::open(TableId::Meta, key, value).map(drop)
    })?;
    Ok(())
}

/// Describes the losses from earlier repairs that still make calls fail, until an operator accepts
/// them or they age out.
pub(crate) fn losses(state: &State, found: &Verification) -> Vec<String> {
    let count = found.lost_receipts;
    let receipts = (count > 0).then(|| {
        format!("{count} receipts are lost, and their retries fail until they have aged out")
    });
    let doubts = state.losses.untraced_ids.iter().filter(|doubt| !doubt.is_accepted);
    let doubts =
        doubts.map(|doubt| UntracedIds { count: doubt.count, since: doubt.since() }.to_string());
    receipts.into_iter().chain(doubts).collect()
}

/// Fails with the first problem that verification finds.
pub(crate) fn ensure_sound(state: &State) -> Result<()> {
    let mut found = Verification::default();
    verify_into(state, &mut found)?;
    found.problems.into_iter().next().map_or(Ok(()), |problem| Err(Error::Damaged(problem)))
}

/// Measures a snapshot. The caller fills in `format`, `file_bytes` and `open_snapshots`, which a
/// snapshot does not know.
pub(crate) fn stats(state: &State, now: Now, clock: ClockReport) -> Result<Stats> {
    let mut stats = Stats {
        format: FORMAT_VERSION,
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
        horizon: state.manifest.horizon.to_vec(),
        clock,
        live_bytes: state.tables.space_or_scan()?.live_bytes,
        file_bytes: 0,
        open_snapshots: 0,
    };
    KINDS.iter().try_for_each(|kind| kind.measure(state, now, &mut stats))?;
    Ok(stats)
}

/// Attaches a progress meter to `state`, for a read that passes over the log `passes` times and
/// over the rows once.
pub(crate) fn with_progress(
    state: State,
    progress: Option<&OnProgress>,
    passes: u64,
) -> Result<State> {
    let Some(progress) = progress else { return Ok(state) };
    let receipts = Log(&state).count()?.saturating_mul(passes);
    let total = receipts.saturating_add(state.read(TableId::Rows).count()?);
    Ok(State { meter: Some(Arc::new(Meter::new(progress.clone(), total))), ..state })
}

//! The time as the release of format 1 saved it: a list of the wall clock's eras, with no [`ClockState`].

use std::time::Duration;

use crate::clock::{
    Backup, Calendar, ClockState, Era, Gaps, Millis, Moment, Origin, Reading, TimeLimits,
    Timekeeper,
};
use crate::state::Manifest;

/// That release kept no more eras than this.
const MAX_ERAS: usize = 16;

/// Takes over the time that a manifest has saved, whichever release wrote it last.
pub(crate) fn timekeeper(manifest: &Manifest, gap_limit: Duration) -> Timekeeper {
    let limits = TimeLimits { gap: gap_limit, window: manifest.policy.longest_finite_window() };
    let saved = &manifest.saved_time;
    let current = manifest.clock_state.as_ref().and_then(|state| saved.bring_up_to_date(state));
    let is_marked = saved.eras.iter().rev().skip(1).any(|era| era.offset == Millis::ZERO);
    let has_keys_by_store_time = current.is_none() || is_marked;
    let state = current.unwrap_or_else(|| from_eras(manifest, limits));
    let mut keeper = Timekeeper::new(saved, state, limits);
    keeper.has_keys_by_store_time = has_keys_by_store_time;
    keeper
}

/// Notes that the release of format 1 could have opened this store, even if a later one wrote it last. That
/// release dated its keys by the store's time, so a restore has to doubt those dates too.
pub(super) fn mark_as_format_1(manifest: &mut Manifest) {
    let saved = &mut manifest.saved_time;
    if manifest.clock_state.as_ref().is_some_and(|state| saved.bring_up_to_date(state).is_some()) {
        saved.eras.insert(0, Era::at(Millis(saved.time.0), saved.time));
    }
}

/// Works out the state of the clock from the eras. The manifest may still have a stale state from before a
/// rollback, and what that knows of restores holds.
fn from_eras(manifest: &Manifest, limits: TimeLimits) -> ClockState {
    let (eras, stale) = (&manifest.saved_time.eras, manifest.clock_state.as_ref());
    // That release does not say how much of its time was credit, so none of it counts as uptime.
    let time = Millis(manifest.saved_time.time.0);
    let uptime = stale.map_or(time, |stale| stale.last.uptime);
    let reading = |offset| Reading { wall: time + offset, uptime };

    // A full list has lost the steps that led from the store's creation to its earliest era.
    let offsets = eras.iter().map(|era| era.offset);
    let earliest = offsets
        .clone()
        .filter(|&offset| eras.len() >= MAX_ERAS && (time + offset).is_plausible())
        .min();
    let mut calendar = Calendar::default();
    calendar.follow(reading(earliest.unwrap_or_default().max(Millis::ZERO)), limits.step());
    offsets.for_each(|offset| calendar.follow(reading(offset), limits.step()));

    let mut restores = stale.map(|stale| stale.restores.clone()).unwrap_or_default();
    if let Origin::Resumed { wall, store } = manifest.origin
        && stale.is_none_or(|stale| stale.moment().time <= Millis(store.0))
    {
        let (wall, then) = (Millis(wall), Millis(store.0));
        // The gap since the backup had been credited by then.
        let date = then - limits.gap.into();
        let backup = Backup { wall: date, date, others: Vec::new() };
        restores.add(
            backup,
            Moment { reading: Reading { wall, uptime: uptime.min(then) }, time: then },
        );
    }
    let last = reading(eras.last().map(|era| era.offset).unwrap_or_default());
    ClockState { last, gaps: Gaps::new(last, time - uptime), calendar, restores }
}

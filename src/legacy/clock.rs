//! Reads the time as the release of format 1 saved it: a list of the wall clock's eras, with no
//! [`ClockState`].

use std::time::Duration;

use crate::clock::{
    Backup, Calendar, ClockState, Downtime, Millis, Moment, Origin, Reading, SavedEra, TimeLimits,
    Timekeeper,
};
use crate::state::Manifest;

/// The release of format 1 kept at most this many eras.
const MAX_ERAS: usize = 16;

/// Builds a timekeeper from the time saved in a manifest, whichever release wrote it last.
pub(crate) fn timekeeper(manifest: &Manifest, gap_limit: Duration) -> Timekeeper {
    let limits = TimeLimits { gap: gap_limit, window: manifest.policy.longest_finite_window() };
    let saved = &manifest.saved_time;
    // This is `None` if the manifest has no clock state, or if the release of format 1 has saved
    // the time since and so left that state stale.
    let current = manifest.clock_state.as_ref().and_then(|state| saved.bring_up_to_date(state));
    // Look for the era that `mark_as_format_1` inserts: one with no offset, before the last.
    let is_marked = saved.eras.iter().rev().skip(1).any(|era| era.offset == Millis::ZERO);
    let has_keys_by_store_time = current.is_none() || is_marked;
    let state = current.unwrap_or_else(|| from_eras(manifest, limits));
    let mut keeper = Timekeeper::new(saved, state, limits);
    keeper.has_keys_by_store_time = has_keys_by_store_time;
    keeper
}

/// Records that the release of format 1 could have opened this store, even if a later one wrote it
/// last. That release dated its keys by the store's time, so a restore has to allow for such dates
/// too.
pub(super) fn mark_as_format_1(manifest: &mut Manifest) {
    let saved = &mut manifest.saved_time;
    // Without an up-to-date clock state, `timekeeper` draws the same conclusion with no mark.
    if manifest.clock_state.as_ref().is_some_and(|state| saved.bring_up_to_date(state).is_some()) {
        saved.eras.insert(0, SavedEra::at(Millis(saved.time.0), saved.time));
    }
}

/// Derives the clock state from the eras. After a rollback to the release of format 1, the manifest
/// may also have a stale clock state, whose list of restores is still valid.
fn from_eras(manifest: &Manifest, limits: TimeLimits) -> ClockState {
    let (eras, stale) = (&manifest.saved_time.eras, manifest.clock_state.as_ref());
    // That release did not record how much of the store's time was credited for downtime, so time
    // that it added to a stale state is not counted as uptime.
    let time = Millis(manifest.saved_time.time.0);
    let uptime = stale.map_or(time, |stale| stale.last.uptime);
    let reading = |offset| Reading { wall: time + offset, uptime };

    // A full list may have dropped its oldest eras, and with them the clock steps since the store
    // was created. Start from the lowest plausible offset in that case, and otherwise from zero.
    let offsets = eras.iter().map(|era| era.offset);
    let earliest = offsets
        .clone()
        .filter(|&offset| eras.len() >= MAX_ERAS && (time + offset).is_plausible())
        .min();
    let mut calendar = Calendar::default();
    calendar.follow(reading(earliest.unwrap_or_default().max(Millis::ZERO)), limits.step());
    offsets.for_each(|offset| calendar.follow(reading(offset), limits.step()));

    let mut restores = stale.map(|stale| stale.restores.clone()).unwrap_or_default();
    // Add the restore that the manifest's origin describes, unless the stale state was saved after
    // it and so lists it already.
    if let Origin::Resumed { wall, store } = manifest.origin
        && stale.is_none_or(|stale| stale.moment().time <= Millis(store.0))
    {
        let (wall, then) = (Millis(wall), Millis(store.0));
        // By then the downtime since the backup had been credited, up to the limit for one gap.
        let date = then - limits.gap.into();
        let backup = Backup { wall: date, date, others: Vec::new() };
        restores.add(
            backup,
            Moment { reading: Reading { wall, uptime: uptime.min(then) }, time: then },
            limits.gap.into(),
        );
    }
    let last = reading(eras.last().map(|era| era.offset).unwrap_or_default());
    ClockState { last, gaps: Downtime::new(last, time - uptime), calendar, restores }
}

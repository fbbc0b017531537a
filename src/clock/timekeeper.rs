//! Keeps two things beside a wall clock that it cannot trust: the store's time, a count that only goes forward and
//! that receipts age by; and an idea of the date, which can be corrected and which keys are judged by.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::millis::{Millis, Reading};
use super::ranges::Ranges;
use super::report::{ClockReport, DateDoubt, Now};
use super::restores::Backup;
use super::saved::{ClockState, SavedEra, SavedTime};
use super::timestamp::{StoreTime, Timestamp};

/// The clocks are saved once the credit has grown by this much. After a crash, unsaved credit is
/// mistaken for uptime, so it must stay within the slack.
const SAVE_CREDIT: Millis = Millis(Millis::SLACK.0 / 2);

/// The settings that decide how far a jump of the wall clock is believed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeLimits {
    /// The most that one jump adds to the store's time.
    pub gap: Duration,
    /// The longest finite window in the policy.
    pub window: Duration,
}

impl TimeLimits {
    /// The longest jump that the store's date follows.
    pub(crate) fn step(self) -> Millis {
        self.gap.max(self.window).into()
    }
}

/// Turns readings of the clocks into the store's time and date. It reads no clock itself.
#[derive(Debug, Clone)]
pub(crate) struct Timekeeper {
    pub limits: TimeLimits,
    /// Another writer of this history may have dated its keys by the store's time, and not by the date.
    pub has_keys_by_store_time: bool,
    state: ClockState,
    jumps: u64,
    last_jump: Option<(Millis, Millis)>,
}

impl Timekeeper {
    /// Takes over what was saved, as a store is opened.
    pub fn new(saved: &SavedTime, mut state: ClockState, limits: TimeLimits) -> Self {
        state.gaps.start_boot();
        Self {
            limits,
            has_keys_by_store_time: false,
            state,
            jumps: saved.jumps,
            last_jump: saved.last_jump,
        }
    }

    /// Takes in a reading of the wall clock, made `elapsed` after the one before.
    pub fn read(&mut self, wall: Timestamp, elapsed: Duration) -> Now {
        let (before, gap_limit) = (self.state.last, self.limits.gap.into());
        let reading = Reading { wall: wall.into(), uptime: before.uptime + elapsed.into() };
        // Comparing offsets leaves out the time that has truly passed between the two readings.
        if reading.offset().distance(before.offset()) > gap_limit {
            self.jumps = self.jumps.saturating_add(1);
            self.last_jump = Some((before.wall, reading.wall));
        }
        self.state.last = reading;
        self.state.gaps.read(reading, gap_limit);
        self.state.calendar.follow(reading, self.limits.step());
        self.now()
    }

    /// Takes the first reading after a restore.
    pub fn resume(&mut self, wall: Timestamp) {
        // Describe the backup first, while the last reading is still the one that it saved.
        let (ClockState { last, calendar, .. }, time) = (&self.state, self.state.moment().time);
        let others = [calendar.best(*last), calendar.earliest(*last)]
            .into_iter()
            .chain(self.has_keys_by_store_time.then_some(time));
        let backup =
            Backup { wall: last.wall, date: calendar.likeliest(*last), others: others.collect() };
        self.read(wall, Duration::ZERO);
        let resumed = self.state.moment();
        self.state.restores.add(backup, resumed, self.limits.gap.into());
    }

    /// Whether work that was issued then may have begun in a history that a restore has lost.
    pub fn may_have_lost(&self, issued: Timestamp) -> bool {
        let TimeLimits { gap, window } = self.limits;
        self.state.restores.may_have_lost(
            issued.into(),
            self.state.moment(),
            gap.into(),
            window.into(),
        )
    }

    /// Takes the last reading as right.
    pub fn vouch(&mut self) {
        let now = self.state.moment();
        self.state.gaps.vouch(now.reading);
        self.state.calendar.vouch(now.reading);
        self.state.restores.vouch(now, self.limits.gap.into());
    }

    /// Stops doubting claims under these dates. The date must have been vouched for first, since
    /// only that moves a restore's ranges to where they can be removed.
    pub fn lift(&mut self, dates: &RangeInclusive<Timestamp>) {
        self.state.restores.lost.remove(dates);
    }

    /// The two records to store. They must be committed together.
    pub fn save(&self) -> (SavedTime, ClockState) {
        let time = self.now().store;
        // `has_keys_by_store_time` has no stored field. It is saved as an extra era whose offset is
        // zero, so that a backup keeps it.
        let walls = self
            .has_keys_by_store_time
            .then_some(Millis(time.0))
            .into_iter()
            .chain([self.state.last.wall]);
        let eras = walls.map(|wall| SavedEra::at(wall, time)).collect();
        (SavedTime { time, eras, jumps: self.jumps, last_jump: self.last_jump }, self.state.clone())
    }

    /// Whether the clocks are worth saving: the store's time has moved on by `by` since `saved`, or
    /// the wall clock has jumped, or downtime has been credited.
    pub fn has_moved(
        &self,
        saved: &SavedTime,
        clock_state: Option<&ClockState>,
        by: Duration,
    ) -> bool {
        let Some(ClockState { gaps, last, .. }) = clock_state else { return true };
        self.jumps != saved.jumps
            || self.now().store.since(saved.time) >= by
            || self.state.gaps.credit - gaps.credit >= SAVE_CREDIT
            || self.state.last.offset().distance(last.offset()) >= Millis::SLACK
    }

    pub fn report(&self, horizon: &Ranges, requires_vouching: bool) -> ClockReport {
        let (now, ClockState { last, calendar, restores, .. }) = (self.now(), &self.state);
        let mut blocked = restores.ranges(self.state.moment(), self.limits.gap.into());
        horizon.0.iter().for_each(|&(start, end)| blocked.add(start..=end));
        // Only dates yet to come block new work. A clock that is not set cannot say which they are.
        blocked.0.retain(|range| last.wall.is_plausible() && range.1 > last.wall.0);
        blocked.0.iter_mut().for_each(|range| range.0 = range.0.max(last.wall.0));

        // A vouched date advances only with the uptime, so it falls behind over downtime. Once it
        // lags by more than a step, the policy needs another vouching.
        let is_recent = |vouched| last.wall - vouched <= self.limits.step();
        let lacks_vouching = requires_vouching && !calendar.vouched(*last).is_some_and(is_recent);
        ClockReport {
            wall: now.wall,
            store_time: now.store.as_timestamp(),
            lag: now.wall.since(now.store.as_timestamp()),
            jumps: self.jumps,
            last_jump: self.last_jump.map(|(from, to)| (from.timestamp(), to.timestamp())),
            date: now.date,
            doubt: calendar.doubt(*last).or(lacks_vouching.then_some(DateDoubt::NotVouched)),
            is_vouched: calendar.is_vouched(*last),
            blocked_dates: blocked.to_vec(),
        }
    }

    fn now(&self) -> Now {
        let ClockState { last, calendar, .. } = &self.state;
        Now {
            wall: last.wall.timestamp(),
            store: StoreTime(self.state.moment().time.0),
            date: calendar.best(*last).timestamp(),
            earliest: calendar.earliest(*last).timestamp(),
            vouched: calendar.vouched(*last).map(Millis::timestamp),
            longest_step: calendar.longest_step.duration(),
            gap_limit: self.limits.gap,
        }
    }
}

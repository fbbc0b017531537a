//! Keeps two things beside a wall clock that it cannot trust: the store's time, a count that only goes forward and
//! that receipts age by; and an idea of the date, which can be corrected and which keys are judged by.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::millis::{Millis, Reading};
use super::ranges::Ranges;
use super::report::{ClockReport, DateDoubt, Now};
use super::restores::Backup;
use super::saved::{ClockState, Era, SavedTime};
use super::timestamp::{StoreTime, Timestamp};

/// Credit that a crash loses passes for uptime, so it must stay within the slack.
const SAVE_CREDIT: Millis = Millis(Millis::SLACK.0 / 2);

#[derive(Debug, Clone)]
pub(crate) struct Timekeeper {
    pub limits: TimeLimits,
    /// Another writer of this history may have dated its keys by the store's time, and not by the date.
    pub has_keys_by_store_time: bool,
    kept: ClockState,
    jumps: u64,
    last_jump: Option<(Millis, Millis)>,
}

impl Timekeeper {
    /// Takes over what was saved, as a store is opened.
    pub fn new(saved: &SavedTime, mut kept: ClockState, limits: TimeLimits) -> Self {
        kept.gaps.start_boot();
        Self {
            limits,
            has_keys_by_store_time: false,
            kept,
            jumps: saved.jumps,
            last_jump: saved.last_jump,
        }
    }

    /// Takes in a reading of the wall clock, made `elapsed` after the one before.
    pub fn read(&mut self, wall: Timestamp, elapsed: Duration) -> Now {
        let (before, gap_limit) = (self.kept.last, self.limits.gap.into());
        let reading = Reading { wall: wall.into(), uptime: before.uptime + elapsed.into() };
        if reading.offset().distance(before.offset()) > gap_limit {
            self.jumps = self.jumps.saturating_add(1);
            self.last_jump = Some((before.wall, reading.wall));
        }
        self.kept.last = reading;
        self.kept.gaps.read(reading, gap_limit);
        self.kept.calendar.follow(reading, self.limits.step());
        self.now()
    }

    /// Takes the first reading after a restore.
    pub fn resume(&mut self, wall: Timestamp) {
        let (ClockState { last, calendar, .. }, time) = (&self.kept, self.kept.moment().time);
        let others = [calendar.best(*last), calendar.earliest(*last)]
            .into_iter()
            .chain(self.has_keys_by_store_time.then_some(time));
        let backup =
            Backup { wall: last.wall, date: calendar.likeliest(*last), others: others.collect() };
        self.read(wall, Duration::ZERO);
        let resumed = self.kept.moment();
        self.kept.restores.add(backup, resumed);
    }

    /// Whether work that was issued then may have begun in a history that a restore has lost.
    pub fn may_have_lost(&self, issued: Timestamp) -> bool {
        let TimeLimits { gap, window } = self.limits;
        self.kept.restores.may_have_lost(
            issued.into(),
            self.kept.moment(),
            gap.into(),
            window.into(),
        )
    }

    /// Takes the last reading for right.
    pub fn vouch(&mut self) {
        let now = self.kept.moment();
        self.kept.gaps.vouch(now.reading);
        self.kept.calendar.vouch(now.reading);
        self.kept.restores.vouch(now, self.limits.gap.into());
    }

    /// Stops doubting claims under these dates. The date must have been vouched for.
    pub fn lift(&mut self, dates: &RangeInclusive<Timestamp>) {
        self.kept.restores.lost.remove(dates);
    }

    pub fn save(&self) -> (SavedTime, ClockState) {
        let time = self.now().store;
        // An era in which the wall clock is the store's time passes that flag on to a backup.
        let walls = self
            .has_keys_by_store_time
            .then_some(Millis(time.0))
            .into_iter()
            .chain([self.kept.last.wall]);
        let eras = walls.map(|wall| Era::at(wall, time)).collect();
        (SavedTime { time, eras, jumps: self.jumps, last_jump: self.last_jump }, self.kept.clone())
    }

    /// Whether the store's time has moved on by `by` since it was saved, or the wall clock has not run on.
    pub fn has_moved(
        &self,
        saved: &SavedTime,
        clock_state: Option<&ClockState>,
        by: Duration,
    ) -> bool {
        let Some(ClockState { gaps, last, .. }) = clock_state else { return true };
        self.jumps != saved.jumps
            || self.now().store.since(saved.time) >= by
            || self.kept.gaps.credit - gaps.credit >= SAVE_CREDIT
            || self.kept.last.offset().distance(last.offset()) >= Millis::SLACK
    }

    pub fn report(&self, horizon: &Ranges, requires_vouching: bool) -> ClockReport {
        let (now, ClockState { last, calendar, restores, .. }) = (self.now(), &self.kept);
        let mut blocked = restores.ranges(self.kept.moment(), self.limits.gap.into());
        horizon.0.iter().for_each(|&(start, end)| blocked.add(start..=end));
        blocked.0.retain(|range| last.wall.is_plausible() && range.1 > last.wall.0);
        blocked.0.iter_mut().for_each(|range| range.0 = range.0.max(last.wall.0));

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
        let ClockState { last, calendar, .. } = &self.kept;
        Now {
            wall: last.wall.timestamp(),
            store: StoreTime(self.kept.moment().time.0),
            date: calendar.best(*last).timestamp(),
            earliest: calendar.earliest(*last).timestamp(),
            vouched: calendar.vouched(*last).map(Millis::timestamp),
            longest_step: calendar.longest_step.duration(),
            gap_limit: self.limits.gap,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeLimits {
    /// The most that one jump adds to the store's time.
    pub gap: Duration,
    /// The longest window that ends.
    pub window: Duration,
}

impl TimeLimits {
    /// The longest jump that the store's date follows.
    pub(crate) fn step(self) -> Millis {
        self.gap.max(self.window).into()
    }
}

//! How the store keeps its own time beside a wall clock that it cannot trust.
//!
//! A single high-water mark would stop ageing for good after a visit to 2099, and the last
//! reading alone would credit every flap of the clock again. So the store remembers a few
//! **eras**: stretches in which the wall clock ran on, each with its offset from the store's time.

use std::time::Duration;

use super::timestamp::{Now, StoreTime, Timestamp, millis};

const MAX_ERAS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Era {
    first_wall: i64,
    last_wall: i64,
    /// The wall clock less the store's time.
    offset: i64,
}

/// The store's time, and what it has seen of the wall clock.
#[derive(Debug, Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Timekeeping {
    pub time: StoreTime,
    /// The most recently used comes last.
    eras: Vec<Era>,
    /// How often the wall clock has jumped by more than the gap limit.
    pub jumps: u64,
    /// The readings before and after the latest of those jumps.
    last_jump: Option<(i64, i64)>,
}

impl Timekeeping {
    pub fn starting_at(wall: Timestamp) -> Self {
        let wall = wall.unix_millis();
        let era = Era { first_wall: wall, last_wall: wall, offset: 0 };
        Self { time: StoreTime(wall), eras: vec![era], jumps: 0, last_jump: None }
    }

    /// Takes in a reading of the wall clock, made `elapsed_millis` after the one before.
    pub fn read(&mut self, wall: Timestamp, elapsed_millis: i64, gap_limit: Duration) -> Now {
        let (reading, limit) = (wall.unix_millis(), millis(gap_limit));
        self.time.0 = self.time.0.saturating_add(elapsed_millis);
        let previous = self.eras.last().map(|era| era.last_wall);

        let mut continued = None;
        // A clock that runs on stays in its era, even as it reaches the date of an old glitch.
        let expected = previous.map(|previous| previous.saturating_add(elapsed_millis));
        let runs_on = expected.is_some_and(|it| it.abs_diff(reading) <= limit.unsigned_abs());
        let current = runs_on.then(|| self.eras.len() - 1);
        if let Some(at) =
            current.or_else(|| self.latest_era_begun_by(reading.saturating_add(limit)))
        {
            // Time that the store has counted since the era's last reading is no gap.
            let counted = if at + 1 == self.eras.len() { elapsed_millis } else { 0 };
            let era = &mut self.eras[at];
            let credible = era.last_wall.saturating_add(counted).saturating_add(limit);
            self.time.0 = self.time.0.max(reading.min(credible).saturating_sub(era.offset));
            if reading <= credible {
                era.last_wall = era.last_wall.max(reading);
                continued = Some(at);
            }
        }

        if continued != self.eras.len().checked_sub(1) {
            self.jumps = self.jumps.saturating_add(1);
            self.last_jump = previous.map(|previous| (previous, reading));
        }
        match continued {
            Some(at) => self.eras[at..].rotate_left(1),
            None => self.begin_era(reading),
        }
        Now { wall, store: self.time }
    }

    /// Whether either clock has moved on by `by` since `saved`, or the wall clock has jumped.
    pub fn has_moved(&self, saved: &Self, by: Duration) -> bool {
        let wall =
            |it: &Self| Timestamp::from_unix_millis(it.eras.last().map_or(0, |era| era.last_wall));
        self.jumps != saved.jumps
            || self.time.since(saved.time).max(wall(self).since(wall(saved))) >= by
    }

    pub fn report(&self, wall: Timestamp) -> ClockReport {
        let (time, store_time) = (Timestamp::from_unix_millis, self.time.as_timestamp());
        ClockReport {
            wall,
            store_time,
            lag: wall.since(store_time),
            jumps: self.jumps,
            last_jump: self.last_jump.map(|(from, to)| (time(from), time(to))),
        }
    }

    fn latest_era_begun_by(&self, wall: i64) -> Option<usize> {
        let begun = self.eras.iter().enumerate().filter(|(_, era)| era.first_wall <= wall);
        begun.max_by_key(|(_, era)| era.first_wall).map(|(at, _)| at)
    }

    fn begin_era(&mut self, wall: i64) {
        self.eras.drain(..self.eras.len().saturating_sub(MAX_ERAS - 1));
        let offset = wall.saturating_sub(self.time.0);
        self.eras.push(Era { first_wall: wall, last_wall: wall, offset });
    }
}

/// The two clocks, and whether the wall clock has misbehaved.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockReport {
    /// The wall clock.
    pub wall: Timestamp,
    /// The store's own time, which ages follow.
    pub store_time: Timestamp,
    /// How far the store's time is behind the wall clock.
    pub lag: Duration,
    /// How often the wall clock has jumped, either way, by more than the gap limit.
    /// A long spell with the store closed counts, since it looks the same.
    pub jumps: u64,
    /// The readings before and after the latest of those jumps.
    pub last_jump: Option<(Timestamp, Timestamp)>,
}

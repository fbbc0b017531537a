//! What a store saves of its clocks.

use bincode::{Decode, Encode};

use super::calendar::Calendar;
use super::gaps::Gaps;
use super::limits::TimeLimits;
use super::millis::{Millis, Reading};
use super::origin::Origin;
use super::restores::{Backup, Moment, Restores};
use super::timestamp::{StoreTime, Timestamp};

/// The first release kept no more eras than this.
const MAX_ERAS: usize = 16;

/// A stretch in which the wall clock ran on, as the first release noted it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Era {
    first_wall: Millis,
    last_wall: Millis,
    /// The wall clock less the store's time.
    offset: Millis,
}

impl Era {
    pub fn at(wall: Millis, time: StoreTime) -> Self {
        Self { first_wall: wall, last_wall: wall, offset: wall - Millis(time.0) }
    }
}

/// The part that every release reads and writes.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Timekeeping {
    pub time: StoreTime,
    /// The most recently used comes last.
    pub(super) eras: Vec<Era>,
    /// How often the wall clock has jumped by more than the gap limit.
    pub(super) jumps: u64,
    /// The readings before and after the latest of those jumps.
    pub(super) last_jump: Option<(Millis, Millis)>,
}

/// The part that the first release leaves alone, or leaves out of a copy.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Reckoning {
    pub(super) last: Reading,
    pub(super) gaps: Gaps,
    pub(super) calendar: Calendar,
    pub(super) restores: Restores,
}

impl Reckoning {
    pub fn is_well_formed(&self) -> bool {
        self.restores.lost.is_well_formed()
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { reading: self.last, time: self.last.uptime + self.gaps.credit }
    }
}

impl Timekeeping {
    pub fn starting_at(wall: Timestamp) -> Self {
        let time = StoreTime(wall.unix_millis());
        Self { time, eras: vec![Era::at(wall.into(), time)], jumps: 0, last_jump: None }
    }

    /// The wall clock less the store's time.
    pub(super) fn last_offset(&self) -> Millis {
        self.eras.last().map(|era| era.offset).unwrap_or_default()
    }

    /// The reckoning as of the store's time, which later receipts may have moved on since both were saved.
    pub(super) fn reckoning(
        &self,
        saved: Option<&Reckoning>,
        origin: Origin,
        limits: TimeLimits,
    ) -> Reckoning {
        let is_current = |it: &&Reckoning| {
            self.eras.last() == Some(&Era::at(it.last.wall, StoreTime(it.moment().time.0)))
        };
        let Some(saved) = saved.filter(is_current) else {
            return self.reckon_afresh(saved, origin, limits);
        };
        let uptime = Millis(self.time.0) - saved.gaps.credit;
        Reckoning { last: Reading { wall: uptime + saved.last.offset(), uptime }, ..saved.clone() }
    }

    /// For a store that is new, or that the first release has used last. What `stale` knows of restores still holds.
    fn reckon_afresh(
        &self,
        stale: Option<&Reckoning>,
        origin: Origin,
        limits: TimeLimits,
    ) -> Reckoning {
        // That release does not say how much of its time was credit, so none of it counts as uptime.
        let time = Millis(self.time.0);
        let uptime = stale.map_or(time, |it| it.last.uptime);
        let reading = |offset| Reading { wall: time + offset, uptime };

        // A full list has lost the steps that led from the store's creation to its earliest era.
        let offsets = self.eras.iter().map(|era| era.offset);
        let earliest = offsets
            .clone()
            .filter(|&it| self.eras.len() >= MAX_ERAS && (time + it).is_plausible())
            .min();
        let mut calendar = Calendar::default();
        calendar.follow(reading(earliest.unwrap_or_default().max(Millis::ZERO)), limits.step());
        offsets.for_each(|offset| calendar.follow(reading(offset), limits.step()));

        let mut restores = stale.map(|it| it.restores.clone()).unwrap_or_default();
        if let Origin::Resumed { wall, store } = origin
            && stale.is_none_or(|it| it.moment().time <= Millis(store.0))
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
        let last = reading(self.last_offset());
        Reckoning { last, gaps: Gaps::new(last, time - uptime), calendar, restores }
    }
}

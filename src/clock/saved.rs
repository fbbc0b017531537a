//! What a store saves of its clocks: the [`SavedTime`] in the manifest, and the [`ClockState`] in a
//! record of its own.

use bincode::{Decode, Encode};

use super::calendar::Calendar;
use super::downtime::Downtime;
use super::millis::{Millis, Reading};
use super::restores::{Moment, Restores};
use super::timestamp::{StoreTime, Timestamp};

/// A stretch in which the wall clock did not jump, in the form that format 1 gave it. The eras that
/// measure downtime are another type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct SavedEra {
    first_wall: Millis,
    last_wall: Millis,
    /// The wall clock less the store's time.
    pub offset: Millis,
}

impl SavedEra {
    pub fn at(wall: Millis, time: StoreTime) -> Self {
        Self { first_wall: wall, last_wall: wall, offset: wall - Millis(time.0) }
    }
}

/// The store's time, as the manifest has it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct SavedTime {
    pub time: StoreTime,
    /// The last era is the reading at which this was saved. It shows whether the saved
    /// [`ClockState`] is of the same moment. Only a store that comes from format 1 has any other.
    pub(crate) eras: Vec<SavedEra>,
    /// How often the wall clock has jumped by more than the gap limit.
    pub(crate) jumps: u64,
    /// The readings before and after the latest of those jumps.
    pub(crate) last_jump: Option<(Millis, Millis)>,
}

impl SavedTime {
    pub fn starting_at(wall: Timestamp) -> Self {
        let time = StoreTime(wall.unix_millis());
        Self { time, eras: vec![SavedEra::at(wall.into(), time)], jumps: 0, last_jump: None }
    }

    /// Brings `saved` up to the store's time, which later receipts may have moved on since both were saved. `None`
    /// means that they were not saved together.
    pub fn bring_up_to_date(&self, saved: &ClockState) -> Option<ClockState> {
        // The era that `Timekeeper::save` would have written together with `saved`.
        let stamp = SavedEra::at(saved.last.wall, StoreTime(saved.moment().time.0));
        // Receipts hold only the store's time, so all of its advance is taken as uptime.
        let uptime = Millis(self.time.0) - saved.gaps.credit;
        let last = Reading { wall: uptime + saved.last.offset(), uptime };
        (self.eras.last() == Some(&stamp)).then(|| ClockState { last, ..saved.clone() })
    }
}

/// All that the store has concluded from the readings of its clocks.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ClockState {
    pub(crate) last: Reading,
    pub(crate) gaps: Downtime,
    pub(crate) calendar: Calendar,
    pub(crate) restores: Restores,
}

impl ClockState {
    pub fn starting_at(wall: Timestamp) -> Self {
        let last = Reading { wall: wall.into(), uptime: wall.into() };
        let mut calendar = Calendar::default();
        // There is no earlier reading for this one to step from, so the limit on steps plays no part.
        calendar.follow(last, Millis::ZERO);
        Self {
            last,
            gaps: Downtime::new(last, Millis::ZERO),
            calendar,
            restores: Restores::default(),
        }
    }

    pub fn is_well_formed(&self) -> bool {
        self.restores.lost.is_well_formed()
    }

    /// The last reading, with the store's time at it.
    pub(crate) fn moment(&self) -> Moment {
        Moment { reading: self.last, time: self.last.uptime + self.gaps.credit }
    }
}

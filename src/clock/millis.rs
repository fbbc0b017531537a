//! Saturating arithmetic on times, and one reading of the two clocks.

use std::ops::{Add, Sub};
use std::time::Duration;

use super::timestamp::{EARLIEST_PLAUSIBLE, Timestamp, millis};

/// A time, or the distance between two. A wall clock may read anything, so sums saturate.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode,
)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Millis(pub i64);

impl Millis {
    pub const ZERO: Self = Self(0);
    /// A right clock stays this close to the monotonic one, and to itself across a restart.
    pub const SLACK: Self = Self(60_000);

    pub fn distance(self, other: Self) -> Self {
        (self - other).max(other - self)
    }

    /// Whether a wall clock that reads this has been set.
    pub fn is_plausible(self) -> bool {
        self >= EARLIEST_PLAUSIBLE.into()
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_unix_millis(self.0)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.max(0).unsigned_abs())
    }
}

impl From<Timestamp> for Millis {
    fn from(time: Timestamp) -> Self {
        Self(time.unix_millis())
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(millis(duration))
    }
}

impl Add for Millis {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Millis {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// One reading of both clocks. The uptime is how long the store has been open in all, added to what
/// the wall clock read at its creation. It never runs fast.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Reading {
    pub wall: Millis,
    pub uptime: Millis,
}

impl Reading {
    /// The wall clock less the uptime. It is constant unless the wall clock jumps. Under a right
    /// clock it grows by the length of each downtime.
    pub fn offset(self) -> Millis {
        self.wall - self.uptime
    }
}

//! The arithmetic of clocks.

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

/// The wall clock, and how long the store has been open in all. That count starts at the wall clock of its
/// creation, and never runs fast.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Reading {
    pub wall: Millis,
    pub uptime: Millis,
}

impl Reading {
    /// It stays the same while the wall clock runs on. Under a right clock it grows by each spell with the
    /// store closed.
    pub fn offset(self) -> Millis {
        self.wall - self.uptime
    }
}

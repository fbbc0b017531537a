//! Points in time, on the wall clock and on the store's own.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The start of 2020. A clock that reads less has not been set.
pub(crate) const EARLIEST_PLAUSIBLE: Timestamp = Timestamp::from_unix_millis(1_577_836_800_000);

/// A client's clock may be this far ahead of the store's, and date its keys so.
pub(crate) const CLIENTS_AHEAD_BY: Duration = Duration::from_secs(60 * 60);

/// A reading of a wall clock, in milliseconds since 1970.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The time this many milliseconds after the start of 1970, UTC.
    #[must_use]
    pub const fn from_unix_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the start of 1970, UTC.
    #[must_use]
    pub const fn unix_millis(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this one, or zero if `earlier` is in fact later.
    #[must_use]
    pub fn since(self, earlier: Self) -> Duration {
        span(earlier.0, self.0)
    }

    /// The time `duration` earlier, or `None` if that overflows.
    pub(crate) fn less(self, duration: Duration) -> Option<Self> {
        self.0.checked_sub(duration.as_millis().try_into().ok()?).map(Self)
    }
}

/// As milliseconds since 1970.
impl serde::Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        i64::deserialize(deserializer).map(Self)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => millis(after),
            Err(before) => -millis(before.duration()),
        })
    }
}

/// A reading of the store's own time, which never goes back. Ages are measured on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct StoreTime(pub i64);

impl StoreTime {
    pub fn since(self, earlier: Self) -> Duration {
        span(earlier.0, self.0)
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }

    /// What the wall clock would read if it had never misbehaved.
    pub fn as_timestamp(self) -> Timestamp {
        Timestamp(self.0)
    }
}

/// A duration in milliseconds, saturating.
pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// The time from `from` to `to`, or zero if that is negative.
fn span(from: i64, to: i64) -> Duration {
    Duration::from_millis(to.saturating_sub(from).max(0).unsigned_abs())
}

//! The store's handle: the date, and keys that carry it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::handle::Store;
use crate::time::report::ClockReport;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;

impl Store {
    /// The store's time and its date beside the wall clock, and whether that has misbehaved.
    ///
    /// # Errors
    ///
    /// Only [`Reentrant`](crate::Error::Reentrant).
    pub fn clock(&self) -> Result<ClockReport> {
        Ok(self.worker()?.shared.clocks.report())
    }

    /// Tells the store that the wall clock is right now, as when NTP or GPS has synchronised. That ends any
    /// [doubt](ClockReport::doubt), and ages no receipt. It is one small commit, so once after each boot is enough.
    ///
    /// ```
    /// # use counterfoil::{DateDoubt, ManualClock, Options, Timestamp};
    /// let clock = ManualClock::new(Timestamp::from_unix_millis(4_080_000_000_000));
    /// let store = Options::new().clock(clock.clone()).open_in_memory()?;
    /// clock.set_wall(Timestamp::from_unix_millis(1_800_000_000_000));
    /// assert_eq!(store.clock()?.doubt, Some(DateDoubt::JumpedBack));
    /// store.vouch_for_date()?;
    /// assert_eq!(store.clock()?.doubt, None);
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) if the clock reads before 2020;
    /// [`OutcomeUnknown`](crate::Error::OutcomeUnknown) if the commit fails.
    pub fn vouch_for_date(&self) -> Result<()> {
        self.worker()?.lock.acquire()?.vouch_for_date()
    }

    /// **Gives up the guarantee** for the keys that a fast clock has dated within these
    /// [blocked dates](ClockReport::blocked_dates): if one was forgotten, or lost in a restore, its retry runs again.
    /// In return, new work runs when those dates come. No date that has passed is lifted.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) unless the date [is vouched for](ClockReport::is_vouched);
    /// [`OutcomeUnknown`](crate::Error::OutcomeUnknown) if the commit fails.
    pub fn lift_dates(&self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        self.worker()?.lock.acquire()?.lift_dates(dates)
    }

    /// A new [dated key](crate::DatedKeys) that this store will take: a UUIDv7 of its [best date](ClockReport::date),
    /// or of the first one after that which is not blocked. If its clock has never been set, and its policy allows, it
    /// is an opaque UUIDv4, which no store will take for stale.
    ///
    /// Early in a boot, this waits until the system has randomness.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io) if the system has none.
    pub fn generate_key(&self) -> Result<String> {
        self.0.worker.shared.clocks.generate_key()
    }

    pub(crate) fn is_stale(&self, issued: Timestamp, window: Duration) -> bool {
        self.0.worker.shared.now().is_stale(issued, window)
    }
}

//! The store's handle: the date, and keys that carry it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::handle::Store;
use crate::time::report::ClockReport;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;

impl Store {
    /// As [`Store::clock`](crate::Store::clock).
    pub fn clock(&self) -> Result<ClockReport> {
        Ok(self.worker()?.shared.clocks.report())
    }

    /// As [`Store::vouch_for_date`](crate::Store::vouch_for_date).
    pub fn vouch_for_date(&self) -> Result<()> {
        self.worker()?.lock.acquire()?.vouch_for_date()
    }

    /// As [`Store::lift_dates`](crate::Store::lift_dates).
    pub fn lift_dates(&self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        self.worker()?.lock.acquire()?.lift_dates(dates)
    }

    /// As [`Store::generate_key`](crate::Store::generate_key).
    pub fn generate_key(&self) -> Result<String> {
        self.0.worker.shared.clocks.generate_key()
    }

    pub(crate) fn is_stale(&self, issued: Timestamp, window: Duration) -> bool {
        self.0.worker.shared.now().is_stale(issued, window)
    }
}

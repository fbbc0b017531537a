//! The wall clock, the store's own time, and what the store concludes from the two.
//!
//! Start at `timekeeper`, which takes each reading and passes it to three parts: `downtime` moves
//! the store's time, `calendar` tracks the date, and `restores` knows which dates a restore has put
//! in doubt. `saved` has what is stored of them, and `horizon` the dates of forgotten keys.

mod calendar;
mod downtime;
mod horizon;
mod millis;
mod ranges;
mod report;
mod restores;
mod saved;
pub(crate) mod source;
mod timekeeper;
pub(crate) mod timestamp;

pub(crate) use self::calendar::Calendar;
pub(crate) use self::downtime::Downtime;
pub(crate) use self::horizon::HorizonLimit;
pub(crate) use self::millis::{Millis, Reading};
pub(crate) use self::ranges::Ranges;
pub(crate) use self::report::Now;
pub use self::report::{ClockReport, DateDoubt};
pub(crate) use self::restores::{Backup, Moment, Origin};
pub(crate) use self::saved::{ClockState, SavedEra, SavedTime};
pub(crate) use self::source::SystemClock;
pub use self::source::{Clock, ManualClock};
pub(crate) use self::timekeeper::{TimeLimits, Timekeeper};
pub use self::timestamp::Timestamp;
pub(crate) use self::timestamp::{CLIENTS_AHEAD_BY, EARLIEST_PLAUSIBLE, StoreTime};

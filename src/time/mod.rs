//! The wall clock, the store's own time, and what the store concludes from the two.

mod calendar;
pub(crate) mod clock;
mod gaps;
pub(crate) mod horizon;
pub(crate) mod limits;
mod millis;
pub(crate) mod now;
pub(crate) mod origin;
pub(crate) mod ranges;
pub(crate) mod report;
mod restores;
pub(crate) mod saved;
pub(crate) mod timekeeper;
pub(crate) mod timestamp;

//! The wall clock, the store's own time, and what the store concludes from the two.

pub(crate) mod calendar;
pub(crate) mod clock;
pub(crate) mod gaps;
pub(crate) mod horizon;
pub(crate) mod limits;
pub(crate) mod millis;
pub(crate) mod now;
pub(crate) mod origin;
pub(crate) mod ranges;
pub(crate) mod report;
pub(crate) mod restores;
pub(crate) mod saved;
pub(crate) mod timekeeper;
pub(crate) mod timestamp;

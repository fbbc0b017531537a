//! The wall clock, the store's own time, and what the store concludes from the two.

pub(crate) mod clock;
pub(crate) mod horizon;
pub(crate) mod origin;
pub(crate) mod timekeeping;
pub(crate) mod timestamp;

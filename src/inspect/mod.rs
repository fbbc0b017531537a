//! Reads a whole store, or a long stretch of one, from a snapshot and in bounded memory.

pub(crate) mod copy;
pub(crate) mod history;
pub(crate) mod stats;
pub(crate) mod verify;

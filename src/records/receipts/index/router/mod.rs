//! A routing filter, which maps 32 bits of an id's hash to its segment and its place in the log.
//!
//! It is a log-structured merge tree of sorted **runs**. All of it follows from the segments, so it
//! never goes through the journal: checkpoints keep it up, and a repair simply drops it. A segment
//! that it does not cover yet is searched directly.
//!
//! A route is also the second trace of a tombstone, from which a repair makes a wildcard.

pub(crate) mod check;
mod merge;
mod page;
pub(crate) mod runs;
pub(crate) mod upkeep;

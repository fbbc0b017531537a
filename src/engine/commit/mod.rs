//! The path of an operation from its lookup to the sync. It starts no thread, so a simulation can
//! drive the very code that a daemon runs.
//!
//! In order: `lookup` (is the id new?), `execution` and `transaction` (its handler), `group` (the
//! commit that it joins), `writer` (when that ends) and `committer` (the sync, and what readers
//! see).

pub(crate) mod clocks;
pub(crate) mod committer;
pub(crate) mod condition;
pub(crate) mod counters;
pub(crate) mod execution;
pub(crate) mod group;
pub(crate) mod lookup;
pub(crate) mod shared;
pub(crate) mod transaction;
pub(crate) mod view;
pub(crate) mod writer;

//! The path of an operation from its lookup to the sync. It starts no thread, so a simulation can
//! drive the same code that a daemon runs.
//!
//! `raw::Store::execute` takes the writer lock and calls `Engine::execute`. From there:
//!
//! 1. [`lookup`] decides whether the id is new, a replay, a mismatch or expired.
//! 2. [`execution`] runs the handler against a [`transaction`], which buffers its writes.
//! 3. [`group`] collects the receipt and the writes with those of other callers.
//! 4. [`writer`] closes the group when the lock is released with nobody waiting for it.
//! 5. [`committer`] stages the group as one journal record, and syncs it after the lock is free.
//! 6. [`view`] shows the group to readers once the sync has ended, and the callers are answered.
//!
//! Locks are taken in this order: the writer lock, the view, the database. The condition, the
//! counters and the clocks may be locked under any of those.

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

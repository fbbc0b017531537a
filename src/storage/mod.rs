//! The redb file: areas of bytes, read from snapshots and changed by whole commits.
//! No other module names redb.

mod backend;
pub(crate) mod database;
pub(crate) mod edits;
pub(crate) mod failure;
pub(crate) mod filesystem;
pub(crate) mod memory;
mod prefill;
pub(crate) mod records;
mod roots;
pub(crate) mod tables;
pub(crate) mod volume;

//! The redb file: areas of bytes, read from snapshots and changed by whole commits.
//! No other module names redb.

mod backend;
pub(crate) mod database;
pub(crate) mod edits;
mod failure;
pub(crate) mod filesystem;
pub(crate) mod memory;
pub(crate) mod tables;
pub(crate) mod volume;

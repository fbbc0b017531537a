//! The file: areas of bytes, which are changed by whole commits of [`edits`] and read from
//! snapshots, through [`tables`]. No other module names redb, and this one decodes no record.

pub(crate) mod area;
mod backend;
pub(crate) mod database;
pub(crate) mod edits;
pub(crate) mod failure;
pub(crate) mod filesystem;
pub(crate) mod frame;
pub(crate) mod key;
pub(crate) mod memory;
mod prefill;
pub(crate) mod records;
mod roots;
pub(crate) mod tables;
pub(crate) mod volume;

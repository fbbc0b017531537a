//! The file: areas of bytes, which are changed by whole commits of [`edits`] and read from
//! snapshots, through [`tables`]. No other module names redb, and this one decodes no record.
//!
//! A [`database`] is redb's [`btree`] and a [`journal`] in front of it. What is only
//! in the journal is read from an [`overlay`] in memory.

pub(crate) mod alarms;
pub(crate) mod area;
pub(crate) mod backend;
pub(crate) mod base;
mod bit_flip;
pub(crate) mod btree;
pub(crate) mod database;
pub(crate) mod edits;
pub(crate) mod failure;
mod file_disk;
pub(crate) mod filesystem;
pub(crate) mod frame;
pub(crate) mod gap;
pub(crate) mod journal;
pub(crate) mod key;
pub(crate) mod layout;
pub(crate) mod memory;
pub(crate) mod mending;
pub(crate) mod metered;
pub(crate) mod opened;
mod overlay;
pub(crate) mod packed;
pub(crate) mod pages;
pub(crate) mod records;
pub(crate) mod scan;
pub(crate) mod scratch;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod tables;
pub(crate) mod totals;
pub(crate) mod volume;

#[cfg(test)]
mod model;

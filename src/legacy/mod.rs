//! Reads the files of earlier releases that have no journal, and never writes to one. A file of format
//! 2 with a journal is upgraded in place, by `storage::journal`.
//!
//! Two kinds of file are old: format 1, and format 2 without a journal. Both are plain redb files.
//! [`file`](mod@file) opens them, [`format_1`] presents format 1's records in the current format,
//! and [`convert`] copies the result into a new file. [`clock`] reads the time as format 1 saved
//! it, which exports and copies may carry too.

pub(crate) mod clock;
pub(crate) mod convert;
pub(crate) mod file;
mod format_1;

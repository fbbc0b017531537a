//! Reads what earlier releases have stored. No other module knows that older formats existed, and this one never
//! writes to such a file.
//!
//! Two kinds of file are old: format 1, and format 2 without a journal. Both are plain redb files. [`file`](mod@file) opens
//! them, [`format_1`] shows format 1's records as the current format has them, and [`convert`] copies what it
//! sees into a new file. [`clock`] reads the time that format 1 saved, which exports and copies may carry too.

pub(crate) mod clock;
pub(crate) mod convert;
pub(crate) mod file;
mod format_1;

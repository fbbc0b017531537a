//! Hooks for this project's own tests, fuzzers and benchmarks. They are no part of the supported
//! API, and may change or go in any release.

use std::sync::Arc;

use crate::format::place::{Area, Seq};
use crate::format::{frame, receipt};
pub use crate::storage::memory::MemoryVolume;
pub use crate::storage::volume::{Disk, Draft, Volume};
use crate::{Options, Receipt, Result, Store};

/// Opens a store on a stand-in for the filesystem.
pub fn open_on(options: &Options, volume: impl Volume) -> Result<Store> {
    options.open_on(Arc::new(volume))
}

/// Makes a new store's directories small, so that a short history seals, folds and merges them.
pub fn with_directory_entries(mut options: Options, entries: u32) -> Options {
    options.0.directory_entries = entries;
    options
}

/// Derives a new store's id, salt and epoch from `seed`.
pub fn with_seed(mut options: Options, seed: u64) -> Options {
    options.0.seed = Some(seed);
    options
}

/// A receipt's bytes at a position in the log.
#[must_use]
pub fn encode_receipt(position: u64, receipt: &Receipt) -> Vec<u8> {
    receipt::encode(Seq(position), receipt)
}

/// The receipt that these bytes are at a position in the log.
pub fn decode_receipt(position: u64, bytes: &[u8]) -> Result<Receipt> {
    receipt::decode(Seq(position), bytes)
}

/// Appends the checksum that `value` needs under `key` in the redb table of this name.
#[must_use]
pub fn with_checksum(table: &str, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let area = Area::ALL.into_iter().find(|area| area.name() == table)?;
    Some(frame::with_checksum(area, key, value))
}

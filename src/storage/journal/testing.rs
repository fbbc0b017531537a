//! Reads and writes journal records directly, bypassing the store, for this project's tests and
//! fuzzers.

use super::replay::Replayed;
use super::ring::{Ring, RingWrite};
use crate::error::{Error, Result};
use crate::storage::layout::Layout;
use crate::storage::redb::btree::Btree;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;

fn open(volume: &dyn Volume, settings: Settings) -> Result<(Layout, Replayed)> {
    let layout = Layout::open(volume, true)?;
    let replayed = Replayed::read(layout.ring, &Btree::open(&layout.pages, settings)?)?;
    Ok((layout, replayed))
}

/// The records that follow the last checkpoint.
pub(crate) fn records(volume: &dyn Volume, settings: Settings) -> Result<Vec<Vec<u8>>> {
    Ok(open(volume, settings)?.1.records.iter().map(|write| write.edits().to_vec()).collect())
}

/// Adds a record with sound checksums, whatever it holds.
pub(crate) fn append(volume: &dyn Volume, settings: Settings, record: &[u8]) -> Result<()> {
    let (Layout { pages, ring, .. }, replayed) = open(volume, settings)?;
    let write = RingWrite::new(replayed.end(), record);
    if write.end().blocks - replayed.checkpointed.blocks > u64::from(ring.blocks) {
        return Err(Error::Full);
    }
    Ok(Ring::new(pages.file, ring)?.write(&write)?)
}

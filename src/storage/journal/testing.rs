//! Reads and writes journal records directly, bypassing the store, for this project's tests and
//! fuzzers.

use super::record::Record;
use super::replay::Replayed;
use super::ring::Ring;
use super::sectors;
use crate::error::{Error, Result};
use crate::storage::layout::Layout;
use crate::storage::redb::btree::Btree;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;

fn open(volume: &dyn Volume, settings: Settings) -> Result<(Layout, Replayed)> {
    let layout = Layout::open(volume, true)?;
    let replayed = Replayed::scan(layout.ring, &Btree::open(&layout.pages, settings)?)?;
    Ok((layout, replayed))
}

/// The records that follow the last checkpoint.
pub(crate) fn records(volume: &dyn Volume, settings: Settings) -> Result<Vec<Vec<u8>>> {
    Ok(open(volume, settings)?.1.records.iter().map(|record| record.edits().to_vec()).collect())
}

/// Adds a record with sound checksums, whatever it holds.
pub(crate) fn append(volume: &dyn Volume, settings: Settings, edits: &[u8]) -> Result<()> {
    let (Layout { pages, ring, .. }, replayed) = open(volume, settings)?;
    let repeated = replayed.records.last().and_then(Record::to_repeat);
    let record = sectors::record(replayed.end(), edits, repeated);
    if record.end().blocks - replayed.checkpointed.blocks > u64::from(ring.slots()) {
        return Err(Error::Full);
    }
    Ring::new(pages.file, ring, 0)?.write(&record)
}

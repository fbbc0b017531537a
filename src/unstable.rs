//! Hooks for this project's own tests, fuzzers and benchmarks. They are no part of the supported
//! API, and may change or go in any release.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Store;
use crate::clock::Timestamp;
pub use crate::codec::{Sealed, StoredKey};
use crate::error::{Error, Result};
use crate::model::{LostIds, Receipt, Repair};
use crate::raw::control::Request;
use crate::raw::control::wire::{self, Asking};
use crate::raw::options::Options;
pub use crate::records::receipts::index::router::runs::IndexShape;
use crate::records::receipts::index::router::runs::Router;
use crate::records::receipts::packing::PACKER;
use crate::records::receipts::record;
use crate::state::Seq;
use crate::storage::packed::block;
use crate::storage::{
    ALL, BlockKey, Database, Edits, FileVolume, LogTally, Settings, TableId, frame,
};
pub use crate::storage::{BadBlocks, Disk, Draft, MemoryVolume, Volume};
#[cfg(feature = "testing")]
pub use crate::testing::{fault::Lie, handle::Handle, world::World};

/// Opens a store on a stand-in for the filesystem.
pub fn open_on(options: &Options, volume: impl Volume) -> Result<Store> {
    options.open_on(Arc::new(volume))
}

/// Salvages the store on one stand-in into another.
pub fn salvage_on(
    options: &Options,
    from: &dyn Volume,
    to: &dyn Volume,
    lost_ids: LostIds,
) -> Result<Repair> {
    let (draft, report) = options.salvage_between(from, to, lost_ids)?;
    draft.publish(true)?;
    Ok(to.sync_name().map(|()| report)?)
}

/// The real filesystem, for a test to wrap.
pub fn file_volume(path: &Path) -> std::io::Result<impl Volume + use<>> {
    FileVolume::new(path)
}

/// Makes a new store's segments small, so that a short history seals, folds and merges them.
pub fn with_directory_entries(mut options: Options, entries: u32) -> Options {
    options.0.segment_entries = entries;
    options
}

/// Derives a new store's id, salt and epoch from `seed`.
pub fn with_seed(mut options: Options, seed: u64) -> Options {
    options.0.settings.seed = Some(seed);
    options
}

/// How many threads are waiting for their turn at the writer.
#[must_use]
pub fn waiting_callers(store: &Store) -> usize {
    store.raw().waiting_callers()
}

/// How far the index's router has come.
pub fn index_shape(store: &Store) -> Result<IndexShape> {
    let state = store.raw().shared().state()?;
    Ok(Router::of(&state.tables)?.shape(&state.manifest.segments))
}

/// Does any upkeep that commits have left to the store's own thread, or waits for it.
pub fn finish_upkeep(store: &Store) -> Result<()> {
    store.raw().finish_upkeep()
}

/// Does what the store's own thread does each second.
pub fn tick(store: &Store) -> Result<()> {
    store.raw().tick()
}

/// A receipt's bytes at a position in the log.
#[must_use]
pub fn encode_receipt(position: u64, receipt: &Receipt) -> Vec<u8> {
    record::encode(Seq(position), receipt)
}

/// The receipt that these bytes are at a position in the log.
pub fn decode_receipt(position: u64, bytes: &[u8]) -> Result<Receipt> {
    record::decode(Seq(position), bytes)
}

/// The blocks, as keys and values, that a checkpoint makes of the log's records at these positions.
#[must_use]
pub fn pack_blocks(records: &[(u64, &[u8])]) -> Vec<(Vec<u8>, Vec<u8>)> {
    block::pack(PACKER, records, &mut LogTally::default())
        .iter()
        .map(|(key, value)| (key.to_vec(), value.to_vec()))
        .collect()
}

/// The positions and records in a block, unless it is damaged.
#[must_use]
pub fn unpack_block(key: &[u8], value: &[u8]) -> Option<Vec<(u64, Vec<u8>)>> {
    let records = block::try_unpack(PACKER, BlockKey::decode(key).ok()?, value, 0..=u64::MAX)?;
    let record = |(key, value): (&[u8], &[u8])| {
        Some((u64::from_be_bytes(key.try_into().ok()?), value.to_vec()))
    };
    records.iter().map(record).collect()
}

/// Appends the checksum that `value` needs under `key` in the redb table of this name.
pub fn with_checksum(table: &str, key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    Ok(frame::with_checksum(table_id(table)?, key, value))
}

/// A record as redb holds it.
#[derive(Debug, Clone)]
pub struct RawRecord {
    /// The name of its redb table.
    pub table: &'static str,
    /// Its key.
    pub key: Vec<u8>,
    /// Its value, with the frame.
    pub value: Vec<u8>,
}

/// Every record of a closed store.
pub fn records(volume: &dyn Volume) -> Result<Vec<RawRecord>> {
    let mut database = open_raw(volume)?;
    let (tables, mut records) = (database.tables()?, Vec::new());
    for table_id in TableId::ALL {
        tables.read(table_id).each(ALL, |key, value| {
            records.push(RawRecord {
                table: table_id.name(),
                key: key.to_vec(),
                value: value.to_vec(),
            });
            Ok(())
        })?;
    }
    Ok(records)
}

/// Writes one record behind a closed store's back.
pub fn put_record(volume: &dyn Volume, record: RawRecord) -> Result<()> {
    let mut edits = Edits::default();
    edits.put(table_id(record.table)?, (record.key, record.value));
    let mut database = open_raw(volume)?;
    database.commit(&edits).and_then(|()| database.checkpoint())
}

/// The journal's records since the last checkpoint, in a store that is not open.
pub fn journal_records(volume: &dyn Volume) -> Result<Vec<Vec<u8>>> {
    crate::storage::journal::testing::records(volume, Settings::new(PACKER))
}

/// Adds a record with sound checksums to the journal of a store that is not open.
pub fn append_to_journal(volume: &dyn Volume, record: &[u8]) -> Result<()> {
    crate::storage::journal::testing::append(volume, Settings::new(PACKER), record)
}

fn open_raw(volume: &dyn Volume) -> Result<Database> {
    Database::open(volume, Settings::new(PACKER))
}

fn table_id(table: &str) -> Result<TableId> {
    let table_id = TableId::ALL.into_iter().find(|table_id| table_id.name() == table);
    table_id.ok_or_else(|| Error::invalid("table", "a store has none of that name"))
}

/// Whether the store's date makes work that was issued then too old for this window.
#[must_use]
pub fn is_stale(store: &Store, issued: Timestamp, window: Duration) -> bool {
    store.raw().is_stale(issued, window)
}

/// The message in which the tool would send `request` to a running program.
pub fn encode_request(request: Request, user_name: &str) -> Result<Vec<u8>> {
    wire::encode(&Asking { nonce: [7; 16], user_name: user_name.to_owned(), request })
}

/// The request and the user's name in such a message, or `None` if these bytes are only its start.
pub fn decode_request(bytes: &[u8]) -> Result<Option<(Request, String)>> {
    Ok(wire::decode(bytes)?.map(|Asking { request, user_name, .. }| (request, user_name)))
}

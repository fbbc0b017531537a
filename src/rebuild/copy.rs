//! Copies a store's records into a new file, and estimates the space that this needs. Backup,
//! restore, compaction, conversion and salvage all use the same copy.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::records::receipts::index::stored;
use crate::records::receipts::packing::PACKER;
use crate::records::receipts::rewinds::ClockRewinds;
use crate::state::{Header, Manifest, Seq, State};
use crate::storage::packed::block;
use crate::storage::superblock::journal_bytes_within;
use crate::storage::table::position_near;
use crate::storage::{
    ALL, BLOCK_BYTES, DEFAULT_JOURNAL_BYTES, Database, Disk, Edits, LogTally, RECORD_OVERHEAD,
    Records, Settings, TableId, Tables, frame,
};

/// A copy commits this much at a time, which bounds its memory.
const COMMIT_BYTES: usize = 4 << 20;
/// The fixed cost of a new file: the superblock, redb's own pages, and the space reserved for a
/// full disk.
const FIXED_BYTES: u64 = 1 << 20;

/// What a copy reads.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A store that should be sound. Any damage fails the copy, because the new file's page
    /// checksums would hide it.
    Sound(&'a State),
    /// A store whose pages have been mended. Damaged records and gaps are copied too, for the
    /// repair that follows.
    Mended(&'a Tables),
}

impl<'a> Source<'a> {
    pub fn tables(self) -> &'a Tables {
        match self {
            Self::Sound(state) => &state.tables,
            Self::Mended(tables) => tables,
        }
    }

    /// Visits every record outside the meta table, in key order within each table. The callers
    /// write the meta table themselves, and its copies follow from it.
    fn each_record(self, mut visit: impl FnMut(TableId, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        let is_copied = |table: &TableId| !matches!(table, TableId::Meta | TableId::MetaCopies);
        for table in TableId::ALL.into_iter().filter(is_copied) {
            match self {
                Self::Sound(state) if table == TableId::Segments => {
                    // The manifest lists segments in log order, but the copy appends in key order.
                    for &id in &BTreeSet::from_iter(&state.manifest.segments) {
                        stored::repacked(state, *id)?
                            .iter()
                            .try_for_each(|(key, value)| visit(table, key, value))?;
                    }
                }
                // The routes may lead to segments that the repair replaces or never finds.
                Self::Mended(_) if table == TableId::Routes => {}
                Self::Sound(state) => state.each_record(table, |key, value| {
                    frame::open(table, key, value)?;
                    visit(table, key, value)
                })?,
                // The log is packed by position, so a key that damage has made invalid cannot be
                // stored. Leave it out, and the repair will find its receipt missing.
                Self::Mended(tables) => tables.read(table).each(ALL, |key, value| {
                    if table == TableId::Log && Seq::from_key(key).is_err() {
                        Ok(())
                    } else {
                        visit(table, key, value)
                    }
                })?,
            }
        }
        Ok(())
    }
}

/// Copies a sound store into the empty file `to`, with `manifest` in place of its own.
pub(crate) fn copy(
    state: &State,
    manifest: &Manifest,
    to: Arc<dyn Disk>,
    settings: Settings,
) -> Result<()> {
    check_nothing_foreign(&state.tables)?;
    let own = state.tables.journal_bytes();
    let smaller =
        journal_bytes_within(manifest.policy.disk_budget()).filter(|&it| it < own || own == 0);
    let settings = Settings { journal_bytes: settings.journal_bytes.or(smaller), ..settings };
    copy_then(Source::Sound(state), state.header, to, settings, |database| {
        let mut rewinds = ClockRewinds::load(state)?;
        // A store from format 1 has not recorded its clock rewinds, so scan the log for them. The
        // meter is left out because the copy has already reported these receipts as progress.
        if !rewinds.covers_whole_log() {
            rewinds = ClockRewinds::find(&State { meter: None, ..state.clone() })?;
        }
        let mut edits = Edits::default();
        rewinds.add_edits(&mut edits);
        // Ordinary commits do not rewrite the manifest, so its head may lag behind the log.
        Manifest { head: state.head, ..manifest.clone() }.add_edits(&mut edits);
        database.commit(&edits)
    })
}

/// Copies the records into the empty file `to`, and then calls `finish` to write the manifest. The
/// manifest comes last so that an interrupted copy cannot be opened as a store.
pub(super) fn copy_then<T>(
    source: Source<'_>,
    header: Header,
    to: Arc<dyn Disk>,
    settings: Settings,
    finish: impl FnOnce(&mut Database) -> Result<T>,
) -> Result<T> {
    // An old file has no journal, so its copy gets the default size unless the settings name one.
    let own_journal = Some(source.tables().journal_bytes()).filter(|&bytes| bytes > 0);
    let journal_bytes = settings.journal_bytes.or(own_journal);
    let settings = Settings { journal_bytes, ..settings };
    Database::build(to, header.encode().1, settings, |database| {
        let mut edits = Edits::default();
        source.each_record(|table, key, value| {
            edits.append(table, key, value);
            if edits.bytes() < COMMIT_BYTES { Ok(()) } else { database.commit(&take(&mut edits)) }
        })?;
        edits.put(TableId::Meta, header.encode());
        database.commit(&edits)?;
        finish(database)
    })
}

/// Refuses a file to which somebody has added their own redb table, since a copy would drop it.
pub(crate) fn check_nothing_foreign(tables: &Tables) -> Result<()> {
    match tables.foreign_table() {
        Some(name) => Err(Error::invalid(
            "store",
            format_args!(
                "its file has a table {name:?} that a copy would leave out; move that table to a file of its own"
            ),
        )),
        None => Ok(()),
    }
}

/// Estimates the free space that a copy needs. It reads the whole store and writes nothing.
pub(crate) fn bytes_needed(source: Source<'_>, settings: Settings) -> Result<u64> {
    let (mut leaves, mut receipts) = (Leaves::default(), Records::default());
    source.each_record(|table, key, value| {
        if table != TableId::Log {
            leaves.add(key, value);
            return Ok(());
        }
        // Receipts are stored compressed, so they have to be packed to be measured. Batches bound
        // the memory that this takes.
        receipts.push(key, value);
        if receipts.bytes() >= COMMIT_BYTES {
            leaves.add_packed(&take(&mut receipts));
        }
        Ok(())
    })?;
    leaves.add_packed(&receipts);
    Ok(bytes_with_pages(leaves.bytes, settings))
}

/// The size of a new file whose leaves take `leaf_bytes`. An eighth is added for the branches, and
/// for the pages that the copy's own commits replace.
pub(crate) fn bytes_with_pages(leaf_bytes: u64, settings: Settings) -> u64 {
    let journal_bytes = settings.journal_bytes.unwrap_or(DEFAULT_JOURNAL_BYTES);
    // A disk counts its free space in whole blocks.
    (leaf_bytes + leaf_bytes / 8 + journal_bytes + FIXED_BYTES).next_multiple_of(BLOCK_BYTES as u64)
}

/// Adds up the leaf pages that redb would fill with records inserted in ascending order.
#[derive(Default)]
struct Leaves {
    bytes: u64,
    /// The free bytes in the last page.
    room: usize,
}

impl Leaves {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        const LEAF_HEAD_BYTES: usize = 4;
        let size = key.len() + value.len() + RECORD_OVERHEAD;
        if size <= self.room {
            self.room -= size;
            return;
        }
        // A record that is larger than a page gets a power of two of pages to itself.
        self.bytes += (size + LEAF_HEAD_BYTES).next_power_of_two().max(BLOCK_BYTES) as u64;
        self.room = BLOCK_BYTES.saturating_sub(size + LEAF_HEAD_BYTES);
    }

    fn add_packed(&mut self, receipts: &Records) {
        let receipts =
            Vec::from_iter(receipts.iter().map(|(key, value)| (position_near(key), value)));
        let blocks = block::pack(PACKER, &receipts, &mut LogTally::default());
        blocks.iter().for_each(|(key, value)| self.add(key, value));
    }
}

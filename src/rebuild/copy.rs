//! Copies a store's records into a new file. Backup, restore, compaction, conversion and salvage all use this one walk.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::records::receipts::index::stored;
use crate::records::receipts::packing::PACKER;
use crate::records::receipts::rewinds::ClockRewinds;
use crate::state::{Header, Manifest, Seq, State};
use crate::storage::packed::block;
use crate::storage::table::position_near;
use crate::storage::{
    ALL, BLOCK_BYTES, DEFAULT_JOURNAL_BYTES, Database, Disk, Edits, LogTally, RECORD_OVERHEAD,
    Records, Settings, TableId, Tables, frame,
};

/// A copy commits this much at a time, which bounds its memory.
const COMMIT_BYTES: usize = 4 << 20;
/// What a new file takes whatever it holds: the superblock, redb's own pages, and the room kept for a full disk.
const FIXED_BYTES: u64 = 1 << 20;

/// What a copy reads.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// Any damage stops the copy, since fresh pages would hide it from redb's checksums.
    Sound(&'a State),
    /// Damaged records and the gaps are copied too, for the repair that follows to deal with.
    Mended(&'a Tables),
}

impl<'a> Source<'a> {
    pub fn tables(self) -> &'a Tables {
        match self {
            Self::Sound(state) => &state.tables,
            Self::Mended(tables) => tables,
        }
    }

    /// Visits every record but the store's own, which each caller writes afresh.
    fn each_record(self, mut visit: impl FnMut(TableId, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        for table in TableId::ALL.into_iter().filter(|&table| table != TableId::Meta) {
            match self {
                Self::Sound(state) if table == TableId::Segments => {
                    for &id in &BTreeSet::from_iter(&state.manifest.segments) {
                        stored::repacked(state, *id)?
                            .iter()
                            .try_for_each(|(key, value)| visit(table, key, value))?;
                    }
                }
                Self::Sound(state) => state.each_record(table, |key, value| {
                    frame::open(table, key, value)?;
                    visit(table, key, value)
                })?,
                // A damaged key that is no position has no place in the log. Its receipt counts as missing.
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
    copy_then(Source::Sound(state), state.header, to, settings, |database| {
        let mut rewinds = ClockRewinds::load(state)?;
        if !rewinds.covers_whole_log() {
            rewinds = ClockRewinds::find(&State { meter: None, ..state.clone() })?;
        }
        let mut edits = Edits::default();
        rewinds.add_edits(&mut edits);
        Manifest { head: state.head, ..manifest.clone() }.add_edits(&mut edits);
        database.commit(&edits)
    })
}

/// Copies the records into the empty file `to`, and lets `finish` write the manifest. That comes last, so a copy
/// that is cut short is no store.
pub(super) fn copy_then<T>(
    source: Source<'_>,
    header: Header,
    to: Arc<dyn Disk>,
    settings: Settings,
    finish: impl FnOnce(&mut Database) -> Result<T>,
) -> Result<T> {
    let own_journal = Some(source.tables().journal_bytes()).filter(|&bytes| bytes > 0);
    let journal_bytes = settings.journal_bytes.or(own_journal);
    let settings = Settings { cache_bytes: 2 * COMMIT_BYTES, journal_bytes, ..settings };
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

/// Refuses a file in which somebody has put a redb table of their own, since no copy could take that along.
pub(crate) fn check_nothing_foreign(tables: &Tables) -> Result<()> {
    match tables.foreign_table()? {
        Some(name) => Err(Error::invalid(
            "store",
            format_args!(
                "its file has a table {name:?} that a copy would leave out; move that table to a file of its own"
            ),
        )),
        None => Ok(()),
    }
}

/// The free space with which a copy succeeds. It reads the whole store, and writes nothing.
pub(crate) fn bytes_needed(source: Source<'_>, settings: Settings) -> Result<u64> {
    let (mut leaves, mut receipts) = (Leaves::default(), Records::default());
    source.each_record(|table, key, value| {
        if table != TableId::Log {
            leaves.add(key, value);
            return Ok(());
        }
        receipts.push(key, value);
        if receipts.bytes() >= COMMIT_BYTES {
            leaves.add_packed(&take(&mut receipts));
        }
        Ok(())
    })?;
    leaves.add_packed(&receipts);
    Ok(bytes_with_pages(leaves.bytes, settings))
}

/// The size of a new file whose leaves take `leaf_bytes`. An eighth more is for the branches, and for the pages that
/// the copy's own commits replace.
pub(crate) fn bytes_with_pages(leaf_bytes: u64, settings: Settings) -> u64 {
    leaf_bytes
        + leaf_bytes / 8
        + settings.journal_bytes.unwrap_or(DEFAULT_JOURNAL_BYTES)
        + FIXED_BYTES
}

/// Adds up the pages that redb fills with ascending records.
#[derive(Default)]
struct Leaves {
    bytes: u64,
    /// What is left of the last page.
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

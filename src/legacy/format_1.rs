//! Presents the records of format 1 as the current format has them.
//!
//! Format 1 stores each receipt as its own record, which is how everything above `storage` reads
//! them anyway. Its header has another version, and its index pages have a wider encoding; both are
//! translated as they are read. It lacks the totals, the clock rewinds, and the redundant copies of
//! the tail's ids and of claims, so those are supplied in memory.

use std::borrow::Cow;
use std::sync::Arc;

use crate::clock::Timestamp;
use crate::error::Result;
use crate::records::claims;
use crate::records::receipts::index::page::{Entry, Slot, number_of};
use crate::records::receipts::index::segment::Part;
use crate::records::receipts::index::tail::Tail;
use crate::records::receipts::index::{page, tail_ids};
use crate::records::receipts::log::Log;
use crate::records::receipts::packing::PACKER;
use crate::records::receipts::rewinds::ClockRewinds;
use crate::records::repair::unless_damaged;
use crate::state::{Header, IdHash, Manifest, Seq, header};
use crate::storage::table::{Keys, position_near};
use crate::storage::{
    Base, BtreeSnapshot, EVERY_KEY, Each, Edits, End, Gap, KeySpan, LogTally, PageFile, Scan,
    TableId, Tables, Tally, Total as _, Totals, Visit, frame,
};

/// An index entry is a hash of 12 bytes, a tag, and a number of 6 bytes.
const ENTRY_BYTES: usize = 19;
/// Mending numbers its gaps from 0, so those added here start far above them.
const FIRST_ADDED_GAP: u64 = 1 << 32;

/// A snapshot of a format 1 file, whose records are translated as they are read.
struct Format1(BtreeSnapshot);

/// The tables of a file that is assumed to be sound, with the records that format 1 lacks.
pub(super) fn tables(stored: BtreeSnapshot, pages: PageFile) -> Result<Tables> {
    let tables = Tables::new(Arc::new(Format1(stored)), pages);
    let (state, mut edits) = (Log::load_state(tables.clone())?, Edits::default());
    let tail = Tail::from_log(&state)?;
    tail_ids::add(tail.span().start, tail.hashes(), &mut edits);
    for claim in claims::record::all(state.clone()) {
        let claim = claim?;
        let copy =
            claims::record::encode(TableId::ClaimCopies, state.header.hash(claim.id()), &claim);
        edits.put(TableId::ClaimCopies, copy);
    }
    // Finding the clock rewinds takes a pass over the whole log, so that is left to the copy.
    ClockRewinds::UNKNOWN.add_edits(&mut edits);
    add_manifest(Manifest::load(&tables)?, &mut edits);
    tables.with_edits(&edits)
}

/// The tables of a file whose pages have been mended. The redundant copies cannot be derived from
/// damaged records, so their tables are marked as lost, and the repair that follows rebuilds them.
pub(super) fn mended_tables(stored: BtreeSnapshot, pages: PageFile) -> Result<Tables> {
    let (tables, mut edits) = (Tables::new(Arc::new(Format1(stored)), pages), Edits::default());
    for (table, number) in
        [TableId::TailIds, TableId::ClaimCopies].into_iter().zip(FIRST_ADDED_GAP..)
    {
        edits.put(TableId::Gaps, Gap::new(table, KeySpan::default(), 0).to_record(number));
    }
    // A lost manifest is left to the caller: a salvage replaces it, and a repair fails.
    if let Some(manifest) = unless_damaged(Manifest::load(&tables))? {
        add_manifest(manifest, &mut edits);
    }
    tables.with_edits(&edits)
}

fn add_manifest(mut manifest: Manifest, edits: &mut Edits) {
    super::clock::mark_as_format_1(&mut manifest);
    manifest.add_edits(edits);
}

impl Base for Format1 {
    fn stored(&self) -> &BtreeSnapshot {
        &self.0
    }

    fn get(
        &self,
        table: TableId,
        key: &[u8],
        read: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.0.get(table, key, |value| read(&translate(table, key, value))).map(drop)
    }

    fn walk(&self, table: TableId, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan> {
        self.0.walk(table, keys, from, &mut |key, value| visit(key, &translate(table, key, value)))
    }

    fn count(&self, table: TableId) -> Result<u64> {
        let mut count = self.0.count(table)?;
        // After mending, redb counts only the surviving receipts. The count from before the damage,
        // which a repair needs, is kept in the gap.
        if table == TableId::Log {
            self.0.walk(TableId::Gaps, EVERY_KEY, End::First, &mut |key, value| {
                let gap = Gap::from_record(key, value)?;
                count = if gap.is_in(table) { count.max(gap.noted_records) } else { count };
                Ok(Scan::Continue)
            })?;
        }
        Ok(count)
    }

    fn totals(&self) -> Result<Totals> {
        let mut totals = Totals::default();
        self.0.walk(TableId::Log, EVERY_KEY, End::First, &mut |key, value| {
            totals.log.add(LogTally::of(value, (PACKER.is_compact)((position_near(key), value))));
            Ok(Scan::Continue)
        })?;
        self.0.walk(TableId::Rows, EVERY_KEY, End::First, &mut |key, value| {
            totals.rows.add(Tally::of(key, value));
            Ok(Scan::Continue)
        })?;
        Ok(totals)
    }

    fn each_found(&self, table: TableId, visit: Each<'_>) -> Result<()> {
        self.0.each_found(table, &mut |key, value| visit(key, &translate(table, key, value)))
    }
}

/// Converts a stored value to the current format. A value that cannot be converted never gets a
/// fresh checksum: a header is passed on as it is, and an index page becomes empty.
fn translate<'a>(table: TableId, key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    match table {
        TableId::Meta if key == header::KEY => {
            Header::decode_any(value).map_or(value.into(), |(_, header)| header.encode().1.into())
        }
        // A segment's key is its id in 8 bytes, and then the part.
        TableId::Segments if key.get(8) == Some(&(Part::Entries as u8)) => {
            match frame::open(table, key, value) {
                // A segment that stands in for lost tombstones has one page, which holds a single
                // hash in both formats.
                Ok(body) if body.len() == size_of::<IdHash>() => value.into(),
                body => {
                    let page =
                        body.ok().and_then(entries).map(|entries| page::encode_one(&entries));
                    page.map(|page| frame::seal(table, key, &page)).unwrap_or_default().into()
                }
            }
        }
        _ => value.into(),
    }
}

/// Decodes an index page of format 1, or returns `None` if it is malformed.
fn entries(page: &[u8]) -> Option<Vec<Entry>> {
    let (entries, []) = page.as_chunks::<ENTRY_BYTES>() else { return None };
    let decode = |entry: &[u8; ENTRY_BYTES]| {
        let (&hash, rest) = entry.split_first_chunk()?;
        let number = number_of(&rest[1..]);
        let slot = match rest[0] {
            0 => Slot::Log(Seq(number)),
            1 => Slot::Tombstone,
            2 => Slot::DatedTombstone(Timestamp::from_unix_millis(number.cast_signed())),
            _ => return None,
        };
        Some(Entry { hash: IdHash(hash), slot })
    };
    entries.iter().map(decode).collect()
}

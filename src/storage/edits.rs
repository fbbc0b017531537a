//! The changes that one commit makes, worked out before its write transaction begins.

use std::collections::BTreeMap;
use std::ops::Range;

use bincode::config;

use super::frame;
use super::table::{Record, Records, TableId};
use super::volume::BLOCK_BYTES;

/// The bytes that a redb leaf stores beside each key and value: where each of them ends.
pub(crate) const RECORD_OVERHEAD: usize = 8;

/// One change to a table.
pub(super) enum Edit {
    Put(Record),
    Remove(Vec<u8>),
    Clear(Range<Vec<u8>>),
    /// Puts ascending records with a cursor. See [`Edits::fill`].
    Fill(Records),
    /// Puts records one by one. It saves the allocations of a `Put` for each.
    PutAll(Records),
}

/// The changes of one commit. Edits to one table apply in the order in which they were added.
#[derive(Default)]
pub(crate) struct Edits {
    pub(super) tables: BTreeMap<TableId, Vec<Edit>>,
    bytes: usize,
    /// Roughly the bytes that the edits remove. The caller that removes a record adds to this,
    /// since only it knows the record's size.
    pub freed_bytes: u64,
}

/// An approximate upper bound on the growth of redb's pages when this many bytes are written in
/// this many places. A page is half full at worst, and a write in any place may copy one.
pub(crate) fn most_growth(bytes: usize, places: usize) -> u64 {
    2 * bytes as u64 + places as u64 * BLOCK_BYTES as u64
}

impl Edits {
    pub fn put(&mut self, table: TableId, record: Record) {
        self.bytes += record.0.len() + record.1.len() + RECORD_OVERHEAD;
        self.push(table, Edit::Put(record));
    }

    pub fn remove(&mut self, table: TableId, key: Vec<u8>) {
        self.push(table, Edit::Remove(key));
    }

    pub fn clear(&mut self, table: TableId, keys: Range<Vec<u8>>) {
        self.push(table, Edit::Clear(keys));
    }

    /// Adds ascending records. Where the table has none between them, that is faster than putting
    /// each, and leaves the pages full.
    pub fn fill(&mut self, table: TableId, records: Records) {
        debug_assert!(records.iter().is_sorted_by(|a, b| a.0 < b.0), "a fill ascends");
        self.push_run(table, records, Edit::Fill);
    }

    /// Adds a record that comes after all that the table has, as part of one [fill](Self::fill).
    pub fn append(&mut self, table: TableId, key: &[u8], value: &[u8]) {
        match self.tables.entry(table).or_default().last_mut() {
            Some(Edit::Fill(records)) => {
                self.bytes += key.len() + value.len() + RECORD_OVERHEAD;
                records.push(key, value);
            }
            _ => self.fill(table, Records::from_iter([(key, value)])),
        }
    }

    pub fn put_all(&mut self, table: TableId, records: Records) {
        self.push_run(table, records, Edit::PutAll);
    }

    /// Takes out the records of a table whose last edit is a fill.
    pub fn take_fill(&mut self, table: TableId) -> Option<Records> {
        match self.tables.get_mut(&table)?.last_mut()? {
            Edit::Fill(records) => Some(std::mem::take(records)),
            _ => None,
        }
    }

    /// Adds edits that apply after these.
    pub(super) fn extend(&mut self, later: Self) {
        self.bytes += later.bytes;
        later
            .tables
            .into_iter()
            .for_each(|(table, edits)| self.tables.entry(table).or_default().extend(edits));
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// The size of the records that are added.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn push_run(&mut self, table: TableId, records: Records, edit: fn(Records) -> Edit) {
        if !records.is_empty() {
            self.bytes += records.bytes() + records.len() * RECORD_OVERHEAD;
            self.push(table, edit(records));
        }
    }

    fn push(&mut self, table: TableId, edit: Edit) {
        self.tables.entry(table).or_default().push(edit);
    }

    /// Encodes the edits as the body of a journal record. Each is a tag, a key and a value, where
    /// the tag has the table's number above two bits for the [`Verb`].
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bytes + 256);
        for &table in self.tables.keys() {
            self.each_in(table, |verb, key, value| {
                out.push((table as u8) << 2 | verb as u8);
                frame::encode_bytes(&mut out, key);
                frame::encode_bytes(&mut out, value);
            });
        }
        out
    }

    /// Visits the edits to one table, in order.
    pub(super) fn each_in<'a>(
        &'a self,
        table: TableId,
        mut visit: impl FnMut(Verb, &'a [u8], &'a [u8]),
    ) {
        for edit in self.tables.get(&table).into_iter().flatten() {
            match edit {
                Edit::Put((key, value)) => visit(Verb::Put, key, value),
                Edit::Remove(key) => visit(Verb::Remove, key, &[]),
                Edit::Clear(keys) => visit(Verb::Clear, &keys.start, &keys.end),
                Edit::Fill(run) => {
                    run.iter().for_each(|(key, value)| visit(Verb::Fill, key, value))
                }
                Edit::PutAll(run) => {
                    run.iter().for_each(|(key, value)| visit(Verb::Put, key, value))
                }
            }
        }
    }

    /// Whether they may remove or replace a row, a receipt or anything else that holds the
    /// application's data.
    pub fn may_drop_data(&self) -> bool {
        let is_dropping = |edit: &Edit| !matches!(edit, Edit::Fill(_));
        [TableId::Log, TableId::Rows, TableId::Outbox, TableId::Claims, TableId::Refusals]
            .iter()
            .any(|table| self.tables.get(table).is_some_and(|edits| edits.iter().any(is_dropping)))
    }

    pub fn touches(&self, table: TableId) -> bool {
        self.tables.contains_key(&table)
    }

    /// An approximate upper bound on the growth of redb's pages.
    pub fn most_growth(&self) -> u64 {
        let places = self.tables.values().flatten().map(|edit| match edit {
            Edit::PutAll(run) => run.len(),
            // A fill writes consecutive pages, which its bytes already account for.
            Edit::Fill(_) => 0,
            Edit::Put(_) | Edit::Remove(_) | Edit::Clear(_) => 1,
        });
        most_growth(self.bytes, places.sum())
    }
}

/// The kind of an encoded edit. The numbers are part of the file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Put = 0,
    Fill = 1,
    Remove = 2,
    /// Its key and its value are the two ends of a range.
    Clear = 3,
}

/// One edit, as ranges of the [encoded](Edits::encode) bytes. The next edit starts at `value.end`.
pub(super) struct EncodedEdit {
    pub table: TableId,
    pub verb: Verb,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

impl EncodedEdit {
    /// Decodes the edit at the offset `at`, or returns `None` if it is malformed or truncated.
    pub fn decode(encoded: &[u8], at: usize) -> Option<Self> {
        let field = |at: usize| {
            let rest = encoded.get(at..)?;
            let (length, read) = match *rest.first()? {
                short @ ..frame::ONE_BYTE_NUMBERS => (short.into(), 1),
                _ => bincode::decode_from_slice(rest, config::standard()).ok()?,
            };
            let end = (at + read).checked_add(length).filter(|&end| end <= encoded.len())?;
            Some(at + read..end)
        };
        let (tag, key) = (usize::from(*encoded.get(at)?), field(at + 1)?);
        Some(Self {
            table: *TableId::ALL.get(tag >> 2)?,
            verb: [Verb::Put, Verb::Fill, Verb::Remove, Verb::Clear][tag & 3],
            value: field(key.end)?,
            key,
        })
    }
}

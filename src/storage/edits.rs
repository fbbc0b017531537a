//! The changes that one commit makes, worked out before its write transaction begins.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Bound, Range};

use bincode::config;
use redb::{CursorError, WriteTransaction};

use super::area::{Area, Record};
use super::frame;
use super::layout::BLOCK_BYTES;
use super::records::Records;
use super::snapshot::definition;
use super::totals::{Tally, Total as _};
use crate::types::error::Result;

enum Edit {
    Put(Record),
    Remove(Vec<u8>),
    Clear(Range<Vec<u8>>),
    Fill(Records),
    PutAll(Records),
}

/// Edits to one area apply in the order in which they were added.
#[derive(Default)]
pub(crate) struct Edits {
    areas: BTreeMap<Area, Vec<Edit>>,
    bytes: usize,
    /// Roughly the bytes that leave the store. Whoever removes a record adds them, since only they know its size.
    pub freed_bytes: u64,
}

/// What redb stores beside each key and value.
pub(crate) const RECORD_OVERHEAD: usize = 8;

/// About the most that redb's pages can grow by, if this many bytes are written in this many places.
/// A page is half full at worst, and a write in any place may copy one.
pub(crate) fn most_growth(bytes: usize, places: usize) -> u64 {
    2 * bytes as u64 + places as u64 * BLOCK_BYTES as u64
}

impl Edits {
    pub fn put(&mut self, area: Area, record: Record) {
        self.bytes += record.0.len() + record.1.len() + RECORD_OVERHEAD;
        self.push(area, Edit::Put(record));
    }

    pub fn remove(&mut self, area: Area, key: Vec<u8>) {
        self.push(area, Edit::Remove(key));
    }

    pub fn clear(&mut self, area: Area, keys: Range<Vec<u8>>) {
        self.push(area, Edit::Clear(keys));
    }

    /// Adds ascending records. Where the area has none between them, that is faster than putting
    /// each, and leaves the pages full.
    pub fn fill(&mut self, area: Area, records: Records) {
        debug_assert!(records.iter().is_sorted_by(|a, b| a.0 < b.0), "a fill ascends");
        self.push_run(area, records, Edit::Fill);
    }

    /// Adds a record that comes after all that the area has, as part of one [fill](Self::fill).

    pub fn append(&mut self, area: Area, key: &[u8], value: &[u8]) {
        match self.areas.entry(area).or_default().last_mut() {
            Some(Edit::Fill(records)) => {
                self.bytes += key.len() + value.len() + RECORD_OVERHEAD;
                records.push(key, value);
            }
            _ => self.fill(area, Records::from_iter([(key, value)])),
        }
    }

    pub fn put_all(&mut self, area: Area, records: Records) {
        self.push_run(area, records, Edit::PutAll);
    }

    pub fn is_empty(&self) -> bool {
        self.areas.is_empty()
    }

    /// The size of the records that are added.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn push_run(&mut self, area: Area, records: Records, edit: fn(Records) -> Edit) {
        if !records.is_empty() {
            self.bytes += records.bytes() + records.len() * RECORD_OVERHEAD;
            self.push(area, edit(records));
        }
    }

    fn push(&mut self, area: Area, edit: Edit) {
        self.areas.entry(area).or_default().push(edit);
    }

    /// The body of a record in the journal.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bytes + 256);
        for &area in self.areas.keys() {
            self.each_in(area, |verb, key, value| {
                frame::encode_onto(&mut out, &((area as u8) << 2 | verb as u8, key, value));
            });
        }
        out
    }

    /// Visits the edits to one area, in order.
    pub(super) fn each_in<'a>(
        &'a self,
        area: Area,
        mut visit: impl FnMut(Verb, &'a [u8], &'a [u8]),
    ) {
        for edit in self.areas.get(&area).into_iter().flatten() {
            match edit {
                Edit::Put((key, value)) => visit(Verb::Put, key, value),
                Edit::Remove(key) => visit(Verb::Remove, key, &[]),
                Edit::Clear(keys) => visit(Verb::Clear, &keys.start, &keys.end),
                Edit::Fill(run) => run.iter().for_each(|it| visit(Verb::Fill, it.0, it.1)),
                Edit::PutAll(run) => run.iter().for_each(|it| visit(Verb::Put, it.0, it.1)),
            }
        }
    }

    pub fn touches(&self, area: Area) -> bool {
        self.areas.contains_key(&area)
    }

    /// About the most that redb's pages can grow by.
    pub fn most_growth(&self) -> u64 {
        let places = self.areas.values().flatten().map(|edit| match edit {
            Edit::PutAll(run) => run.len(),
            Edit::Fill(_) => 0,
            Edit::Put(_) | Edit::Remove(_) | Edit::Clear(_) => 1,
        });
        most_growth(self.bytes, places.sum())
    }

    pub(super) fn apply(&self, transaction: &WriteTransaction) -> Result<(), redb::Error> {
        self.areas
            .keys()
            .try_for_each(|&area| self.apply_to(area, transaction, &mut Tally::default()))
    }

    /// Applies the edits to one area, and brings its `tally` up to date.
    pub(super) fn apply_to(
        &self,
        area: Area,
        transaction: &WriteTransaction,
        tally: &mut Tally,
    ) -> Result<(), redb::Error> {
        let Some(edits) = self.areas.get(&area) else { return Ok(()) };
        let mut table = transaction.open_table(definition(area))?;
        for edit in edits {
            match edit {
                Edit::Put((key, value)) => put(&mut table, (key, value), tally)?,
                Edit::Remove(key) => {
                    if let Some(old) = table.remove(&key[..])? {
                        tally.subtract(Tally::of(key, old.value()));
                    }
                }
                Edit::Clear(keys) => {
                    table.retain_in(&keys.start[..]..&keys.end[..], |key, old| {
                        tally.subtract(Tally::of(key, old));
                        false
                    })?
                }
                Edit::Fill(records) => fill(&mut table, records, tally)?,
                Edit::PutAll(records) => {
                    records.iter().try_for_each(|record| put(&mut table, record, tally))?
                }
            }
        }
        Ok(())
    }
}

type RawTable<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

fn put(
    table: &mut RawTable<'_>,
    (key, value): (&[u8], &[u8]),
    tally: &mut Tally,
) -> Result<(), redb::Error> {
    tally.add(Tally::of(key, value));
    if let Some(old) = table.insert(key, value)? {
        tally.subtract(Tally::of(key, old.value()));
    }
    Ok(())
}

fn fill(table: &mut RawTable<'_>, records: &Records, tally: &mut Tally) -> Result<(), redb::Error> {
    let mut at = 0;
    while at < records.len() {
        let (start, mut cursor) = (at, table.lower_bound_mut(Bound::Included(records.get(at).0))?);
        while at < records.len() {
            let (key, value) = records.get(at);
            match cursor.insert_before(key, value) {
                Ok(()) => tally.add(Tally::of(key, value)),
                Err(CursorError::UnorderedKey) => break,
                Err(error) => return Err(error.into()),
            }
            at += 1;
        }
        cursor.close()?;
        // The cursor cannot overwrite a record.
        if at == start {
            put(table, records.get(at), tally)?;
            at += 1;
        }
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Put = 0,
    Fill = 1,
    Remove = 2,
    /// Its key and its value are the two ends of a range.
    Clear = 3,
}

/// One edit, by its place in [encoded](Edits::encode) bytes. It ends where its value does.
pub(super) struct EncodedEdit {
    pub area: Area,
    pub verb: Verb,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

impl EncodedEdit {
    pub fn decode(encoded: &[u8], at: usize) -> Option<Self> {
        let field = |at: usize| {
            let rest = encoded.get(at..)?;
            let (length, read) = bincode::decode_from_slice(rest, config::standard()).ok()?;
            let end = (at + read).checked_add(length).filter(|&end| end <= encoded.len())?;
            Some(at + read..end)
        };
        let (tag, key) = (usize::from(*encoded.get(at)?), field(at + 1)?);
        Some(Self {
            area: *Area::ALL.get(tag >> 2)?,
            verb: [Verb::Put, Verb::Fill, Verb::Remove, Verb::Clear][tag & 3],
            value: field(key.end)?,
            key,
        })
    }
}

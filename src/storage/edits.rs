//! The changes that one commit makes, worked out before its write transaction begins.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use redb::WriteTransaction;

use super::area::{Area, Record};
use super::records::Records;
use super::tables::definition;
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
}

/// What redb stores beside each key and value.
pub(crate) const RECORD_OVERHEAD: usize = 8;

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

    /// Adds ascending records where the area has none between the first and the last.
    /// That is faster than putting each, and leaves the pages full.
    pub fn fill(&mut self, area: Area, records: Records) {
        debug_assert!(records.iter().is_sorted_by(|a, b| a.0 < b.0), "a fill ascends");
        self.push_run(area, records, Edit::Fill);
    }

    /// Adds a record that comes after all that the area has, as part of one [fill](Self::fill).
    #[cfg(feature = "export")]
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

    pub(super) fn apply(&self, transaction: &WriteTransaction) -> Result<(), redb::Error> {
        for (&area, edits) in &self.areas {
            let mut table = transaction.open_table(definition(area))?;
            for edit in edits {
                match edit {
                    Edit::Put((key, value)) => drop(table.insert(&key[..], &value[..])?),
                    Edit::Remove(key) => drop(table.remove(&key[..])?),
                    Edit::Clear(keys) => {
                        table.retain_in(&keys.start[..]..&keys.end[..], |_, _| false)?
                    }
                    Edit::Fill(records) => {
                        let mut cursor =
                            table.lower_bound_mut(Bound::Included(records.get(0).0))?;
                        for (key, value) in records.iter() {
                            cursor.insert_before(key, value)?;
                        }
                        cursor.close()?;
                    }
                    Edit::PutAll(records) => {
                        for (key, value) in records.iter() {
                            table.insert(key, value)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

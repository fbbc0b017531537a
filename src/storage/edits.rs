//! The changes that one commit makes, worked out before its write transaction begins.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use redb::WriteTransaction;

use super::tables::definition;
use crate::format::place::{Area, Record};

enum Edit {
    Put(Record),
    Remove(Vec<u8>),
    Clear(Range<Vec<u8>>),
    Fill(Vec<Record>),
}

/// Edits to one area apply in the order in which they were added.
#[derive(Default)]
pub(crate) struct Edits {
    areas: BTreeMap<Area, Vec<Edit>>,
    bytes: usize,
}

/// What redb stores beside each key and value.
pub(crate) const RECORD_OVERHEAD: usize = 8;

fn size((key, value): &Record) -> usize {
    key.len() + value.len() + RECORD_OVERHEAD
}

impl Edits {
    pub fn put(&mut self, area: Area, record: Record) {
        self.bytes += size(&record);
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
    pub fn fill(&mut self, area: Area, records: Vec<Record>) {
        if !records.is_empty() {
            self.bytes += records.iter().map(size).sum::<usize>();
            self.push(area, Edit::Fill(records));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.areas.is_empty()
    }

    /// The size of the records that are added.
    pub fn bytes(&self) -> usize {
        self.bytes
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
                            table.lower_bound_mut(Bound::Included(&records[0].0[..]))?;
                        for (key, value) in records {
                            cursor.insert_before(&key[..], &value[..])?;
                        }
                        cursor.close()?;
                    }
                }
            }
        }
        Ok(())
    }
}

//! Applies edits in one of redb's write transactions, and keeps the tables' redundancy in step.

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::{CursorError, ReadableTable, TableDefinition, TableHandle, WriteTransaction};

use crate::storage::copies::{COPIED, DIGESTS_KEY, Digests, to_copy};
use crate::storage::edits::{Edit, Edits};
use crate::storage::table::{Records, TableId};
use crate::storage::totals::{Tally, Total as _};

type Result<T> = std::result::Result<T, redb::Error>;

/// Bytes to bytes, because redb's own encodings have changed between its releases.
type RawBytes = &'static [u8];

pub(super) fn definition(name: &str) -> TableDefinition<'_, RawBytes, RawBytes> {
    TableDefinition::new(name)
}

/// A write transaction, and the digests that its tables have so far.
pub(super) struct Transaction {
    pub redb: WriteTransaction,
    /// `None` in a file of format 2, which gets no table that its release would not know.
    pub digests: Option<Digests>,
}

impl Transaction {
    pub fn new(redb: WriteTransaction) -> Result<Self> {
        let meta = redb.open_table(definition(TableId::Meta.name()))?;
        // Digests that are wrong prove nothing, and the next repair works them out again.
        let digests = meta
            .get(DIGESTS_KEY)?
            .map(|stored| Digests::decode(stored.value()).unwrap_or_default());
        drop(meta);
        Ok(Self { redb, digests })
    }

    pub fn apply(&mut self, edits: &Edits) -> Result<()> {
        edits
            .tables
            .keys()
            .try_for_each(|&table| self.apply_to(table, edits, &mut Tally::default()))
    }

    /// Applies the edits to one table, and brings its `tally` up to date.
    pub fn apply_to(&mut self, id: TableId, edits: &Edits, tally: &mut Tally) -> Result<()> {
        let Some(edits) = edits.tables.get(&id) else { return Ok(()) };
        let mut table = self.redb.open_table(definition(id.name()))?;
        let mut sums = Sums { id, tally, digests: self.digests.as_mut() };
        for edit in edits {
            match edit {
                Edit::Put((key, value)) => put(&mut table, (key, value), &mut sums)?,
                Edit::Remove(key) => {
                    if let Some(old) = table.remove(&key[..])? {
                        sums.subtract(key, old.value());
                    }
                }
                Edit::Clear(keys) => {
                    table.retain_in(&keys.start[..]..&keys.end[..], |key, old| {
                        sums.subtract(key, old);
                        false
                    })?
                }
                Edit::Fill(records) => fill(&mut table, records, &mut sums)?,
                Edit::PutAll(records) => {
                    records.iter().try_for_each(|record| put(&mut table, record, &mut sums))?
                }
            }
        }
        Ok(())
    }

    /// Stores the digests and the second copies, and commits.
    pub fn commit(self) -> Result<()> {
        if let Some(digests) = self.digests {
            let (key, value) = digests.to_record();
            put_if_changed(
                &mut self.redb.open_table(definition(TableId::Meta.name()))?,
                &key,
                &value,
            )?;
            self.update_copies()?;
        }
        Ok(self.redb.commit()?)
    }

    /// Compares all the copies with their tables, which are small. That also restores lost copies.
    fn update_copies(&self) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for id in COPIED {
            // Opening a table would create it.
            if self.redb.list_tables()?.any(|table| table.name() == id.name()) {
                for record in self.redb.open_table(definition(id.name()))?.iter()? {
                    let (key, value) = record?;
                    wanted.extend([to_copy(id, key.value(), value.value())]);
                }
            }
        }
        let mut copies = self.redb.open_table(definition(TableId::MetaCopies.name()))?;
        copies.retain(|key, _| wanted.contains_key(key))?;
        wanted.iter().try_for_each(|(key, value)| put_if_changed(&mut copies, key, value))
    }
}

/// What follows a table's records as they come and go.
struct Sums<'a> {
    id: TableId,
    tally: &'a mut Tally,
    digests: Option<&'a mut Digests>,
}

impl Sums<'_> {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        self.tally.add(Tally::of(key, value));
        self.digests.iter_mut().for_each(|digests| digests.add(self.id, key, value));
    }

    fn subtract(&mut self, key: &[u8], value: &[u8]) {
        self.tally.subtract(Tally::of(key, value));
        self.digests.iter_mut().for_each(|digests| digests.subtract(self.id, key, value));
    }
}

type RawTable<'a> = redb::Table<'a, RawBytes, RawBytes>;

/// Leaves the record's page as it is if it can.
fn put_if_changed(table: &mut RawTable<'_>, key: &[u8], value: &[u8]) -> Result<()> {
    if table.get(key)?.is_none_or(|stored| stored.value() != value) {
        table.insert(key, value)?;
    }
    Ok(())
}

/// Inserts or replaces one record.
fn put(table: &mut RawTable<'_>, (key, value): (&[u8], &[u8]), sums: &mut Sums<'_>) -> Result<()> {
    sums.add(key, value);
    if let Some(old) = table.insert(key, value)? {
        sums.subtract(key, old.value());
    }
    Ok(())
}

/// A cursor keeps a copy of what it has been given, so it is closed after this much.
const CURSOR_BYTES: usize = 128 << 10;

/// Inserts ascending records through a cursor, which avoids a search for each and leaves the pages
/// full.
fn fill(table: &mut RawTable<'_>, records: &Records, sums: &mut Sums<'_>) -> Result<()> {
    let mut at = 0;
    while at < records.len() {
        let (start, mut cursor) = (at, table.lower_bound_mut(Bound::Included(records.get(at).0))?);
        let mut bytes = 0;
        while at < records.len() && bytes < CURSOR_BYTES {
            let (key, value) = records.get(at);
            bytes += value.len();
            match cursor.insert_before(key, value) {
                Ok(()) => sums.add(key, value),
                // An existing record is in the way, so seek again from this key.
                Err(CursorError::UnorderedKey) => break,
                Err(error) => return Err(error.into()),
            }
            at += 1;
        }
        cursor.close()?;
        // No progress means that this very key exists, and the cursor cannot overwrite a record.
        if at == start {
            put(table, records.get(at), sums)?;
            at += 1;
        }
    }
    Ok(())
}

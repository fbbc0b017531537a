//! Reads the records of one redb commit, as they are stored.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use redb::ReadTransaction;

use super::pages::reader::{PageReader, TableList};
use super::pages::tree::Definition;
use crate::codec::StoredKey;
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::storage::frame;
use crate::storage::table::{EVERY_KEY, Each, End, Keys, Scan, TableId, Visit, is_within};
use crate::storage::totals::{TOTALS_KEY, Totals};

/// The table in which mending collects loose leaves, which may hold the records under a lost
/// branch. Its keys are in no order, so it can only be iterated.
pub(in crate::storage) const FOUND: &str = "counterfoil.found";

/// One commit's tables. They are read by a [`PageReader`], and not through redb.
pub(crate) struct BtreeSnapshot {
    /// Keeps redb, in any process, from reusing the pages. It is dropped before `reader`, whose clones
    /// count the open snapshots, so one that is no longer counted holds no pages.
    _pin: ReadTransaction,
    reader: Arc<PageReader>,
    list: TableList,
    /// The entries in `list` of the store's tables.
    tables: [Option<Definition>; TableId::ALL.len()],
    /// See [`Tables::memoized`](crate::storage::Tables::memoized).
    pub(in crate::storage) memo: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl BtreeSnapshot {
    /// `pin` must have begun before the list was read. It then protects this commit's pages even if
    /// it is of an earlier one, since redb frees pages in the order of their commits.
    pub(super) fn new(pin: ReadTransaction, reader: Arc<PageReader>, list: TableList) -> Self {
        let tables = TableId::ALL.map(|table| list.get(table.name().as_bytes()).copied());
        Self { _pin: pin, reader, list, tables, memo: OnceLock::new() }
    }

    pub fn memory(&self) -> Memory {
        self.reader.memory
    }

    pub fn has(&self, table_id: TableId) -> bool {
        self.tables[table_id as usize].is_some()
    }

    /// The name of a table in the file that is none of the store's.
    pub fn foreign_table(&self) -> Option<String> {
        let mut names = self.list.keys().map(|name| String::from_utf8_lossy(name).into_owned());
        names.find(|name| name != FOUND && TableId::ALL.iter().all(|table| table.name() != name))
    }

    /// Visits a table's sound records in the loose leaves that mending has found, in no order.
    pub fn each_found(&self, table_id: TableId, visit: Each<'_>) -> Result<()> {
        let found = self.list.get(FOUND.as_bytes()).copied().unwrap_or_default();
        let walked = self.reader.walk(found, EVERY_KEY, End::First, &mut |key, value| {
            // Leaves of all tables are mixed here. The checksum covers the table's number, so it
            // picks out this table's records.
            if frame::is_sound(table_id, key, value) {
                visit(key, value)?;
            }
            Ok(Scan::Continue)
        });
        walked.map(drop)
    }

    pub fn get<T>(
        &self,
        table_id: TableId,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        self.reader.get(self.table(table_id)?, key, read)
    }

    /// See [`PageReader::guess`].
    pub fn guess<T>(
        &self,
        table_id: TableId,
        key: (&[u8], usize),
        read: impl FnOnce(&[u8], &[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        self.reader.guess(self.table(table_id)?, key, read)
    }

    /// Visits the records under `keys`, in order from one end. A key that is out of order or out of
    /// range is reported as damage, so a caller that resumes after the last key cannot loop
    /// forever.
    pub fn walk(
        &self,
        table_id: TableId,
        keys: Keys<'_>,
        from: End,
        visit: Visit<'_>,
    ) -> Result<Scan> {
        let mut previous = StoredKey::new();
        self.reader.walk(self.table(table_id)?, keys, from, &mut |key, value| {
            let is_in_order = previous.is_empty() || from.meets_first(&previous, key);
            if key.is_empty() || !is_in_order || !is_within(keys, key) {
                let table = table_id.name();
                return Err(Error::damaged(format_args!(
                    "the keys of the {table} table are out of order"
                )));
            }
            previous.clear();
            previous.extend_from_slice(key);
            visit(key, value)
        })
    }

    /// The number of records as redb stored it at the commit. It does not scan the table.
    pub fn count(&self, table_id: TableId) -> Result<u64> {
        Ok(self.table(table_id)?.records)
    }

    pub fn totals(&self) -> Result<Totals> {
        let missing = || frame::damage(TableId::Meta, TOTALS_KEY, "is missing");
        self.get(TableId::Meta, TOTALS_KEY, Totals::decode)?.ok_or_else(missing)
    }

    /// The bytes of the pages that a table occupies. It reads every one of them.
    pub fn live_bytes(&self, table_id: TableId) -> Result<u64> {
        self.reader.bytes_of(self.table(table_id)?)
    }

    /// Reads a slice of every table from the device, and raises the alarm if a page is damaged. The
    /// slice's ends are fractions of a table.
    pub fn scrub(&self, slice: Range<f64>) -> Result<()> {
        self.tables.iter().flatten().try_for_each(|&table| self.reader.scrub(table, slice.clone()))
    }

    /// A table that is optional and has not been created yet is empty.
    fn table(&self, table_id: TableId) -> Result<Definition> {
        let missing = || Error::damaged(format_args!("the {} table is missing", table_id.name()));
        let empty = table_id.is_optional().then(Definition::default);
        self.tables[table_id as usize].or(empty).ok_or_else(missing)
    }
}

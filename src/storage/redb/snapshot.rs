//! Reads the records of one redb transaction, as they are stored.

use std::sync::{Arc, OnceLock};

use redb::{
    MultimapTableHandle, ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata,
    TableDefinition, TableHandle,
};

use super::failure::guarded;
use crate::codec::StoredKey;
use crate::error::{Error, Result};
use crate::storage::frame;
use crate::storage::table::{EVERY_KEY, Each, End, Keys, Scan, TableId, Visit, is_within};
use crate::storage::totals::{TOTALS_KEY, Totals};

/// The table in which mending collects loose leaves, which may hold the records under a lost
/// branch. Its keys are in no order, so it can only be iterated.
pub(in crate::storage) const FOUND: &str = "counterfoil.found";

pub(in crate::storage) const FOUND_TABLE: TableDefinition<'static, RawBytes, RawBytes> =
    TableDefinition::new(FOUND);

/// Bytes to bytes, because redb's own encodings have changed between its releases.
type RawBytes = &'static [u8];
type RawTable = ReadOnlyTable<RawBytes, RawBytes>;

pub(in crate::storage) fn definition(
    table_id: TableId,
) -> TableDefinition<'static, RawBytes, RawBytes> {
    TableDefinition::new(table_id.name())
}

/// One redb read transaction. The closures given to its methods run outside the guard against
/// redb's panics, so a panic in the application's code is never mistaken for damage.
pub(crate) struct BtreeSnapshot {
    /// Each table is opened on first use.
    opened: [OnceLock<Option<RawTable>>; TableId::ALL.len()],
    transaction: ReadTransaction,
    /// Counts the snapshots that are open.
    _token: Arc<()>,
}

impl BtreeSnapshot {
    pub(in crate::storage) fn new(transaction: ReadTransaction, token: Arc<()>) -> Self {
        Self { opened: Default::default(), transaction, _token: token }
    }

    pub fn has(&self, table_id: TableId) -> Result<bool> {
        guarded(|| Ok(self.transaction.list_tables()?.any(|table| table.name() == table_id.name())))
    }

    /// The name of a table in the file that is none of the store's.
    pub fn foreign_table(&self) -> Result<Option<String>> {
        guarded(|| {
            let tables = self.transaction.list_tables()?.map(|table| table.name().to_owned());
            let mut names = tables.chain(
                self.transaction.list_multimap_tables()?.map(|table| table.name().to_owned()),
            );
            Ok(names.find(|name| {
                name != FOUND && TableId::ALL.iter().all(|table_id| table_id.name() != name)
            }))
        })
    }

    /// Visits a table's sound records in the loose leaves that mending has found, in no order.
    pub fn each_found(&self, table_id: TableId, visit: Each<'_>) -> Result<()> {
        let Some(table) = guarded(|| self.open_if_there(FOUND_TABLE))? else { return Ok(()) };
        let mut records = guarded(|| Ok(table.iter()?))?;
        while let Some((key, value)) = guarded(|| Ok(records.next().transpose()?))? {
            let (key, value) = (key.value(), value.value());
            // Leaves of all tables are mixed here. The checksum covers the table's number, so it
            // picks out this table's records.
            if frame::is_sound(table_id, key, value) {
                visit(key, value)?;
            }
        }
        Ok(())
    }

    pub fn get<T>(
        &self,
        table_id: TableId,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(table) = self.table(table_id)? else { return Ok(None) };
        let found = guarded(|| Ok(table.get(key)?))?;
        found.map(|found| read(guarded(|| Ok(found.value()))?)).transpose()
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
        let Some(table) = self.table(table_id)? else { return Ok(Scan::Continue) };
        let mut records = guarded(|| Ok(table.range(keys)?))?;
        let mut previous = StoredKey::new();
        while let Some((key, value)) = guarded(|| Ok(from.take(&mut records).transpose()?))? {
            let (key, value) = guarded(|| Ok((key.value(), value.value())))?;
            let is_in_order = previous.is_empty() || from.meets_first(&previous, key);
            if key.is_empty() || !is_in_order || !is_within(keys, key) {
                let table = table_id.name();
                return Err(Error::damaged(format_args!(
                    "the keys of the {table} table are out of order"
                )));
            }
            if visit(key, value)? == Scan::Stop {
                return Ok(Scan::Stop);
            }
            previous.clear();
            previous.extend_from_slice(key);
        }
        Ok(Scan::Continue)
    }

    /// The number of records as redb stored it at the commit. It does not scan the table.
    pub fn count(&self, table_id: TableId) -> Result<u64> {
        self.table(table_id)?.map_or(Ok(0), |table| guarded(|| Ok(table.len()?)))
    }

    pub fn totals(&self) -> Result<Totals> {
        let missing = || frame::damage(TableId::Meta, TOTALS_KEY, "is missing");
        self.get(TableId::Meta, TOTALS_KEY, Totals::decode)?.ok_or_else(missing)
    }

    /// The bytes of the pages that a table occupies. It reads every one of them.
    pub fn live_bytes(&self, table_id: TableId) -> Result<u64> {
        // Measuring recurses without a limit, and would overflow the stack on a damaged tree that
        // leads back into itself. A scan ends in an error there.
        self.walk(table_id, EVERY_KEY, End::First, &mut |_, _| Ok(Scan::Continue))?;
        let Some(table) = self.table(table_id)? else { return Ok(0) };
        guarded(|| {
            let stats = table.stats()?;
            Ok(stats.stored_bytes() + stats.metadata_bytes() + stats.fragmented_bytes())
        })
    }

    /// Opens a table, or returns `None` if it is optional and has not been created yet.
    fn table(&self, table_id: TableId) -> Result<Option<&RawTable>> {
        let slot = &self.opened[table_id as usize];
        if let Some(table) = slot.get() {
            return Ok(table.as_ref());
        }
        let table = guarded(|| self.open_if_there(definition(table_id)))?;
        if table.is_none() && !table_id.is_optional() {
            return Err(Error::damaged(format_args!("the {} table is missing", table_id.name())));
        }
        Ok(slot.get_or_init(|| table).as_ref())
    }

    fn open_if_there(
        &self,
        table: TableDefinition<'_, RawBytes, RawBytes>,
    ) -> Result<Option<RawTable>, redb::Error> {
        match self.transaction.open_table(table) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

//! Reads from one snapshot of the file.

use std::ops::{Bound, RangeBounds, RangeFrom};
use std::sync::OnceLock;

use redb::{
    ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition,
    TableHandle,
};

use super::area::{Area, Record};
use super::failure::guarded;
use super::frame;
use crate::types::error::{Error, Result};

/// Bytes to bytes, because redb's own encodings have changed between its releases.
type Bytes = &'static [u8];
type Table = ReadOnlyTable<Bytes, Bytes>;

pub(super) fn definition(area: Area) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(area.name())
}

/// Whether a scan goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scan {
    Continue,
    Stop,
}

/// An end of a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    First,
    Last,
}

/// Every key of an area.
pub(crate) const ALL: RangeFrom<[u8; 0]> = []..;

/// The areas as one commit left them.
pub(crate) struct Tables {
    opened: [OnceLock<Table>; Area::ALL.len()],
    transaction: ReadTransaction,
}

impl Tables {
    pub(super) fn new(transaction: ReadTransaction) -> Self {
        Self { opened: Default::default(), transaction }
    }

    /// Whether this is the file of a store, sound or not.
    pub fn has_meta(&self) -> Result<bool> {
        guarded(|| Ok(self.transaction.list_tables()?.any(|it| it.name() == Area::Meta.name())))
    }

    pub fn read(&self, area: Area) -> Reader<'_> {
        Reader { tables: self, area }
    }

    /// The bytes of the pages that all areas occupy. It reads every one of them.
    pub fn live_bytes(&self) -> Result<u64> {
        Area::ALL.iter().map(|&area| self.read(area).live_bytes()).sum()
    }

    fn table(&self, area: Area) -> Result<&Table, redb::Error> {
        let slot = &self.opened[area as usize];
        if let Some(table) = slot.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(definition(area))?;
        Ok(slot.get_or_init(|| table))
    }
}

/// Reads one area of one snapshot. It is the only way to a stored record.
///
/// The closures given to its methods run outside the guard against redb's panics, so a panic in
/// the application's code is never mistaken for damage.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    tables: &'a Tables,
    area: Area,
}

impl Reader<'_> {
    pub fn get<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let found = guarded(|| Ok(self.tables.table(self.area)?.get(key)?))?;
        found.map(|found| read(guarded(|| Ok(found.value()))?)).transpose()
    }

    /// Reads a record that has to be there.
    pub fn require<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| frame::damage(self.area, key, "is missing"))
    }

    /// Visits records in the order of their keys. Keys out of order or out of range are damage,
    /// so a caller that resumes after the last key always comes to an end.
    pub fn scan<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Scan>,
    ) -> Result<()> {
        let keys = borrowed(&keys);
        let mut records = guarded(|| Ok(self.tables.table(self.area)?.range(keys)?))?;
        let mut previous = Vec::new();
        while let Some((key, value)) = guarded(|| Ok(records.next().transpose()?))? {
            let (key, value) = guarded(|| Ok((key.value(), value.value())))?;
            if key <= &previous[..] || !is_within(&keys, key) {
                return Err(out_of_order(self.area));
            }
            if visit(key, value)? == Scan::Stop {
                break;
            }
            key.clone_into(&mut previous);
        }
        Ok(())
    }

    /// Visits every record in a range.
    pub fn each<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(keys, |key, value| visit(key, value).map(|()| Scan::Continue))
    }

    /// The record at one end of a range.
    pub fn end<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        end: End,
    ) -> Result<Option<Record>> {
        let keys = borrowed(&keys);
        let found = guarded(|| {
            let mut records = self.tables.table(self.area)?.range(keys)?;
            let found = if end == End::First { records.next() } else { records.next_back() };
            Ok(found
                .transpose()?
                .map(|(key, value)| (key.value().to_vec(), value.value().to_vec())))
        })?;
        match found {
            Some((key, _)) if !is_within(&keys, &key) => Err(out_of_order(self.area)),
            found => Ok(found),
        }
    }

    /// The number of records, as redb noted it at the commit. Nothing is counted.
    pub fn count(self) -> Result<u64> {
        guarded(|| Ok(self.tables.table(self.area)?.len()?))
    }

    fn live_bytes(self) -> Result<u64> {
        // Measuring recurses without a limit, and would overflow the stack on a damaged tree that
        // leads back into itself. A scan ends in an error there.
        self.each(ALL, |_, _| Ok(()))?;
        guarded(|| {
            let stats = self.tables.table(self.area)?.stats()?;
            Ok(stats.stored_bytes() + stats.metadata_bytes() + stats.fragmented_bytes())
        })
    }
}

fn borrowed<'a, K: AsRef<[u8]> + 'a>(
    keys: &'a impl RangeBounds<K>,
) -> (Bound<&'a [u8]>, Bound<&'a [u8]>) {
    (keys.start_bound().map(K::as_ref), keys.end_bound().map(K::as_ref))
}

fn is_within(keys: &impl RangeBounds<[u8]>, key: &[u8]) -> bool {
    keys.contains::<[u8]>(key)
}

fn out_of_order(area: Area) -> Error {
    Error::damaged(format_args!("the keys of the {} table are out of order", area.name()))
}

//! The redundancy in redb's tables, which every write transaction keeps up.
//!
//! The meta table and the losses describe all other records, so [`TableId::MetaCopies`] holds each of
//! their records a second time. And each table has a **digest**, the sum of its records' checksums,
//! by which mending can prove that the leaves it has found are exactly the table's.

use super::frame;
use super::frame::SMALL;
use super::table::{Record, TableId};
use crate::error::Result;

/// The key of the digests in the meta table. A file of format 2 has none.
pub(super) const DIGESTS_KEY: &[u8] = b"digests";

/// The tables that have a second copy.
pub(super) const COPIED: [TableId; 2] = [TableId::Meta, TableId::Losses];

/// The digest of each table but the copies, without the record of the digests itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Digests([u64; TableId::ALL.len()]);

impl Digests {
    pub fn of(self, table: TableId) -> u64 {
        self.0[table as usize]
    }

    pub fn add(&mut self, table: TableId, key: &[u8], value: &[u8]) {
        self.0[table as usize] = self.of(table).wrapping_add(share(table, key, value));
    }

    pub fn subtract(&mut self, table: TableId, key: &[u8], value: &[u8]) {
        self.0[table as usize] = self.of(table).wrapping_sub(share(table, key, value));
    }

    pub fn to_record(self) -> Record {
        (DIGESTS_KEY.to_vec(), frame::seal_encoded(TableId::Meta, DIGESTS_KEY, 128, &self.0))
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        frame::open_decoded::<_, SMALL>(TableId::Meta, DIGESTS_KEY, value).map(Self)
    }
}

/// What a record adds to its table's digest: its checksum, and a one above that to count it.
pub(super) fn share(table: TableId, key: &[u8], value: &[u8]) -> u64 {
    if table == TableId::MetaCopies || (table == TableId::Meta && key == DIGESTS_KEY) {
        return 0;
    }
    1 << 32 | u64::from(value.last_chunk().copied().map_or(0, u32::from_le_bytes))
}

/// The second copy of a record. It has a frame of its own around the whole value.
pub(super) fn to_copy(table: TableId, key: &[u8], value: &[u8]) -> Record {
    let key = [&[table as u8], key].concat();
    let value = frame::seal(TableId::MetaCopies, &key, value);
    (key, value)
}

/// The record that this is a copy of, if it is sound and of that table.
pub(super) fn from_copy(table: TableId, key: &[u8], value: &[u8]) -> Option<Record> {
    let original = key.strip_prefix(&[table as u8])?;
    Some((original.to_vec(), frame::open(TableId::MetaCopies, key, value).ok()?.to_vec()))
}

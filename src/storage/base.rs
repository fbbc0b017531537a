//! The lower layer of a snapshot: the records in redb, which are read wherever the journal has
//! nothing newer.

use std::ops::Bound::Included;
use std::sync::Arc;

use super::packed::block::BlockKey;
use super::packed::read::{WalkBlocks, walk_blocks};
use super::packed::{PACKED_TABLE, Packer, block};
use super::redb::snapshot::BtreeSnapshot;
use super::table::{Each, End, Keys, Records, Scan, TableId, Visit};
use super::totals::Totals;
use crate::error::Result;

/// The records of one redb transaction, in the form in which commits write them: single receipts,
/// in the current format. `legacy` implements it to translate older files.
pub(crate) trait Base: Send + Sync {
    /// The transaction underneath.
    fn stored(&self) -> &BtreeSnapshot;

    /// Whether that transaction has the log in blocks.
    fn is_packed(&self) -> bool {
        false
    }

    /// Calls `read` with the value under `key`, if there is one.
    fn get(
        &self,
        table: TableId,
        key: &[u8],
        read: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>;

    /// Visits the records under `keys`, in order from one end.
    fn walk(&self, table: TableId, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan>;

    /// The number of records as stored at the commit. A scan finds fewer if damage has destroyed
    /// some.
    fn count(&self, table: TableId) -> Result<u64>;

    /// The counts and sizes of the receipts and the rows.
    fn totals(&self) -> Result<Totals>;

    /// Visits a table's records from loose leaves, which may be stale, in no order.
    fn each_found(&self, table: TableId, visit: Each<'_>) -> Result<()>;
}

/// A snapshot of redb that unpacks the log's blocks, so that the log reads as single records.
pub(crate) struct Unpacked {
    stored: BtreeSnapshot,
    packer: Packer,
}

impl Unpacked {
    pub fn new(stored: BtreeSnapshot, packer: Packer) -> Arc<Self> {
        Arc::new(Self { stored, packer })
    }
}

impl Base for Unpacked {
    fn stored(&self) -> &BtreeSnapshot {
        &self.stored
    }

    fn is_packed(&self) -> bool {
        true
    }

    fn get(
        &self,
        table: TableId,
        key: &[u8],
        read: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if table != PACKED_TABLE {
            return self.stored.get(table, key, read).map(drop);
        }
        // A receipt has no key of its own in redb, so find its block with a walk over one key.
        let visit = &mut |_: &[u8], value: &[u8]| read(value).map(|()| Scan::Stop);
        self.walk(table, (Included(key), Included(key)), End::First, visit).map(drop)
    }

    fn walk(&self, table: TableId, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan> {
        let stored: WalkBlocks<'_> =
            &|keys, from, visit| self.stored.walk(table, keys, from, visit);
        match table {
            PACKED_TABLE => walk_blocks(self.packer, stored, keys, from, visit),
            _ => stored(keys, from, visit),
        }
    }

    fn count(&self, table: TableId) -> Result<u64> {
        match table {
            // redb's own count would be of blocks.
            PACKED_TABLE => Ok(self.totals()?.log.all.count),
            _ => self.stored.count(table),
        }
    }

    fn totals(&self) -> Result<Totals> {
        self.stored.totals()
    }

    fn each_found(&self, table: TableId, visit: Each<'_>) -> Result<()> {
        if table != PACKED_TABLE {
            return self.stored.each_found(table, visit);
        }
        self.stored.each_found(table, &mut |key, value| {
            let records =
                block::try_unpack(self.packer, BlockKey::decode(key)?, value, 0..=u64::MAX);
            records.iter().flat_map(Records::iter).try_for_each(|(key, value)| visit(key, value))
        })
    }
}

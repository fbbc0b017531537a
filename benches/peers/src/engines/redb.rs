use std::path::Path;

use anyhow::Result;
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::by_hand::{Peer, Writes};
use crate::job::CACHE_BYTES;

type Bytes = &'static [u8];
const RECEIPTS: TableDefinition<'_, Bytes, Bytes> = TableDefinition::new("receipts");
const BY_AGE: TableDefinition<'_, u64, Bytes> = TableDefinition::new("by_age");
const STOCK: TableDefinition<'_, u32, u64> = TableDefinition::new("stock");

/// One-phase commit, which is its fastest that is durable.
pub struct Redb(pub Database);

impl Redb {
    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self(Database::builder().set_cache_size(CACHE_BYTES).create(directory.join("store"))?))
    }
}

struct Tables<'a> {
    receipts: Table<'a, Bytes, Bytes>,
    by_age: Table<'a, u64, Bytes>,
    stock: Table<'a, u32, u64>,
}

impl Peer for Redb {
    fn write(&mut self, work: &mut dyn FnMut(&mut dyn Writes) -> Result<()>) -> Result<()> {
        let tx = self.0.begin_write()?;
        work(&mut Tables {
            receipts: tx.open_table(RECEIPTS)?,
            by_age: tx.open_table(BY_AGE)?,
            stock: tx.open_table(STOCK)?,
        })?;
        Ok(tx.commit()?)
    }

    fn receipt(&self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.begin_read()?.open_table(RECEIPTS)?.get(id)?.map(|it| it.value().to_vec()))
    }
}

impl Writes for Tables<'_> {
    fn receipt(&mut self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.receipts.get(id)?.map(|it| it.value().to_vec()))
    }

    fn put_receipt(&mut self, id: &[u8], revision: u64, receipt: &[u8]) -> Result<()> {
        self.receipts.insert(id, receipt)?;
        Ok(self.by_age.insert(revision, id).map(drop)?)
    }

    fn expire(&mut self, revision: u64) -> Result<()> {
        if let Some(id) = self.by_age.remove(revision)? {
            self.receipts.remove(id.value())?;
        }
        Ok(())
    }

    fn quantity(&mut self, item: u32) -> Result<u64> {
        Ok(self.stock.get(item)?.map_or(0, |it| it.value()))
    }

    fn put_quantity(&mut self, item: u32, quantity: u64) -> Result<()> {
        Ok(self.stock.insert(item, quantity).map(drop)?)
    }
}

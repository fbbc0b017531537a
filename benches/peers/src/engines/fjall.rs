use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};

use super::by_hand::{Peer, Writes};
use crate::job::CACHE_BYTES;

/// Atomic batches under one writer, which cost less than its transactions. Its memtables come on
/// top of the cache. The rows get a small one, since each new version slows the search for them.
pub struct Fjall {
    database: Database,
    receipts: Keyspace,
    by_age: Keyspace,
    stock: Keyspace,
}

impl Fjall {
    pub fn open(directory: &Path) -> Result<Self> {
        let database = Database::builder(directory).cache_size(CACHE_BYTES as u64).open()?;
        Ok(Self {
            receipts: database.keyspace("receipts", KeyspaceCreateOptions::default)?,
            by_age: database.keyspace("by_age", KeyspaceCreateOptions::default)?,
            stock: database.keyspace("stock", || {
                KeyspaceCreateOptions::default().max_memtable_size(4 << 20)
            })?,
            database,
        })
    }
}

/// A batch cannot read its own writes, so they are kept beside it.
struct Writing<'a> {
    peer: &'a Fjall,
    batch: OwnedWriteBatch,
    receipts: HashMap<Vec<u8>, Vec<u8>>,
    quantities: HashMap<u32, u64>,
}

impl Peer for Fjall {
    fn write(&mut self, work: &mut dyn FnMut(&mut dyn Writes) -> Result<()>) -> Result<()> {
        let batch = self.database.batch().durability(Some(PersistMode::SyncData));
        let mut writing =
            Writing { peer: self, batch, receipts: HashMap::new(), quantities: HashMap::new() };
        work(&mut writing)?;
        let Writing { mut batch, receipts, quantities, .. } = writing;
        receipts.into_iter().for_each(|(id, receipt)| batch.insert(&self.receipts, id, receipt));
        quantities.into_iter().for_each(|(item, quantity)| {
            batch.insert(&self.stock, item.to_be_bytes(), quantity.to_be_bytes())
        });
        Ok(batch.commit()?)
    }

    fn receipt(&self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.receipts.get(id)?.map(|receipt| receipt.to_vec()))
    }
}

impl Writes for Writing<'_> {
    fn receipt(&mut self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        self.receipts
            .get(id)
            .map_or_else(|| self.peer.receipt(id), |receipt| Ok(Some(receipt.clone())))
    }

    fn put_receipt(&mut self, id: &[u8], revision: u64, receipt: &[u8]) -> Result<()> {
        self.receipts.insert(id.to_vec(), receipt.to_vec());
        self.batch.insert(&self.peer.by_age, revision.to_be_bytes(), id);
        Ok(())
    }

    fn expire(&mut self, revision: u64) -> Result<()> {
        if let Some(id) = self.peer.by_age.get(revision.to_be_bytes())? {
            self.batch.remove(&self.peer.by_age, revision.to_be_bytes());
            self.batch.remove(&self.peer.receipts, id);
        }
        Ok(())
    }

    fn quantity(&mut self, item: u32) -> Result<u64> {
        if let Some(&quantity) = self.quantities.get(&item) {
            return Ok(quantity);
        }
        let stored = self.peer.stock.get(item.to_be_bytes())?;
        Ok(stored.map(|bytes| bytes[..].try_into()).transpose()?.map_or(0, u64::from_be_bytes))
    }

    fn put_quantity(&mut self, item: u32, quantity: u64) -> Result<()> {
        self.quantities.insert(item, quantity);
        Ok(())
    }
}

use std::path::Path;

use anyhow::Result;
use lmdb::{
    Database, DatabaseFlags, Environment, EnvironmentFlags, RwTransaction, Transaction, WriteFlags,
};

use super::by_hand::{Peer, Writes};

/// It has no cache of its own: it maps the file, so all of memory is its cache. Skipping the sync
/// of its meta page would be faster, but could lose the last commit.
pub struct Lmdb {
    environment: Environment,
    tables: [Database; 3],
}

const RECEIPTS: usize = 0;
const BY_AGE: usize = 1;
const STOCK: usize = 2;

impl Lmdb {
    pub fn open(directory: &Path) -> Result<Self> {
        let flags = EnvironmentFlags::NO_READAHEAD | EnvironmentFlags::NO_MEM_INIT;
        let environment = Environment::new()
            .set_flags(flags)
            .set_max_dbs(3)
            .set_map_size(64 << 30)
            .open(directory)?;
        let table = |name| environment.create_db(Some(name), DatabaseFlags::empty());
        Ok(Self { tables: [table("receipts")?, table("by_age")?, table("stock")?], environment })
    }
}

fn get(tx: &impl Transaction, table: Database, key: &[u8]) -> Result<Option<Vec<u8>>> {
    match tx.get(table, &key) {
        Err(lmdb::Error::NotFound) => Ok(None),
        found => Ok(Some(found?.to_vec())),
    }
}

struct Writing<'a>(RwTransaction<'a>, [Database; 3]);

impl Peer for Lmdb {
    fn write(&mut self, work: &mut dyn FnMut(&mut dyn Writes) -> Result<()>) -> Result<()> {
        let mut writing = Writing(self.environment.begin_rw_txn()?, self.tables);
        work(&mut writing)?;
        Ok(writing.0.commit()?)
    }

    fn receipt(&self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        get(&self.environment.begin_ro_txn()?, self.tables[RECEIPTS], id)
    }
}

impl Writes for Writing<'_> {
    fn receipt(&mut self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        get(&self.0, self.1[RECEIPTS], id)
    }

    fn put_receipt(&mut self, id: &[u8], revision: u64, receipt: &[u8]) -> Result<()> {
        self.0.put(self.1[RECEIPTS], &id, &receipt, WriteFlags::empty())?;
        Ok(self.0.put(self.1[BY_AGE], &revision.to_be_bytes(), &id, WriteFlags::APPEND)?)
    }

    fn expire(&mut self, revision: u64) -> Result<()> {
        if let Some(id) = get(&self.0, self.1[BY_AGE], &revision.to_be_bytes())? {
            self.0.del(self.1[BY_AGE], &revision.to_be_bytes(), None)?;
            self.0.del(self.1[RECEIPTS], &id, None)?;
        }
        Ok(())
    }

    fn quantity(&mut self, item: u32) -> Result<u64> {
        let stored = get(&self.0, self.1[STOCK], &item.to_be_bytes())?;
        Ok(stored.map(|bytes| bytes[..].try_into()).transpose()?.map_or(0, u64::from_be_bytes))
    }

    fn put_quantity(&mut self, item: u32, quantity: u64) -> Result<()> {
        Ok(self.0.put(
            self.1[STOCK],
            &item.to_be_bytes(),
            &quantity.to_be_bytes(),
            WriteFlags::empty(),
        )?)
    }
}

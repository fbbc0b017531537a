use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::by_hand::{Peer, Writes};
use crate::job::CACHE_BYTES;

/// The row id is the index by age. WAL with `synchronous=FULL` syncs once a commit; exclusive
/// locking spares it system calls, and rare checkpoints spare it writes.
pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(directory: &Path) -> Result<Self> {
        let connection = Connection::open(directory.join("store"))?;
        connection.execute_batch(&format!(
            "PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 4000;
             PRAGMA cache_size = -{};
             CREATE TABLE IF NOT EXISTS receipts (revision INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, receipt BLOB NOT NULL);
             CREATE TABLE IF NOT EXISTS stock (item INTEGER PRIMARY KEY, quantity INTEGER NOT NULL);",
            CACHE_BYTES / 1024
        ))?;
        Ok(Self(connection))
    }
}

impl Peer for Sqlite {
    fn write(&mut self, work: &mut dyn FnMut(&mut dyn Writes) -> Result<()>) -> Result<()> {
        let tx = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        work(&mut &*tx)?;
        Ok(tx.commit()?)
    }

    fn receipt(&self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        Writes::receipt(&mut &self.0, id)
    }
}

impl Writes for &Connection {
    fn receipt(&mut self, id: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut select = self.prepare_cached("SELECT receipt FROM receipts WHERE id = ?")?;
        Ok(select.query_row([id], |row| row.get(0)).optional()?)
    }

    fn put_receipt(&mut self, id: &[u8], revision: u64, receipt: &[u8]) -> Result<()> {
        let mut insert = self.prepare_cached("INSERT INTO receipts VALUES (?, ?, ?)")?;
        Ok(insert.execute(params![revision as i64, id, receipt]).map(drop)?)
    }

    fn expire(&mut self, revision: u64) -> Result<()> {
        Ok(self
            .prepare_cached("DELETE FROM receipts WHERE revision = ?")?
            .execute([revision as i64])
            .map(drop)?)
    }

    fn quantity(&mut self, item: u32) -> Result<u64> {
        let mut select = self.prepare_cached("SELECT quantity FROM stock WHERE item = ?")?;
        Ok(select.query_row([item], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0) as u64)
    }

    fn put_quantity(&mut self, item: u32, quantity: u64) -> Result<()> {
        let mut upsert = self.prepare_cached(
            "INSERT INTO stock VALUES (?1, ?2) ON CONFLICT DO UPDATE SET quantity = ?2",
        )?;
        Ok(upsert.execute(params![item, quantity as i64]).map(drop)?)
    }
}

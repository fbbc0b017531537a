//! What no store on redb can pass: one appended value a commit, of about a receipt's size for
//! each operation, with no lookup and no state.

use std::path::Path;

use anyhow::Result;
use redb::{Database, TableDefinition};

use super::Engine;
use super::redb::Redb;
use crate::job::Op;

const LOG: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("log");
const RECEIPT_BYTES: usize = 120;

pub struct Ceiling(Database);

impl Ceiling {
    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self(Redb::open(directory)?.0))
    }
}

impl Engine for Ceiling {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        let tx = self.0.begin_write()?;
        tx.open_table(LOG)?.insert(ops[0].number, &vec![7; ops.len() * RECEIPT_BYTES][..])?;
        tx.commit()?;
        Ok(0)
    }

    fn replay(&self, _: &Op) -> Result<bool> {
        Ok(false)
    }

    fn quantities(&self) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }
}

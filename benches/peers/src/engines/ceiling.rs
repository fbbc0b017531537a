//! What no store can pass: one write and one sync of blocks that the file already has, of as many
//! bytes as Counterfoil's journal takes for the operations.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use super::Engine;
use crate::job::Op;

const OPERATION_BYTES: usize = 165;
const BLOCK_BYTES: usize = 4096;
const FILE_BYTES: usize = 4 << 20;

/// A file whose blocks are written in turn, over and over.
pub struct Ring {
    file: File,
    next: usize,
}

impl Ring {
    pub fn create(directory: &Path) -> Result<Self> {
        let file = File::create(directory.join("ring"))?;
        for at in (0..FILE_BYTES).step_by(BLOCK_BYTES) {
            file.write_all_at(&[1; BLOCK_BYTES], at as u64)?;
        }
        file.sync_all()?;
        Ok(Self { file, next: 0 })
    }

    /// Pads a record to whole blocks, and writes and syncs it.
    pub fn append(&mut self, record: &mut Vec<u8>) -> Result<()> {
        record.resize(record.len().next_multiple_of(BLOCK_BYTES), 0);
        let at = if self.next + record.len() > FILE_BYTES { 0 } else { self.next };
        self.file.write_all_at(record, at as u64)?;
        self.next = at + record.len();
        Ok(self.file.sync_data()?)
    }
}

pub struct Ceiling(Mutex<Ring>);

impl Ceiling {
    pub fn open(directory: &Path) -> Result<Self> {
        Ring::create(directory).map(|ring| Self(Mutex::new(ring)))
    }
}

impl Engine for Ceiling {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        self.0.lock().unwrap().append(&mut vec![7; ops.len() * OPERATION_BYTES]).map(|()| 0)
    }

    fn fill(&self, _: Vec<Op>) -> Result<()> {
        Ok(())
    }

    fn replay(&self, _: &Op) -> Result<bool> {
        Ok(false)
    }

    fn quantities(&self) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }
}

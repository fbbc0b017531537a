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

pub struct Ceiling {
    file: File,
    next: Mutex<usize>,
}

impl Ceiling {
    pub fn open(directory: &Path) -> Result<Self> {
        let file = File::create(directory.join("ring"))?;
        for at in (0..FILE_BYTES).step_by(BLOCK_BYTES) {
            file.write_all_at(&[1; BLOCK_BYTES], at as u64)?;
        }
        file.sync_all()?;
        Ok(Self { file, next: Mutex::new(0) })
    }
}

impl Engine for Ceiling {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        let bytes = vec![7; (ops.len() * OPERATION_BYTES).next_multiple_of(BLOCK_BYTES)];
        let mut next = self.next.lock().unwrap();
        let at = if *next + bytes.len() > FILE_BYTES { 0 } else { *next };
        self.file.write_all_at(&bytes, at as u64)?;
        self.file.sync_data()?;
        *next = at + bytes.len();
        Ok(0)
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

//! A file whose changes stay in memory, so that a reader can repair what it may not write to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use super::opened::FileLock;
use crate::error::Result;
use crate::storage::volume::{BLOCK_BYTES, Disk, pieces};
use crate::sync::lock;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// A copy-on-write view of a file. The file itself is only read.
pub(crate) struct Scratch {
    file: Arc<dyn Disk>,
    changes: Mutex<Changes>,
    _lock: FileLock,
}

struct Changes {
    /// The blocks that have been written, by their offset.
    blocks: BTreeMap<u64, Vec<u8>>,
    size: u64,
    /// The smallest size that the view has had. Past it, unwritten bytes read as zeros, as they
    /// would after a truncation.
    kept: u64,
}

impl Scratch {
    /// Shuts writers out of the file for as long as it lives.
    pub fn over(file: Arc<dyn Disk>) -> Result<Self> {
        let lock = FileLock::new(&*file, true)?;
        Self::locked(file, lock)
    }

    /// For a caller that keeps writers out of the file itself.
    pub fn unlocked(file: Arc<dyn Disk>) -> Result<Self> {
        Self::locked(file, FileLock::default())
    }

    /// Pads the view to whole blocks, at least the two of the superblock, as a salvage needs.
    pub fn padded(self) -> Result<Self> {
        self.resize(self.size()?.max(2 * BLOCK).next_multiple_of(BLOCK))?;
        Ok(self)
    }

    /// Holds `lock` for as long as it lives.
    pub fn locked(file: Arc<dyn Disk>, lock: FileLock) -> Result<Self> {
        let size = file.size()?;
        let changes = Mutex::new(Changes { blocks: BTreeMap::new(), size, kept: size });
        Ok(Self { file, changes, _lock: lock })
    }

    /// The current contents of the block at the offset `start`.
    fn block(&self, changes: &Changes, start: u64) -> io::Result<Vec<u8>> {
        if let Some(block) = changes.blocks.get(&start) {
            return Ok(block.clone());
        }
        let mut block = vec![0; BLOCK_BYTES];
        if start < changes.kept {
            self.file.read(start, &mut block[..(changes.kept - start).min(BLOCK) as usize])?;
        }
        Ok(block)
    }
}

impl Disk for Scratch {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.changes).size)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let changes = lock(&self.changes);
        if offset.saturating_add(out.len() as u64) > changes.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for (start, in_block, in_out) in pieces(offset, out.len()) {
            out[in_out].copy_from_slice(&self.block(&changes, start)?[in_block]);
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut changes = lock(&self.changes);
        for (start, in_block, in_bytes) in pieces(offset, bytes.len()) {
            let mut block = self.block(&changes, start)?;
            block[in_block].copy_from_slice(&bytes[in_bytes]);
            changes.blocks.insert(start, block);
        }
        changes.size = changes.size.max(offset + bytes.len() as u64);
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut changes = lock(&self.changes);
        changes.blocks.split_off(&size);
        (changes.size, changes.kept) = (size, changes.kept.min(size));
        Ok(())
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        self.file.allocated_bytes()
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scratch").field(&self.file).finish()
    }
}

//! A file of format 2 that has no journal.
//!
//! Once closed it is a plain redb file, in which the first release reads a newer version and stops.
//! After a crash that release would first have redb recover it, which writes. So from the first
//! write to a clean close the file's first byte is changed, and redb is shown the original.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{FLAGS, RECOVERY_REQUIRED, REDB_MAGIC};
use crate::storage::volume::Disk;
use crate::sync::lock;

const MARK: u8 = !REDB_MAGIC[0];
pub(super) fn is_marked(magic: [u8; REDB_MAGIC.len()]) -> bool {
    magic[0] == MARK && magic[1..] == REDB_MAGIC[1..]
}

#[derive(Debug)]
pub(super) struct InUse {
    file: Arc<dyn Disk>,
    stage: Mutex<MarkStage>,
}

#[derive(Debug, PartialEq, Eq)]
enum MarkStage {
    Unmarked,
    Marked,
    /// redb has written the header of a clean close.
    Closing,
}

impl InUse {
    pub fn new(file: Arc<dyn Disk>) -> Self {
        Self { file, stage: Mutex::new(MarkStage::Unmarked) }
    }

    fn set_first_byte(&self, byte: u8) -> io::Result<()> {
        self.file.write(0, &[byte])?;
        self.file.sync().inspect_err(|_| self.file.drop_cache())
    }
}

impl Disk for InUse {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read(offset, out)?;
        if let (0, [first, ..]) = (offset, out) {
            *first = REDB_MAGIC[0];
        }
        Ok(())
    }

    /// redb writes its header before anything else when it opens a file.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (0, Some(flags)) = (offset, bytes.get(FLAGS)) else {
            return self.file.write(offset, bytes);
        };
        let mut stage = lock(&self.stage);
        if *stage == MarkStage::Unmarked {
            self.set_first_byte(MARK)?;
        }
        *stage =
            if flags & RECOVERY_REQUIRED == 0 { MarkStage::Closing } else { MarkStage::Marked };
        self.file.write(1, &bytes[1..])
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        let mut stage = lock(&self.stage);
        self.file.sync()?;
        if *stage == MarkStage::Closing {
            *stage = MarkStage::Unmarked;
            self.set_first_byte(REDB_MAGIC[0])?;
        }
        Ok(())
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<()> {
        self.file.release(bytes)
    }

    fn drop_cache(&self) {
        self.file.drop_cache();
    }

    fn lockable(&self) -> Option<&File> {
        self.file.lockable()
    }
}

//! Where things lie in a file: two copies of the superblock, the journal's ring, and then redb's pages. redb's header is kept
//! in the superblock, where a write never touches the copy that the last sync made durable.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::redb::backend::PageFile;
use super::redb::pages::header::{FLAGS, REDB_HEADER_BYTES, TWO_PHASE};
use super::redb::pages::loose;
use super::superblock::{RING_OFFSET, RingShape, Superblock, ring_blocks};
use super::volume::{BLOCK_BYTES, Disk, Volume};
use crate::error::{Error, Refusal, Result};
use crate::sync::lock;

/// An open file, divided into its parts.
pub(super) struct Layout {
    pub pages: PageFile,
    pub ring: RingShape,
    /// The superblock's copy of the store's header.
    pub identity: Vec<u8>,
}

impl Layout {
    /// Lays out an empty file, for a store whose header is `identity`. The ring is left to the journal.
    pub fn create(file: Arc<dyn Disk>, journal_bytes: u64, identity: Vec<u8>) -> Result<Self> {
        let superblock = Superblock::new(ring_blocks(journal_bytes)?, identity);
        file.resize(RING_OFFSET + superblock.ring().bytes())?;
        Self::write_superblock(file, superblock)
    }

    /// Finds the layout of a volume's file.
    pub fn open(volume: &dyn Volume, writable: bool) -> Result<Self> {
        let file = volume.open(writable)?.ok_or(Error::refused(Refusal::Missing))?;
        let superblock = match Superblock::read_latest(&*file) {
            Err(Error::Refused { reason: Refusal::NotAStore, .. })
                if loose::has_records(&*file)? =>
            {
                return Err(Error::damaged("the start of the file is lost"));
            }
            read => read?.1,
        };
        let layout = Self::of(file, superblock);
        // redb would take an empty file for an invitation to start afresh.
        if layout.pages.disk.size()? == 0 {
            return Err(Error::damaged("the file ends before its tables begin"));
        }
        Ok(layout)
    }

    /// Gives a file that is being salvaged a superblock, if both copies are lost, and a length that holds its
    /// ring. `identity_key` is the key of the store's header. `None` means that nothing shows where the ring ends.
    pub fn restore(file: Arc<dyn Disk>, identity_key: &[u8]) -> Result<Option<Self>> {
        let superblock = match Superblock::read_latest(&*file) {
            Ok((_, superblock)) => superblock,
            Err(Error::Damaged(_) | Error::Refused { reason: Refusal::NotAStore, .. }) => {
                let shift = loose::shift_of_pages(&*file)?.unwrap_or(0);
                // The pages follow two superblocks and the ring, and redb's first page is left out.
                let blocks = ring_blocks(shift.saturating_sub(BLOCK_BYTES as u64)).ok();
                match blocks.zip(loose::meta_record(&*file, identity_key)?) {
                    Some((blocks, identity)) => Superblock::new(blocks, identity),
                    None => return Ok(None),
                }
            }
            Err(error) => return Err(error),
        };
        file.resize(
            file.size()?.max(RING_OFFSET + superblock.ring().bytes() + BLOCK_BYTES as u64),
        )?;
        Self::write_superblock(file, superblock).map(Some)
    }

    fn write_superblock(file: Arc<dyn Disk>, superblock: Superblock) -> Result<Self> {
        (0..2).try_for_each(|copy| superblock.write(&*file, copy))?;
        Ok(Self::of(file, superblock))
    }

    fn of(file: Arc<dyn Disk>, superblock: Superblock) -> Self {
        let ring = superblock.ring();
        let disk = Arc::new(Embedded::new(file.clone(), ring));
        Self { pages: PageFile::new(file, disk), ring, identity: superblock.identity }
    }
}

/// redb's first page holds its header and nothing else.
const FIRST_PAGE: u64 = BLOCK_BYTES as u64;

#[derive(Debug)]
pub(super) struct Embedded {
    file: Arc<dyn Disk>,
    /// What is added to the offset of a page.
    shift: u64,
    /// Loaded by the first write of the header, when redb holds the file's lock.
    writing: Mutex<Option<Writing>>,
}

#[derive(Debug)]
struct Writing {
    superblock: Superblock,
    /// The copy that may be overwritten.
    spare: u64,
    is_synced: bool,
}

impl Writing {
    /// redb compacts in one phase. Its header then waits until the pages are durable, since a
    /// failed sync could otherwise leave a commit that is whole only in the cache.
    fn is_one_phase(&self) -> bool {
        self.superblock.redb_header[FLAGS] & TWO_PHASE == 0
    }
}

impl Embedded {
    pub fn new(file: Arc<dyn Disk>, ring: RingShape) -> Self {
        Self { file, shift: RING_OFFSET + ring.bytes() - FIRST_PAGE, writing: Mutex::default() }
    }

    fn latest(&self) -> io::Result<(u64, Superblock)> {
        Superblock::read_latest(&*self.file).map_err(|error| match error {
            Error::Io(error) => io::Error::new(error.kind(), error),
            other => io::Error::other(other),
        })
    }
}

fn in_header(offset: u64, length: usize) -> io::Result<Range<usize>> {
    let span = offset as usize..(offset as usize).saturating_add(length);
    if span.end <= REDB_HEADER_BYTES { Ok(span) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

impl Disk for Embedded {
    fn size(&self) -> io::Result<u64> {
        let size = self.file.size()?.saturating_sub(self.shift);
        Ok(if size > FIRST_PAGE { size } else { 0 })
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if offset >= FIRST_PAGE {
            return self.file.read(offset.saturating_add(self.shift), out);
        }
        out.copy_from_slice(&self.latest()?.1.redb_header[in_header(offset, out.len())?]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset >= FIRST_PAGE {
            return self.file.write(offset.saturating_add(self.shift), bytes);
        }
        let mut writing = lock(&self.writing);
        let writing = match &mut *writing {
            Some(writing) => writing,
            unloaded => {
                let (copy, superblock) = self.latest()?;
                unloaded.insert(Writing { superblock, spare: 1 - copy, is_synced: true })
            }
        };
        writing.superblock.redb_header[in_header(offset, bytes.len())?].copy_from_slice(bytes);
        writing.superblock.generation = writing.superblock.generation.saturating_add(1);
        writing.is_synced = false;
        if writing.is_one_phase() {
            Ok(())
        } else {
            writing.superblock.write(&*self.file, writing.spare)
        }
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size.saturating_add(self.shift))
    }

    fn sync(&self) -> io::Result<()> {
        let mut writing = lock(&self.writing);
        self.file.sync()?;
        let Some(writing) = writing.as_mut().filter(|it| !it.is_synced) else { return Ok(()) };
        if writing.is_one_phase() {
            writing.superblock.write(&*self.file, writing.spare)?;
            self.file.sync()?;
        }
        (writing.spare, writing.is_synced) = (1 - writing.spare, true);
        // Otherwise later damage to the newer copy would bring back an older header.
        writing.superblock.write(&*self.file, writing.spare)
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<()> {
        self.file
            .release(bytes.start.saturating_add(self.shift)..bytes.end.saturating_add(self.shift))
    }

    fn drop_cache(&self) {
        self.file.drop_cache();
    }

    fn lockable(&self) -> Option<&File> {
        self.file.lockable()
    }
}

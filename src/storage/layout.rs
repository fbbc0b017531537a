//! Where things lie in a file: two copies of the superblock, the journal's ring, and then redb's
//! pages.
//!
//! redb is given a view of its part as if that were a whole file. Its header is redirected into the
//! superblock, where a write never touches the copy that the last sync made durable.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::disk::remapped::Remapped;
use super::redb::backend::PageFile;
use super::redb::pages::header::{FLAGS, REDB_HEADER_BYTES, RedbHeader, TWO_PHASE};
use super::redb::pages::loose;
use super::superblock::FORMAT_VERSION;
use super::superblock::{RING_OFFSET, RingShape, Superblock, ring_blocks};
use super::volume::sync_or_drop_cache;
use super::volume::{BLOCK_BYTES, Disk, Volume};
use crate::error::{Error, FileProblem, Result};
use crate::sync::lock;

/// The size of redb's first page, which holds only its header and so is not stored.
const FIRST_PAGE: u64 = BLOCK_BYTES as u64;

/// An open file, divided into its parts.
pub(super) struct Layout {
    /// The file as it was opened. `pages.file` is the same with its bad blocks replaced.
    pub file: Arc<dyn Disk>,
    replaced: Vec<u32>,
    pub pages: PageFile,
    pub ring: RingShape,
    /// The superblock's copy of the store's header.
    pub store_header: Vec<u8>,
    pub version: u32,
    /// The same as `pages.disk`.
    pub partition: Arc<RedbPartition>,
}

impl Layout {
    /// Lays out an empty file for a store with this header record. The journal formats the ring.
    pub fn create(file: Arc<dyn Disk>, journal_bytes: u64, store_header: Vec<u8>) -> Result<Self> {
        let superblock = Superblock::new(ring_blocks(journal_bytes)?, store_header);
        file.resize(RING_OFFSET + superblock.ring().bytes())?;
        Self::write_superblock(file, superblock)
    }

    /// Finds the layout of a volume's file.
    pub fn open(volume: &dyn Volume, writable: bool) -> Result<Self> {
        let file = volume.open(writable)?.ok_or(Error::unusable_file(FileProblem::Missing))?;
        let superblock = match Superblock::read_latest(&*file) {
            // A store whose first blocks were overwritten has no magic number. If it still has our
            // records, report damage, which a salvage can deal with.
            Err(Error::UnusableFile { reason: FileProblem::NotAStore, .. })
                if loose::has_records(&*file)? && !Superblock::is_embedded(&*file)? =>
            {
                return Err(Error::damaged("the start of the file is lost"));
            }
            read => read?.1,
        };
        let layout = Self::of(file, superblock);
        // redb would silently initialise an empty file, turning a truncated store into a new one.
        if layout.pages.disk.size()? == 0 {
            return Err(Error::damaged("the file ends before its tables begin"));
        }
        RedbHeader::read(&*layout.pages.disk)?.check_not_newer(true)?;
        Ok(layout)
    }

    /// Another handle on the file, with its bad blocks replaced.
    pub fn remap(&self, file: Arc<dyn Disk>) -> Arc<dyn Disk> {
        Remapped::over(file, self.ring, &self.replaced)
    }

    /// Prepares a file for a salvage: rebuilds the superblock if both copies are lost, and extends
    /// the file to hold its ring. `header_key` is the key of the store's header record. Returns
    /// `None` if the ring's size or that record cannot be found.
    pub fn restore(file: Arc<dyn Disk>, header_key: &[u8]) -> Result<Option<Self>> {
        let superblock = match Superblock::read_latest(&*file) {
            Ok((_, superblock)) => superblock,
            Err(Error::Damaged(_) | Error::UnusableFile { reason: FileProblem::NotAStore, .. }) => {
                let shift = loose::shift_of_pages(&*file)?.unwrap_or(0);
                // The shift is two superblocks plus the ring, less redb's first page, which is not
                // stored. That makes it one block more than the ring.
                let blocks = ring_blocks(shift.saturating_sub(BLOCK_BYTES as u64)).ok();
                match blocks.zip(loose::meta_record(&*file, header_key)?) {
                    Some((blocks, store_header)) => Superblock::new(blocks, store_header),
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
        let Superblock { store_header, version, replaced, .. } = superblock;
        let remapped = Remapped::over(file.clone(), ring, &replaced);
        let partition = Arc::new(RedbPartition::new(remapped.clone(), ring));
        Self {
            file,
            replaced,
            pages: PageFile::new(remapped, partition.clone()),
            ring,
            store_header,
            version,
            partition,
        }
    }
}

/// Presents redb's part of the file as a file of its own, with its header in the superblock.
#[derive(Debug)]
pub(super) struct RedbPartition {
    file: Arc<dyn Disk>,
    /// What is added to redb's offset of a page to find it in the file.
    shift: u64,
    /// Loaded by the first write of the header, when redb holds the file's lock.
    writing: Mutex<Option<HeaderWriter>>,
}

/// The writer's current superblock, and which of the two copies it may overwrite.
#[derive(Debug)]
struct HeaderWriter {
    superblock: Superblock,
    /// The copy that may be overwritten. The other one is durable.
    spare: u64,
    /// Whether the header is unchanged since the last sync.
    is_synced: bool,
}

impl HeaderWriter {
    /// Writes the superblock into the spare copy. If that block has worn out, the other copy is
    /// overwritten instead, which is safe because a power cut does not tear a sector.
    fn write(&mut self, file: &dyn Disk) -> io::Result<()> {
        self.superblock.write(file, self.spare).or_else(|error| {
            self.superblock.write(file, 1 - self.spare).map_err(|_| error)?;
            self.spare = 1 - self.spare;
            Ok(())
        })
    }
    /// Whether redb's commit has a single phase, as those of its compaction do. Such a header is
    /// held back until the pages are durable, since a failed sync could otherwise leave a commit
    /// that is complete only in the page cache.
    fn is_one_phase(&self) -> bool {
        self.superblock.redb_header[FLAGS] & TWO_PHASE == 0
    }
}

impl RedbPartition {
    pub fn new(file: Arc<dyn Disk>, ring: RingShape) -> Self {
        Self { file, shift: RING_OFFSET + ring.bytes() - FIRST_PAGE, writing: Mutex::default() }
    }

    /// Makes the current version durable in the superblock. redb must not be writing.
    pub fn raise_version(&self) -> io::Result<()> {
        self.edit_superblock(|superblock| superblock.version = FORMAT_VERSION)?;
        // The second sync is for the second copy, so that damage to the first cannot bring the old
        // version back.
        sync_or_drop_cache(self).and_then(|()| sync_or_drop_cache(self))
    }

    /// Writes a changed superblock into the spare copy.
    fn edit_superblock(&self, edit: impl FnOnce(&mut Superblock)) -> io::Result<()> {
        let mut writing = lock(&self.writing);
        let writing = match &mut *writing {
            Some(writing) => writing,
            unloaded => {
                let (copy, superblock) = self.latest()?;
                unloaded.insert(HeaderWriter { superblock, spare: 1 - copy, is_synced: true })
            }
        };
        edit(&mut writing.superblock);
        writing.superblock.generation = writing.superblock.generation.saturating_add(1);
        writing.is_synced = false;
        // `sync` writes a one-phase header, after the pages.
        if writing.is_one_phase() { Ok(()) } else { writing.write(&*self.file) }
    }

    /// Reads the newer superblock from the file, and says which copy it is.
    fn latest(&self) -> io::Result<(u64, Superblock)> {
        Superblock::read_latest(&*self.file).map_err(|error| match error {
            Error::Io(error) => io::Error::new(error.kind(), error),
            other => io::Error::other(other),
        })
    }
}

/// The range of redb's header that an access to its first page touches. Anything past the header is
/// an error.
fn in_header(offset: u64, length: usize) -> io::Result<Range<usize>> {
    let span = offset as usize..(offset as usize).saturating_add(length);
    if span.end <= REDB_HEADER_BYTES { Ok(span) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

impl Disk for RedbPartition {
    fn size(&self) -> io::Result<u64> {
        let size = self.file.size()?.saturating_sub(self.shift);
        // A file with no page after the ring must look empty, so that redb initialises it.
        Ok(if size > FIRST_PAGE { size } else { 0 })
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if offset >= FIRST_PAGE {
            return self.file.read(offset.saturating_add(self.shift), out);
        }
        // The header is never cached for reading, because another process may be the writer.
        out.copy_from_slice(&self.latest()?.1.redb_header[in_header(offset, out.len())?]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset >= FIRST_PAGE {
            return self.file.write(offset.saturating_add(self.shift), bytes);
        }
        let span = in_header(offset, bytes.len())?;
        self.edit_superblock(|superblock| superblock.redb_header[span].copy_from_slice(bytes))
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size.saturating_add(self.shift))
    }

    fn sync(&self) -> io::Result<()> {
        let mut writing = lock(&self.writing);
        self.file.sync()?;
        let Some(writing) = writing.as_mut().filter(|writing| !writing.is_synced) else {
            return Ok(());
        };
        if writing.is_one_phase() {
            writing.write(&*self.file)?;
            self.file.sync()?;
        }
        // The copy just written is durable, so the two swap roles. If a sync above has failed they
        // do not, and the older copy stays intact.
        (writing.spare, writing.is_synced) = (1 - writing.spare, true);
        // Bring the other copy up to date too, or later damage to the newer one would bring back an
        // older header. This needs no sync, since the durable copy survives if it tears.
        writing.write(&*self.file)
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<bool> {
        self.file
            .release(bytes.start.saturating_add(self.shift)..bytes.end.saturating_add(self.shift))
    }

    fn evict(&self, bytes: Range<u64>) {
        self.file
            .evict(bytes.start.saturating_add(self.shift)..bytes.end.saturating_add(self.shift));
    }

    fn drop_cache(&self) {
        self.file.drop_cache();
    }

    fn lockable(&self) -> Option<&File> {
        self.file.lockable()
    }
}

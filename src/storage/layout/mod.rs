//! Where things lie in a file: two copies of the superblock, the journal's ring, and then redb's pages.

mod embedded;

mod superblock;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use self::embedded::Embedded;
use self::superblock::Superblock;
use super::backend::PageFile;
use super::pages::loose;
use super::volume::{Disk, Volume};
use crate::types::error::{Error, Refusal, Result};

/// The version of the stored format that this release writes. It converts older files, and refuses newer ones.
pub const FORMAT_VERSION: u32 = 2;

/// The unit in which devices write. Nothing that is synced on its own shares one.
pub(crate) const BLOCK_BYTES: usize = 4096;
/// The ring follows the two copies of the superblock.
pub(super) const RING_OFFSET: u64 = 2 * BLOCK_BYTES as u64;
pub(crate) const DEFAULT_JOURNAL_BYTES: u64 = 4 << 20;
const RING_BLOCKS: RangeInclusive<u32> = 8..=65_536;

/// The first bytes of every redb file.
pub(crate) const REDB_MAGIC: &[u8; 9] = b"redb\x1a\x0a\xa9\x0d\x0a";
pub(super) const REDB_HEADER_BYTES: usize = 320;
/// A byte of redb's header, and two of its bits.
pub(super) const FLAGS: usize = 9;
pub(super) const RECOVERY_REQUIRED: u8 = 0b10;
pub(super) const TWO_PHASE: u8 = 0b100;

/// The shape of a journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RingShape {
    pub blocks: u32,
    /// Keys its checksums, so that no bytes from a user or another store can pass for a block.
    pub salt: u64,
}

impl RingShape {
    pub fn bytes(self) -> u64 {
        u64::from(self.blocks) * BLOCK_BYTES as u64
    }
}

/// Checks the size of a journal, and returns it in blocks.
pub(crate) fn ring_blocks(journal_bytes: u64) -> Result<u32> {
    let blocks = u32::try_from(journal_bytes.div_ceil(BLOCK_BYTES as u64)).ok();
    blocks
        .filter(|blocks| RING_BLOCKS.contains(blocks))
        .ok_or_else(|| Error::invalid("journal size", "it must be 32 KiB to 256 MiB"))
}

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

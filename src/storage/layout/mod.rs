//! Where things lie in a file. Each layout shows redb a [`Disk`] that looks like a file of its own.

mod embedded;
mod in_use;
mod superblock;

use std::fmt::Debug;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use self::embedded::Embedded;
use self::in_use::InUse;
use self::superblock::Superblock;
use super::alarms::Alarms;
use super::pages::loose;
use super::volume::{Disk, Volume};
use crate::types::error::{Error, Refusal, Result};
use crate::types::format::Format;

/// The unit in which devices write. Nothing that is synced on its own shares one.
pub(crate) const BLOCK_BYTES: usize = 4096;
/// The ring follows the two copies of the superblock.
pub(super) const RING_OFFSET: u64 = 2 * BLOCK_BYTES as u64;
pub(crate) const DEFAULT_JOURNAL_BYTES: u64 = 4 << 20;
const RING_BLOCKS: RangeInclusive<u32> = 8..=65_536;

/// The first bytes of every redb file.
pub(super) const REDB_MAGIC: &[u8; 9] = b"redb\x1a\x0a\xa9\x0d\x0a";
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

/// The layout of a file that is to be made.
pub(crate) struct Blueprint {
    pub(super) format: Format,
    superblock: Option<Superblock>,
}

impl Blueprint {
    /// `identity` is the store's header, of which the superblock keeps a second copy.
    pub fn new(format: Format, journal_bytes: u64, identity: Vec<u8>) -> Result<Self> {
        let blocks = ring_blocks(journal_bytes)?.filter(|_| format > Format::V1);
        Ok(Self { format, superblock: blocks.map(|blocks| Superblock::new(blocks, identity)) })
    }

    /// Lays out an empty file. The ring is left to the journal.
    pub(super) fn lay_out(self, file: Arc<dyn Disk>) -> Result<Layout> {
        let Some(superblock) = self.superblock else { return Ok(Layout::plain(file)) };
        file.resize(RING_OFFSET + superblock.ring().bytes())?;
        (0..2).try_for_each(|copy| superblock.write(&*file, copy))?;
        Ok(Layout::journaled(file, &superblock))
    }
}

/// Checks the size of a journal, and returns its blocks if there is to be one.
pub(crate) fn ring_blocks(journal_bytes: u64) -> Result<Option<u32>> {
    match u32::try_from(journal_bytes.div_ceil(BLOCK_BYTES as u64)) {
        Ok(0) => Ok(None),
        Ok(blocks) if RING_BLOCKS.contains(&blocks) => Ok(Some(blocks)),
        _ => Err(Error::invalid("journal size", "it must be 0, or 32 KiB to 256 MiB")),
    }
}

/// An open file, divided into its parts.
pub(super) struct Layout {
    pub file: Arc<dyn Disk>,
    pub btree: Arc<dyn Disk>,
    pub ring: Option<RingShape>,
    pub alarms: Arc<Alarms>,
}

impl Layout {
    /// Finds the layout of a volume's file. A plain redb file does not show its format, so the
    /// caller passes that if it has read it and is going to write.
    pub fn open(volume: &dyn Volume, writable: bool, format: Option<Format>) -> Result<Self> {
        let file = volume.open(writable)?.ok_or(Error::refused(Refusal::Missing))?;
        // redb would take an empty file for an invitation to start afresh, so this comes first.
        let mut magic = [0; REDB_MAGIC.len()];
        match file.read(0, &mut magic) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
            _ => {}
        }
        if in_use::is_marked(magic) || (magic == *REDB_MAGIC && format > Some(Format::V1)) {
            return Ok(Self { btree: Arc::new(InUse::new(file.clone())), ..Self::plain(file) });
        }
        if magic == *REDB_MAGIC {
            return Ok(Self::plain(file));
        }
        let superblock = match Superblock::read_latest(&*file) {
            Err(Error::Refused { reason: Refusal::NotAStore, .. })
                if loose::has_records(&*file)? =>
            {
                return Err(Error::damaged("the start of the file is lost"));
            }
            read => read?.1,
        };
        let layout = Self::journaled(file, &superblock);
        if layout.btree.size()? == 0 {
            return Err(Error::damaged("the file ends before its tables begin"));
        }
        Ok(layout)
    }

    /// For a copy that is to be salvaged: gives it back a start that is lost, and a length that holds its
    /// ring and whole pages. `identity_key` is that of the store's header.
    pub fn restore(file: Arc<dyn Disk>, identity_key: &[u8]) -> Result<Self> {
        let mut start = [0; REDB_MAGIC.len()];
        file.resize(file.size()?.max(RING_OFFSET).next_multiple_of(BLOCK_BYTES as u64))?;
        file.read(0, &mut start)?;
        let is_plain = start == *REDB_MAGIC || in_use::is_marked(start);
        let superblock = match Superblock::read_latest(&*file) {
            _ if is_plain => None,
            Ok((_, superblock)) => Some(superblock),
            Err(Error::Damaged(_) | Error::Refused { reason: Refusal::NotAStore, .. }) => {
                let shift = loose::shift_of_pages(&*file)?.unwrap_or(0);
                let blocks = (shift / BLOCK_BYTES as u64)
                    .checked_sub(1)
                    .and_then(|it| u32::try_from(it).ok());
                let identity = loose::meta_record(&*file, identity_key)?;
                blocks
                    .filter(|it| RING_BLOCKS.contains(it))
                    .zip(identity)
                    .map(|(blocks, it)| Superblock::new(blocks, it))
            }
            Err(error) => return Err(error),
        };
        let Some(superblock) = superblock else {
            file.write(0, REDB_MAGIC)?;
            return Ok(Self::plain(file));
        };
        file.resize(
            file.size()?.max(RING_OFFSET + superblock.ring().bytes() + BLOCK_BYTES as u64),
        )?;
        (0..2).try_for_each(|copy| superblock.write(&*file, copy))?;
        Ok(Self::journaled(file, &superblock))
    }

    /// The superblock's copy of the store's header.
    pub fn identity(&self) -> Result<Option<Vec<u8>>> {
        self.ring.map(|_| Ok(Superblock::read_latest(&*self.file)?.1.identity)).transpose()
    }

    pub fn plain(file: Arc<dyn Disk>) -> Self {
        Self { btree: file.clone(), file, ring: None, alarms: Arc::default() }
    }

    fn journaled(file: Arc<dyn Disk>, superblock: &Superblock) -> Self {
        let ring = superblock.ring();
        Self {
            btree: Arc::new(Embedded::new(file.clone(), ring)),
            ring: Some(ring),
            ..Self::plain(file)
        }
    }
}

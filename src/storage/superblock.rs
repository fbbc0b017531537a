//! The superblock, which describes the file and holds redb's header. The file's first two blocks
//! each hold a complete copy, so it survives if either is torn or damaged.

use std::io;
use std::ops::{Range, RangeInclusive};

use bincode::config;
use twox_hash::XxHash3_64;

use super::redb::pages::header::REDB_HEADER_BYTES;
use super::volume::{BLOCK_BYTES, Disk, SECTOR_BYTES, sync_or_drop_cache};
use crate::error::{Error, FileProblem, Result};

/// The version of the stored format that this release writes. It converts older files, and refuses
/// newer ones.
pub const FORMAT_VERSION: u32 = 3;

/// The ring follows the two copies of the superblock.
pub(in crate::storage) const RING_OFFSET: u64 = 2 * BLOCK_BYTES as u64;

pub(crate) const DEFAULT_JOURNAL_BYTES: u64 = 4 << 20;

/// The size of the journal that suits a disk budget, if that is less than the default.
pub(crate) fn journal_bytes_within(disk_budget: Option<u64>) -> Option<u64> {
    let bytes = (disk_budget? / 8).max(64 << 10).next_multiple_of(BLOCK_BYTES as u64);
    (bytes < DEFAULT_JOURNAL_BYTES).then_some(bytes)
}

/// The allowed sizes of a ring: 32 KiB to 256 MiB.
const RING_BLOCKS: RangeInclusive<u32> = 8..=65_536;

/// This differs from redb's magic number, so that no program mistakes the file for a plain redb
/// database and writes to it.
const MAGIC: &[u8; 16] = b"counterfoil\x1a\x0a\xa9\x0d\x0a";

/// A copy fits in one sector. Every later format keeps the magic number, the version and the
/// checksum at the same offsets.
const VERSION: Range<usize> = 16..20;
const CHECKSUM: usize = SECTOR_BYTES - 8;

/// The most spare blocks, whose list must fit in the superblock.
const MAX_SPARES: u32 = 16;

/// How far into a file the start of another store is looked for.
const SEARCHED_BYTES: u64 = 16 << 20;

/// The shape of a journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RingShape {
    pub blocks: u32,
    /// How many of those, at its end, are kept to replace blocks of the file that have worn out.
    pub spares: u32,
    /// Keys its checksums, so that no bytes from a user or another store can pass for a block.
    pub salt: u64,
}

impl RingShape {
    pub fn bytes(self) -> u64 {
        u64::from(self.blocks) * BLOCK_BYTES as u64
    }

    /// The blocks that records go into.
    pub fn slots(self) -> u32 {
        self.blocks - self.spares
    }

    /// The ring as format 2 used it.
    pub fn without_spares(self) -> Self {
        Self { spares: 0, ..self }
    }

    /// The numbers in the file of the spare blocks.
    pub fn spare_blocks(self) -> Range<u64> {
        let start = RING_OFFSET / BLOCK_BYTES as u64;
        start + u64::from(self.slots())..start + u64::from(self.blocks)
    }
}

/// Checks the size of a journal, and returns it in blocks.
pub(crate) fn ring_blocks(journal_bytes: u64) -> Result<u32> {
    let blocks = u32::try_from(journal_bytes.div_ceil(BLOCK_BYTES as u64)).ok();
    blocks
        .filter(|blocks| RING_BLOCKS.contains(blocks))
        .ok_or_else(|| Error::invalid("journal size", "it must be 32 KiB to 256 MiB"))
}

#[derive(Debug, Clone)]
pub(in crate::storage) struct Superblock {
    /// The version of the file's format.
    pub version: u32,
    ring_blocks: u32,
    /// Counts the writes of redb's header. Of two sound copies, the one with the higher generation
    /// is used.
    pub generation: u64,
    /// A second copy of the store's header record. Its hash is the ring's salt.
    pub store_header: Vec<u8>,
    pub redb_header: [u8; REDB_HEADER_BYTES],
    /// The number of the block that each spare stands in for, in the order of the spares. Format 2
    /// has zeros here, which decode as an empty list.
    pub replaced: Vec<u32>,
}

impl Superblock {
    pub fn new(ring_blocks: u32, store_header: Vec<u8>) -> Self {
        Self {
            version: FORMAT_VERSION,
            ring_blocks,
            generation: 0,
            store_header,
            redb_header: [0; REDB_HEADER_BYTES],
            replaced: Vec::new(),
        }
    }

    pub fn ring(&self) -> RingShape {
        let blocks = self.ring_blocks;
        // The smallest rings have no block to spare.
        let spares = if blocks < 16 { 0 } else { (blocks / 64).clamp(1, MAX_SPARES) };
        RingShape { blocks, spares, salt: XxHash3_64::oneshot(&self.store_header) }
    }

    /// Returns the newer of the sound copies, and which one that is.
    pub fn read_latest(file: &dyn Disk) -> Result<(u64, Self)> {
        match Self::read_once(file) {
            // A writer in another process may have been overwriting each copy as it was read.
            Err(Error::Damaged(_)) => Self::read_once(file),
            read => read,
        }
    }

    fn read_once(file: &dyn Disk) -> Result<(u64, Self)> {
        let mut bytes = [0; BLOCK_BYTES + SECTOR_BYTES];
        match file.read(0, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                // The file is too short for both copies. Read just the magic number, to tell a
                // truncated store from another kind of file. If even that fails, it is not a store.
                let _perhaps_shorter_still = file.read(0, &mut bytes[..MAGIC.len()]);
            }
            read => read?,
        }
        let sectors = [&bytes[..SECTOR_BYTES], &bytes[BLOCK_BYTES..]];
        let mut sound = Vec::new();
        for (copy, sector) in (0..).zip(sectors) {
            sound.extend(Self::decode(sector)?.map(|superblock| (copy, superblock)));
        }
        sound.into_iter().max_by_key(|(_, superblock)| superblock.generation).ok_or_else(|| {
            if sectors.iter().any(|sector| sector.starts_with(MAGIC)) {
                Error::damaged("both copies of the superblock fail their checksums")
            } else {
                Error::unusable_file(FileProblem::NotAStore)
            }
        })
    }

    /// Whether a store starts further into the file, which is then an archive or the image of a disk.
    pub fn is_embedded(file: &dyn Disk) -> io::Result<bool> {
        let mut start = vec![0; file.size()?.min(SEARCHED_BYTES) as usize];
        file.read(0, &mut start)?;
        let copies =
            |at: usize| [at, at + BLOCK_BYTES].map(|at| start.get(at..).unwrap_or_default());
        let mut sectors = (SECTOR_BYTES..start.len()).step_by(SECTOR_BYTES);
        Ok(sectors.any(|at| copies(at).iter().all(|copy| copy.starts_with(MAGIC))))
    }

    /// Writes both copies, one after the other, and syncs each.
    pub fn write_durably(&self, file: &dyn Disk) -> io::Result<()> {
        let [first, second] =
            [0, 1].map(|copy| self.write(file, copy).map(|()| sync_or_drop_cache(file)));
        match (first, second) {
            (Ok(first), Ok(second)) => first.and(second),
            // One copy's block may have worn out.
            (Ok(synced), Err(_)) | (Err(_), Ok(synced)) => synced,
            (Err(error), Err(_)) => Err(error),
        }
    }

    /// Writes a whole block, so that the system need not read it first.
    pub fn write(&self, file: &dyn Disk, copy: u64) -> io::Result<()> {
        let mut block = [0; BLOCK_BYTES];
        block[..MAGIC.len()].copy_from_slice(MAGIC);
        block[VERSION].copy_from_slice(&self.version.to_be_bytes());
        let fields = (
            self.ring_blocks,
            self.generation,
            &self.store_header,
            self.redb_header,
            &self.replaced,
        );
        bincode::encode_into_slice(fields, &mut block[VERSION.end..CHECKSUM], config::standard())
            .map_err(io::Error::other)?;
        let checksum = XxHash3_64::oneshot(&block[..CHECKSUM]);
        block[CHECKSUM..SECTOR_BYTES].copy_from_slice(&checksum.to_le_bytes());
        file.write(copy * BLOCK_BYTES as u64, &block)
    }

    /// Returns `None` if the copy is damaged, and fails if a newer release wrote it.
    fn decode(sector: &[u8]) -> Result<Option<Self>> {
        let (body, checksum) = sector.split_at(CHECKSUM);
        if !body.starts_with(MAGIC) || XxHash3_64::oneshot(body).to_le_bytes() != checksum {
            return Ok(None);
        }
        // The version is read only after the checksum has matched, so damage is never reported as a
        // newer format.
        let version = body[VERSION].iter().fold(0, |version, &byte| version << 8 | u32::from(byte));
        if version > FORMAT_VERSION {
            return Err(Error::unusable_file(FileProblem::NewerFormat(version)));
        }
        let limited = config::standard().with_limit::<SECTOR_BYTES>();
        let decoded = bincode::decode_from_slice(&body[VERSION.end..], limited).ok();
        Ok(decoded
            .map(|((ring_blocks, generation, store_header, redb_header, replaced), _)| Self {
                version,
                ring_blocks,
                generation,
                store_header,
                redb_header,
                replaced,
            })
            .filter(|superblock| RING_BLOCKS.contains(&superblock.ring_blocks))
            .filter(|superblock| superblock.replaced.len() <= superblock.ring().spares as usize))
    }
}

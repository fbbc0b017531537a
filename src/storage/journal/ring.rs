//! The ring: the format of its blocks, the positions between its records, and the write that makes
//! a record durable.
//!
//! Every block carries a checksum, whether it is used or not. A block that fails it was therefore
//! torn or damaged, and a sound one says which record it belongs to.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cipher::RecordKey;
use super::signals::Signals;
use crate::error::Result;
use crate::storage::edits::Edits;
use crate::storage::frame;
use crate::storage::redb::snapshot::BtreeSnapshot;
use crate::storage::superblock::{RING_OFFSET, RingShape};
use crate::storage::table::TableId;
use crate::storage::volume::{BLOCK_BYTES, CAN_SHARE_FILES, Disk, sync_or_drop_cache};

const HEAD_BYTES: usize = 32;
const BODY_BYTES: usize = BLOCK_BYTES - HEAD_BYTES;

/// The key in the meta table of the last checkpoint's [`Position`].
const KEY: &[u8] = b"journal";

/// A bound on a stored position that no real store reaches. Below it no count overflows, and each
/// record number has a signal byte to lock.
const POSITION_LIMIT: u64 = 1 << 56;

/// Identifies a record, and is repeated in each of its blocks. Unused blocks belong to an empty
/// record 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Label {
    pub number: u64,
    /// Covers the record's body and its predecessor's checksum, which chains the records together.
    pub checksum: u64,
    pub length: u32,
}

/// One block of the ring.
pub(super) struct Block<'a> {
    pub label: Label,
    /// Its place in the record.
    pub index: u32,
    pub body: &'a [u8],
}

/// The blocks that a record of this length takes. Even an empty one takes a block.
pub(super) fn blocks_for(length: usize) -> u32 {
    u32::try_from(length.div_ceil(BODY_BYTES).max(1)).unwrap_or(u32::MAX)
}

impl<'a> Block<'a> {
    /// The block at `index` in a record.
    pub fn of(label: Label, record: &'a [u8], index: u32) -> Self {
        let body = record.chunks(BODY_BYTES).nth(index as usize).unwrap_or_default();
        Self { label, index, body }
    }

    /// Encodes the block onto `out`. The checksum covers the `slot`, so a sound block in the wrong
    /// place is damage too.
    pub fn append_to(&self, out: &mut Vec<u8>, ring: RingShape, slot: u32) {
        let start = out.len();
        // Leave room for the block's checksum, which is filled in last.
        out.extend([0; 8]);
        out.extend(self.label.number.to_le_bytes());
        out.extend(self.label.checksum.to_le_bytes());
        out.extend(self.label.length.to_le_bytes());
        out.extend(self.index.to_le_bytes());
        out.extend_from_slice(self.body);
        out.resize(start + BLOCK_BYTES, 0);
        let checksum = block_checksum(&out[start + 8..], ring, slot);
        out[start..start + 8].copy_from_slice(&checksum);
    }

    pub fn decode(block: &'a [u8], ring: RingShape, slot: u32) -> Option<Self> {
        let (stored, covered) = block.split_first_chunk()?;
        let (number, rest) = covered.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (index, body) = rest.split_first_chunk()?;
        let label = Label {
            number: u64::from_le_bytes(*number),
            checksum: u64::from_le_bytes(*checksum),
            length: u32::from_le_bytes(*length),
        };
        (*stored == block_checksum(covered, ring, slot)).then(|| Self {
            label,
            index: u32::from_le_bytes(*index),
            body,
        })
    }
}

fn block_checksum(covered: &[u8], ring: RingShape, slot: u32) -> [u8; 8] {
    xxh3_64_with_seed(covered, ring.salt ^ u64::from(slot)).to_le_bytes()
}

/// A place between two records. Each checkpoint stores in redb the position that it has reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Position {
    /// The number of the record before it. Records count from 1.
    pub number: u64,
    /// That record's checksum.
    pub checksum: u64,
    /// The blocks written so far, over all laps of the ring.
    pub blocks: u64,
    /// The key of the next record. Format 2 has none, and its records are not encrypted.
    pub key: Option<RecordKey>,
}

impl Position {
    pub fn load(snapshot: &BtreeSnapshot) -> Result<Self> {
        let stored = snapshot.get(TableId::Meta, KEY, Self::decode)?;
        stored.ok_or_else(|| frame::damage(TableId::Meta, KEY, "is missing"))
    }

    /// The positions in loose pages, which earlier checkpoints have stored.
    pub fn found(snapshot: &BtreeSnapshot) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        snapshot.each_found(TableId::Meta, &mut |key, value| {
            found.extend((key == KEY).then(|| Self::decode(value).ok()).flatten());
            Ok(())
        })?;
        Ok(found)
    }

    fn decode(value: &[u8]) -> Result<Self> {
        let ((number, checksum, blocks), key) =
            frame::open_extended::<(u64, u64, u64), _>(TableId::Meta, KEY, value)?;
        let position =
            (number.max(blocks) < POSITION_LIMIT).then_some(Self { number, checksum, blocks, key });
        position.ok_or_else(|| frame::malformed(TableId::Meta, KEY))
    }

    pub fn to_edits(self) -> Edits {
        let (mut edits, place) = (Edits::default(), (self.number, self.checksum, self.blocks));
        let value = match self.key {
            Some(key) => frame::seal_encoded(TableId::Meta, KEY, 64, &(place, key)),
            None => frame::seal_encoded(TableId::Meta, KEY, 32, &place),
        };
        edits.put(TableId::Meta, (KEY.to_vec(), value));
        edits
    }

    /// Uses up a record's number and its key, but no block.
    pub(super) fn skip(self) -> Self {
        Self { number: self.number + 1, key: self.key.map(RecordKey::next), ..self }
    }

    /// Encrypts the record that is written here, or decrypts it or its start.
    pub(super) fn apply_key(self, record: &[u8]) -> Arc<[u8]> {
        let mut bytes = Arc::<[u8]>::from(record);
        self.key
            .zip(Arc::get_mut(&mut bytes))
            .into_iter()
            .for_each(|(key, bytes)| key.apply(bytes));
        bytes
    }

    /// The label of `record`, if it is written here.
    pub(super) fn label(self, record: &[u8]) -> Label {
        let checksum = xxh3_64_with_seed(record, self.checksum);
        Label { number: self.number + 1, checksum, length: record.len() as u32 }
    }

    pub(super) fn after(self, label: Label) -> Self {
        let blocks = self.blocks + u64::from(blocks_for(label.length as usize));
        Self { checksum: label.checksum, blocks, ..self.skip() }
    }

    /// Where the block at `index` of the next record lies.
    pub(super) fn slot(self, index: u32, ring: RingShape) -> u32 {
        ((self.blocks + u64::from(index)) % u64::from(ring.blocks)) as u32
    }
}

/// The writer's handle on the ring.
pub(super) struct Ring {
    /// A handle separate from redb's. Linux reports a failed write once for each open file, so a
    /// checkpoint and a commit that shared one could consume each other's error.
    file: Arc<dyn Disk>,
    pub shape: RingShape,
    pub signals: Signals,
}

impl Ring {
    pub fn new(file: Arc<dyn Disk>, shape: RingShape) -> io::Result<Self> {
        Ok(Self {
            signals: Signals::new(file.lockable().filter(|_| CAN_SHARE_FILES))?,
            file,
            shape,
        })
    }

    /// Writes every block of a new ring, so that no commit needs the filesystem to allocate one.
    pub fn format(file: &dyn Disk, shape: RingShape) -> io::Result<()> {
        let mut bytes = Vec::new();
        // Write one block at a time. Otherwise Linux caches them in large folios, which makes each
        // later write slower.
        for slot in 0..shape.blocks {
            bytes.clear();
            Block::of(Label::default(), &[], 0).append_to(&mut bytes, shape, slot);
            file.write(offset_of(slot), &bytes)?;
        }
        Ok(())
    }

    /// Overwrites all records, none of which may still be needed.
    pub fn clear(&self) -> io::Result<()> {
        Self::format(&*self.file, self.shape).and_then(|()| sync_or_drop_cache(&*self.file))
    }

    /// Writes and syncs one record. Its predecessor must already be durable, so that a crash can
    /// tear only the last record.
    pub fn write(&self, write: &RingWrite) -> io::Result<()> {
        let RingWrite { at, label, record } = write;
        let blocks = blocks_for(record.len());
        let mut bytes = Vec::with_capacity(blocks as usize * BLOCK_BYTES);
        for index in 0..blocks {
            let slot = at.slot(index, self.shape);
            Block::of(*label, record, index).append_to(&mut bytes, self.shape, slot);
        }
        let first = at.slot(0, self.shape);
        let to_the_end = (self.shape.blocks - first) as usize * BLOCK_BYTES;
        let (before_wrap, after_wrap) = bytes.split_at(to_the_end.min(bytes.len()));

        // Other processes can read the record from the page cache before it is durable, so hide it
        // first. Any error returns early and leaves it hidden.
        self.signals.hide(label.number)?;
        self.file.write(offset_of(first), before_wrap)?;
        if !after_wrap.is_empty() {
            self.file.write(offset_of(0), after_wrap)?;
        }
        sync_or_drop_cache(&*self.file)?;
        self.signals.show(label.number)
    }
}

pub(super) fn offset_of(slot: u32) -> u64 {
    RING_OFFSET + u64::from(slot) * BLOCK_BYTES as u64
}

/// A record, and where it goes.
pub(in crate::storage) struct RingWrite {
    pub at: Position,
    pub label: Label,
    /// The record as the ring has it, encrypted.
    pub record: Arc<[u8]>,
}

impl RingWrite {
    pub fn new(at: Position, edits: &[u8]) -> Self {
        Self::of_stored(at, at.apply_key(edits))
    }

    pub(super) fn of_stored(at: Position, record: Arc<[u8]>) -> Self {
        Self { at, label: at.label(&record), record }
    }

    /// The encoded edits that the record holds.
    pub fn edits(&self) -> Arc<[u8]> {
        self.at.apply_key(&self.record)
    }

    pub fn end(&self) -> Position {
        self.at.after(self.label)
    }

    /// An empty record changes nothing. It proves that the one before it was durable.
    pub fn is_marker(&self) -> bool {
        self.record.is_empty()
    }
}

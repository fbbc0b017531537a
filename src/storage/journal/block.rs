//! The blocks of the ring. Every one of them carries a checksum, used or not, so a block that fails
//! it was torn or damaged, and a sound one says which record it belongs to.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::storage::layout::{BLOCK_BYTES, RingShape};

const HEAD_BYTES: usize = 32;
const BODY_BYTES: usize = BLOCK_BYTES - HEAD_BYTES;

/// What all the blocks of one record say of it. Unused blocks belong to an empty record 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Label {
    pub number: u64,
    /// Covers its body and its predecessor's checksum, so records fit together in one way only.
    pub checksum: u64,
    pub length: u32,
}

pub(super) struct Block<'a> {
    pub label: Label,
    /// Its place in the record.
    pub index: u32,
    pub body: &'a [u8],
}

pub(super) fn blocks_for(length: usize) -> u32 {
    u32::try_from(length.div_ceil(BODY_BYTES).max(1)).unwrap_or(u32::MAX)
}

impl<'a> Block<'a> {
    /// The block at `index` in a record.
    pub fn of(label: Label, record: &'a [u8], index: u32) -> Self {
        let body = record.chunks(BODY_BYTES).nth(index as usize).unwrap_or_default();
        Self { label, index, body }
    }

    /// The checksum covers the `slot`, so a sound block in the wrong place is damage too.
    pub fn append_to(&self, out: &mut Vec<u8>, ring: RingShape, slot: u32) {
        let start = out.len();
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

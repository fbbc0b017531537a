//! Reads a ring as format 2 laid it out, with one checksum for each block and no redundancy. Such a
//! ring is never written to: see [`Journal::upgrade`](super::Journal::upgrade).

use twox_hash::XxHash3_64;

use super::record::{Contents, SlotState, Trace};
use super::sectors::SECTORS_PER_BLOCK;
use crate::storage::damage;
use crate::storage::volume::BLOCK_BYTES;

/// The most bad blocks that are searched for a flipped bit. More than this points to other damage,
/// and each search is slow.
const MAX_CORRECTED_BLOCKS: usize = 4;

struct Block<'a> {
    /// The record's number, checksum and length, which each of its blocks repeats.
    label: (u64, u64, u32),
    /// Its place in the record.
    index: u32,
    body: &'a [u8],
}

impl<'a> Block<'a> {
    fn decode(block: &'a [u8], salt: u64, slot: usize) -> Option<Self> {
        let (stored, covered) = block.split_first_chunk()?;
        let (number, rest) = covered.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (index, body) = rest.split_first_chunk()?;
        let label = (
            u64::from_le_bytes(*number),
            u64::from_le_bytes(*checksum),
            u32::from_le_bytes(*length),
        );
        let is_sound =
            *stored == XxHash3_64::oneshot_with_seed(salt ^ slot as u64, covered).to_le_bytes();
        is_sound.then(|| Self { label, index: u32::from_le_bytes(*index), body })
    }
}

/// Decodes what a whole ring holds of the records whose numbers are above `after`.
pub(super) fn decode(ring: &[u8], salt: u64, after: u64) -> Contents {
    let mut ring = ring.as_chunks::<BLOCK_BYTES>().0.to_vec();
    correct(&mut ring, salt);
    let blocks = Vec::from_iter(
        ring.iter().enumerate().map(|(slot, block)| Block::decode(block, salt, slot)),
    );
    let state = |block: &Option<Block<'_>>| match block {
        Some(block) => SlotState { damaged: 0, highest: block.label.0 },
        None => SlotState { damaged: SECTORS_PER_BLOCK as u32, highest: 0 },
    };
    let slots = blocks.iter().map(state).collect();
    let mut blocks = Vec::from_iter(blocks.into_iter().flatten().filter(|it| it.label.0 > after));
    blocks.sort_by_key(|block| (block.label, block.index));
    Contents { traces: blocks.chunk_by(|a, b| a.label == b.label).map(trace).collect(), slots }
}

fn trace(blocks: &[Block<'_>]) -> Trace {
    let Block { label: (number, checksum, length), body, .. } = blocks[0];
    let start = blocks.iter().zip(0..).take_while(|(block, index)| block.index == *index);
    let bytes = Vec::from_iter(start.flat_map(|(it, _)| it.body).take(length as usize).copied());
    Trace {
        number,
        blocks: length.div_ceil(body.len() as u32).max(1),
        checksum: (bytes.len() == length as usize).then_some(checksum),
        bytes,
        repeated: None,
    }
}

/// Corrects single flipped bits, or a pair of swapped blocks.
fn correct(blocks: &mut [[u8; BLOCK_BYTES]], salt: u64) {
    let is_sound = |block: &[u8], slot| Block::decode(block, salt, slot).is_some();
    let bad = Vec::from_iter((0..blocks.len()).filter(|&slot| !is_sound(&blocks[slot], slot)));
    match bad[..] {
        [a, b] if is_sound(&blocks[a], b) && is_sound(&blocks[b], a) => blocks.swap(a, b),
        _ if bad.len() <= MAX_CORRECTED_BLOCKS => bad.into_iter().for_each(|slot| {
            damage::correct_flipped_bit(&mut blocks[slot], |block| is_sound(block, slot));
        }),
        _ => {}
    }
}

//! Reads back the records that follow the last checkpoint.

use super::ring::{Block, Label, Position, RingWrite, blocks_for, offset_of};
use super::signals::Signals;
use crate::error::{Error, Refusal, Result};
use crate::model::Recovery;
use crate::storage::damage;
use crate::storage::overlay::Overlay;
use crate::storage::redb::btree::Btree;
use crate::storage::redb::snapshot::BtreeSnapshot;
use crate::storage::superblock::{RING_OFFSET, RingShape};
use crate::storage::volume::{BLOCK_BYTES, Disk};

/// How often a reader starts again because a writer has overtaken it or been replaced.
const READER_TRIES: usize = 64;

/// The most bad blocks that are searched for a flipped bit. More than this points to other damage,
/// and each search is slow.
const MAX_CORRECTED_BLOCKS: usize = 4;

/// A salvage works out no more keys than this in order to reach the ring's records.
const MAX_SKIPPED_KEYS: u64 = 1 << 20;

/// A snapshot of redb, and the complete records in the ring that follow it.
pub(in crate::storage) struct Replayed {
    pub base: BtreeSnapshot,
    pub checkpointed: Position,
    pub records: Vec<RingWrite>,
    /// The next record's place holds a partial or damaged write.
    pub is_torn: bool,
    /// The ring has a record beyond the next one. The next one must therefore have been durable,
    /// and is lost.
    pub has_hole: bool,
}

impl Replayed {
    /// A journal that has no record after this position.
    pub fn empty(base: BtreeSnapshot, checkpointed: Position) -> Self {
        Self { base, checkpointed, records: Vec::new(), is_torn: false, has_hole: false }
    }

    /// Replays for the writer, which has the file to itself, so a hole can only be damage.
    pub fn read(ring: RingShape, btree: &Btree) -> Result<Self> {
        let replayed = Self::scan(ring, btree)?;
        if replayed.has_hole { Err(replayed.damage()) } else { Ok(replayed) }
    }

    /// Replays for a reader, with or without a running writer. The result has every commit
    /// acknowledged before the call, and none that is not durable.
    ///
    /// Returns `None` if the last record may not be durable, which only a writer's recovery can
    /// settle.
    pub fn read_durable(ring: RingShape, btree: &Btree) -> Result<Option<Self>> {
        let (file, mut hole_after) = (&*btree.pages.file, None);
        let signals = Signals::new(file.lockable())?;
        for _ in 0..READER_TRIES {
            let had_writer = signals.has_writer()?;
            let mut replayed = Self::scan(ring, btree)?;
            if replayed.has_hole {
                // The ring is not read atomically, so a writer may have filled an earlier block
                // after we passed it. Only a hole that is in the same place twice is damage.
                if hole_after.replace(replayed.end()) == Some(replayed.end()) {
                    return Err(replayed.damage());
                }
                continue;
            }
            // A record is written only once its predecessor is durable, so only the last is in doubt.
            let Some(last) = replayed.records.last().filter(|last| !last.is_marker()) else {
                // Beside a writer, a partial record is a write in progress and not a dropped
                // commit.
                replayed.is_torn &= !had_writer;
                return Ok(Some(replayed));
            };
            replayed.is_torn = false;
            // The writer is still syncing the record, or the sync has failed. Either way nobody has
            // been told of this commit.
            if signals.is_hidden(last.label.number)? {
                replayed.records.pop();
                return Ok(Some(replayed));
            }
            // A running writer does not hide the record, so it is durable, unless that writer is a
            // new one whose recovery dropped it. Reading the record again rules that out.
            if signals.has_writer()? && is_still_there(file, ring, last)? {
                return Ok(Some(replayed));
            }
            // If there was a writer at the start, it has gone or been replaced since, so try again.
            if !had_writer {
                return Ok(None);
            }
        }
        Err(Error::refused(Refusal::Locked))
    }

    pub fn end(&self) -> Position {
        self.records.last().map_or(self.checkpointed, RingWrite::end)
    }

    /// Builds the overlay of the replayed records.
    pub fn overlay(&self) -> Result<Overlay> {
        let mut overlay = Overlay::default();
        self.records
            .iter()
            .try_for_each(|write| overlay.apply(write.label.number, &write.edits()))?;
        Ok(overlay)
    }

    pub fn recovery(&self) -> Recovery {
        Recovery {
            replayed_commits: self.records.iter().filter(|write| !write.is_marker()).count() as u64,
            dropped_last_commit: self.is_torn,
            ..Recovery::default()
        }
    }

    /// Finds the records after the last checkpoint, and notes whether they end in a torn write or a
    /// hole.
    pub fn scan(ring: RingShape, btree: &Btree) -> Result<Self> {
        // Read the ring before taking the snapshot. Blocks are reused only after their checkpoint,
        // so any record that the later snapshot lacks was not overwritten when we read it.
        let bytes = read_ring(&*btree.pages.file, ring)?;
        let base = btree.snapshot()?;
        let checkpointed = Position::load(&base)?;
        let blocks = decode_ring(&bytes, ring);
        let (mut records, mut end) = (Vec::new(), checkpointed);
        while let Some(record) = record_at(end, &blocks, ring) {
            end = record.end();
            records.push(record);
        }
        let highest = blocks.iter().flatten().map(|block| block.label.number).max().unwrap_or(0);
        let is_torn = highest > end.number || blocks[end.slot(0, ring) as usize].is_none();
        Ok(Self { base, checkpointed, records, is_torn, has_hole: highest > end.number + 1 })
    }

    fn damage(&self) -> Error {
        let lost = self.end().number + 1;
        Error::damaged(format_args!("commit {lost} in the journal is lost, and later ones are not"))
    }
}

/// Reads the ring, correcting single flipped bits and a pair of swapped blocks in memory.
fn read_ring(file: &dyn Disk, ring: RingShape) -> Result<Vec<u8>> {
    let mut bytes = vec![0; ring.bytes() as usize];
    file.read(RING_OFFSET, &mut bytes)?;
    let blocks = bytes.as_chunks_mut::<BLOCK_BYTES>().0;
    let is_sound = |block: &[u8], slot: usize| Block::decode(block, ring, slot as u32).is_some();
    let bad = Vec::from_iter((0..blocks.len()).filter(|&slot| !is_sound(&blocks[slot], slot)));
    match bad[..] {
        [a, b] if is_sound(&blocks[a], b) && is_sound(&blocks[b], a) => blocks.swap(a, b),
        _ if bad.len() <= MAX_CORRECTED_BLOCKS => {
            bad.into_iter().for_each(|slot| {
                _ = damage::correct_flipped_bit(&mut blocks[slot], |block| is_sound(block, slot))
            });
        }
        _ => {}
    }
    Ok(bytes)
}

/// Decodes each block of the ring. One that fails its checksum is `None`.
fn decode_ring(bytes: &[u8], ring: RingShape) -> Vec<Option<Block<'_>>> {
    bytes
        .chunks(BLOCK_BYTES)
        .zip(0..)
        .map(|(bytes, slot)| Block::decode(bytes, ring, slot))
        .collect()
}

/// For a salvage: the readable prefix of each record that follows one of the `known` positions, in
/// order. A record before all of them has no key left.
pub(in crate::storage) fn partial_records(
    file: &dyn Disk,
    ring: RingShape,
    known: &[Position],
) -> Result<Vec<Vec<u8>>> {
    let bytes = read_ring(file, ring)?;
    let mut blocks = Vec::from_iter(decode_ring(&bytes, ring).into_iter().flatten());
    let highest = blocks.iter().map(|block| block.label.number).max().unwrap_or(0);
    let is_near =
        |position: &&Position| highest.saturating_sub(position.number) <= MAX_SKIPPED_KEYS;
    let Some(mut at) = known.iter().filter(is_near).min_by_key(|position| position.number).copied()
    else {
        return Ok(Vec::new());
    };
    blocks.retain(|block| block.label.number > at.number);
    // A dropped commit and its replacement share a number, so group by the checksum too.
    blocks.sort_by_key(|block| (block.label.number, block.label.checksum, block.index));
    let record = |blocks: &[Block<'_>]| {
        let Label { number, length, .. } = blocks[0].label;
        while at.number + 1 < number {
            at = at.skip();
        }
        let start = blocks.iter().zip(0..).take_while(|(block, index)| block.index == *index);
        let start = start.flat_map(|(block, _)| block.body).take(length as usize);
        at.apply_key(&Vec::from_iter(start.copied())).to_vec()
    };
    Ok(blocks.chunk_by(|a, b| a.label == b.label).map(record).collect())
}

/// Assembles the record that follows the position `at`, if all its blocks are sound.
fn record_at(at: Position, blocks: &[Option<Block<'_>>], ring: RingShape) -> Option<RingWrite> {
    let block = |index| blocks[at.slot(index, ring) as usize].as_ref();
    let label = block(0)?.label;
    if label.number != at.number + 1 {
        return None;
    }
    let mut record = Vec::new();
    for index in 0..blocks_for(label.length as usize) {
        record.extend(
            block(index).filter(|block| (block.label, block.index) == (label, index))?.body,
        );
    }
    let write = RingWrite::of_stored(at, record.get(..label.length as usize)?.into());
    // The checksum is chained from the previous record's, so this also rejects a leftover record
    // that followed a different predecessor.
    (write.label == label).then_some(write)
}

/// Whether the file still holds every block of this record.
fn is_still_there(file: &dyn Disk, ring: RingShape, write: &RingWrite) -> Result<bool> {
    let mut bytes = [0; BLOCK_BYTES];
    for index in 0..blocks_for(write.record.len()) {
        let slot = write.at.slot(index, ring);
        file.read(offset_of(slot), &mut bytes)?;
        if Block::decode(&bytes, ring, slot).is_none_or(|block| block.label != write.label) {
            return Ok(false);
        }
    }
    Ok(true)
}

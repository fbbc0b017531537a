//! Reads back the records that follow the last checkpoint.

use super::ring::{Block, Position, RingWrite, blocks_for, offset_of};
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

pub(in crate::storage) struct Replayed {
    pub base: BtreeSnapshot,
    pub checkpointed: Position,
    pub records: Vec<RingWrite>,
    /// Something was written where the next record belongs, and is not whole.
    pub is_torn: bool,
    /// A later record is in the ring, so the next one had been durable and is lost.
    pub has_hole: bool,
}

impl Replayed {
    /// The journal of a new file, which has no record yet.
    pub fn empty(base: BtreeSnapshot) -> Self {
        Self {
            base,
            checkpointed: Position::default(),
            records: Vec::new(),
            is_torn: false,
            has_hole: false,
        }
    }

    /// For the writer, who has the file to itself.
    pub fn read(ring: RingShape, btree: &Btree) -> Result<Self> {
        let replayed = Self::scan(ring, btree)?;
        if replayed.has_hole { Err(replayed.damage()) } else { Ok(replayed) }
    }

    /// For a reader, beside a writer or alone. It gets all that was answered before the call, and
    /// nothing that is not durable. `None` means that only a writer can make the last record so.
    pub fn read_durable(ring: RingShape, btree: &Btree) -> Result<Option<Self>> {
        let (file, mut hole_after) = (&*btree.pages.file, None);
        let signals = Signals::new(file.lockable())?;
        for _ in 0..READER_TRIES {
            let had_writer = signals.has_writer()?;
            let mut replayed = Self::scan(ring, btree)?;
            if replayed.has_hole {
                // A writer may have overtaken the read. Then the hole is filled by now.
                if hole_after.replace(replayed.end()) == Some(replayed.end()) {
                    return Err(replayed.damage());
                }
                continue;
            }
            // A record is written only once its predecessor is durable, so only the last is in doubt.
            let Some(last) = replayed.records.last().filter(|last| !last.is_marker()) else {
                replayed.is_torn &= !had_writer;
                return Ok(Some(replayed));
            };
            replayed.is_torn = false;
            if signals.is_hidden(last.label.number)? {
                replayed.records.pop();
                return Ok(Some(replayed));
            }
            // If this is not the writer that wrote the record, its recovery has kept or dropped it.
            if signals.has_writer()? && is_still_there(file, ring, last)? {
                return Ok(Some(replayed));
            }
            if !had_writer {
                return Ok(None);
            }
        }
        Err(Error::refused(Refusal::Locked))
    }

    pub fn end(&self) -> Position {
        self.records.last().map_or(self.checkpointed, RingWrite::end)
    }

    pub fn overlay(&self) -> Result<Overlay> {
        let mut overlay = Overlay::default();
        self.records.iter().try_for_each(|it| overlay.apply(it.label.number, &it.record))?;
        Ok(overlay)
    }

    pub fn recovery(&self) -> Recovery {
        Recovery {
            replayed_commits: self.records.iter().filter(|it| !it.is_marker()).count() as u64,
            dropped_last_commit: self.is_torn,
            ..Recovery::default()
        }
    }

    /// The ring is read before redb. Whatever that later snapshot lacks cannot have been overwritten
    /// in the ring yet, so a writer never laps the read.
    pub fn scan(ring: RingShape, btree: &Btree) -> Result<Self> {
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

/// More blocks than this are never a matter of single bits, and searching each would take long.
const MOST_FLIPPED_BLOCKS: usize = 4;

/// Reads the ring, and undoes a flipped bit or two blocks that have changed places.
fn read_ring(file: &dyn Disk, ring: RingShape) -> Result<Vec<u8>> {
    let mut bytes = vec![0; ring.bytes() as usize];
    file.read(RING_OFFSET, &mut bytes)?;
    let blocks = bytes.as_chunks_mut::<BLOCK_BYTES>().0;
    let is_sound = |block: &[u8], slot: usize| Block::decode(block, ring, slot as u32).is_some();
    let bad = Vec::from_iter((0..blocks.len()).filter(|&slot| !is_sound(&blocks[slot], slot)));
    match bad[..] {
        [a, b] if is_sound(&blocks[a], b) && is_sound(&blocks[b], a) => blocks.swap(a, b),
        _ if bad.len() <= MOST_FLIPPED_BLOCKS => {
            bad.into_iter()
                .for_each(|slot| _ = damage::undo(&mut blocks[slot], |it| is_sound(it, slot)));
        }
        _ => {}
    }
    Ok(bytes)
}

fn decode_ring(bytes: &[u8], ring: RingShape) -> Vec<Option<Block<'_>>> {
    bytes
        .chunks(BLOCK_BYTES)
        .zip(0..)
        .map(|(bytes, slot)| Block::decode(bytes, ring, slot))
        .collect()
}

/// As much of the start of each record after number `after` as can be read, in their order.
pub(in crate::storage) fn remains(
    file: &dyn Disk,
    ring: RingShape,
    after: u64,
) -> Result<Vec<Vec<u8>>> {
    let bytes = read_ring(file, ring)?;
    let mut blocks = Vec::from_iter(
        decode_ring(&bytes, ring).into_iter().flatten().filter(|it| it.label.number > after),
    );
    blocks.sort_by_key(|block| (block.label.number, block.label.checksum, block.index));
    let record = |blocks: &[Block<'_>]| {
        let start = blocks.iter().zip(0..).take_while(|(block, index)| block.index == *index);
        start
            .flat_map(|(block, _)| block.body)
            .take(blocks[0].label.length as usize)
            .copied()
            .collect()
    };
    Ok(blocks.chunk_by(|a, b| a.label == b.label).map(record).collect())
}

fn record_at(at: Position, blocks: &[Option<Block<'_>>], ring: RingShape) -> Option<RingWrite> {
    let block = |index| blocks[at.slot(index, ring) as usize].as_ref();
    let label = block(0)?.label;
    if label.number != at.number + 1 {
        return None;
    }
    let mut record = Vec::new();
    for index in 0..blocks_for(label.length as usize) {
        record.extend(block(index).filter(|it| (it.label, it.index) == (label, index))?.body);
    }
    let write = RingWrite::new(at, record.get(..label.length as usize)?.into());
    (write.label == label).then_some(write)
}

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

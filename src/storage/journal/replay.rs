//! Reads back the records that follow the last checkpoint.

use std::sync::Arc;

use super::block::{Block, blocks_for};
use super::position::Position;
use super::ring::{RingWrite, offset_of};
use super::signals::Signals;
use crate::storage::btree::Btree;
use crate::storage::layout::{BLOCK_BYTES, Layout, RING_OFFSET, RingShape};
use crate::storage::overlay::Overlay;
use crate::storage::snapshot::BtreeSnapshot;
use crate::storage::volume::Disk;
use crate::types::error::{Error, Refusal, Result};
use crate::types::recovery::Recovery;

/// How often a reader starts again because a writer has overtaken it or been replaced.
const READER_TRIES: usize = 64;

pub(in crate::storage) struct Replayed {
    pub base: Arc<BtreeSnapshot>,
    pub checkpointed: Position,
    pub(super) records: Vec<RingWrite>,
    /// Something was written where the next record belongs, and is not whole.
    pub is_torn: bool,
    /// A later record is in the ring, so the next one had been durable and is lost.
    has_hole: bool,
}

impl Replayed {
    /// For the writer, who has the file to itself.
    pub fn read(layout: &Layout, ring: RingShape, btree: &Btree) -> Result<Self> {
        let replayed = Self::scan(&*layout.file, ring, btree)?;
        if replayed.has_hole { Err(replayed.damage()) } else { Ok(replayed) }
    }

    /// For a reader, beside a writer or alone. It gets all that was answered before the call, and
    /// nothing that is not durable. `None` means that only a writer can make the last record so.
    pub fn read_durable(layout: &Layout, ring: RingShape, btree: &Btree) -> Result<Option<Self>> {
        let (file, mut hole_after) = (&*layout.file, None);
        let signals = Signals::new(file.lockable())?;
        for _ in 0..READER_TRIES {
            let had_writer = signals.has_writer()?;
            let mut replayed = Self::scan(file, ring, btree)?;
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
    fn scan(file: &dyn Disk, ring: RingShape, btree: &Btree) -> Result<Self> {
        let mut bytes = vec![0; ring.bytes() as usize];
        file.read(RING_OFFSET, &mut bytes)?;
        let base = btree.snapshot()?;
        let checkpointed = Position::load(&base)?;

        let decode = |(bytes, slot)| Block::decode(bytes, ring, slot);
        let blocks: Vec<_> = bytes.chunks(BLOCK_BYTES).zip(0..).map(decode).collect();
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

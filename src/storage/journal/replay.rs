//! Reads back the records that follow the last checkpoint, and judges what lies after them.

use super::position::Position;
use super::record::{Contents, Record, Trace};
use super::signals::Signals;
use super::{MARKER_BLOCKS, format_2, sectors};
use crate::error::{Error, FileProblem, Result};
use crate::model::Recovery;
use crate::storage::overlay::Overlay;
use crate::storage::redb::btree::Btree;
use crate::storage::redb::pages::roots;
use crate::storage::redb::snapshot::BtreeSnapshot;
use crate::storage::superblock::{RING_OFFSET, RingShape};
use crate::storage::volume::{BLOCK_BYTES, Disk};

/// How often a reader starts again because a writer has overtaken it or been replaced.
const READER_TRIES: usize = 64;

/// How many blocks after the checkpoint show that the ring of a closed file is empty.
const PROBED_BLOCKS: u32 = 4;

/// A salvage works out no more keys than this in order to reach the ring's records.
const MAX_SKIPPED_KEYS: u64 = 1 << 20;

/// What follows the last record that can be replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::storage) enum Ending {
    /// Nothing.
    Whole,
    /// A write that was cut short, of which nobody was told.
    Torn,
    /// Damage, where the last commit before a crash may have been.
    MaybeLost,
    /// Commits that were durable are lost, and later ones are not.
    Hole,
}

/// A snapshot of redb, and the complete records in the ring that follow it.
pub(in crate::storage) struct Replayed {
    pub base: BtreeSnapshot,
    pub checkpointed: Position,
    pub records: Vec<Record>,
    pub ending: Ending,
    /// The blocks that are damaged, or that hold part of a later record than the last.
    pub spoiled: Vec<u32>,
    /// Only a few blocks have been read, so others may be damaged too.
    pub is_probed: bool,
}

impl Replayed {
    /// A journal that has no record after this position.
    pub fn empty(base: BtreeSnapshot, checkpointed: Position) -> Self {
        let (records, spoiled) = Default::default();
        Self { base, checkpointed, records, ending: Ending::Whole, spoiled, is_probed: false }
    }

    /// Replays for the writer, which has the file to itself, so a hole can only be damage.
    ///
    /// `answered` is the number of the last record that anybody was told of, if the writer knows
    /// it from before a failure. A file that `was_closed` has had all its records checkpointed.
    pub fn read(
        ring: RingShape,
        btree: &Btree,
        answered: Option<u64>,
        was_closed: bool,
    ) -> Result<Self> {
        if was_closed
            && answered.is_none()
            && let Some(empty) = Self::of_closed(ring, btree)?
        {
            return Ok(empty);
        }
        let replayed = Self::scan(ring, btree)?.against(answered);
        match replayed.ending {
            Ending::Hole => Err(replayed.damage()),
            _ if was_closed && answered.is_none() => Ok(Self { ending: Ending::Whole, ..replayed }),
            _ => Ok(replayed),
        }
    }

    /// The empty journal of a file that is marked as closed, without reading all of its ring. It is
    /// `None` if the blocks where the next record would lie give any cause to doubt that mark.
    fn of_closed(ring: RingShape, btree: &Btree) -> Result<Option<Self>> {
        let base = btree.snapshot()?;
        let (end, mut block) = (Position::load(&base)?, [0; BLOCK_BYTES]);
        for index in 0..PROBED_BLOCKS {
            let offset = RING_OFFSET + u64::from(end.slot(index, ring)) * BLOCK_BYTES as u64;
            btree.pages.file.read(offset, &mut block)?;
            let found = sectors::decode(&block, ring.salt, u64::MAX).slots[0];
            if end.is_format_2() || found.damaged > 0 || found.highest > end.number {
                return Ok(None);
            }
        }
        Ok(Some(Self { is_probed: true, ..Self::empty(base, end) }))
    }

    /// Settles whether the end is lost, if the number of the last `answered` record is known.
    pub fn against(self, answered: Option<u64>) -> Self {
        let ending = match answered.filter(|_| self.ending != Ending::Hole) {
            Some(answered) if self.end().number < answered => Ending::MaybeLost,
            Some(_) => self.ending.min(Ending::Torn),
            None => self.ending,
        };
        Self { ending, ..self }
    }

    /// Replays for a reader, with or without a running writer. The result has every commit
    /// acknowledged before the call, and none that is not durable.
    ///
    /// Returns `None` if the last record may not be durable, which only a writer's recovery can
    /// settle.
    pub fn read_durable(ring: RingShape, btree: &Btree) -> Result<Option<Self>> {
        if roots::is_closed(&*btree.pages.disk)?
            && let Some(empty) = Self::of_closed(ring, btree)?
        {
            return Ok(Some(empty));
        }
        let (file, mut hole_after) = (&*btree.pages.file, None);
        let signals = Signals::new(file.lockable())?;
        for _ in 0..READER_TRIES {
            let had_writer = signals.has_writer()?;
            let mut replayed = Self::scan(ring, btree)?;
            if replayed.ending == Ending::Hole {
                // The ring is not read atomically, so a writer may have filled an earlier block
                // after we passed it. Only a hole that is in the same place twice is damage.
                if hole_after.replace(replayed.end()) == Some(replayed.end()) {
                    return Err(replayed.damage());
                }
                continue;
            }
            // redb has opened the file, so it is either closed or has a writer, and a partial
            // record is a write in progress.
            replayed.ending = Ending::Whole;
            // A record is written only once its predecessor is durable, so only the last is in doubt.
            let Some(last) = replayed.records.last().filter(|last| !last.is_marker()) else {
                return Ok(Some(replayed));
            };
            // The writer is still syncing the record, or the sync has failed. Either way nobody has
            // been told of this commit.
            if signals.is_hidden(last.number())? {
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
        Err(Error::unusable_file(FileProblem::Locked))
    }

    pub fn end(&self) -> Position {
        self.records.last().map_or(self.checkpointed, Record::end)
    }

    /// Builds the overlay of the replayed records.
    pub fn overlay(&self) -> Result<Overlay> {
        let mut overlay = Overlay::default();
        self.records
            .iter()
            .try_for_each(|record| overlay.apply(record.number(), &record.edits()).map(drop))?;
        Ok(overlay)
    }

    pub fn recovery(&self) -> Recovery {
        Recovery {
            replayed_commits: self.records.iter().filter(|it| !it.is_marker()).count() as u64,
            dropped_last_commit: self.ending != Ending::Whole,
            ..Recovery::default()
        }
    }

    /// Finds the records after the last checkpoint, and what they end in.
    pub fn scan(ring: RingShape, btree: &Btree) -> Result<Self> {
        // Read the ring before taking the snapshot. Blocks are reused only after their checkpoint,
        // so any record that the later snapshot lacks was not overwritten when we read it.
        let bytes = read_ring(&*btree.pages.file, ring)?;
        let base = btree.snapshot()?;
        let checkpointed = Position::load(&base)?;
        let contents = decode(&bytes, ring, checkpointed);
        let mut replayed = Self::empty(base, checkpointed);
        while let Some(record) = record_at(replayed.end(), &contents) {
            replayed.records.push(record);
        }

        let end = replayed.end();
        replayed.ending = replayed.judge_ending(&contents, ring);
        // An upgrade that was cut short has begun to clear the ring, which is no damage.
        if end.is_format_2() && replayed.ending != Ending::Hole && is_being_upgraded(&bytes, ring) {
            replayed.ending = Ending::Whole;
        }
        let slots = contents.slots.iter().zip(0..);
        let spoiled = slots.filter(|(found, _)| found.damaged > 0 || found.highest > end.number);
        replayed.spoiled = spoiled.map(|(_, slot)| slot).collect();
        Ok(replayed)
    }

    /// A record is written only once its predecessor is durable, so any trace of one proves that
    /// all earlier ones were.
    fn judge_ending(&self, contents: &Contents, ring: RingShape) -> Ending {
        let (end, slots) = (self.end(), contents.slots.len() as u64);
        let (next, second) =
            (contents.traces_of(end.number + 1), contents.traces_of(end.number + 2));
        if contents.traces.last().is_some_and(|last| last.number > end.number + 2)
            || second.iter().any(|trace| trace.checksum.is_some())
        {
            return Ending::Hole;
        }
        // The next record could not have overwritten one that is still needed.
        let free = slots.saturating_sub(end.blocks - self.checkpointed.blocks);
        let extent = next.iter().map(|trace| u64::from(trace.blocks)).fold(1, u64::max);
        let extent = (0..extent.min(free.saturating_sub(MARKER_BLOCKS)) as u32).map(|index| {
            let ring = if end.is_format_2() { ring.without_spares() } else { ring };
            contents.slots[end.slot(index, ring) as usize].damaged
        });
        // A record that was whole survives one damaged sector, so it takes two to hide one.
        match extent.sum() {
            2_u32.. => Ending::MaybeLost,
            _ if !second.is_empty() => Ending::MaybeLost,
            _ if !next.is_empty() => Ending::Torn,
            _ => Ending::Whole,
        }
    }

    fn damage(&self) -> Error {
        let lost = self.end().number + 1;
        Error::damaged(format_args!("commit {lost} in the journal is lost, and later ones are not"))
    }
}

fn read_ring(file: &dyn Disk, ring: RingShape) -> Result<Vec<u8>> {
    let mut bytes = vec![0; ring.bytes() as usize];
    file.read(RING_OFFSET, &mut bytes)?;
    Ok(bytes)
}

/// Decodes what the ring holds after a position, which also tells how the ring is laid out.
fn decode(bytes: &[u8], ring: RingShape, after: Position) -> Contents {
    if after.is_format_2() {
        format_2::decode(bytes, ring.salt, after.number)
    } else {
        sectors::decode(&bytes[..ring.slots() as usize * BLOCK_BYTES], ring.salt, after.number)
    }
}

/// Whether a ring of format 2 has any sector of the current format.
fn is_being_upgraded(bytes: &[u8], ring: RingShape) -> bool {
    let slots = sectors::decode(bytes, ring.salt, u64::MAX).slots;
    slots.iter().any(|slot| (slot.damaged as usize) < sectors::SECTORS_PER_BLOCK)
}

/// The record that follows the position `at`, from its own blocks or from its successor's.
fn record_at(at: Position, contents: &Contents) -> Option<Record> {
    // The checksum is chained from the previous record's, so this also rejects a leftover record
    // that followed a different predecessor.
    let record = |checksum: u64, bytes: &[u8], blocks, repeated| {
        (at.checksum_of(bytes) == checksum).then(|| Record {
            at,
            bytes: bytes.into(),
            checksum,
            blocks,
            repeated,
        })
    };
    let own = |trace: &Trace| {
        let repeated = trace.repeated.as_ref().map(|(_, bytes)| bytes[..].into());
        record(trace.checksum?, &trace.bytes, trace.blocks, repeated)
    };
    let second_copy = |trace: &Trace| {
        trace.repeated.as_ref().and_then(|(checksum, bytes)| record(*checksum, bytes, 1, None))
    };
    // If a block has gone back to a commit that was dropped, the successor has the true one.
    (contents.traces_of(at.number + 2).iter().find_map(second_copy))
        .or_else(|| contents.traces_of(at.number + 1).iter().find_map(own))
}

/// For a salvage: the readable start of each record that follows one of the `known` positions, in
/// order. A record before all of them has no key left.
pub(in crate::storage) fn partial_records(
    file: &dyn Disk,
    ring: RingShape,
    known: &[Position],
) -> Result<Vec<Vec<u8>>> {
    let Some(&any) = known.first() else { return Ok(Vec::new()) };
    let traces = decode(&read_ring(file, ring)?, ring, Position { number: 0, ..any }).traces;
    let highest = traces.last().map_or(0, |trace| trace.number);
    let is_near =
        |position: &&Position| highest.saturating_sub(position.number) <= MAX_SKIPPED_KEYS;
    let Some(mut at) = known.iter().filter(is_near).min_by_key(|position| position.number).copied()
    else {
        return Ok(Vec::new());
    };
    let copies = traces.into_iter().flat_map(|Trace { number, bytes, repeated, .. }| {
        repeated.map(|(_, bytes)| (number - 1, bytes)).into_iter().chain([(number, bytes)])
    });
    let mut copies = Vec::from_iter(copies.filter(|&(number, _)| number > at.number));
    copies.sort_by_key(|&(number, _)| number);
    let decrypt = |(number, bytes): (u64, Vec<u8>)| {
        while at.number + 1 < number {
            at = at.skip();
        }
        at.apply_key(&bytes).to_vec()
    };
    Ok(copies.into_iter().map(decrypt).collect())
}

/// Whether the file still holds this record.
fn is_still_there(file: &dyn Disk, ring: RingShape, record: &Record) -> Result<bool> {
    let contents = decode(&read_ring(file, ring)?, ring, record.at);
    Ok(record_at(record.at, &contents).is_some_and(|found| found.checksum == record.checksum))
}

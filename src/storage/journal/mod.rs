//! The journal: a write-ahead log in a ring of blocks, in front of redb.
//!
//! A commit is one **record**, which is durable after one write and one sync. A **checkpoint**
//! moves whole records into redb in one write transaction, and only then are their blocks reused.

mod cipher;
pub(crate) mod replay;
pub(super) mod ring;
pub(crate) mod signals;
pub(crate) mod testing;

use std::sync::Arc;

use self::cipher::RecordKey;
use self::replay::Replayed;
use self::ring::{Position, Ring, RingWrite, blocks_for};
use super::base::Unpacked;
use super::edits::Edits;
use super::overlay::Overlay;
use super::packed::PACKED_TABLE;
use super::redb::btree::Btree;
use super::settings::Settings;
use super::superblock::RingShape;
use super::tables::Tables;
use super::volume::{Disk, is_out_of_room};
use crate::error::{Error, Result};
use crate::task::{Runner, Task};

/// The blocks kept free after each record, for the marker that a recovery may append.
const MARKER_BLOCKS: u64 = 1;

/// The writer's side of the journal.
pub(super) struct Journal {
    ring: Arc<Ring>,
    settings: Settings,
    /// A snapshot of redb as of `checkpointed` or later. It is dropped whenever redb changes, so
    /// that old pages can be freed, and taken again on demand.
    base: Option<Arc<Unpacked>>,
    /// The commits between `checkpointed` and `end`.
    overlay: Overlay,
    /// The ring's blocks before this position may be reused.
    checkpointed: Position,
    /// Where the next record goes.
    end: Position,
    /// The checkpoint that is being written, and the position that it will reach.
    running: Option<(Position, Task<Result<()>>)>,
    /// The checkpoint at open has failed, so none is started automatically until an explicit one
    /// succeeds.
    pub is_stalled: bool,
}

/// A commit that later ones can be planned on, but that is not on the disk yet.
#[must_use]
pub(crate) struct Unsynced {
    ring: Arc<Ring>,
    write: RingWrite,
}

impl Unsynced {
    /// Writes the record and syncs it. This must return before the next commit is staged. After an
    /// error the commit may or may not be durable.
    pub fn sync(self) -> Result<()> {
        Ok(self.ring.write(&self.write)?)
    }
}

/// Makes the ring and the tables of a new file.
pub(super) fn create(
    file: &dyn Disk,
    shape: RingShape,
    btree: &Btree,
    settings: Settings,
) -> Result<Replayed> {
    let start = Position { key: Some(RecordKey::first(settings.seed)?), ..Position::default() };
    Ring::format(file, shape)?;
    btree.create_tables(&start.to_edits())?;
    Ok(Replayed::empty(btree.snapshot()?, start))
}

impl Journal {
    /// Takes over a journal, and makes every replayed record durable.
    ///
    /// After a failed sync, the last record may exist only in the page cache. It goes into a
    /// checkpoint if `may_checkpoint`, and is otherwise written again in place.
    pub fn recover(
        file: Arc<dyn Disk>,
        shape: RingShape,
        btree: &Arc<Btree>,
        replayed: Replayed,
        settings: Settings,
        may_checkpoint: bool,
    ) -> Result<Self> {
        let mut journal = Self {
            ring: Arc::new(Ring::new(file, shape)?),
            settings,
            overlay: replayed.overlay()?,
            end: replayed.end(),
            checkpointed: replayed.checkpointed,
            base: Some(Unpacked::new(replayed.base, settings.packer)),
            running: None,
            is_stalled: !may_checkpoint,
        };
        if may_checkpoint {
            journal.checkpoint(btree)?;
        } else if let Some(last) = replayed.records.last() {
            journal.ring.write(last)?;
            // The marker proves to later readers that the record is durable. It is written only
            // after the record has been synced.
            if !last.is_marker() && journal.free_blocks() > 0 {
                let marker = journal.append(&[]);
                journal.ring.write(&marker)?;
            }
        }
        // This comes last, because readers trust the last record as soon as they see a writer.
        journal.ring.signals.announce_writer()?;
        Ok(journal)
    }

    pub fn snapshot(&mut self, btree: &Btree) -> Result<Tables> {
        let base = match &self.base {
            Some(base) => base,
            None => self.base.insert(Unpacked::new(btree.snapshot()?, self.settings.packer)),
        };
        let tables = Tables::new(base.clone(), btree.pages.clone());
        Ok(tables.with_journal(self.overlay.clone(), self.ring.shape))
    }

    /// Adds a commit to what [`snapshot`](Self::snapshot) shows.
    pub fn stage(&mut self, btree: &Arc<Btree>, edits: &Edits) -> Result<Unsynced> {
        let half = u64::from(self.ring.shape.blocks / 2);
        // A record may take half the ring at most. The first test avoids encoding edits that are
        // clearly too large.
        let record = (edits.bytes() as u64 <= self.ring.shape.bytes()).then(|| edits.encode());
        let needed = |record: &Vec<u8>| u64::from(blocks_for(record.len())) + MARKER_BLOCKS;
        let record = record.filter(|record| needed(record) <= half);
        // This commit would need a checkpoint, which is known to fail. Refuse it before anything is
        // written.
        if self.is_stalled
            && record.as_ref().is_none_or(|record| self.free_blocks() < needed(record))
        {
            return Err(Error::Full);
        }
        let Some(record) = record else {
            return self.commit_oversized(btree, edits);
        };

        // Collect a checkpoint that has finished, but wait for a running one only if the ring is
        // full.
        let is_running = self.running.as_ref().is_some_and(|(_, task)| task.is_running());
        if !is_running || self.free_blocks() < needed(&record) {
            self.finish_checkpoint().map_err(checkpoint_error)?;
        }
        if self.free_blocks() < needed(&record) {
            self.checkpoint(btree).map_err(checkpoint_error)?;
        } else if self.free_blocks() <= half && self.running.is_none() && !self.is_stalled {
            // Starting at half leaves the other half for the commits that arrive meanwhile. The
            // checkpoint begins before this record is appended, so it holds only synced records.
            self.start_checkpoint(btree, self.settings.runner);
        }

        let write = self.append(&record);
        self.overlay.apply(write.label.number, &record.into())?;
        Ok(Unsynced { ring: self.ring.clone(), write })
    }

    /// Moves all that the journal holds into redb, and waits for that.
    pub fn checkpoint(&mut self, btree: &Arc<Btree>) -> Result<()> {
        self.finish_checkpoint()?;
        if self.checkpointed != self.end {
            self.start_checkpoint(btree, Runner::Deferred);
        }
        self.finish_checkpoint().inspect(|()| self.is_stalled = false)
    }

    pub fn is_plain(&self) -> bool {
        self.end.key.is_none()
    }

    /// As [`checkpoint`](Self::checkpoint). If the ring has the plain records of format 2, it also
    /// overwrites them, and gives the journal its first key.
    pub fn checkpoint_and_encrypt(&mut self, btree: &Arc<Btree>) -> Result<()> {
        self.checkpoint(btree)?;
        if self.is_plain() {
            // The key is stored last, so that after a crash all of this is done again.
            self.ring.clear()?;
            let keyed = Position { key: Some(RecordKey::first(self.settings.seed)?), ..self.end };
            btree.commit(self.settings.packer, &Edits::default(), keyed.to_edits())?;
            (self.checkpointed, self.end, self.base) = (keyed, keyed, None);
        }
        Ok(())
    }

    /// Commits the position of the last checkpoint once more, which lets redb free the pages that
    /// earlier commits have replaced. The page that this replaces stays, so a salvage still finds a
    /// spare copy of the store's own records after the free pages have been erased.
    pub fn save_position_again(&mut self, btree: &Btree) -> Result<()> {
        self.finish_checkpoint()?;
        self.base = None;
        btree.commit(self.settings.packer, &Edits::default(), self.checkpointed.to_edits())
    }

    /// Waits for the checkpoint that is being written, if there is one, and frees its blocks.
    pub fn finish_checkpoint(&mut self) -> Result<()> {
        let Some((position, task)) = self.running.take() else { return Ok(()) };
        // On failure the overlay and `checkpointed` stay as they are, so no block is reused.
        task.finish()?;
        self.overlay.drop_through(position.number);
        // The old snapshot lacks what has just left the overlay, so it must go too.
        (self.checkpointed, self.base) = (position, None);
        Ok(())
    }

    /// Applies only the journal's range deletions to redb, to free space for a checkpoint that does
    /// not fit on the disk. Readers see no change, even after a crash, because the journal still
    /// hides those records.
    pub fn apply_clears_early(&mut self, btree: &Btree) -> Result<()> {
        let clears = self.overlay.to_clears();
        // Deleting copies pages before it frees any, so give it the reserved space.
        if clears.touches(PACKED_TABLE) {
            btree.pages.file.drop_ballast();
        }
        self.base = None;
        btree.commit(self.settings.packer, &clears, Edits::default())
    }

    /// Drops the cached snapshot of redb, so that it holds no pages.
    pub fn release_snapshot(&mut self) {
        self.base = None;
    }

    /// Starts writing the overlay into redb. The position is stored in the same transaction, so
    /// after a crash replay starts exactly where redb's contents end.
    fn start_checkpoint(&mut self, btree: &Arc<Btree>, runner: Runner) {
        let (btree, overlay, position) = (btree.clone(), self.overlay.clone(), self.end);
        let packer = self.settings.packer;
        let write = move || btree.commit(packer, &overlay.to_edits(), position.to_edits());
        self.running = Some((position, Task::start(runner, write)));
    }

    /// Writes a commit that is too large for the ring straight to redb. It uses up a record number
    /// and is followed by a marker, so that if redb's header ever reverts to a stale copy, replay
    /// finds a hole and reports damage.
    fn commit_oversized(&mut self, btree: &Arc<Btree>, edits: &Edits) -> Result<Unsynced> {
        // Earlier commits must reach redb first, or the overlay would hide this newer one.
        self.checkpoint(btree).map_err(checkpoint_error)?;
        self.end = self.end.skip();
        btree.commit(self.settings.packer, edits, self.end.to_edits())?;
        (self.checkpointed, self.base) = (self.end, None);
        Ok(Unsynced { write: self.append(&[]), ring: self.ring.clone() })
    }

    /// Assigns a record its place in the ring. Nothing is written yet.
    fn append(&mut self, record: &[u8]) -> RingWrite {
        debug_assert!(
            self.free_blocks() >= u64::from(blocks_for(record.len())),
            "a block is reused only once its record is in a checkpoint"
        );
        let write = RingWrite::new(self.end, record);
        self.end = write.end();
        write
    }

    fn free_blocks(&self) -> u64 {
        u64::from(self.ring.shape.blocks).saturating_sub(self.end.blocks - self.checkpointed.blocks)
    }
}

/// Classifies the error of a checkpoint that a commit was waiting for. The commit was never
/// written, so after a full disk or damage the store can recover from its journal, and the outcome
/// is not in doubt.
fn checkpoint_error(error: Error) -> Error {
    match error {
        Error::Io(io) if is_out_of_room(&io) => Error::Recovering(Arc::new(Error::Io(io))),
        Error::Damaged(_) => Error::Recovering(Arc::new(error)),
        other => other,
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.ring.signals.withdraw_writer();
    }
}

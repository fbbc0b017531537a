//! The journal: a ring of blocks in front of redb.
//!
//! A commit is one **record**, which is durable after one write and one sync. A **checkpoint** moves
//! whole records into redb in one write transaction, and only then are their blocks reused.

pub(crate) mod replay;
mod ring;
pub(crate) mod signals;
pub(crate) mod testing;

use std::io;
use std::sync::Arc;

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

/// Kept free beside each record, for the marker that a recovery may add.
const MARKER_BLOCKS: u64 = 1;

/// The writer's side of the journal.
pub(super) struct Journal {
    ring: Arc<Ring>,
    settings: Settings,
    /// redb as of `checkpointed` or later. It is dropped while redb moves its pages.
    base: Option<Arc<Unpacked>>,
    overlay: Overlay,
    checkpointed: Position,
    end: Position,
    /// The checkpoint that is being written, and the position that it will reach.
    running: Option<(Position, Task<Result<()>>)>,
    /// The checkpoint at open has failed, so none is started unasked.
    pub is_stalled: bool,
}

/// A commit that later ones can be planned on, but that is not on the disk yet.
#[must_use]
pub(crate) struct Unsynced {
    ring: Arc<Ring>,
    write: RingWrite,
}

impl Unsynced {
    /// It must end before the next commit is staged. After an error it may be durable all the same.
    pub fn sync(self) -> Result<()> {
        Ok(self.ring.write(&self.write)?)
    }
}

/// Makes the ring of a new file, and returns the edits that tell redb where it starts.
pub(super) fn format_ring(file: &dyn Disk, shape: RingShape) -> io::Result<Edits> {
    Ring::format(file, shape).map(|()| Position::default().to_edits())
}

impl Journal {
    /// Takes over a journal, and makes sure that all it has replayed is durable. The last record may
    /// be cached bytes from a failed sync, so it goes into a checkpoint if `may_checkpoint`, and is
    /// otherwise written again where it is.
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
            if !last.is_marker() && journal.free_blocks() > 0 {
                let marker = journal.append(Arc::default());
                journal.ring.write(&marker)?;
            }
        }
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
        let record = (edits.bytes() as u64 <= self.ring.shape.bytes()).then(|| edits.encode());
        let needed = |record: &Vec<u8>| u64::from(blocks_for(record.len())) + MARKER_BLOCKS;
        let record = record.filter(|record| needed(record) <= half);
        if self.is_stalled && record.as_ref().is_none_or(|it| self.free_blocks() < needed(it)) {
            return Err(Error::Full);
        }
        let Some(record) = record else {
            return self.commit_past_the_ring(btree, edits);
        };

        let is_running = self.running.as_ref().is_some_and(|(_, task)| task.is_running());
        if !is_running || self.free_blocks() < needed(&record) {
            self.finish_checkpoint().map_err(before_the_commit)?;
        }
        if self.free_blocks() < needed(&record) {
            self.checkpoint(btree).map_err(before_the_commit)?;
        } else if self.free_blocks() <= half && self.running.is_none() && !self.is_stalled {
            self.start_checkpoint(btree, self.settings.runner);
        }

        let write = self.append(record.into());
        self.overlay.apply(write.label.number, &write.record)?;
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

    /// Waits for the checkpoint that is being written, if there is one, and frees its blocks.
    pub fn finish_checkpoint(&mut self) -> Result<()> {
        let Some((position, task)) = self.running.take() else { return Ok(()) };
        task.finish()?;
        self.overlay.drop_through(position.number);
        (self.checkpointed, self.base) = (position, None);
        Ok(())
    }

    /// Takes out of redb what the journal has cleared, ahead of the checkpoint that has no room yet.
    /// No reader can tell, since the journal hides those records as long as it is replayed.
    pub fn clear_ahead(&mut self, btree: &Btree) -> Result<()> {
        let clears = self.overlay.to_clears();
        if clears.touches(PACKED_TABLE) {
            btree.pages.file.drop_ballast();
        }
        self.base = None;
        btree.commit(self.settings.packer, &clears, Edits::default())
    }

    pub fn release_snapshot(&mut self) {
        self.base = None;
    }

    fn start_checkpoint(&mut self, btree: &Arc<Btree>, runner: Runner) {
        let (btree, overlay, position) = (btree.clone(), self.overlay.clone(), self.end);
        let packer = self.settings.packer;
        let write = move || btree.commit(packer, &overlay.to_edits(), position.to_edits());
        self.running = Some((position, Task::start(runner, write)));
    }

    /// A commit that is too large for the ring is a checkpoint by itself. It takes a number, and a
    /// marker follows, so that a stale copy of redb's header would show as a hole.
    fn commit_past_the_ring(&mut self, btree: &Arc<Btree>, edits: &Edits) -> Result<Unsynced> {
        self.checkpoint(btree).map_err(before_the_commit)?;
        self.end.number += 1;
        btree.commit(self.settings.packer, edits, self.end.to_edits())?;
        (self.checkpointed, self.base) = (self.end, None);
        Ok(Unsynced { write: self.append(Arc::default()), ring: self.ring.clone() })
    }

    fn append(&mut self, record: Arc<[u8]>) -> RingWrite {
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

/// A checkpoint has failed, and the commit that waited for it was never written. If that was for lack of
/// room or for damage, the store can go on from its journal.
fn before_the_commit(error: Error) -> Error {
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

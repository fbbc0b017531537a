//! The journal: a write-ahead log in a ring of blocks, in front of redb.
//!
//! A commit is one **record**, which is durable after one write and one sync. A **checkpoint**
//! moves whole records into redb in one write transaction, and only then are their blocks reused.

mod cipher;
mod format_2;
pub(crate) mod lost_end;
pub(super) mod position;
mod record;
pub(crate) mod replay;
mod ring;
mod sectors;
pub(crate) mod signals;
pub(crate) mod testing;

use std::ops::Range;
use std::sync::Arc;

use self::cipher::RecordKey;
use self::position::Position;
use self::record::Record;
use self::replay::{Ending, Replayed};
use self::ring::Ring;
use self::sectors::blocks_for;
use super::base::Unpacked;
use super::derived;
use super::edits::Edits;
use super::overlay::Overlay;
use super::packed::PACKED_TABLE;
use super::redb::btree::Btree;
use super::settings::{Pace, Settings};
use super::superblock::RingShape;
use super::tables::Tables;
use super::volume::{BLOCK_BYTES, Disk, has_bad_blocks};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::task::{Helper, Task, Waiter};

/// The blocks kept free after each record, for the marker that may have to follow it.
const MARKER_BLOCKS: u64 = 1;

/// A checkpoint beside the commits syncs its pages in pieces, each as large as this many of them.
const COMMITS_IN_A_PIECE: usize = 12;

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
    /// The record before `end`, if it is in the ring. The next one may have to repeat it.
    last: Option<Record>,
    /// Commits may be missing from the end, and nothing but the ring's damage says so yet.
    has_lost_end: bool,
    /// The blocks of the first lap that have not been looked at for damage, counted as in a position.
    unread: Range<u64>,
    /// The checkpoint that is being written.
    running: Option<Checkpoint>,
    helper: Helper,
    /// About the memory of the overlay's commits. It also counts those that later ones have replaced.
    overlay_bytes: usize,
    /// The checkpoint at open has failed, so none is started automatically until an explicit one
    /// succeeds.
    pub is_stalled: bool,
}

/// The writing of the overlay into redb.
struct Checkpoint {
    /// The position that it will reach.
    position: Position,
    overlay_bytes: usize,
    task: Task<Result<()>>,
}

/// A commit that later ones can be planned on, but that is not on the disk yet.
#[must_use]
pub(crate) struct Unsynced {
    ring: Arc<Ring>,
    record: Record,
    /// The commit is in redb already, and the record is only its marker.
    is_oversized: bool,
}

impl Unsynced {
    /// Writes the record and syncs it. This must return before the next commit is staged. After an
    /// error the commit may or may not be durable, except that after [`Error::Recovering`] it is not.
    pub fn sync(self) -> Result<()> {
        match self.ring.write(&self.record) {
            Err(Error::Recovering(cause)) if self.is_oversized => Err(Error::clone(&cause)),
            written => written,
        }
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
        let (end, last) = (replayed.end(), replayed.records.last());
        let mut journal = Self {
            ring: Arc::new(Ring::new(file, shape, end.number)?),
            settings,
            overlay: replayed.overlay()?,
            end,
            last: None,
            has_lost_end: replayed.ending == Ending::MaybeLost,
            unread: end.blocks
                ..end.blocks + u64::from(replayed.is_probed) * u64::from(shape.slots()),
            checkpointed: replayed.checkpointed,
            base: Some(Unpacked::new(replayed.base, settings.packer)),
            running: None,
            helper: Helper::new(settings.runner),
            overlay_bytes: replayed.records.iter().map(|record| record.bytes.len()).sum(),
            is_stalled: !may_checkpoint,
        };
        if may_checkpoint {
            journal.checkpoint(btree)?;
            journal.note_lost_end(btree)?;
            while journal.derive(btree, Pace::CatchUp)? {}
        } else if !end.is_format_2() {
            journal.settle_in_place(last)?;
        }
        // Clearing renews the blocks that are damaged, so that they are not taken for a lost commit
        // later. It also keeps a dropped commit from coming back.
        let mut spoiled = replayed.spoiled;
        spoiled.retain(|&slot| !end.is_format_2() && journal.is_free(slot));
        if !spoiled.is_empty() {
            journal.ring.clear(spoiled)?;
        }
        // This comes last, because readers trust the last record as soon as they see a writer.
        journal.ring.signals.announce_writer()?;
        Ok(journal)
    }

    /// Commits the note of a lost end, if there is one. The journal must be empty.
    fn note_lost_end(&mut self, btree: &Btree) -> Result<()> {
        if self.has_lost_end {
            self.base = None;
            btree.commit(self.settings.packer, &lost_end::to_edits(), Edits::default())?;
            self.has_lost_end = false;
        }
        Ok(())
    }

    /// Makes the `last` record durable without a checkpoint, and notes a lost end after it.
    fn settle_in_place(&mut self, last: Option<&Record>) -> Result<()> {
        last.into_iter().try_for_each(|last| self.ring.write(last))?;
        // The note takes the place of the damaged block. It repeats nothing, so that it is sure to
        // fit that one block, which a power cut then leaves either readable or still damaged.
        if std::mem::take(&mut self.has_lost_end) && self.free_blocks() > 0 {
            let note = self.append(&lost_end::to_edits().encode());
            self.ring.write(&note)?;
            self.overlay.apply(note.number(), &note.edits())?;
        } else {
            self.last = last.cloned();
        }
        self.repeat_last()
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
        debug_assert!(!self.is_format_2(), "a ring is upgraded before anything is written to it");
        let half = u64::from(self.ring.shape.slots() / 2);
        // A record may take half the ring at most. The first test avoids encoding edits that are
        // clearly too large.
        let record = (edits.bytes() as u64 <= self.ring.shape.bytes()).then(|| edits.encode());
        let repeated = self.last.as_ref().and_then(Record::to_repeat);
        let needed = |record: &Vec<u8>| {
            u64::from(blocks_for(record.len(), repeated.as_deref())) + MARKER_BLOCKS
        };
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
        let memory = self.settings.memory.overlay();
        let is_full = |journal: &Self| {
            journal.free_blocks() < needed(&record) || journal.overlay_bytes >= memory
        };
        if is_full(self) || !self.running.as_ref().is_some_and(|it| it.task.is_running()) {
            self.finish_checkpoint().map_err(checkpoint_error)?;
        }
        // Small commits fill the ring long before they fill memory, and then take little time to write.
        // So they go a little further, which spreads a checkpoint's fixed pages over more of them.
        let is_due = self.free_blocks() <= half * 3 / 4 || self.overlay_bytes >= memory / 2;
        if self.is_stalled {
            // Only an explicit checkpoint may be tried, and the record has been found to fit.
        } else if is_full(self) {
            self.checkpoint(btree).map_err(checkpoint_error)?;
        } else if is_due && self.running.is_none() {
            // Starting early leaves the rest for the commits that arrive meanwhile. The
            // checkpoint begins before this record is appended, so it holds only synced records.
            self.start_checkpoint(btree);
        }

        self.renew_ahead(btree, needed(&record))?;
        let edits = Arc::<[u8]>::from(record);
        let record = self.append(&edits);
        self.overlay_bytes += self.overlay.apply(record.number(), &edits)?;
        Ok(Unsynced { ring: self.ring.clone(), record, is_oversized: false })
    }

    /// Starts to write the overlay beside the commits. All of its records must be durable.
    fn start_checkpoint(&mut self, btree: &Arc<Btree>) {
        let (records, blocks) = (
            self.end.number - self.checkpointed.number,
            self.end.blocks - self.checkpointed.blocks,
        );
        let piece_bytes = (blocks / records.max(1)) as usize * COMMITS_IN_A_PIECE * BLOCK_BYTES;
        let (btree, write) = (btree.clone(), self.plan_checkpoint(btree));
        let task = self.helper.start(move || btree.in_pieces(piece_bytes, write));
        self.note_running(task);
    }

    /// Starts a checkpoint unless one is running, and returns what waits for it. Bulk work that waits
    /// so, without the writer lock, leaves the journal's room to the callers.
    pub fn drain(&mut self, btree: &Arc<Btree>) -> Result<Option<Waiter>> {
        if !self.running.as_ref().is_some_and(|it| it.task.is_running()) {
            self.finish_checkpoint()?;
            if !self.is_empty() && !self.is_stalled {
                self.start_checkpoint(btree);
            }
        }
        Ok(self.running.as_ref().map(|it| it.task.waiter()))
    }

    /// Clears any damage in the next `blocks` and in the one after them, where a crash would make it
    /// look like a lost commit.
    fn renew_ahead(&mut self, btree: &Btree, blocks: u64) -> Result<()> {
        let reach = (self.end.blocks + (blocks + 1).min(self.free_blocks())).min(self.unread.end);
        let ahead = self.unread.start.max(self.end.blocks)..reach;
        let slots = ahead.map(|at| self.end.slot((at - self.end.blocks) as u32, self.ring.shape));
        let damaged = Vec::from_iter(slots.filter(|&slot| self.ring.is_damaged(slot)));
        if !damaged.is_empty() {
            // A block that cannot be read may have worn out, and only a repair finds out and replaces
            // it. That comes before any commit that would depend on this block alone.
            if has_bad_blocks(&*btree.pages.file) {
                btree.pages.alarms.damage.raise();
            }
            self.ring.clear(damaged).map_err(|error| checkpoint_error(error.into()))?;
        }
        self.unread.start = self.unread.start.max(reach);
        Ok(())
    }

    /// Writes a marker after the last commit, which must be durable. That proves it to readers, and
    /// gives a commit of one block its second copy.
    pub fn repeat_last(&mut self) -> Result<()> {
        let is_followed = self.last.as_ref().is_none_or(Record::is_marker);
        if is_followed || self.is_empty() || self.free_blocks() == 0 {
            return Ok(());
        }
        let marker = self.append(&[]);
        self.ring.write(&marker)
    }

    /// Whether redb has every record.
    pub fn is_empty(&self) -> bool {
        self.checkpointed == self.end
    }

    /// The number of the last record that is known to be durable.
    pub fn durable(&self) -> u64 {
        *lock(&self.ring.durable)
    }

    /// Moves all that the journal holds into redb, and waits for that.
    pub fn checkpoint(&mut self, btree: &Arc<Btree>) -> Result<()> {
        self.finish_checkpoint()?;
        if !self.is_empty() {
            self.note_running(Task::deferred(self.plan_checkpoint(btree)));
        }
        self.finish_checkpoint().inspect(|()| self.is_stalled = false)
    }

    pub fn is_format_2(&self) -> bool {
        self.end.is_format_2()
    }

    /// Empties a ring of format 2, and lays it out in the current format. `raise_version` is called
    /// at the last moment at which the older release could still use the file, unless an earlier try
    /// `has_raised` it.
    pub fn upgrade(
        &mut self,
        btree: &Arc<Btree>,
        has_raised: bool,
        raise_version: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.checkpoint(btree)?;
        self.note_lost_end(btree)?;
        let (digests, shape) = (btree.work_out_digests()?, self.ring.shape);
        // A spare may be in use as soon as the version has been raised.
        self.ring.clear(0..if has_raised { shape.slots() } else { shape.blocks })?;
        raise_version()?;
        // The key is stored last, so that after a crash all of this is done again.
        let keyed = Position { key: Some(RecordKey::first(self.settings.seed)?), ..self.end };
        self.base = None;
        btree.commit_with_digests(digests, &keyed.to_edits())?;
        (self.checkpointed, self.end) = (keyed, keyed);
        Ok(())
    }

    /// Takes a step of the work on derived records, and says whether there was one.
    pub fn derive(&mut self, btree: &Btree, pace: Pace) -> Result<bool> {
        self.finish_checkpoint()?;
        self.base = None;
        derived::step(btree, self.settings_to_derive(), self.ring.shape, pace)
    }

    /// Starts to derive records, once those that they follow from are in order.
    pub fn set_settings(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// A file of format 2 gets no table that its release would not know, and a stalled one has no room.
    fn settings_to_derive(&self) -> Settings {
        let derive = self.settings.derive.filter(|_| !self.is_format_2() && !self.is_stalled);
        Settings { derive, ..self.settings }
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
        let Some(Checkpoint { position, overlay_bytes, task }) = self.running.take() else {
            return Ok(());
        };
        // On failure the overlay and `checkpointed` stay as they are, so no block is reused.
        task.finish()?;
        self.overlay.drop_through(position.number);
        self.overlay_bytes -= overlay_bytes;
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

    /// The work of writing the overlay into redb. The position is stored in the same transaction, so
    /// after a crash replay starts exactly where redb's contents end.
    fn plan_checkpoint(&self, btree: &Arc<Btree>) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (btree, overlay, position) = (btree.clone(), self.overlay.clone(), self.end);
        let (settings, ring, overlay_bytes) =
            (self.settings_to_derive(), self.ring.shape, self.overlay_bytes);
        move || {
            let share = Pace::Share { journal_bytes: overlay_bytes };
            let mut extra = derived::plan(&btree, settings, (overlay.clone(), ring), share)?;
            extra.extend(position.to_edits());
            // This copy is made last, once the buffers of that plan have been freed.
            let edits = overlay.to_edits();
            drop(overlay);
            btree.commit(settings.packer, &edits, extra)?;
            drop(edits);
            // If this takes long, the ring fills up and the callers wait, as they must.
            while derived::step(&btree, settings, ring, Pace::CatchUp)? {}
            Ok(())
        }
    }

    fn note_running(&mut self, task: Task<Result<()>>) {
        self.running =
            Some(Checkpoint { position: self.end, overlay_bytes: self.overlay_bytes, task });
    }

    /// Writes a commit that is too large for the ring straight to redb. It uses up a record number
    /// and is followed by a marker, so that if redb's header ever reverts to a stale copy, replay
    /// finds a hole and reports damage.
    fn commit_oversized(&mut self, btree: &Arc<Btree>, edits: &Edits) -> Result<Unsynced> {
        // Earlier commits must reach redb first, or the overlay would hide this newer one.
        self.checkpoint(btree).map_err(checkpoint_error)?;
        self.renew_ahead(btree, MARKER_BLOCKS)?;
        (self.end, self.last) = (self.end.skip(), None);
        let before = btree.switches();
        btree.commit(self.settings.packer, edits, self.end.to_edits()).map_err(|error| {
            if btree.switches() == before { checkpoint_error(error) } else { error }
        })?;
        (self.checkpointed, self.base) = (self.end, None);
        Ok(Unsynced { record: self.append(&[]), ring: self.ring.clone(), is_oversized: true })
    }

    /// Assigns a record its place in the ring. Nothing is written yet.
    fn append(&mut self, edits: &[u8]) -> Record {
        let record =
            sectors::record(self.end, edits, self.last.as_ref().and_then(Record::to_repeat));
        debug_assert!(
            self.free_blocks() >= u64::from(record.blocks),
            "a block is reused only once its record is in a checkpoint"
        );
        (self.end, self.last) = (record.end(), Some(record.clone()));
        record
    }

    fn free_blocks(&self) -> u64 {
        let used = self.end.blocks - self.checkpointed.blocks;
        u64::from(self.ring.shape.slots()).saturating_sub(used)
    }

    fn is_free(&self, slot: u32) -> bool {
        let shape = self.ring.shape;
        u64::from((slot + shape.slots() - self.end.slot(0, shape)) % shape.slots())
            < self.free_blocks()
    }
}

/// The error of a commit that was never written, because something that it waited for has failed.
/// The store has to reopen its file, but the commit is not uncertain.
fn checkpoint_error(error: Error) -> Error {
    Error::Recovering(Arc::new(error))
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.ring.signals.withdraw_writer();
    }
}

//! A store's file: opens, creates, commits to and closes it, with or without a journal.

use std::sync::Arc;

use super::alarms::Alarms;
use super::backend::{self, is_out_of_room};
use super::btree::Btree;
use super::edits::Edits;
use super::journal::replay::Replayed;
use super::journal::signals::Signals;
use super::journal::{Journal, Unsynced, format_ring};
use super::layout::{Blueprint, Layout};
use super::opened::OpenedFile;
use super::overlay::Overlay;
use super::packed::Packer;
use super::pages::allocation::Allocation;
use super::pages::roots;
use super::settings::{CommitMode, Settings};
use super::snapshot::BtreeSnapshot;
use super::tables::Tables;
use super::volume::{Disk, Draft, Volume};
use crate::sync::lock;
use crate::types::error::{Error, Refusal, Result};
use crate::types::format::Format;
use crate::types::recovery::Recovery;

/// About what a redb transaction copies, whatever it changes.
const TRANSACTION_BYTES: u64 = 48 << 10;

enum Front {
    /// Each commit is a redb transaction.
    None,
    Journal(Box<Journal>),
    /// What a reader has found in the journal.
    Replayed(Arc<BtreeSnapshot>, Overlay),
}

pub(crate) struct Database {
    /// Comes before `btree`, so that a checkpoint has ended when that is dropped.
    front: Front,
    /// It is shared only with a checkpoint that is being written.
    btree: Arc<Btree>,
    layout: Arc<Layout>,
    commit_mode: CommitMode,
    pub opened: OpenedFile,
    pub recovery: Recovery,
}

impl Database {
    /// Opens the file without changing it, or returns `None` if a crash left it to be recovered.
    pub fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Option<Self>> {
        let layout = Layout::open(volume, false, None)?;
        let Some(btree) = Btree::open_read_only(&layout, settings)? else { return Ok(None) };
        let mut database = Self::new(btree, layout, settings);
        if let Some(ring) = database.layout.ring {
            let replayed = Replayed::read_durable(&database.layout, ring, &database.btree)?;
            let Some(replayed) = replayed else { return Ok(None) };
            database.recovery = replayed.recovery();
            database.front = Front::Replayed(replayed.base.clone(), replayed.overlay()?);
        }
        Ok(Some(database))
    }

    /// Opens the file for writing, and recovers it if need be. The caller passes the `format` if it
    /// has been able to read the file.
    pub fn open(volume: &dyn Volume, settings: Settings, format: Option<Format>) -> Result<Self> {
        match Self::recover(volume, settings, format, true) {
            // The journal has all that was answered, so the store works without the checkpoint.
            Err(Error::Io(error)) if is_out_of_room(&error) => {
                Self::recover(volume, settings, format, false)
            }
            Err(Error::Damaged(_)) => Self::recover(volume, settings, format, false)
                .inspect(|it| it.alarms().damage.raise()),
            opened => opened,
        }
    }

    fn recover(
        volume: &dyn Volume,
        settings: Settings,
        format: Option<Format>,
        may_checkpoint: bool,
    ) -> Result<Self> {
        let layout = Layout::open(volume, true, format)?;
        let ring_file = layout.ring.map(|_| volume.open_apart()).transpose()?.flatten();
        // A killed process may have left the file's last writes, or even its name, unsynced.
        // Nothing may be built on either until it is durable.
        backend::sync(&*layout.file)?;
        volume.sync_name()?;
        let mut database = Self::new(Btree::open(&layout, settings)?, layout, settings);
        // A compaction may have replaced the file between our opening it and our locking it.
        for file in ring_file.iter().chain([&database.layout.file]) {
            if !volume.still_names(&**file)? {
                return Err(Error::refused(Refusal::Locked));
            }
        }
        if let Some(ring) = database.layout.ring {
            let file = ring_file.ok_or(Error::refused(Refusal::Missing))?;
            database.opened.apart = file.clone();
            let (layout, btree) = (&database.layout, &database.btree);
            let replayed = Replayed::read(layout, ring, btree)?;
            database.recovery = replayed.recovery();
            let journal = Journal::recover(file, ring, btree, replayed, settings, may_checkpoint)?;
            database.front = Front::Journal(Box::new(journal));
        }
        database.layout.file.hold_ballast();
        Ok(database)
    }

    /// Builds a whole, durable file under another name, for the caller to publish. So whatever
    /// happens, the volume's name leads to a whole store or to what it led to before.
    pub fn build(
        volume: &dyn Volume,
        blueprint: Blueprint,
        settings: Settings,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Box<dyn Draft>> {
        let draft = volume.draft()?;
        let settings = Settings {
            commit_mode: CommitMode::OnePhase,
            shared_readers: Some(false),
            check_pages: false,
            ..settings
        };
        let packer = (blueprint.format > Format::V1).then_some(settings.packer);
        let layout = blueprint.lay_out(draft.disk())?;
        let mut btree = Btree::open(&layout, settings)?;
        btree.create_areas(packer)?;
        // Its commits go straight to redb, and its journal stays empty.
        let mut database = Self::new(btree, layout, settings);
        if let Some(ring) = database.layout.ring {
            database.commit(&format_ring(&*database.layout.file, ring)?)?;
        }
        fill(&mut database)?;
        database.close()?;
        Ok(draft)
    }

    pub(super) fn new(btree: Btree, layout: Layout, settings: Settings) -> Self {
        let (btree, commit_mode) = (Arc::new(btree), settings.commit_mode);
        Self {
            opened: OpenedFile::new(layout.file.clone()),
            front: Front::None,
            btree,
            layout: Arc::new(layout),
            commit_mode,
            recovery: Recovery::default(),
        }
    }

    /// Checks what must be sound before the file is written to, and that redb would take on trust.
    pub fn check_roots(volume: &dyn Volume, needs_recovery: bool) -> Result<()> {
        let layout = Layout::open(volume, false, None)?;
        if needs_recovery && layout.ring.is_none() {
            return Ok(());
        }
        let checked = roots::check(&layout.btree, layout.ring.is_some());
        // The check takes no lock, so a running writer may have reused the pages under it.
        if checked.is_err() && Signals::new(layout.file.lockable())?.has_writer()? {
            return Err(Error::refused(Refusal::Locked));
        }
        checked
    }

    pub fn is_writable(&self) -> bool {
        self.btree.is_writable()
    }

    /// Whether the checkpoint at open met a full disk or a damaged page, and none has been written since.
    pub fn is_stalled(&self) -> bool {
        matches!(&self.front, Front::Journal(journal) if journal.is_stalled)
    }

    pub fn alarms(&self) -> &Arc<Alarms> {
        &self.layout.alarms
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.layout.file.clone()
    }

    /// The store as the last commit that was staged leaves it.
    pub fn tables(&mut self) -> Result<Tables> {
        let (base, overlay) = match &mut self.front {
            Front::None => (self.btree.snapshot()?, Overlay::default()),
            Front::Journal(journal) => journal.snapshot(&self.btree)?,
            Front::Replayed(base, overlay) => (base.clone(), overlay.clone()),
        };
        Ok(Tables::new(base, overlay, self.layout.clone()))
    }

    /// How many snapshots of redb this process has open, the store's own among them.
    pub fn open_snapshots(&self) -> usize {
        self.btree.open_snapshots()
    }

    /// About the most that the file can grow by because of a commit of these edits.
    pub fn most_growth(&self, edits: &Edits) -> u64 {
        let commits_in_a_checkpoint = self.layout.ring.map_or(1, |ring| u64::from(ring.blocks / 2));
        edits.most_growth() + TRANSACTION_BYTES / commits_in_a_checkpoint
    }

    /// Commits nothing to redb, which makes it free the pages that no snapshot needs any more, and
    /// save its map of free pages.
    pub fn record_allocation(&mut self) -> Result<()> {
        self.quiesce()?;
        if let Front::Journal(journal) = &mut self.front {
            journal.release_snapshot();
        }
        self.btree.commit(&Edits::default(), Edits::default(), CommitMode::QuickRecovery)
    }

    /// See [`Journal::clear_ahead`].
    pub fn clear_ahead(&mut self) -> Result<()> {
        let Front::Journal(journal) = &mut self.front else { return Ok(()) };
        journal.clear_ahead(&self.btree, &*self.layout.file)
    }

    /// Counts the totals of a file of format 2 afresh.
    pub fn recount(&mut self, packer: Packer) -> Result<()> {
        self.with_btree(|btree| btree.recount(packer))
    }

    /// See [`Btree::drop_found`].
    pub fn drop_found(&mut self) -> Result<()> {
        self.with_btree(|btree| btree.drop_found())
    }

    /// Gives the blocks of free pages back to the filesystem, until the file takes no more than
    /// `disk_bytes`. redb may pass over such pages for ones that it has never used.
    pub fn release_free_pages(&mut self, disk_bytes: u64) -> Result<()> {
        self.quiesce()?;
        let Some(allocation) = Allocation::read(&*self.layout.btree)? else { return Ok(()) };
        let mut runs = allocation.free_runs();
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        // redb may have used pages for its own bookkeeping since it saved the map.
        let in_use = lock(&self.btree.recent_writes);
        for run in runs {
            if self.layout.file.allocated_bytes()? <= disk_bytes {
                break;
            }
            if !in_use.iter().any(|write| write.start < run.end && run.start < write.end) {
                self.layout.btree.release(run)?;
            }
        }
        Ok(())
    }

    /// Commits the edits, all or none. They are durable once what is returned, if anything, has
    /// been synced. After an error they may be durable all the same.
    pub fn stage(&mut self, edits: &Edits) -> Result<Option<Unsynced>> {
        match &mut self.front {
            Front::Journal(journal) => journal.stage(&self.btree, edits).map(Some),
            _ => self.btree.commit(edits, Edits::default(), self.commit_mode).map(|()| None),
        }
    }

    pub fn commit(&mut self, edits: &Edits) -> Result<()> {
        self.stage(edits)?.map_or(Ok(()), Unsynced::sync)
    }

    /// Empties the journal into redb.
    pub fn checkpoint(&mut self) -> Result<()> {
        let Front::Journal(journal) = &mut self.front else { return Ok(()) };
        journal.checkpoint(&self.btree)
    }

    /// Waits until nothing is writing to the file.
    pub fn quiesce(&mut self) -> Result<()> {
        let Front::Journal(journal) = &mut self.front else { return Ok(()) };
        journal.finish_checkpoint()
    }

    /// Moves pages to the front of the file and cuts off the rest. No snapshot may be open.
    pub fn compact(&mut self) -> Result<()> {
        self.with_btree(Btree::compact)?;
        // redb's own commits leave out the map of free pages, which recovery relies on.
        self.layout.ring.map_or(Ok(()), |_| self.record_allocation())
    }

    /// Lets `act` change redb directly, with the journal empty.
    fn with_btree(&mut self, act: impl FnOnce(&mut Btree) -> Result<()>) -> Result<()> {
        self.checkpoint()?;
        if let Front::Journal(journal) = &mut self.front {
            journal.release_snapshot();
        }
        act(Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?)
    }

    /// Leaves in the journal whatever is there, for the next open to replay.
    pub fn close(&mut self) -> Result<()> {
        self.front = Front::None;
        Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?.close()
    }
}

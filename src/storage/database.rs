//! A store's file: opens, creates, commits to and closes it.

use std::sync::Arc;

use super::base::Unpacked;
use super::damage::Alarms;
use super::disk::opened::OpenedFile;
use super::edits::Edits;
use super::journal::replay::Replayed;
use super::journal::signals::Signals;
use super::journal::{Journal, Unsynced, format_ring};
use super::layout::Layout;
use super::redb::backend::PageFile;
use super::redb::btree::Btree;
use super::redb::pages::allocation::Allocation;
use super::redb::pages::roots;
use super::settings::Settings;
use super::superblock::{DEFAULT_JOURNAL_BYTES, RingShape};
use super::tables::Tables;
use super::volume::{Disk, Volume, is_out_of_room, sync_or_drop_cache};
use crate::error::{Error, Refusal, Result};
use crate::model::Recovery;
use crate::sync::lock;
use crate::task::Runner;

/// About what a redb transaction copies, whatever it changes.
const TRANSACTION_BYTES: u64 = 48 << 10;

enum Role {
    /// Every commit goes through the journal.
    Writer(Box<Journal>),
    /// A reader sees the file as it was when it was opened.
    Reader(Box<Tables>),
    Closed,
}

pub(crate) struct Database {
    /// Comes before `btree`, so that a checkpoint has ended when that is dropped.
    role: Role,
    /// It is shared only with a checkpoint that is being written.
    btree: Arc<Btree>,
    /// About how many small commits share one checkpoint.
    commits_in_a_checkpoint: u64,
    pub opened: OpenedFile,
    pub recovery: Recovery,
}

impl Database {
    /// Opens the file without changing it, or returns `None` if a crash left it to be recovered.
    pub fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Option<Self>> {
        let Layout { pages, ring, .. } = Layout::open(volume, false)?;
        let Some(btree) = Btree::open_read_only(&pages, settings)? else { return Ok(None) };
        let Some(replayed) = Replayed::read_durable(ring, &btree)? else { return Ok(None) };
        let (recovery, overlay) = (replayed.recovery(), replayed.overlay()?);
        let tables = Tables::new(Unpacked::new(replayed.base, settings.packer), pages);
        Ok(Some(Self { recovery, ..Self::reading(btree, tables.with_journal(overlay, ring)) }))
    }

    /// A database that shows `tables`, which are read from `btree`, and takes no commit.
    pub fn reading(btree: Btree, tables: Tables) -> Self {
        Self {
            role: Role::Reader(Box::new(tables)),
            opened: OpenedFile::new(btree.pages.file.clone()),
            btree: Arc::new(btree),
            commits_in_a_checkpoint: 1,
            recovery: Recovery::default(),
        }
    }

    /// Opens the file for writing, and recovers it if need be.
    pub fn open(volume: &dyn Volume, settings: Settings) -> Result<Self> {
        match Self::recover(volume, settings, true) {
            // The journal has all that was answered, so the store works without the checkpoint.
            Err(Error::Io(error)) if is_out_of_room(&error) => {
                Self::recover(volume, settings, false)
            }
            Err(Error::Damaged(_)) => Self::recover(volume, settings, false)
                .inspect(|database| database.alarms().damage.raise()),
            opened => opened,
        }
    }

    fn recover(volume: &dyn Volume, settings: Settings, may_checkpoint: bool) -> Result<Self> {
        let Layout { pages, ring, .. } = Layout::open(volume, true)?;
        let apart = volume.open_apart()?.ok_or(Error::refused(Refusal::Missing))?;
        // A killed process may have left the file's last writes, or even its name, unsynced.
        // Nothing may be built on either until it is durable.
        sync_or_drop_cache(&*pages.file)?;
        volume.sync_name()?;
        let btree = Btree::open(&pages, settings)?;
        // A compaction may have replaced the file between our opening it and our locking it.
        if !volume.still_names(&*apart)? || !volume.still_names(&*pages.file)? {
            return Err(Error::refused(Refusal::Locked));
        }
        let replayed = Replayed::read(ring, &btree)?;
        let database = Self::writing(btree, apart, ring, replayed, settings, may_checkpoint)?;
        pages.file.hold_ballast();
        Ok(database)
    }

    /// Builds a whole, durable store in the empty `file`, which nobody else uses yet. `identity` is the store's
    /// header, of which the superblock keeps a second copy.
    pub fn build<T>(
        file: Arc<dyn Disk>,
        identity: Vec<u8>,
        settings: Settings,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        // Nobody waits for these commits, so their checkpoints need no thread of their own.
        let settings = Settings { check_pages: false, runner: Runner::Deferred, ..settings };
        let journal_bytes = settings.journal_bytes.unwrap_or(DEFAULT_JOURNAL_BYTES);
        let Layout { pages, ring, .. } = Layout::create(file.clone(), journal_bytes, identity)?;
        let btree = Btree::open(&pages, settings)?;
        btree.create_tables(&format_ring(&*file, ring)?)?;
        let replayed = Replayed::empty(btree.snapshot()?);
        let mut database = Self::writing(btree, file, ring, replayed, settings, true)?;
        // A store that is being built cannot recover, so its caller is told the cause.
        let filled = fill(&mut database).map_err(|error| match error {
            Error::Recovering(cause) => Error::clone(&cause),
            other => other,
        })?;
        database.checkpoint()?;
        database.close().map(|()| filled)
    }

    fn writing(
        btree: Btree,
        apart: Arc<dyn Disk>,
        ring: RingShape,
        replayed: Replayed,
        settings: Settings,
        may_checkpoint: bool,
    ) -> Result<Self> {
        let (btree, recovery) = (Arc::new(btree), replayed.recovery());
        let opened = OpenedFile { file: btree.pages.file.clone(), apart: apart.clone() };
        let journal = Journal::recover(apart, ring, &btree, replayed, settings, may_checkpoint)?;
        let (role, commits_in_a_checkpoint) =
            (Role::Writer(Box::new(journal)), u64::from(ring.blocks / 2));
        Ok(Self { role, btree, commits_in_a_checkpoint, opened, recovery })
    }

    /// Checks what must be sound before the file is written to, and that redb would take on trust.
    pub fn check_roots(volume: &dyn Volume) -> Result<()> {
        check_roots(&Layout::open(volume, false)?.pages)
    }

    /// The same for a file that is open, and that nothing is writing to.
    pub fn verify_roots(&self) -> Result<()> {
        match &self.role {
            // Only checkpoints save the bookkeeping that is checked, and a file without a journal has had none.
            Role::Reader(tables) if tables.journal_bytes() == 0 => Ok(()),
            _ => check_roots(&self.btree.pages),
        }
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.role, Role::Writer(_))
    }

    /// Whether the checkpoint at open met a full disk or a damaged page, and none has been written since.
    pub fn is_stalled(&self) -> bool {
        matches!(&self.role, Role::Writer(journal) if journal.is_stalled)
    }

    pub fn alarms(&self) -> &Arc<Alarms> {
        &self.btree.pages.alarms
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.btree.pages.file.clone()
    }

    /// The store as the last commit that was staged leaves it.
    pub fn tables(&mut self) -> Result<Tables> {
        match &self.role {
            Role::Reader(tables) => Ok(Tables::clone(tables)),
            _ => self.journal().and_then(|(journal, btree)| journal.snapshot(btree)),
        }
    }

    /// How many snapshots of redb this process has open, the store's own among them.
    pub fn open_snapshots(&self) -> usize {
        self.btree.open_snapshots()
    }

    /// About the most that the file can grow by because of a commit of these edits.
    pub fn most_growth(&self, edits: &Edits) -> u64 {
        edits.most_growth() + TRANSACTION_BYTES / self.commits_in_a_checkpoint
    }

    /// See [`Btree::record_allocation`].
    pub fn record_allocation(&mut self) -> Result<()> {
        self.quiesce()?;
        self.journal()?.0.release_snapshot();
        self.btree.record_allocation()
    }

    /// See [`Journal::clear_ahead`].
    pub fn clear_ahead(&mut self) -> Result<()> {
        self.journal().and_then(|(journal, btree)| journal.clear_ahead(btree))
    }

    /// Ends a repair: frees the loose leaves that mending has kept, and counts the totals afresh.
    pub fn drop_found_and_recount(&mut self) -> Result<()> {
        self.empty_journal()?;
        self.btree.drop_found().and_then(|()| self.btree.recount())
    }

    /// Gives the blocks of free pages back to the filesystem, until the file takes no more than
    /// `disk_bytes`. redb may pass over such pages for ones that it has never used.
    pub fn release_free_pages(&mut self, disk_bytes: u64) -> Result<()> {
        self.quiesce()?;
        let Some(allocation) = Allocation::read(&*self.btree.pages.disk)? else { return Ok(()) };
        let mut runs = allocation.free_runs();
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        // redb may have used pages for its own bookkeeping since it saved the map.
        let in_use = lock(&self.btree.recent_writes);
        for run in runs {
            if self.btree.pages.file.allocated_bytes()? <= disk_bytes {
                break;
            }
            if !in_use.iter().any(|write| write.start < run.end && run.start < write.end) {
                self.btree.pages.disk.release(run)?;
            }
        }
        Ok(())
    }

    /// Commits the edits, all or none. They are durable once what is returned has been synced. After an
    /// error they may be durable all the same.
    pub fn stage(&mut self, edits: &Edits) -> Result<Unsynced> {
        self.journal().and_then(|(journal, btree)| journal.stage(btree, edits))
    }

    pub fn commit(&mut self, edits: &Edits) -> Result<()> {
        self.stage(edits)?.sync()
    }

    /// Empties the journal into redb.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.journal().and_then(|(journal, btree)| journal.checkpoint(btree))
    }

    /// Waits until nothing is writing to the file.
    pub fn quiesce(&mut self) -> Result<()> {
        self.journal()?.0.finish_checkpoint()
    }

    /// Moves pages to the front of the file and cuts off the rest. No snapshot may be open.
    pub fn compact(&mut self) -> Result<()> {
        self.empty_journal()?;
        Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?.compact()?;
        // redb's own commits leave out the map of free pages, which recovery relies on.
        self.record_allocation()
    }

    /// Leaves in the journal whatever is there, for the next open to replay.
    pub fn close(&mut self) -> Result<()> {
        self.role = Role::Closed;
        Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?.close()
    }

    /// Makes way for a change to redb that does not go through the journal.
    fn empty_journal(&mut self) -> Result<()> {
        let (journal, btree) = self.journal()?;
        journal.checkpoint(btree).map(|()| journal.release_snapshot())
    }

    fn journal(&mut self) -> Result<(&mut Journal, &Arc<Btree>)> {
        match &mut self.role {
            Role::Writer(journal) => Ok((journal, &self.btree)),
            Role::Reader(_) => Err(Error::ReadOnly),
            Role::Closed => Err(Error::Closed),
        }
    }
}

fn check_roots(pages: &PageFile) -> Result<()> {
    let checked = roots::check(&pages.disk);
    // The check takes no lock, so a running writer may have reused the pages under it.
    if checked.is_err() && Signals::new(pages.file.lockable())?.has_writer()? {
        return Err(Error::refused(Refusal::Locked));
    }
    checked
}

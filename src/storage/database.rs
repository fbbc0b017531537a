//! A store's file: opens, creates, commits to and closes it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::base::Unpacked;
use super::damage::Alarms;
use super::disk::opened::OpenedFile;
use super::edits::Edits;
use super::journal::replay::Replayed;
use super::journal::signals::Signals;
use super::journal::{self, Journal, Unsynced};
use super::layout::Layout;
use super::layout::RedbPartition;
use super::redb::backend::PageFile;
use super::redb::btree::Btree;
use super::redb::pages::allocation::Allocation;
use super::redb::pages::header::RedbHeader;
use super::redb::pages::roots;
use super::settings::{Pace, Settings};
use super::superblock::FORMAT_VERSION;
use super::superblock::{DEFAULT_JOURNAL_BYTES, RingShape};
use super::table::Scan;
use super::tables::Tables;
use super::volume::erase;
use super::volume::{Disk, Volume, has_bad_blocks, sync_or_drop_cache};
use crate::error::{Error, FileProblem, Result};
use crate::model::Recovery;
use crate::sync::lock;
use crate::task::Runner;

/// Roughly the bytes of pages that any redb transaction copies, however little it changes.
const TRANSACTION_BYTES: u64 = 48 << 10;

/// What an open database may do.
enum Role {
    /// Every commit goes through the journal.
    Writer(Box<Journal>),
    /// A reader sees the file as it was when it was opened.
    Reader(Box<Tables>),
    Closed,
}

/// An open store file: redb, and for a writer the journal in front of it.
pub(crate) struct Database {
    /// Declared before `btree` so that it is dropped first, which waits for a running checkpoint.
    role: Role,
    /// Shared only with the checkpoint that is being written, if there is one.
    btree: Arc<Btree>,
    /// About how many small commits share one checkpoint.
    commits_in_a_checkpoint: u64,
    /// The number of the journal's last durable record, once the database has been closed.
    answered: Option<u64>,
    /// The version in the superblock, and for a writer the way to raise it.
    version: u32,
    partition: Option<Arc<RedbPartition>>,
    /// Whether the last writer had closed the file.
    pub was_closed: bool,
    pub opened: OpenedFile,
    pub recovery: Recovery,
}

impl Database {
    /// Opens the file without changing it, or returns `None` if a crash left it to be recovered.
    pub fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Option<Self>> {
        let Layout { pages, ring, version, .. } = Layout::open(volume, false)?;
        let Some(btree) = Btree::open_read_only(&pages, settings)? else { return Ok(None) };
        let Some(replayed) = Replayed::read_durable(ring, &btree)? else { return Ok(None) };
        let (recovery, overlay) = (replayed.recovery(), replayed.overlay()?);
        let tables = Tables::new(Unpacked::new(replayed.base, settings.packer), pages);
        let mut database = Self::reading(btree, tables.with_journal(overlay, ring));
        (database.recovery, database.version) = (recovery, version);
        Ok(Some(database))
    }

    /// A read-only database that serves `tables`, which are a snapshot of `btree`.
    pub fn reading(btree: Btree, tables: Tables) -> Self {
        Self {
            role: Role::Reader(Box::new(tables)),
            opened: OpenedFile::new(btree.pages.file.clone()),
            btree: Arc::new(btree),
            commits_in_a_checkpoint: 1,
            answered: None,
            version: FORMAT_VERSION,
            partition: None,
            was_closed: false,
            recovery: Recovery::default(),
        }
    }

    /// Opens the file for writing, and recovers it if need be.
    pub fn open(volume: &dyn Volume, settings: Settings) -> Result<Self> {
        match Self::recover(volume, settings, true) {
            // The journal holds every acknowledged commit, so the store can work without the
            // checkpoint at open. Open it again, since redb refuses all calls after a failed write.
            Err(error) if error.is_out_of_room() => Self::recover(volume, settings, false),
            // The checkpoint may have met a damaged page. Open without it, and raise the alarm so
            // that the writer repairs the file.
            Err(Error::Damaged(_)) if !settings.check_pages => {
                Self::recover(volume, settings, false)
                    .inspect(|database| database.alarms().damage.raise())
            }
            opened => opened,
        }
        .map_err(Error::into_cause)
    }

    /// One attempt to open the file for writing. See [`Journal::recover`] for `may_checkpoint`.
    fn recover(volume: &dyn Volume, settings: Settings, may_checkpoint: bool) -> Result<Self> {
        let layout = Layout::open(volume, true)?;
        let apart = volume.open_apart()?.ok_or(Error::unusable_file(FileProblem::Missing))?;
        let journal_file = layout.remap(apart.clone());
        let Layout { file, pages, ring, version, partition, .. } = layout;
        // A killed process may have left the file's last writes, or even its name, unsynced.
        // Nothing may be built on either until it is durable.
        sync_or_drop_cache(&*pages.file)?;
        volume.sync_name()?;
        check_roots(&pages)?;
        let was_closed = roots::is_closed(&*pages.disk)?;
        // This takes the writer's lock on the file.
        let btree = Btree::open(&pages, settings)?;
        // A compaction may have replaced the file between our open and our lock. Commits to the old
        // file would then be lost.
        if !volume.still_names(&*journal_file)? || !volume.still_names(&*pages.file)? {
            return Err(Error::unusable_file(FileProblem::Locked));
        }
        let replayed = Replayed::read(ring, &btree, settings.answered, was_closed)?;
        let mut database =
            Self::writing(btree, journal_file, ring, replayed, settings, may_checkpoint)?;
        // redb's own recovery saves no map of free pages, which mending needs.
        if may_checkpoint && Allocation::read(&*pages.disk)?.is_none() {
            database.record_allocation()?;
        }
        if has_bad_blocks(&*file) {
            pages.alarms.damage.raise();
        }
        // Reserve the space for a full disk last, so that the checkpoint could use it.
        pages.file.hold_ballast();
        (database.version, database.partition) = (version, Some(partition));
        (database.was_closed, database.opened) =
            (was_closed, OpenedFile { file, journal_file: apart });
        Ok(database)
    }

    /// Builds a complete, durable store in the empty `file`, which nobody else uses yet. The
    /// superblock keeps a second copy of `store_header`, the store's encoded header record.
    pub fn build<T>(
        file: Arc<dyn Disk>,
        store_header: Vec<u8>,
        settings: Settings,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        // Nobody waits for these commits, so their checkpoints need no thread of their own.
        let deriving = Settings { check_pages: false, runner: Runner::Deferred, ..settings };
        let settings = Settings { derive: None, ..deriving };
        let journal_bytes = settings.journal_bytes.unwrap_or(DEFAULT_JOURNAL_BYTES);
        let Layout { pages, ring, .. } = Layout::create(file.clone(), journal_bytes, store_header)?;
        let btree = Btree::open(&pages, settings)?;
        let replayed = journal::create(&*file, ring, &btree, settings)?;
        let mut database = Self::writing(btree, file, ring, replayed, settings, true)?;
        // A store that is being built has no recovery to wait for.
        let filled = fill(&mut database).map_err(Error::into_cause)?;
        database.checkpoint()?;
        database.journal()?.0.set_settings(deriving);
        while database.derive(Pace::Finish)? {}
        database.close().map(|()| filled)
    }

    /// Makes a writer of an open `btree` and its replayed journal.
    fn writing(
        btree: Btree,
        journal_file: Arc<dyn Disk>,
        ring: RingShape,
        replayed: Replayed,
        settings: Settings,
        may_checkpoint: bool,
    ) -> Result<Self> {
        let (btree, recovery) = (Arc::new(btree), replayed.recovery());
        let opened =
            OpenedFile { file: btree.pages.file.clone(), journal_file: journal_file.clone() };
        let journal =
            Journal::recover(journal_file, ring, &btree, replayed, settings, may_checkpoint)?;
        // A checkpoint starts when the ring is a little over half full, and a small commit takes one
        // block.
        let (role, commits_in_a_checkpoint) =
            (Role::Writer(Box::new(journal)), u64::from(ring.slots() / 2));
        let (version, partition) = (FORMAT_VERSION, None);
        Ok(Self {
            role,
            btree,
            commits_in_a_checkpoint,
            answered: None,
            version,
            partition,
            was_closed: false,
            opened,
            recovery,
        })
    }

    /// Checks the pages that redb trusts without checking. Nothing may be writing to the file.
    pub fn verify_roots(&self) -> Result<()> {
        let has_journal =
            !matches!(&self.role, Role::Reader(tables) if tables.journal_bytes() == 0);
        // Only a checkpoint or a close saves the bookkeeping that is checked.
        if has_journal || roots::is_closed(&*self.btree.pages.disk)? {
            check_roots(&self.btree.pages)?;
        }
        Ok(())
    }

    /// The version of the format of a file that has a journal.
    pub fn version_of(volume: &dyn Volume) -> Result<u32> {
        Ok(Layout::open(volume, false)?.version)
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether this is a writer whose file has yet to be [upgraded](Self::upgrade).
    pub fn needs_upgrade(&self) -> bool {
        matches!(&self.role, Role::Writer(journal) if journal.is_format_2())
    }

    /// Converts a file of format 2 in place, which reads all of it. That must come before any
    /// commit. Older releases refuse the file afterwards.
    pub fn upgrade(&mut self) -> Result<()> {
        if !self.needs_upgrade() {
            return Ok(());
        }
        let (partition, is_raised) =
            (self.partition.clone().ok_or(Error::ReadOnly)?, self.version == FORMAT_VERSION);
        let (journal, btree) = self.journal()?;
        btree.pages.file.drop_ballast();
        journal.upgrade(btree, is_raised, || Ok(partition.raise_version()?))?;
        btree.pages.file.hold_ballast();
        self.version = FORMAT_VERSION;
        while self.derive(Pace::CatchUp)? {}
        Ok(())
    }

    /// The number of the journal's last durable record, if this is or was a writer.
    pub fn answered(&self) -> Option<u64> {
        if let Role::Writer(journal) = &self.role { Some(journal.durable()) } else { self.answered }
    }

    /// Whether anything but the store's own view may hold old pages.
    pub fn has_other_readers(&self) -> Result<bool> {
        Ok(self.open_snapshots() > 1 || self.opened.is_in_use()?)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.role, Role::Writer(_))
    }

    /// Whether the checkpoint at open met a full disk or a damaged page, and none has been written
    /// since.
    pub fn is_stalled(&self) -> bool {
        matches!(&self.role, Role::Writer(journal) if journal.is_stalled)
    }

    pub fn alarms(&self) -> &Arc<Alarms> {
        &self.btree.pages.alarms
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.btree.pages.file.clone()
    }

    /// A snapshot that includes every staged commit, whether or not it has been synced.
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

    /// An approximate upper bound on how much a commit of these edits grows the file.
    pub fn most_growth(&self, edits: &Edits) -> u64 {
        edits.most_growth() + TRANSACTION_BYTES / self.commits_in_a_checkpoint
    }

    /// See [`Btree::record_allocation`].
    pub fn record_allocation(&mut self) -> Result<()> {
        self.quiesce()?;
        // The journal's own snapshot would keep redb from freeing the pages that it can see.
        self.journal()?.0.release_snapshot();
        self.btree.record_allocation()
    }

    /// See [`Journal::apply_clears_early`].
    pub fn apply_clears_early(&mut self) -> Result<()> {
        self.journal().and_then(|(journal, btree)| journal.apply_clears_early(btree))
    }

    /// Ends a repair: frees the loose leaves that mending kept, and recomputes the totals.
    pub fn drop_found_and_recount(&mut self) -> Result<()> {
        self.empty_journal()?;
        self.btree.drop_found().and_then(|()| self.btree.recount())
    }

    /// Punches holes where redb's pages are free, until the file takes no more than `disk_bytes`.
    /// Without that, redb may skip free pages in favour of ones that it has never used, and so take
    /// more of the disk.
    pub fn release_free_pages(&mut self, disk_bytes: u64) -> Result<()> {
        self.each_free_run(|pages, run| {
            let is_over = pages.file.allocated_bytes()? > disk_bytes;
            Ok(if is_over { pages.disk.release(run).map(|_| Scan::Continue)? } else { Scan::Stop })
        })
    }

    /// Makes all free pages read as zeros, durably.
    pub fn erase_free_pages(&mut self) -> Result<()> {
        self.each_free_run(|pages, run| erase(&*pages.disk, run).map(|()| Scan::Continue))?;
        Ok(sync_or_drop_cache(&*self.btree.pages.file)?)
    }

    /// Visits the runs of free pages, the largest first, while nothing writes to the file.
    fn each_free_run(
        &mut self,
        mut visit: impl FnMut(&PageFile, Range<u64>) -> io::Result<Scan>,
    ) -> Result<()> {
        self.quiesce()?;
        let Some(allocation) = Allocation::read(&*self.btree.pages.disk)? else { return Ok(()) };
        // redb may have used pages for its own bookkeeping since it saved the map, so leave out
        // whatever it wrote last. Holding this lock also blocks any further write.
        let in_use = lock(&self.btree.control.recent_writes);
        let mut runs = allocation.free_runs_without(&in_use);
        // redb may have cut free pages off the end of the file since it saved the map.
        let size = self.btree.pages.disk.size()?;
        runs.iter_mut().for_each(|run| *run = run.start.min(size)..run.end.min(size));
        runs.retain(|run| !run.is_empty());
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        for run in runs {
            if visit(&self.btree.pages, run)? == Scan::Stop {
                break;
            }
        }
        Ok(())
    }

    /// See [`Journal::repeat_last`].
    pub fn repeat_last(&mut self) -> Result<()> {
        self.journal()?.0.repeat_last()
    }

    /// See [`Journal::save_position_again`].
    pub fn save_position_again(&mut self) -> Result<()> {
        self.journal().and_then(|(journal, btree)| journal.save_position_again(btree))
    }

    /// Stages the edits as one atomic commit. They are durable once the returned value has been
    /// synced. After an error they may or may not be durable.
    pub fn stage(&mut self, edits: &Edits) -> Result<Unsynced> {
        self.journal().and_then(|(journal, btree)| journal.stage(btree, edits))
    }

    /// Stages the edits and syncs them.
    pub fn commit(&mut self, edits: &Edits) -> Result<()> {
        self.stage(edits)?.sync()
    }

    /// Closes a file that another has replaced. Nobody opens it again, so its snapshots stay valid.
    pub fn retire(mut self) {
        // Dropping the journal waits for a running checkpoint, which holds the other reference.
        self.role = Role::Closed;
        Arc::get_mut(&mut self.btree).into_iter().for_each(Btree::freeze);
    }

    /// Empties the journal into redb.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.journal().and_then(|(journal, btree)| journal.checkpoint(btree))
    }

    /// See [`Journal::drain`].
    pub fn drain(&mut self) -> Result<Option<crate::task::Waiter>> {
        self.journal().and_then(|(journal, btree)| journal.drain(btree))
    }

    /// See [`Journal::derive`].
    pub fn derive(&mut self, pace: Pace) -> Result<bool> {
        self.journal().and_then(|(journal, btree)| journal.derive(btree, pace))
    }

    /// Waits until nothing is writing to the file.
    pub fn quiesce(&mut self) -> Result<()> {
        self.journal()?.0.finish_checkpoint()
    }

    /// Moves pages to the front of the file and cuts off the rest. No snapshot may be open.
    pub fn compact(&mut self) -> Result<()> {
        self.empty_journal()?;
        // Without the map of free pages, a lost branch would take its leaves with it. So damage is
        // repaired before redb begins.
        self.btree.check_pages().inspect_err(|_| self.alarms().damage.raise())?;
        Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?.compact()?;
        // redb's own commits leave out the map of free pages, which recovery relies on.
        self.record_allocation()
    }

    /// Closes the file without a checkpoint. The next open replays what is in the journal.
    pub fn close(&mut self) -> Result<()> {
        // A file is marked as closed only if its journal is empty. The next open then knows that
        // damage to the ring has taken nothing.
        let is_complete = match &self.role {
            Role::Writer(journal) => journal.is_empty() && !self.alarms().failure.is_raised(),
            Role::Reader(_) | Role::Closed => true,
        };
        // Dropping the journal waits for a running checkpoint, which holds the other reference to
        // `btree`.
        (self.answered, self.role) = (self.answered(), Role::Closed);
        let btree = Arc::get_mut(&mut self.btree).ok_or(Error::Busy)?;
        if !is_complete {
            btree.abandon();
        }
        btree.close()
    }

    /// Checkpoints the journal and drops its snapshot, before a change to redb that bypasses it.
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

impl Drop for Database {
    fn drop(&mut self) {
        let _nobody_to_tell = self.close();
    }
}

fn check_roots(pages: &PageFile) -> Result<()> {
    let (before, checked) = (RedbHeader::read(&*pages.disk)?, roots::check(&*pages.disk));
    // The check takes no lock, so a running writer may have reused pages while they were read. That
    // is not damage.
    if checked.is_err()
        && (Signals::new(pages.file.lockable())?.has_writer()?
            || RedbHeader::read(&*pages.disk)? != before)
    {
        return Err(Error::unusable_file(FileProblem::Locked));
    }
    checked
}

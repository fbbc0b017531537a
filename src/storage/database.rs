//! Opens, creates, commits to and closes the redb file.

use std::io;
use std::sync::Arc;

use redb::{Builder, CompactionMode, ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::area::Area;
use super::backend::{self, Backend};
use super::edits::Edits;
use super::failure::guarded;
use super::tables::{Tables, definition};
use super::volume::{Disk, Draft, Volume};
use crate::types::error::{Error, Refusal, Result};

/// The first bytes of every redb file.
const REDB_MAGIC: &[u8; 9] = b"redb\x1a\x0a\xa9\x0d\x0a";

/// How a commit reaches the disk. In every mode it is durable before anything is answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommitMode {
    /// One sync. Recovery tells a torn commit by its checksums, so if the last commit before a
    /// crash is damaged later on, the store goes back by that one whole commit without a word.
    #[default]
    OnePhase,
    /// Two syncs. A commit that was answered is never mistaken for a torn one.
    TwoPhase,
    /// As `TwoPhase`, and each commit also saves the map of free pages, so that opening after a
    /// crash need not read the whole file.
    QuickRecovery,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub cache_bytes: usize,
    pub commit_mode: CommitMode,
    pub shared_readers: bool,
    /// Check every page against redb's checksums when opening.
    pub check_pages: bool,
}

impl Settings {
    fn builder(self, disk: &dyn Disk) -> Builder {
        let mut builder = Builder::new();
        builder.set_cache_size(self.cache_bytes).set_check_integrity_on_open(self.check_pages);
        if self.shared_readers && disk.lockable().is_some() {
            builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
        }
        builder
    }
}

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
    Closed,
}

pub(crate) struct Database {
    handle: Handle,
    disk: Arc<dyn Disk>,
    commit_mode: CommitMode,
}

impl Database {
    /// Opens the file without changing it, or returns `None` if a crash left it to be recovered.
    pub fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Option<Self>> {
        // A power cut during recovery can leave a file that is marked clean and still names its
        // torn commit. redb would check that commit, and call the file corrupt.
        let unchecked = Settings { check_pages: false, ..settings };
        if settings.check_pages && Self::open_read_only(volume, unchecked)?.is_none() {
            return Ok(None);
        }
        let disk = open_disk(volume, false)?;
        let backend = Backend::new(disk.clone())?;
        let opened =
            guarded(|| match settings.builder(&*disk).open_read_only_with_backend(backend) {
                Err(DatabaseError::RepairAborted) => Ok(None),
                opened => Ok(Some(opened?)),
            })?;
        Ok(opened.map(|it| Self {
            handle: Handle::ReadOnly(it),
            disk,
            commit_mode: settings.commit_mode,
        }))
    }

    /// Opens the file for writing, and recovers it if need be.
    pub fn open(volume: &dyn Volume, settings: Settings) -> Result<Self> {
        let disk = open_disk(volume, true)?;
        // A killed process may have left the file's last writes, or even its name, unsynced.
        // Nothing may be built on either until it is durable.
        backend::sync(&*disk)?;
        volume.sync_name()?;
        let database = Self::on(disk, settings)?;
        // A compaction may have replaced the file between our opening it and our locking it.
        if !volume.still_names(&*database.disk)? {
            return Err(Error::refused(Refusal::Locked));
        }
        Ok(database)
    }

    /// Builds a whole, durable file under another name, for the caller to publish. So whatever
    /// happens, the volume's name leads to a whole store or to what it led to before.
    pub fn build(
        volume: &dyn Volume,
        settings: Settings,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Box<dyn Draft>> {
        let draft = volume.draft()?;
        let settings = Settings {
            commit_mode: CommitMode::OnePhase,
            shared_readers: false,
            check_pages: false,
            ..settings
        };
        let mut database = Self::on(draft.disk(), settings)?;
        database.write(|transaction| {
            Area::ALL
                .iter()
                .try_for_each(|&area| Ok(transaction.open_table(definition(area)).map(drop)?))
        })?;
        fill(&database)?;
        database.close()?;
        Ok(draft)
    }

    fn on(disk: Arc<dyn Disk>, settings: Settings) -> Result<Self> {
        let backend = Backend::new(disk.clone())?;
        let database = guarded(|| Ok(settings.builder(&*disk).create_with_backend(backend)?))?;
        Ok(Self { handle: Handle::Writable(database), disk, commit_mode: settings.commit_mode })
    }

    /// Checks what must be sound before the file is written to. It must be a store's.
    pub fn check_roots(&self) -> Result<()> {
        super::roots::check(&self.disk)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.handle, Handle::Writable(_))
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    pub fn tables(&self) -> Result<Tables> {
        guarded(|| match &self.handle {
            Handle::Writable(database) => Ok(database.begin_read()?),
            Handle::ReadOnly(database) => Ok(database.begin_read()?),
            Handle::Closed => Err(redb::Error::DatabaseClosed),
        })
        .map(Tables::new)
    }

    /// Applies the edits in one write transaction, and returns once it is durable.
    /// After an error it may be durable all the same.
    pub fn commit(&self, edits: &Edits) -> Result<()> {
        self.write(|transaction| edits.apply(transaction))
    }

    fn write(
        &self,
        edit: impl FnOnce(&redb::WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let Handle::Writable(database) = &self.handle else { return Err(Error::ReadOnly) };
        guarded(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(self.commit_mode != CommitMode::OnePhase);
            transaction.set_quick_repair(self.commit_mode == CommitMode::QuickRecovery);
            edit(&transaction)?;
            Ok(transaction.commit()?)
        })
    }

    /// Moves pages to the front of the file and cuts off the rest. No snapshot may be open.
    pub fn compact(&mut self) -> Result<()> {
        let Handle::Writable(database) = &mut self.handle else { return Err(Error::ReadOnly) };
        guarded(|| Ok(database.compact(CompactionMode::Maximum).map(drop)?))
    }

    pub fn close(&mut self) -> Result<()> {
        let handle = std::mem::replace(&mut self.handle, Handle::Closed);
        guarded(|| match handle {
            Handle::Writable(database) => Ok(database.close()?),
            Handle::ReadOnly(database) => Ok(database.close()?),
            Handle::Closed => Ok(()),
        })
    }
}

/// Closing commits, which on a damaged file can panic, so it has to happen under the guard.
impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// redb would take an empty file for an invitation to start afresh, so the magic is checked here.
fn open_disk(volume: &dyn Volume, writable: bool) -> Result<Arc<dyn Disk>> {
    let disk = volume.open(writable)?.ok_or(Error::refused(Refusal::Missing))?;
    let mut magic = [0; REDB_MAGIC.len()];
    match disk.read(0, &mut magic) {
        Ok(()) if magic == *REDB_MAGIC => Ok(disk),
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
        _ => Err(Error::refused(Refusal::NotAStore)),
    }
}

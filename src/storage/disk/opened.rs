//! A file that is already open, presented as a volume, and the locks that keep other processes out
//! of it.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::error::{Error, FileProblem, Result};
use crate::storage::redb::os_file::OsFile;
use crate::storage::volume::{Disk, Draft, Volume};

/// The bytes that the journal locks to signal to readers, and others to [prove](super::proof) that
/// they may write. redb's own lock bytes start after these.
pub(in crate::storage) const SIGNAL_BYTES: Range<u64> = 1 << 61..1 << 62;

/// Whether locks can be kept from one database to the next. On other systems an open file cannot
/// take a lock that it already holds.
const CAN_KEEP_LOCKS: bool = cfg!(any(target_os = "linux", target_vendor = "apple"));

/// The open handles of a store's file. They do not depend on its path, so a database can be
/// reopened on them, or opened on a draft before it is published.
#[derive(Debug, Clone)]
pub(crate) struct OpenedFile {
    pub(in crate::storage) file: Arc<dyn Disk>,
    /// A second handle for the journal, which gets its own write errors. See
    /// [`Volume::open_apart`].
    pub(in crate::storage) journal_file: Arc<dyn Disk>,
}

impl OpenedFile {
    pub fn new(file: Arc<dyn Disk>) -> Self {
        Self { journal_file: file.clone(), file }
    }

    pub fn of(volume: &dyn Volume) -> Result<Self> {
        let (file, journal_file) = volume
            .open(true)?
            .zip(volume.open_apart()?)
            .ok_or(Error::unusable_file(FileProblem::Missing))?;
        Ok(Self { file, journal_file })
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.file
    }

    pub fn shared_disk(&self) -> Arc<dyn Disk> {
        self.file.clone()
    }

    /// Whether both have the same handle.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
    }

    pub fn of_draft(draft: &dyn Draft) -> io::Result<Self> {
        Ok(Self { file: draft.open()?, journal_file: draft.open()? })
    }

    /// Makes sure that no other process has the file. Returns `None` if [`KeptLocks`] already holds
    /// the writer's locks, in which case it only checks for readers.
    pub fn lock_unless_kept(&self) -> Result<Option<FileLock>> {
        match self.file.keeps_locks().is_some_and(|keeps| keeps.load(SeqCst)) {
            true if self.is_in_use()? => Err(Error::unusable_file(FileProblem::Locked)),
            true => Ok(None),
            false => FileLock::new(&*self.file, false).map(Some),
        }
    }

    /// Releases every lock on the file, those of snapshots that outlive their database among them.
    pub fn unlock(&self) {
        if let Some(Ok(file)) = self.file.lockable().filter(|_| CAN_KEEP_LOCKS).map(OsFile::new) {
            let _released_with_the_file = file.unlock(..);
        }
    }

    /// Whether another process or handle has any lock on the file.
    pub fn is_in_use(&self) -> io::Result<bool> {
        // Only some systems can be asked about locks. On the others, report the file as unused.
        let Some(file) = self.file.lockable().filter(|_| CAN_KEEP_LOCKS) else { return Ok(false) };
        let locks = OsFile::new(file)?;
        // Skip the signal bytes. The journal locks them through its own handle, so they would look
        // like another process's locks.
        Ok(locks.is_locked(..SIGNAL_BYTES.start)? || locks.is_locked(SIGNAL_BYTES.end..)?)
    }
}

impl Volume for OpenedFile {
    fn open(&self, _writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(Some(self.file.clone()))
    }

    fn open_apart(&self) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(Some(self.journal_file.clone()))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync_name(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps a file's locks while one database on it is closed and the next is opened.
pub(crate) struct KeptLocks(Option<OpenedFile>);

impl KeptLocks {
    pub fn new(file: &OpenedFile) -> Self {
        file.file.keeps_locks().inspect(|keeps| keeps.store(CAN_KEEP_LOCKS, SeqCst));
        Self(Some(file.clone()))
    }

    /// Ends the keeping without unlocking, because the newly opened database owns the same locks.
    pub fn hand_over(mut self) {
        self.0
            .take()
            .as_ref()
            .and_then(|opened| opened.file.keeps_locks())
            .inspect(|keeps| keeps.store(false, SeqCst));
    }
}

impl Drop for KeptLocks {
    fn drop(&mut self) {
        let Some(opened) = &self.0 else { return };
        // No database took the locks over, so release them.
        if opened.file.keeps_locks().is_some_and(|keeps| keeps.swap(false, SeqCst)) {
            opened.unlock();
        }
    }
}

/// Locks a whole file until it is dropped.
#[derive(Default)]
pub(crate) struct FileLock(Option<OsFile>);

impl FileLock {
    /// Locks out writers, and readers too unless `shared`. It fails instead of waiting.
    pub fn new(file: &dyn Disk, shared: bool) -> Result<Self> {
        let Some(locks) = file.lockable().map(OsFile::new).transpose()? else {
            return Ok(Self(None));
        };
        let is_locked = locks.try_lock(.., shared)?;
        if is_locked {
            Ok(Self(Some(locks)))
        } else {
            Err(Error::unusable_file(FileProblem::Locked))
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.0.iter().for_each(OsFile::unlock_own);
    }
}

//! A file that is open already, as a volume.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use redb::StorageBackend;
use redb::backends::FileBackend;

use super::backend::into_io;
use super::journal::signals::SIGNAL_BYTES;
use super::volume::{Disk, Draft, Volume};
use crate::types::error::{Error, Refusal, Result};

/// It has no name to lose, so a database can be opened on it again, or before it is published.
#[derive(Debug, Clone)]
pub(crate) struct OpenedFile {
    pub(super) file: Arc<dyn Disk>,
    pub(super) apart: Arc<dyn Disk>,
}

impl OpenedFile {
    pub fn new(file: Arc<dyn Disk>) -> Self {
        Self { apart: file.clone(), file }
    }

    pub fn of(volume: &dyn Volume) -> Result<Self> {
        let (file, apart) =
            volume.open(true)?.zip(volume.open_apart()?).ok_or(Error::refused(Refusal::Missing))?;
        Ok(Self { file, apart })
    }

    pub fn of_draft(draft: &dyn Draft) -> io::Result<Self> {
        Ok(Self { file: draft.open()?, apart: draft.open()? })
    }

    /// Makes sure that nobody else has the file.
    pub(super) fn lock_unless_kept(&self) -> Result<Option<FileLock>> {
        match self.file.keeps_locks().is_some_and(|it| it.load(SeqCst)) {
            true if self.is_in_use()? => Err(Error::refused(Refusal::Locked)),
            true => Ok(None),
            false => FileLock::new(&*self.file, false).map(Some),
        }
    }

    /// Whether another process or handle has any lock on the file.
    pub fn is_in_use(&self) -> io::Result<bool> {
        // Only these systems can be asked, and on the others a writer's lock is the only one.
        let asked =
            self.file.lockable().filter(|_| CAN_KEEP_LOCKS).map(File::try_clone).transpose()?;
        let Some(locks) = asked.map(FileBackend::new) else { return Ok(false) };
        // The store's own signals are locks of its other descriptor, and would look like somebody else's.
        let before = locks.query_lock_range(Unbounded, Excluded(SIGNAL_BYTES.start));
        let after = locks.query_lock_range(Included(SIGNAL_BYTES.end), Unbounded);
        Ok(before.map_err(into_io)? || after.map_err(into_io)?)
    }
}

impl Volume for OpenedFile {
    fn open(&self, _writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(Some(self.file.clone()))
    }

    fn open_apart(&self) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(Some(self.apart.clone()))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync_name(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Elsewhere a file cannot take a lock that it has already.
const CAN_KEEP_LOCKS: bool = cfg!(any(target_os = "linux", target_vendor = "apple"));

/// Keeps a file's locks while one database on it is closed and the next is opened.
pub(crate) struct KeptLocks(Option<OpenedFile>);

impl KeptLocks {
    pub fn new(file: &OpenedFile) -> Self {
        file.file.keeps_locks().inspect(|it| it.store(CAN_KEEP_LOCKS, SeqCst));
        Self(Some(file.clone()))
    }

    /// The database that is open on the file now has taken the same locks.
    pub fn hand_over(mut self) {
        self.0
            .take()
            .as_ref()
            .and_then(|it| it.file.keeps_locks())
            .inspect(|it| it.store(false, SeqCst));
    }
}

impl Drop for KeptLocks {
    fn drop(&mut self) {
        let Some(OpenedFile { file, .. }) = &self.0 else { return };
        if file.keeps_locks().is_some_and(|it| it.swap(false, SeqCst))
            && let Some(Ok(file)) = file.lockable().map(File::try_clone)
        {
            let _released_with_the_file = FileBackend::new(file).unlock_range(Unbounded, Unbounded);
        }
    }
}

/// Locks a whole file until it is dropped.
pub(crate) struct FileLock(Option<FileBackend>);

impl FileLock {
    /// It shuts out writers, and unless it is `shared` readers too.
    pub fn new(file: &dyn Disk, shared: bool) -> Result<Self> {
        let Some(locks) = file.lockable().map(File::try_clone).transpose()?.map(FileBackend::new)
        else {
            return Ok(Self(None));
        };
        let try_lock =
            if shared { FileBackend::try_lock_shared_range } else { FileBackend::try_lock_range };
        let is_locked = try_lock(&locks, Unbounded, Unbounded).map_err(into_io)?;
        if is_locked { Ok(Self(Some(locks))) } else { Err(Error::refused(Refusal::Locked)) }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _released_with_the_file = self.0.as_ref().map(FileBackend::close);
    }
}

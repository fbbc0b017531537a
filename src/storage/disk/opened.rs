//! A file that is open already, as a volume.

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::error::{Error, Refusal, Result};
use crate::storage::redb::os_file::OsFile;
use crate::storage::volume::{Disk, Draft, Volume};

/// The bytes that the journal locks to signal to readers. redb's own start after these.
pub(in crate::storage) const SIGNAL_BYTES: Range<u64> = 1 << 61..1 << 62;

/// It has no name to lose, so a database can be opened on it again, or before it is published.
#[derive(Debug, Clone)]
pub(crate) struct OpenedFile {
    pub(in crate::storage) file: Arc<dyn Disk>,
    pub(in crate::storage) apart: Arc<dyn Disk>,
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
    pub(in crate::storage) fn lock_unless_kept(&self) -> Result<Option<FileLock>> {
        match self.file.keeps_locks().is_some_and(|it| it.load(SeqCst)) {
            true if self.is_in_use()? => Err(Error::refused(Refusal::Locked)),
            true => Ok(None),
            false => FileLock::new(&*self.file, false).map(Some),
        }
    }

    /// Whether another process or handle has any lock on the file.
    pub fn is_in_use(&self) -> io::Result<bool> {
        // Only these systems can be asked, and on the others a writer's lock is the only one.
        let Some(file) = self.file.lockable().filter(|_| CAN_KEEP_LOCKS) else { return Ok(false) };
        let locks = OsFile::new(file)?;
        // The store's own signals are locks of its other descriptor, and would look like somebody else's.
        Ok(locks.is_locked(..SIGNAL_BYTES.start)? || locks.is_locked(SIGNAL_BYTES.end..)?)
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
            && let Some(Ok(file)) = file.lockable().map(OsFile::new)
        {
            let _released_with_the_file = file.unlock(..);
        }
    }
}

/// Locks a whole file until it is dropped.
pub(crate) struct FileLock(Option<OsFile>);

impl FileLock {
    /// It shuts out writers, and unless it is `shared` readers too.
    pub fn new(file: &dyn Disk, shared: bool) -> Result<Self> {
        let Some(locks) = file.lockable().map(OsFile::new).transpose()? else {
            return Ok(Self(None));
        };
        let is_locked = locks.try_lock(.., shared)?;
        if is_locked { Ok(Self(Some(locks))) } else { Err(Error::refused(Refusal::Locked)) }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.0.iter().for_each(OsFile::unlock_own);
    }
}

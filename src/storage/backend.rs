//! Puts a [`Disk`] under redb.

use std::io;
use std::ops::{Bound, Range};
use std::sync::{Arc, Mutex};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::volume::Disk;
use crate::sync::lock;

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug)]
pub(super) struct Backend {
    disk: Arc<dyn Disk>,
    /// A backend that does not forward the lock methods would run unlocked.
    locks: Option<FileBackend>,
    pub recent_writes: RecentWrites,
}

/// What redb has written since it last wrote its header. While this is locked it writes nothing.
pub(super) type RecentWrites = Arc<Mutex<Vec<Range<u64>>>>;

impl Backend {
    pub fn new(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let file = disk.lockable().map(std::fs::File::try_clone).transpose()?;
        Ok(Self { disk, locks: file.map(FileBackend::new), recent_writes: RecentWrites::default() })
    }

    fn locks(&self) -> Result<&FileBackend> {
        self.locks.as_ref().ok_or(BackendError::Unsupported)
    }
}

/// After a failed sync, Linux marks the pages clean and goes on serving them. A reopened store
/// would then replay a commit that is not on the disk, so the cache has to go.
pub(super) fn sync(disk: &dyn Disk) -> io::Result<()> {
    disk.sync().inspect_err(|_| disk.drop_cache())
}

macro_rules! forward_locks {
    ($($method:ident -> $result:ty),*) => {$(
        fn $method(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$result> {
            self.locks()?.$method(start, end)
        }
    )*};
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64> {
        Ok(self.disk.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        Ok(self.disk.read(offset, out)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let mut recent = lock(&self.recent_writes);
        if offset == 0 {
            recent.clear();
        }
        recent.push(offset..offset.saturating_add(data.len() as u64));
        Ok(self.disk.write_sparse(offset, data)?)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        Ok(self.disk.resize(len)?)
    }

    fn sync_data(&self) -> Result<()> {
        Ok(sync(&*self.disk)?)
    }

    fn close(&self) -> Result<()> {
        self.locks.as_ref().map_or(Ok(()), FileBackend::close)
    }

    forward_locks! {
        try_lock_range -> bool,
        try_lock_shared_range -> bool,
        lock_range -> (),
        lock_shared_range -> (),
        unlock_range -> (),
        query_lock_range -> bool
    }
}

pub(super) fn into_io(error: BackendError) -> io::Error {
    match error {
        BackendError::Io(error) => error,
        other => io::Error::other(other),
    }
}

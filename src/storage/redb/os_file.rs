//! Positioned reads and writes, and byte-range locks. The standard library has neither on every
//! platform, and the locks must be of the kind that redb takes, so this wraps redb's file backend.

use std::fs::File;
use std::io;
use std::ops::{Bound, RangeBounds};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

/// A duplicate of a file's descriptor. Its locks belong to the open file that both share, so
/// dropping the duplicate does not release them.
#[derive(Debug)]
pub(in crate::storage) struct OsFile(FileBackend);

impl OsFile {
    pub fn new(file: &File) -> io::Result<Self> {
        file.try_clone().map(FileBackend::new).map(Self)
    }

    pub fn size(&self) -> io::Result<u64> {
        self.0.len().map_err(into_io)
    }

    pub fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, out).map_err(into_io)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes).map_err(into_io)
    }

    /// Says whether it got the lock.
    pub fn try_lock(&self, bytes: impl RangeBounds<u64>, is_shared: bool) -> io::Result<bool> {
        let (start, end) = bounds(bytes);
        let try_lock = if is_shared {
            FileBackend::try_lock_shared_range
        } else {
            FileBackend::try_lock_range
        };
        try_lock(&self.0, start, end).map_err(into_io)
    }

    pub fn unlock(&self, bytes: impl RangeBounds<u64>) -> io::Result<()> {
        let (start, end) = bounds(bytes);
        self.0.unlock_range(start, end).map_err(into_io)
    }

    /// Whether another opening of the file has a lock on any of these bytes.
    pub fn is_locked(&self, bytes: impl RangeBounds<u64>) -> io::Result<bool> {
        let (start, end) = bounds(bytes);
        self.0.query_lock_range(start, end).map_err(into_io)
    }

    /// Releases the locks that this handle has taken.
    pub fn unlock_own(&self) {
        let _released_with_the_file = self.0.close();
    }
}

fn bounds(bytes: impl RangeBounds<u64>) -> (Bound<u64>, Bound<u64>) {
    (bytes.start_bound().cloned(), bytes.end_bound().cloned())
}

fn into_io(error: BackendError) -> io::Error {
    match error {
        BackendError::Io(error) => error,
        other => io::Error::other(other),
    }
}

//! Adapts a [`Disk`] to redb's storage backend, and checks each page that redb reads.

use std::io;
use std::ops::{Bound, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::pages::checker::{Checked, PageChecker};
use super::pages::node;
use crate::storage::damage::Alarms;
use crate::storage::volume::{Disk, sync_or_drop_cache};
use crate::sync::{Owner, lock};

type Result<T> = std::result::Result<T, BackendError>;

/// A file, and the part of it that holds redb's pages.
#[derive(Debug, Clone)]
pub(crate) struct PageFile {
    pub file: Arc<dyn Disk>,
    /// The part of `file` that redb sees, as if it were a whole file.
    pub disk: Arc<dyn Disk>,
    pub alarms: Arc<Alarms>,
}

impl PageFile {
    pub fn new(file: Arc<dyn Disk>, disk: Arc<dyn Disk>) -> Self {
        Self { file, disk, alarms: Arc::default() }
    }
}

/// The backend through which redb does all its I/O.
#[derive(Debug)]
pub(in crate::storage) struct Backend {
    disk: Arc<dyn Disk>,
    file: Arc<dyn Disk>,
    /// Takes redb's file locks, which a custom backend must forward or run unlocked. It is `None`
    /// if other processes cannot reach the file.
    locks: Option<FileBackend>,
    alarms: Arc<Alarms>,
    owner: Owner,
    pub recent_writes: RecentWrites,
    pub checker: Arc<PageChecker>,
}

/// The byte ranges that redb has written since it last wrote its header. Holding this lock blocks
/// its writes.
pub(in crate::storage) type RecentWrites = Arc<Mutex<Vec<Range<u64>>>>;

impl Backend {
    pub fn new(pages: &PageFile) -> io::Result<Self> {
        let file = pages.disk.lockable().map(std::fs::File::try_clone).transpose()?;
        Ok(Self {
            disk: pages.disk.clone(),
            file: pages.file.clone(),
            locks: file.map(FileBackend::new),
            alarms: pages.alarms.clone(),
            owner: Owner::this_process(),
            recent_writes: RecentWrites::default(),
            checker: Arc::default(),
        })
    }

    /// Passes on the result of an I/O call, and raises the failure alarm if it is an error.
    fn alarm_on_error<T>(&self, done: io::Result<T>) -> Result<T> {
        Ok(done.inspect_err(|_| self.alarms.failure.raise())?)
    }

    fn locks(&self) -> Result<&FileBackend> {
        self.locks.as_ref().ok_or(BackendError::Unsupported)
    }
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
        self.alarm_on_error(self.disk.size())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        // The parent knows nothing of a snapshot that a child has inherited, and reuses its pages.
        if !self.owner.is_this_process() {
            return Err(io::Error::other(crate::error::Error::Forked).into());
        }
        match self.disk.read(offset, out) {
            // A page past the end of the file is damage to that page only. Return zeros, since
            // after an I/O error redb would refuse every later read.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && offset > 0 => out.fill(0),
            read => self.alarm_on_error(read)?,
        }
        match self.checker.check(offset, out) {
            Checked::Sound => {}
            // Write the corrected page back if possible. That fails on a read-only file, where the
            // next read corrects it again.
            Checked::Corrected => drop(self.disk.write(offset, out)),
            // Return zeros, which redb cannot mistake for a valid page.
            Checked::Damaged => {
                self.alarms.damage.raise();
                out.fill(0);
            }
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let data = &*node::without_slack(data);
        let mut recent = lock(&self.recent_writes);
        if offset == 0 {
            recent.clear();
        }
        recent.push(offset..offset.saturating_add(data.len() as u64));
        self.checker.note_write(offset, data);
        self.alarm_on_error(self.disk.write(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.alarm_on_error(self.disk.resize(len))
    }

    fn sync_data(&self) -> Result<()> {
        self.alarm_on_error(sync_or_drop_cache(&*self.disk))
    }

    fn close(&self) -> Result<()> {
        // During a reopen the locks stay, so that no other process can take the file. See
        // `KeptLocks`.
        let is_kept = self.file.keeps_locks().is_some_and(|keeps| keeps.load(SeqCst));
        self.locks.as_ref().filter(|_| !is_kept).map_or(Ok(()), FileBackend::close)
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

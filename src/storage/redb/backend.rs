//! Puts a [`Disk`] under redb.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::pages::checker::{Checked, PageChecker};
use crate::storage::damage::Alarms;
use crate::storage::volume::{Disk, sync_or_drop_cache};
use crate::sync::lock;

type Result<T> = std::result::Result<T, BackendError>;

/// A file, and the part of it that holds redb's pages.
#[derive(Debug, Clone)]
pub(crate) struct PageFile {
    pub file: Arc<dyn Disk>,
    /// To redb this looks like a whole file of its own.
    pub disk: Arc<dyn Disk>,
    pub alarms: Arc<Alarms>,
}

impl PageFile {
    pub fn new(file: Arc<dyn Disk>, disk: Arc<dyn Disk>) -> Self {
        Self { file, disk, alarms: Arc::default() }
    }
}

#[derive(Debug)]
pub(in crate::storage) struct Backend {
    disk: Arc<dyn Disk>,
    file: Arc<dyn Disk>,
    /// A backend that does not forward the lock methods would run unlocked.
    locks: Option<FileBackend>,
    alarms: Arc<Alarms>,
    pub recent_writes: RecentWrites,
    pub checker: Arc<PageChecker>,
}

/// What redb has written since it last wrote its header. While this is locked it writes nothing.
pub(in crate::storage) type RecentWrites = Arc<Mutex<Vec<Range<u64>>>>;

impl Backend {
    pub fn new(pages: &PageFile) -> io::Result<Self> {
        let file = pages.disk.lockable().map(std::fs::File::try_clone).transpose()?;
        Ok(Self {
            disk: pages.disk.clone(),
            file: pages.file.clone(),
            locks: file.map(FileBackend::new),
            alarms: pages.alarms.clone(),

            recent_writes: RecentWrites::default(),
            checker: Arc::default(),
        })
    }

    fn watched<T>(&self, done: io::Result<T>) -> Result<T> {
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
        self.watched(self.disk.size())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.disk.read(offset, out) {
            // After an error redb would refuse every later read.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && offset > 0 => out.fill(0),
            read => self.watched(read)?,
        }
        match self.checker.check(offset, out) {
            Checked::Sound => {}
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
        let mut recent = lock(&self.recent_writes);
        if offset == 0 {
            recent.clear();
        }
        recent.push(offset..offset.saturating_add(data.len() as u64));
        self.checker.note_write(offset, data);
        self.watched(self.disk.write(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.watched(self.disk.resize(len))
    }

    fn sync_data(&self) -> Result<()> {
        self.watched(sync_or_drop_cache(&*self.disk))
    }

    fn close(&self) -> Result<()> {
        let is_kept = self.file.keeps_locks().is_some_and(|it| it.load(SeqCst));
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

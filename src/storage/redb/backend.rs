//! Adapts a [`Disk`] to redb's storage backend, and checks each page that redb reads.

use std::io;
use std::ops::{Bound, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::pages::checker::{Checked, PageChecker};
use super::pages::header::{FLAGS, SECOND_SLOT_IS_PRIMARY};
use super::pages::node;
use crate::error::Error;
use crate::storage::damage::Alarms;
use crate::storage::volume::{Disk, sync_or_drop_cache};
use crate::sync::lock;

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
    control: Arc<Control>,
}

/// What a backend shares with the database that it serves.
#[derive(Debug, Default)]
pub(in crate::storage) struct Control {
    /// The byte ranges that redb has written since it last wrote its header. Holding this lock
    /// blocks its writes.
    pub recent_writes: Mutex<Vec<Range<u64>>>,
    pub checker: PageChecker,
    /// Goes up whenever redb tries to write a header that switches to another commit. Its lowest bit
    /// is the primary slot.
    pub switches: AtomicUsize,
    /// redb is checking whether its last commit is torn. It then gets zeros for a bad page, which it
    /// rejects by their checksum.
    pub expects_torn_pages: AtomicBool,
    /// Nothing more is written, so the file stays as a crash would leave it.
    pub is_abandoned: AtomicBool,
    /// Unless it is 0, redb's writes are synced each time that they reach this size. A commit's sync
    /// flushes the whole file, and would otherwise carry all that a checkpoint has written.
    pub piece_bytes: AtomicUsize,
    unsynced_bytes: AtomicUsize,
}

impl Backend {
    pub fn new(pages: &PageFile, control: Arc<Control>) -> io::Result<Self> {
        let file = pages.disk.lockable().map(std::fs::File::try_clone).transpose()?;
        Ok(Self {
            disk: pages.disk.clone(),
            file: pages.file.clone(),
            locks: file.map(FileBackend::new),
            alarms: pages.alarms.clone(),
            control,
        })
    }

    /// Passes on the result of an I/O call, and raises the failure alarm if it is an error.
    fn alarm_on_error<T>(&self, done: io::Result<T>) -> Result<T> {
        Ok(done.inspect_err(|_| self.alarms.failure.raise())?)
    }

    fn check_not_abandoned(&self) -> Result<()> {
        match self.control.is_abandoned.load(SeqCst) {
            true => Err(io::Error::other(Error::Closed).into()),
            false => Ok(()),
        }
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
        match self.disk.read(offset, out) {
            // A page past the end of the file is damage to that page only.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && offset > 0 => out.fill(0),
            read => self.alarm_on_error(read)?,
        }
        match self.alarm_on_error(self.control.checker.check(&*self.disk, offset, out))? {
            Checked::Sound => {}
            Checked::Damaged if self.control.expects_torn_pages.load(SeqCst) => out.fill(0),
            Checked::Corrected => self.alarms.damage.raise(),
            Checked::Damaged => {
                self.alarms.damage.raise();
                let damage = Error::damaged("a page fails its checksum");
                return self.alarm_on_error(Err(io::Error::other(damage)));
            }
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.check_not_abandoned()?;
        let (data, Control { recent_writes, checker, switches, .. }) =
            (&*node::without_slack(data), &*self.control);
        let mut recent = lock(recent_writes);
        if let (0, Some(flags)) = (offset, data.get(FLAGS)) {
            recent.clear();
            let primary = usize::from(flags & SECOND_SLOT_IS_PRIMARY);
            switches.fetch_add((switches.load(SeqCst) ^ primary) & 1, SeqCst);
        }
        recent.push(offset..offset.saturating_add(data.len() as u64));
        checker.note_write(offset, data);
        self.alarm_on_error(self.disk.write(offset, data))?;
        drop(recent);
        let unsynced =
            self.control.unsynced_bytes.fetch_add(data.len(), SeqCst).saturating_add(data.len());
        if (1..=unsynced).contains(&self.control.piece_bytes.load(SeqCst)) {
            self.sync_data()
        } else {
            Ok(())
        }
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.check_not_abandoned()?;
        self.alarm_on_error(self.disk.resize(len))
    }

    fn sync_data(&self) -> Result<()> {
        self.check_not_abandoned()?;
        self.control.unsynced_bytes.store(0, SeqCst);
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

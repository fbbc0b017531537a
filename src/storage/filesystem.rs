//! A store at a path.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use redb::StorageBackend;
use redb::backends::FileBackend;
use tempfile::NamedTempFile;

use super::backend::{Backend, into_io};
use super::prefill::{self, Prefill};
use super::volume::{Disk, Draft, Volume};
use crate::sync::lock;
use crate::types::error::{Error, Refusal, Result};

const DRAFT_SUFFIX: &str = ".draft";
const DRAFT_RANDOM_BYTES: usize = 8;

#[derive(Debug, Clone)]
pub(crate) struct FileVolume {
    path: PathBuf,
    /// Whether a draft that replaces the file takes over its permissions.
    keeps_permissions: bool,
}

impl FileVolume {
    /// Follows links now, so that a draft replaces the file and not a link to it.
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: fs::canonicalize(path).or_else(|_| std::path::absolute(path))?,
            keeps_permissions: true,
        })
    }

    /// A place for a new file, which is private whatever it replaces.
    pub fn for_output(path: &Path) -> io::Result<Self> {
        Ok(Self { keeps_permissions: false, ..Self::new(path)? })
    }

    /// Locks the file as a writing store would, until what is returned is dropped. `None` means
    /// that there is no file.
    pub fn lock(&self) -> Result<Option<impl Sized + use<>>> {
        let Some(disk) = self.open(true)? else { return Ok(None) };
        let locks = Backend::new(disk)?;
        let locked = locks.try_lock_range(Bound::Unbounded, Bound::Unbounded).map_err(into_io)?;
        if locked { Ok(Some(locks)) } else { Err(Error::refused(Refusal::Locked)) }
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn draft_prefix(&self) -> OsString {
        let mut prefix = OsString::from(".");
        prefix.push(self.path.file_name().unwrap_or_default());
        prefix.push(".");
        prefix
    }

    /// Removes the drafts that killed processes left, which can be large and hold users' data.
    /// A draft that is still being written is locked, and stays.
    fn remove_stale_drafts(&self) -> io::Result<()> {
        let prefix = self.draft_prefix();
        for entry in fs::read_dir(self.directory())? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let random = (name.as_encoded_bytes().strip_prefix(prefix.as_encoded_bytes()))
                .and_then(|rest| rest.strip_suffix(DRAFT_SUFFIX.as_bytes()));
            if random.is_some_and(|random| random.len() == DRAFT_RANDOM_BYTES) {
                let draft = File::open(&path)?;
                // An empty one may be so new that its owner has yet to lock it.
                if draft.metadata()?.len() > 0 && draft.try_lock().is_ok() {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }
}

impl Volume for FileVolume {
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            // Opening a named pipe would wait for ever.
            Ok(metadata) if !metadata.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            _ => {}
        }
        let file = OpenOptions::new().read(true).write(writable).open(&self.path)?;
        Ok(Some(Arc::new(FileDisk::new(file, true)?)))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        // Tidying is a courtesy: it must not stop the work.
        let _ = self.remove_stale_drafts();
        let file = tempfile::Builder::new()
            .prefix(&self.draft_prefix())
            .rand_bytes(DRAFT_RANDOM_BYTES)
            .suffix(DRAFT_SUFFIX)
            .tempfile_in(self.directory())
            // The error names the draft, which the user has never heard of.
            .map_err(|error| io::Error::from(error.kind()))?;
        let _ = file.as_file().try_lock();
        let disk = Arc::new(FileDisk::new(file.as_file().try_clone()?, false)?);
        Ok(Box::new(FileDraft { file, disk, volume: self.clone() }))
    }

    fn sync_name(&self) -> io::Result<()> {
        // Only Unix can open a directory, and only there is it needed.
        if cfg!(unix) { File::open(self.directory())?.sync_all() } else { Ok(()) }
    }

    #[cfg(unix)]
    fn still_names(&self, disk: &dyn Disk) -> io::Result<bool> {
        use std::os::unix::fs::MetadataExt;
        let Some(file) = disk.lockable() else { return Ok(true) };
        let (opened, named) = (file.metadata()?, fs::metadata(&self.path)?);
        Ok((opened.dev(), opened.ino()) == (named.dev(), named.ino()))
    }
}

struct FileDraft {
    file: NamedTempFile,
    disk: Arc<FileDisk>,
    volume: FileVolume,
}

impl Draft for FileDraft {
    fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let file = if replace {
            keep_access(&self.volume, self.file.as_file())?;
            self.file.persist(&self.volume.path)?
        } else {
            self.file.persist_noclobber(&self.volume.path)?
        };
        let _ = file.unlock();
        Ok(())
    }
}

/// An administrator who rewrites a daemon's store must leave it the daemon's.
fn keep_access(replaced: &FileVolume, draft: &File) -> io::Result<()> {
    let Ok(old) = fs::metadata(&replaced.path) else { return Ok(()) };
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(draft, Some(old.uid()), Some(old.gid()))?;
    }
    if replaced.keeps_permissions {
        draft.set_permissions(old.permissions())?;
    }
    draft.sync_all()
}

#[derive(Debug)]
struct FileDisk {
    file: File,
    /// redb's own portable reads and writes at an offset.
    backend: FileBackend,
    /// A draft is written once, in bulk, and by one process.
    is_shared: bool,
    prefill: Mutex<Prefill>,
}

impl FileDisk {
    fn new(file: File, is_shared: bool) -> io::Result<Self> {
        Ok(Self {
            backend: FileBackend::new(file.try_clone()?),
            file,
            is_shared,
            prefill: Mutex::default(),
        })
    }

    /// Linux caches what it reads ahead in folios of up to 2 MiB, and every later write of one
    /// page then walks all the blocks of its folio. That can add half to the time of a commit.
    #[cfg(target_os = "linux")]
    fn read_ahead(&self, wanted: bool) {
        use rustix::fs::Advice::{Normal, Random};
        let _only_advice =
            rustix::fs::fadvise(&self.file, 0, None, if wanted { Normal } else { Random });
    }

    #[cfg(not(target_os = "linux"))]
    fn read_ahead(&self, _wanted: bool) {}
}

impl Disk for FileDisk {
    fn size(&self) -> io::Result<u64> {
        self.backend.len().map_err(into_io)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.backend.read(offset, out).map_err(into_io)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.backend.write(offset, bytes).map_err(into_io)
    }

    fn write_sparse(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Held to the end, so that zeros never land on another thread's write.
        let mut prefill = lock(&self.prefill);
        if self.is_shared && prefill.is_first_write_near(offset) {
            self.read_ahead(false);
            let zeros = prefill::zeros_around(self, offset);
            self.read_ahead(true);
            if let Some((start, zeros)) = zeros? {
                self.backend.write(start, &zeros).map_err(into_io)?;
            }
        }
        self.backend.write(offset, bytes).map_err(into_io)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut prefill = lock(&self.prefill);
        prefill.resized(size);
        self.file.set_len(size)
    }

    #[cfg(unix)]
    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(std::os::unix::fs::MetadataExt::blocks(&self.file.metadata()?) * 512)
    }

    #[cfg(target_os = "linux")]
    fn release(&self, bytes: Range<u64>) -> io::Result<()> {
        use rustix::fs::FallocateFlags as Flags;
        let flags = Flags::PUNCH_HOLE | Flags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, flags, bytes.start, bytes.end - bytes.start) {
            Err(error @ rustix::io::Errno::IO) => Err(error.into()),
            // A filesystem or a sandbox may refuse, and the blocks then simply stay.
            Ok(()) | Err(_) => Ok(()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn drop_cache(&self) {
        // The sync's own error is the one to report.
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }

    fn lockable(&self) -> Option<&File> {
        self.is_shared.then_some(&self.file)
    }
}

//! A store at a path of the real filesystem.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tempfile::NamedTempFile;

use super::opened::FileLock;
use crate::error::Result;
use crate::storage::redb::os_file::OsFile;
use crate::storage::volume::{Disk, Draft, Volume};
use crate::sync::lock;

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
    pub fn lock(&self) -> Result<Option<FileLock>> {
        self.open(true)?.map(|file| FileLock::new(&*file, false)).transpose()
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

/// An empty file with no name, in the system's directory for temporary files.
pub(crate) fn temporary_file() -> io::Result<Arc<dyn Disk>> {
    Ok(Arc::new(FileDisk::new(tempfile::tempfile()?, false)?))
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

    fn open(&self) -> io::Result<Arc<dyn Disk>> {
        // redb would take the draft's own lock for another program's.
        self.file.as_file().unlock()?;
        Ok(Arc::new(FileDisk::new(self.file.reopen()?, true)?))
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let file = if replace {
            keep_access(&self.volume, self.file.as_file())?;
            replace_even_if_open(self.file, &self.volume.path)?
        } else {
            self.file.persist_noclobber(&self.volume.path)?
        };
        let _ = file.unlock();
        Ok(())
    }
}

/// On Windows, `persist` fails if the old file is open, as a store's is until the new one has its name. The standard
/// library's rename does not.
fn replace_even_if_open(draft: NamedTempFile, path: &Path) -> io::Result<File> {
    let (file, draft) = draft.keep()?;
    fs::rename(&draft, path).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(file)
}

/// An administrator who rewrites a daemon's store must leave it the daemon's.
fn keep_access(replaced: &FileVolume, draft: &File) -> io::Result<()> {
    let Ok(old) = fs::metadata(&replaced.path) else { return Ok(()) };
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let new = draft.metadata()?;
        // A hardened service may not call `fchown` at all, even to change nothing.
        if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
            fchown(draft, Some(old.uid()), Some(old.gid())).map_err(|error| {
                io::Error::new(error.kind(), "a new file cannot be given the old one's owner")
            })?;
        }
    }
    if replaced.keeps_permissions {
        draft.set_permissions(old.permissions())?;
        #[cfg(target_os = "linux")]
        keep_access_list(&replaced.path, draft)?;
    }
    draft.sync_all()
}

/// With an ACL, the group's bits are only its mask, and without it they would admit the group.
#[cfg(target_os = "linux")]
fn keep_access_list(old: &Path, draft: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    use rustix::io::Errno;
    const NAME: &str = "system.posix_acl_access";
    let mut list = vec![0; 64 << 10];
    let kept = match getxattr(old, NAME, &mut list[..]) {
        Ok(length) => fsetxattr(draft, NAME, &list[..length], XattrFlags::empty()),
        // The draft may have got one from its directory.
        Err(Errno::NODATA) => fremovexattr(draft, NAME),
        Err(error) => Err(error),
    };
    match kept {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
        kept => Ok(kept?),
    }
}

#[derive(Debug)]
pub(in crate::storage) struct FileDisk {
    file: File,
    backend: OsFile,
    /// A draft is written once, in bulk, and by one process.
    is_shared: bool,
    resizing: Mutex<()>,
    keeps_locks: AtomicBool,
}

impl FileDisk {
    pub fn new(file: File, is_shared: bool) -> io::Result<Self> {
        Ok(Self {
            backend: OsFile::new(&file)?,
            file,
            is_shared,
            resizing: Mutex::default(),
            keeps_locks: AtomicBool::default(),
        })
    }
}

impl Disk for FileDisk {
    fn size(&self) -> io::Result<u64> {
        self.backend.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.backend.read(offset, out)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.backend.write(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let _one_at_a_time = lock(&self.resizing);
        self.file.set_len(size).inspect(|()| self.hold_ballast())
    }

    #[cfg(unix)]
    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(std::os::unix::fs::MetadataExt::blocks(&self.file.metadata()?) * 512)
    }

    #[cfg(target_os = "linux")]
    fn release(&self, bytes: std::ops::Range<u64>) -> io::Result<()> {
        use rustix::fs::FallocateFlags as Flags;
        let flags = Flags::PUNCH_HOLE | Flags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, flags, bytes.start, bytes.end - bytes.start) {
            Err(error @ rustix::io::Errno::IO) => Err(error.into()),
            // A filesystem or a sandbox may refuse, and the blocks then simply stay.
            Ok(()) | Err(_) => Ok(()),
        }
    }

    #[cfg(target_os = "linux")]
    fn free_bytes(&self) -> Option<u64> {
        let room = rustix::fs::fstatvfs(&self.file).ok().filter(|it| it.f_blocks > 0)?;
        // The blocks that are kept for root would let it in, but are meant for an administrator.
        Some(room.f_bavail.saturating_mul(room.f_frsize))
    }

    /// The ballast is blocks past the end of the file.
    #[cfg(target_os = "linux")]
    fn hold_ballast(&self) {
        use crate::storage::volume::BALLAST_BYTES;
        if let Ok(size) = self.size()
            && self.is_shared
            && self.free_bytes().is_some_and(|free| free >= 2 * BALLAST_BYTES)
        {
            let _only_if_it_can = rustix::fs::fallocate(
                &self.file,
                rustix::fs::FallocateFlags::KEEP_SIZE,
                size,
                BALLAST_BYTES,
            );
        }
    }

    fn drop_ballast(&self) {
        let _no_resize_meanwhile = lock(&self.resizing);
        let _only_if_it_can = self.size().and_then(|size| self.file.set_len(size));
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

    fn keeps_locks(&self) -> Option<&AtomicBool> {
        Some(&self.keeps_locks)
    }
}

//! A store at a path of the real filesystem.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tempfile::NamedTempFile;

#[cfg(unix)]
use super::inode::{FileId, Inode};
use super::opened::FileLock;
use crate::error::Result;
use crate::storage::redb::os_file::OsFile;
use crate::storage::volume::{Disk, Draft, Volume};
use crate::sync::{Owner, lock};

const DRAFT_SUFFIX: &str = ".draft";
const DRAFT_RANDOM_BYTES: usize = 8;

/// The path of a store. Its drafts are hidden files in the same directory, so that a rename can
/// publish them.
#[derive(Debug, Clone)]
pub(crate) struct FileVolume {
    path: PathBuf,
    /// The path with its links unresolved, which is what the next open will go by.
    #[cfg(unix)]
    given: PathBuf,
    /// The root directory that those paths start from.
    #[cfg(unix)]
    root: Option<FileId>,
    /// Whether a draft that replaces the file takes over its permissions.
    keeps_permissions: bool,
}

impl FileVolume {
    /// Resolves symbolic links at once, so that a draft replaces the file and not a link to it.
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: resolve(path)?,
            #[cfg(unix)]
            given: std::path::absolute(path)?,
            #[cfg(unix)]
            root: root(),
            keeps_permissions: true,
        })
    }

    /// A volume for an output file, which only its owner can read, whatever the file that it
    /// replaces allowed.
    pub fn for_output(path: &Path) -> io::Result<Self> {
        Ok(Self { keeps_permissions: false, ..Self::new(path)? })
    }

    /// Locks the file as a writing store would, until what is returned is dropped. `None` means
    /// that there is no file.
    pub fn lock(&self) -> Result<Option<FileLock>> {
        self.open(true)?.map(|file| FileLock::new(&*file, false)).transpose()
    }

    /// The path with its links resolved.
    pub fn path(&self) -> &Path {
        &self.path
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

/// Follows symbolic links, even to a file that has yet to be created.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    /// Linux gives up after this many.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        match (fs::canonicalize(&path), fs::read_link(&path)) {
            (Ok(resolved), _) => return Ok(resolved),
            (Err(_), Ok(target)) => path = path.parent().unwrap_or(&path).join(target),
            (Err(_), Err(_)) => break,
        }
    }
    Ok(path)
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
        // A failure to clean up must not prevent the new draft.
        let _ = self.remove_stale_drafts();
        let file = tempfile::Builder::new()
            .prefix(&self.draft_prefix())
            .rand_bytes(DRAFT_RANDOM_BYTES)
            .suffix(DRAFT_SUFFIX)
            .tempfile_in(self.directory())
            // The error names the draft, which the user has never heard of.
            .map_err(|error| io::Error::from(error.kind()))?;
        // The lock only keeps `remove_stale_drafts` away, so a filesystem without locks is no
        // error.
        let _ = file.as_file().try_lock();
        #[cfg(target_os = "linux")]
        overwrite_in_place(file.as_file());
        let disk = Arc::new(FileDisk::new(file.as_file().try_clone()?, false)?);
        Ok(Box::new(FileDraft { file, disk, volume: self.clone() }))
    }

    fn sync_name(&self) -> io::Result<()> {
        // Only Unix can open a directory, and only there is it needed.
        if cfg!(not(unix)) {
            return Ok(());
        }
        match File::open(self.directory())?.sync_all() {
            // Such a filesystem has no way to sync a directory, and so no need for one.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
                ) =>
            {
                Ok(())
            }
            synced => synced,
        }
    }

    #[cfg(unix)]
    fn still_names(&self, disk: &dyn Disk) -> io::Result<bool> {
        use std::io::ErrorKind::{NotADirectory, NotFound};

        let Some(file) = disk.lockable() else { return Ok(true) };
        let opened = Inode::of(file)?;
        Ok(match Inode::at(&self.given) {
            Ok(named) if named.id == opened.id => true,
            Ok(_) if root() == self.root => false,
            Err(error)
                if matches!(error.kind(), NotFound | NotADirectory) && root() == self.root =>
            {
                false
            }
            // A daemon that has entered a chroot or dropped its privileges can no longer follow the
            // path. It can still tell whether the file has a name at all.
            _ => opened.has_name,
        })
    }
}

#[cfg(unix)]
fn root() -> Option<FileId> {
    Inode::at(Path::new("/")).ok().map(|root| root.id)
}

/// Turns off copy on write for an empty file on btrfs. There a commit would otherwise write nearly
/// twice as much, and need room even for the journal's own blocks.
#[cfg(target_os = "linux")]
fn overwrite_in_place(file: &File) {
    use rustix::fs::{IFlags, fstatfs, ioctl_getflags, ioctl_setflags};
    const BTRFS: u32 = 0x9123_683e;
    if fstatfs(file).is_ok_and(|filesystem| filesystem.f_type as u32 == BTRFS) {
        let _only_if_it_can =
            ioctl_getflags(file).and_then(|flags| ioctl_setflags(file, flags | IFlags::NOCOW));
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
        // Release the draft's lock, which redb would take for another program's.
        self.file.as_file().unlock()?;
        Ok(Arc::new(FileDisk::new(self.file.reopen()?, true)?))
    }

    #[cfg(unix)]
    fn remove_name(&self) {
        let _removed_when_dropped = fs::remove_file(self.file.path());
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let file = if replace {
            // Set the owner and permissions before the rename, so that the path never names a file
            // with the wrong ones.
            keep_access(&self.volume, self.file.as_file())?;
            replace_even_if_open(self.file, &self.volume.path)?
        } else {
            publish_new(self.file, &self.volume)?
        };
        // The file is published, so a failure here must not be reported as a failure to publish.
        // The lock is released anyway when the file is closed.
        let _ = file.unlock();
        Ok(())
    }
}

/// Gives the draft the volume's name, unless a file has that.
fn publish_new(draft: NamedTempFile, volume: &FileVolume) -> io::Result<File> {
    match draft.persist_noclobber(&volume.path) {
        // A filesystem without hard links, such as exFAT under FUSE, may only be able to replace.
        // The directory's lock then keeps two stores from being created at once.
        Err(failed) if cfg!(unix) && failed.error.kind() != io::ErrorKind::AlreadyExists => {
            let directory = File::open(volume.directory())?;
            directory.lock().map_err(|_| failed.error)?;
            if volume.path.symlink_metadata().is_ok() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            Ok(failed.file.persist(&volume.path)?)
        }
        published => Ok(published?),
    }
}

/// Renames the draft over `path`. On Windows, `persist` fails if the old file is open, as a store's
/// is until it has been replaced. The standard library's rename does not.
fn replace_even_if_open(draft: NamedTempFile, path: &Path) -> io::Result<File> {
    let (file, draft) = draft.keep()?;
    // `keep` has turned off the automatic removal, so remove the draft if the rename fails.
    fs::rename(&draft, path).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(file)
}

/// Gives the draft the owner of the file that it replaces, and usually its permissions. Otherwise
/// an administrator who compacts a daemon's store would lock the daemon out.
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
        // Some filesystems give every file the same permissions, and refuse to set any.
        if draft.metadata()?.permissions() != old.permissions() {
            draft.set_permissions(old.permissions())?;
        }
        #[cfg(target_os = "linux")]
        keep_access_list(&replaced.path, draft)?;
    }
    // The draft's earlier syncs covered only its data, and not its owner or permissions.
    draft.sync_all()
}

/// Copies the POSIX ACL. With an ACL, the group bits of the mode are its mask, so copying the mode
/// alone would grant them to the owning group.
#[cfg(target_os = "linux")]
fn keep_access_list(old: &Path, draft: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    use rustix::io::Errno;
    const NAME: &str = "system.posix_acl_access";
    // Linux limits an extended attribute to 64 KiB.
    let mut list = vec![0; 64 << 10];
    let kept = match getxattr(old, NAME, &mut list[..]) {
        Ok(length) => fsetxattr(draft, NAME, &list[..length], XattrFlags::empty()),
        // The old file has no ACL, but the draft may have inherited one from its directory.
        Err(Errno::NODATA) => fremovexattr(draft, NAME),
        Err(error) => Err(error),
    };
    match kept {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
        kept => Ok(kept?),
    }
}

/// An open file of the real filesystem.
#[derive(Debug)]
pub(in crate::storage) struct FileDisk {
    file: File,
    backend: OsFile,
    /// Whether other processes may open the file. A draft or a temporary file is written by one
    /// process, and needs neither locks nor reserved space.
    is_shared: bool,
    /// Keeps `drop_ballast` from setting a stale length while another thread resizes the file.
    resizing: Mutex<()>,
    keeps_locks: AtomicBool,
    owner: Owner,
}

impl FileDisk {
    pub fn new(file: File, is_shared: bool) -> io::Result<Self> {
        Ok(Self {
            backend: OsFile::new(&file)?,
            file,
            is_shared,
            resizing: Mutex::default(),
            keeps_locks: AtomicBool::default(),
            owner: Owner::this_process(),
        })
    }

    /// Calls are refused in the child of a fork, but one whose handler has forked is under way there already.
    fn check_owner(&self) -> io::Result<()> {
        if self.owner.is_this_process() {
            return Ok(());
        }
        Err(io::Error::other("the child of a fork may not write its parent's store"))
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
        self.check_owner()?;
        self.backend.write(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.check_owner()?;
        let _one_at_a_time = lock(&self.resizing);
        // The reserved blocks lie past the end of the file, so a new length consumes or frees them.
        self.file.set_len(size).inspect(|()| self.hold_ballast())
    }

    #[cfg(unix)]
    fn allocated_bytes(&self) -> io::Result<u64> {
        // `st_blocks` counts units of 512 bytes, whatever the filesystem's block size.
        Ok(std::os::unix::fs::MetadataExt::blocks(&self.file.metadata()?) * 512)
    }

    #[cfg(target_os = "linux")]
    fn release(&self, bytes: std::ops::Range<u64>) -> io::Result<bool> {
        use rustix::fs::FallocateFlags as Flags;
        self.check_owner()?;
        let flags = Flags::PUNCH_HOLE | Flags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, flags, bytes.start, bytes.end - bytes.start) {
            Err(error @ rustix::io::Errno::IO) => Err(error.into()),
            // A filesystem or a sandbox may not allow holes.
            punched => Ok(punched.is_ok()),
        }
    }

    #[cfg(target_os = "linux")]
    fn free_bytes(&self) -> Option<u64> {
        // A filesystem that reports no blocks at all does not know its free space.
        let room = rustix::fs::fstatvfs(&self.file).ok().filter(|stats| stats.f_blocks > 0)?;
        // Leave out the blocks reserved for root, even when running as root. They are meant for an
        // administrator.
        Some(room.f_bavail.saturating_mul(room.f_frsize))
    }

    /// Allocates blocks past the end of the file without changing its length. It does nothing on a
    /// nearly full disk, where that would take the last of the space.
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
        // Truncating to the current length frees the blocks allocated past the end.
        let size = self.check_owner().and_then(|()| self.size());
        let _only_if_it_can = size.and_then(|size| self.file.set_len(size));
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn drop_cache(&self) {
        // The sync's own error is the one to report.
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }

    #[cfg(target_os = "linux")]
    fn evict(&self, bytes: std::ops::Range<u64>) {
        let length = std::num::NonZeroU64::new(bytes.end - bytes.start);
        let _only_advice =
            rustix::fs::fadvise(&self.file, bytes.start, length, rustix::fs::Advice::DontNeed);
    }

    fn lockable(&self) -> Option<&File> {
        self.is_shared.then_some(&self.file)
    }

    fn keeps_locks(&self) -> Option<&AtomicBool> {
        Some(&self.keeps_locks)
    }
}

//! Tells which file a path or a handle leads to, without asking for its times.
//!
//! Since Linux 6.13, a file whose times have been read gets new ones at its next write, however soon
//! that comes. A `stat` at every commit would thus make every sync write the inode too, which doubles the
//! bytes that a lone commit writes.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A device and an inode's number on it.
pub(super) type FileId = (u64, u64);

pub(super) struct Inode {
    pub id: FileId,
    /// Whether any directory still lists the file.
    pub has_name: bool,
}

impl Inode {
    pub fn at(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(inode) = Self::by_statx(rustix::fs::CWD, path) {
            return Ok(inode);
        }
        fs::metadata(path).map(Self::from)
    }

    pub fn of(file: &File) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(inode) = Self::by_statx(file, Path::new("")) {
            return Ok(inode);
        }
        file.metadata().map(Self::from)
    }

    /// An old kernel or a sandbox may lack `statx`, so the plain call decides after any failure.
    #[cfg(target_os = "linux")]
    fn by_statx(start: impl std::os::fd::AsFd, path: &Path) -> Option<Self> {
        use rustix::fs::{AtFlags, StatxFlags, makedev, statx};
        let wanted = StatxFlags::INO | StatxFlags::NLINK;
        let found = statx(start, path, AtFlags::EMPTY_PATH, wanted).ok()?;
        let device = makedev(found.stx_dev_major, found.stx_dev_minor);
        Some(Self { id: (device, found.stx_ino), has_name: found.stx_nlink > 0 })
    }
}

impl From<Metadata> for Inode {
    fn from(metadata: Metadata) -> Self {
        Self { id: (metadata.dev(), metadata.ino()), has_name: metadata.nlink() > 0 }
    }
}

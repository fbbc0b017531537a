//! One open file of the real filesystem.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use redb::StorageBackend;
use redb::backends::FileBackend;

use super::backend::into_io;
use super::volume::Disk;
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct FileDisk {
    file: File,
    /// redb's own portable reads and writes at an offset.
    backend: FileBackend,
    /// A draft is written once, in bulk, and by one process.
    is_shared: bool,
    resizing: Mutex<()>,
    keeps_locks: AtomicBool,
}

impl FileDisk {
    pub fn new(file: File, is_shared: bool) -> io::Result<Self> {
        Ok(Self {
            backend: FileBackend::new(file.try_clone()?),
            file,
            is_shared,
            resizing: Mutex::default(),
            keeps_locks: AtomicBool::default(),
        })
    }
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
        use super::volume::BALLAST_BYTES;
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

//! One open file of the real filesystem.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use redb::StorageBackend;
use redb::backends::FileBackend;

use super::backend::into_io;
use super::prefill::{self, Prefill};
use super::volume::Disk;
use crate::sync::lock;

/// With less room than this, none is taken before it is needed.
const PREFILL_NEEDS_BYTES: u64 = 32 << 20;

#[derive(Debug)]
pub(super) struct FileDisk {
    file: File,
    /// redb's own portable reads and writes at an offset.
    backend: FileBackend,
    /// A draft is written once, in bulk, and by one process.
    is_shared: bool,
    prefill: Mutex<Prefill>,
    keeps_locks: AtomicBool,
}

impl FileDisk {
    pub fn new(file: File, is_shared: bool) -> io::Result<Self> {
        Ok(Self {
            backend: FileBackend::new(file.try_clone()?),
            file,
            is_shared,
            prefill: Mutex::default(),
            keeps_locks: AtomicBool::default(),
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
        let has_room = || self.free_bytes().is_none_or(|free| free >= PREFILL_NEEDS_BYTES);
        if self.is_shared && prefill.is_first_write_near(offset) && has_room() {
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
        self.file.set_len(size).inspect(|()| self.hold_ballast())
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
        let _no_resize_meanwhile = lock(&self.prefill);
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

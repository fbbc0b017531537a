//! All that the store asks of a filesystem, so that a simulation can stand in for one.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::bad_blocks::BadBlocks;

/// The unit in which devices write. Things that are synced separately never share a block, so a
/// torn write of one cannot harm another.
pub(crate) const BLOCK_BYTES: usize = 4096;

/// The unit that a power cut leaves either old or new.
pub(crate) const SECTOR_BYTES: usize = 512;

/// The space that a file reserves for a full disk, called its ballast. It is enough for the first
/// commits of a sweep, which then free more.
pub(crate) const BALLAST_BYTES: u64 = 256 << 10;

/// Whether a process can lock a range of a file, which readers beside a writer depend on.
pub(crate) const CAN_SHARE_FILES: bool =
    cfg!(any(target_os = "linux", target_vendor = "apple", windows));

/// One open file.
pub trait Disk: Debug + Send + Sync + 'static {
    /// The file's length.
    fn size(&self) -> io::Result<u64>;

    /// Fills `out` from `offset`, or fails if the file ends first.
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Writes `bytes` at `offset`. They need not be durable until the next sync.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Truncates the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;

    /// The space that the file takes, which leaves out its holes.
    fn allocated_bytes(&self) -> io::Result<u64> {
        self.size()
    }

    /// Makes a hole of bytes that are no longer needed, and says whether the filesystem could.
    fn release(&self, _bytes: Range<u64>) -> io::Result<bool> {
        Ok(false)
    }

    /// The room that is left on the filesystem, if it can be known.
    fn free_bytes(&self) -> Option<u64> {
        None
    }

    /// Reserves a little space on the filesystem, if it can, for use when the disk is full.
    fn hold_ballast(&self) {}

    /// Releases the reserved space, so that a write can use it.
    fn drop_ballast(&self) {}

    /// Makes every earlier write durable.
    fn sync(&self) -> io::Result<()>;

    /// Drops whatever cached pages a failed sync has left looking written.
    fn drop_cache(&self) {}

    /// Drops the cached copy of some bytes that are durable, so that the next read asks the device.
    fn evict(&self, _bytes: Range<u64>) {}

    /// The blocks that have failed, if anything keeps track of them.
    fn bad_blocks(&self) -> Option<&BadBlocks> {
        None
    }

    /// The file to lock, if other processes can reach it.
    fn lockable(&self) -> Option<&File> {
        None
    }

    /// A flag that, while it is set, keeps the file's locks in place when its database is closed.
    fn keeps_locks(&self) -> Option<&AtomicBool> {
        None
    }
}

/// The place of one store: a name that a file may have.
pub trait Volume: Debug + Send + Sync + 'static {
    /// Opens the file, if there is one.
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>>;

    /// Opens the file for writing a second time, as a separate handle that gets its own write
    /// errors.
    fn open_apart(&self) -> io::Result<Option<Arc<dyn Disk>>> {
        self.open(true)
    }

    /// Makes an empty file, under another name, that only its owner can read.
    fn draft(&self) -> io::Result<Box<dyn Draft>>;

    /// Makes the file's name durable.
    fn sync_name(&self) -> io::Result<()>;

    /// Whether the name still leads to `disk`, which it does not once a draft has replaced it.
    fn still_names(&self, _disk: &dyn Disk) -> io::Result<bool> {
        Ok(true)
    }
}

/// A file that is being built. Dropping it removes it.
pub trait Draft {
    /// The file.
    fn disk(&self) -> Arc<dyn Disk>;

    /// The file, opened as a store's is, so that it can be locked before it is published.
    fn open(&self) -> io::Result<Arc<dyn Disk>> {
        Ok(self.disk())
    }

    /// Takes the file's name away if it can stay open without one, so that not even a crash leaves it
    /// behind. It cannot be published then.
    fn remove_name(&self) {}

    /// Gives the file the volume's name, in one step. Unless it may `replace` a file of that
    /// name, it fails with [`io::ErrorKind::AlreadyExists`] if there is one.
    fn publish(self: Box<Self>, replace: bool) -> io::Result<()>;
}

/// Fails unless the volume's name still leads to `disk`. What is committed to a file that has been
/// removed or replaced would be missing at the next open.
pub(crate) fn check_still_named(volume: &dyn Volume, disk: &dyn Disk) -> io::Result<()> {
    let gone = "the store's file has been removed, moved or replaced while it was open";
    if volume.still_names(disk)? {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::NotFound, gone))
    }
}

/// Splits a range of bytes at block boundaries. Each item is a block's offset, the piece's range
/// within that block, and its range within the caller's buffer.
pub(super) fn pieces(
    offset: u64,
    length: usize,
) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let (end, block) = (offset.saturating_add(length as u64), BLOCK_BYTES as u64);
    (offset - offset % block..end).step_by(BLOCK_BYTES).map(move |start| {
        let (from, to) = (offset.max(start), end.min(start.saturating_add(block)));
        (
            start,
            (from - start) as usize..(to - start) as usize,
            (from - offset) as usize..(to - offset) as usize,
        )
    })
}

/// Whether some block of the file has kept failing, and needs to be renewed or replaced.
pub(crate) fn has_bad_blocks(disk: &dyn Disk) -> bool {
    disk.bad_blocks().is_some_and(BadBlocks::any_failing)
}

/// Makes these whole blocks read as zeros. Where the filesystem has no holes, it overwrites those
/// that are not zeros already.
pub(super) fn erase(disk: &dyn Disk, bytes: Range<u64>) -> io::Result<()> {
    if disk.release(bytes.clone())? {
        return Ok(());
    }
    let (mut block, zeros) = ([0; BLOCK_BYTES], [0; BLOCK_BYTES]);
    for offset in bytes.step_by(BLOCK_BYTES) {
        disk.read(offset, &mut block)?;
        if block != zeros {
            disk.write(offset, &zeros)?;
        }
    }
    Ok(())
}

/// Syncs, and drops the page cache if that fails. After a failed sync, Linux marks the pages clean
/// and goes on serving them, so a reopened store would replay a commit that is not on the disk.
pub(crate) fn sync_or_drop_cache(disk: &dyn Disk) -> io::Result<()> {
    disk.sync().inspect_err(|_| disk.drop_cache())
}

/// Implements methods of [`Disk`] or [`Volume`] by calling them on one of the wrapper's fields. With
/// `#[deny(clippy::missing_trait_methods)]`, no method silently gets the trait's default.
macro_rules! forward {
    ($to:tt: $($method:ident($($name:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $method(&self, $($name: $type),*) $(-> $result)? {
            self.$to.$method($($name),*)
        }
    )*};
}
pub(super) use forward;

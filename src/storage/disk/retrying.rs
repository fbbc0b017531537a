//! Retries reads and writes, and tells a bad block from a disk that is failing as a whole.
//!
//! A block that cannot be read, while others can, reads as zeros. The layers above thus meet one
//! kind of damage, whether a device reports it or not. A sync is never retried, since a second one
//! would succeed without writing what the first has dropped.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fmt, io};

use crate::error::is_out_of_room;
use crate::storage::bad_blocks::BadBlocks;
use crate::storage::superblock::RING_OFFSET;
use crate::storage::volume::{BLOCK_BYTES, Disk, Draft, Volume, forward, pieces};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// How often one block has to fail in a row to count as bad.
const TRIES: usize = 4;

/// The blocks that are read to see whether the device still works. They lie in the superblock and
/// the default ring, far enough apart that one run of bad blocks misses some.
const CONTROL_BLOCKS: [u64; 7] = [0, 1, 9, 35, 70, 250, 1000];

/// A volume, a draft or a disk, with the bad blocks that its file has shown.
pub(crate) struct Retrying<T>(T, Arc<BadBlocks>);

impl<T> Retrying<T> {
    pub fn new(inner: T) -> Self {
        Self(inner, Arc::default())
    }

    fn retrying(&self, disk: Arc<dyn Disk>) -> Arc<dyn Disk> {
        Arc::new(Retrying(disk, self.1.clone()))
    }
}

impl<T: fmt::Debug> fmt::Debug for Retrying<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether trying again may end differently.
fn is_worth_retrying(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::UnexpectedEof && !is_out_of_room(error)
}

impl Retrying<Arc<dyn Disk>> {
    /// Reads within the block at `start`.
    fn read_block(&self, start: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        for _ in 0..TRIES {
            match self.0.read(offset, out) {
                Err(error) if is_worth_retrying(&error) && self.can_read_other_than(start) => {}
                read => return read,
            }
        }
        self.note_bad(start);
        self.1.note_zeroed(start / BLOCK);
        out.fill(0);
        Ok(())
    }

    fn can_read_other_than(&self, start: u64) -> bool {
        CONTROL_BLOCKS.map(|block| block * BLOCK).into_iter().any(|control| {
            self.0.evict(control..control + BLOCK);
            // A hole reads as zeros without the device.
            let mut first = [0; 8];
            control != start && self.0.read(control, &mut first).is_ok() && first != [0; 8]
        })
    }

    /// Writes within the block at `start`.
    fn write_block(&self, start: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut tries = 1..TRIES;
        loop {
            match self.0.write(offset, bytes) {
                Err(error) if is_worth_retrying(&error) => {
                    if tries.next().is_none() {
                        self.note_bad(start);
                        return Err(error);
                    }
                }
                written => return written,
            }
        }
    }

    /// The store can do without a copy of the superblock that refuses reads or writes.
    fn note_bad(&self, start: u64) {
        if start >= RING_OFFSET {
            self.1.note_failing(start / BLOCK);
        }
    }
}

#[deny(clippy::missing_trait_methods)]
impl Disk for Retrying<Arc<dyn Disk>> {
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        match self.0.read(offset, out) {
            Err(error) if is_worth_retrying(&error) => {
                pieces(offset, out.len()).try_for_each(|(start, _, in_out)| {
                    self.read_block(start, offset + in_out.start as u64, &mut out[in_out])
                })
            }
            read => read,
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match self.0.write(offset, bytes) {
            Err(error) if is_worth_retrying(&error) => {
                pieces(offset, bytes.len()).try_for_each(|(start, _, in_bytes)| {
                    self.write_block(start, offset + in_bytes.start as u64, &bytes[in_bytes])
                })
            }
            written => written,
        }?;
        let end = offset.saturating_add(bytes.len() as u64);
        self.1.note_written(offset / BLOCK..end.div_ceil(BLOCK));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.1.watch_sync(|| self.0.sync())
    }

    fn bad_blocks(&self) -> Option<&BadBlocks> {
        Some(&self.1)
    }

    forward! { 0:
        size() -> io::Result<u64>;
        resize(size: u64) -> io::Result<()>;
        allocated_bytes() -> io::Result<u64>;
        release(bytes: Range<u64>) -> io::Result<bool>;
        free_bytes() -> Option<u64>;
        hold_ballast();
        drop_ballast();
        drop_cache();
        evict(bytes: Range<u64>);
        lockable() -> Option<&File>;
        keeps_locks() -> Option<&AtomicBool>;
    }
}

#[deny(clippy::missing_trait_methods)]
impl Volume for Retrying<Arc<dyn Volume>> {
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open(writable)?.map(|disk| self.retrying(disk)))
    }

    fn open_apart(&self) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open_apart()?.map(|disk| self.retrying(disk)))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Ok(Box::new(Retrying::new(self.0.draft()?)))
    }

    forward! { 0:
        sync_name() -> io::Result<()>;
        still_names(disk: &dyn Disk) -> io::Result<bool>;
    }
}

#[deny(clippy::missing_trait_methods)]
impl Draft for Retrying<Box<dyn Draft>> {
    fn disk(&self) -> Arc<dyn Disk> {
        self.retrying(self.0.disk())
    }

    fn open(&self) -> io::Result<Arc<dyn Disk>> {
        self.0.open().map(|disk| self.retrying(disk))
    }

    fn remove_name(&self) {
        self.0.remove_name();
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        self.0.publish(replace)
    }
}

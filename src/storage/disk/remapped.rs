//! A file in which spare blocks at the ring's end stand in for some that have worn out.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::storage::bad_blocks::BadBlocks;
use crate::storage::superblock::RingShape;
use crate::storage::volume::{BLOCK_BYTES, Disk, forward, pieces};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// A file in which spare blocks stand in for some others.
#[derive(Debug)]
pub(in crate::storage) struct Remapped {
    file: Arc<dyn Disk>,
    /// The offsets of each replaced block and of its spare, in the order in which they were taken.
    spares: Vec<(u64, u64)>,
}

impl Remapped {
    /// `replaced` is the superblock's list.
    pub fn over(file: Arc<dyn Disk>, ring: RingShape, replaced: &[u32]) -> Arc<dyn Disk> {
        let spares = replaced.iter().zip(ring.spare_blocks());
        let spares =
            Vec::from_iter(spares.map(|(&bad, spare)| (u64::from(bad) * BLOCK, spare * BLOCK)));
        if spares.is_empty() { file } else { Arc::new(Self { file, spares }) }
    }

    /// Where the block at `start` really is. A spare may have been replaced in its turn.
    fn locate(&self, start: u64) -> u64 {
        self.spares.iter().fold(start, |at, &(bad, spare)| if at == bad { spare } else { at })
    }

    /// The replaced blocks that overlap some bytes.
    fn replaced_in(&self, bytes: Range<u64>) -> impl Iterator<Item = u64> {
        let replaced = self.spares.iter().map(|&(bad, _)| bad);
        replaced.filter(move |&bad| bad < bytes.end && bytes.start < bad + BLOCK)
    }

    fn is_untouched(&self, offset: u64, length: usize) -> bool {
        self.replaced_in(offset..offset.saturating_add(length as u64)).next().is_none()
    }

    /// Erases the spares of the replaced blocks among some bytes that are no longer needed.
    fn erase_spares(&self, bytes: Range<u64>) -> io::Result<()> {
        let (mut block, zeros) = ([0; BLOCK_BYTES], [0; BLOCK_BYTES]);
        self.replaced_in(bytes).map(|bad| self.locate(bad)).try_for_each(|spare| {
            self.file.read(spare, &mut block)?;
            if block == zeros { Ok(()) } else { self.file.write(spare, &zeros) }
        })
    }
}

#[deny(clippy::missing_trait_methods)]
impl Disk for Remapped {
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if self.is_untouched(offset, out.len()) {
            return self.file.read(offset, out);
        }
        pieces(offset, out.len()).try_for_each(|(start, in_block, in_out)| {
            self.file.read(self.locate(start) + in_block.start as u64, &mut out[in_out])
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.is_untouched(offset, bytes.len()) {
            return self.file.write(offset, bytes);
        }
        pieces(offset, bytes.len()).try_for_each(|(start, in_block, in_bytes)| {
            self.file.write(self.locate(start) + in_block.start as u64, &bytes[in_bytes])
        })
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size).and_then(|()| self.erase_spares(size..u64::MAX))
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<bool> {
        self.erase_spares(bytes.clone()).and_then(|()| self.file.release(bytes))
    }

    fn evict(&self, bytes: Range<u64>) {
        let spares = self.replaced_in(bytes.clone()).map(|bad| self.locate(bad));
        spares.for_each(|spare| self.file.evict(spare..spare + BLOCK));
        self.file.evict(bytes);
    }

    forward! { file:
        size() -> io::Result<u64>;
        allocated_bytes() -> io::Result<u64>;
        free_bytes() -> Option<u64>;
        hold_ballast();
        drop_ballast();
        sync() -> io::Result<()>;
        drop_cache();
        bad_blocks() -> Option<&BadBlocks>;
        lockable() -> Option<&File>;
        keeps_locks() -> Option<&AtomicBool>;
    }
}

//! Deals with blocks that keep failing. Writing such a block usually makes the device renew it. One
//! that fails even then has worn out, and a spare block at the ring's end takes its place.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result, is_out_of_room};
use crate::storage::superblock::{FORMAT_VERSION, RingShape, Superblock};
use crate::storage::volume::{BLOCK_BYTES, Disk, forward, pieces, sync_or_drop_cache};
use crate::sync::lock;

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
        bad_blocks() -> Option<&Mutex<BTreeSet<u64>>>;
        lockable() -> Option<&File>;
        keeps_locks() -> Option<&AtomicBool>;
    }
}

/// Renews or replaces the file's [bad blocks](Disk::bad_blocks), and describes each. One that
/// cannot be read holds zeros afterwards. Nobody else may have the file open.
///
/// It reports damage if the spares have run out, since only a new file can then help.
pub(in crate::storage) fn renew_bad_blocks(file: &dyn Disk) -> Result<Vec<String>> {
    let (Some(noted), mut problems) = (file.bad_blocks(), Vec::new()) else {
        return Ok(Vec::new());
    };
    let blocks = lock(noted).clone();
    for block in blocks {
        problems.extend(renew(file, noted, block)?);
        lock(noted).remove(&block);
    }
    Ok(problems)
}

fn renew(file: &dyn Disk, noted: &Mutex<BTreeSet<u64>>, block: u64) -> Result<Option<String>> {
    let mut bytes = [0; BLOCK_BYTES];
    match file.read(block * BLOCK, &mut bytes) {
        // The file has shrunk since.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    let holds = |block: u64| -> io::Result<bool> {
        lock(noted).remove(&block);
        let (offset, mut read_back) = (block * BLOCK, [0; BLOCK_BYTES]);
        match file.write(offset, &bytes) {
            Err(error) if is_out_of_room(&error) => return Err(error),
            Err(_) => {}
            Ok(()) => {
                sync_or_drop_cache(file)?;
                file.evict(offset..offset + BLOCK);
                file.read(offset, &mut read_back)?;
            }
        }
        Ok(!lock(noted).remove(&block) && read_back == bytes)
    };
    if holds(block)? {
        return Ok(Some(format!("block {block} of the file failed, and has been written again")));
    }

    let (_, mut superblock) = Superblock::read_latest(file)?;
    let spares = superblock.ring().spare_blocks().skip(superblock.replaced.len());
    let mut bad = block;
    // Format 2 keeps records where the spares are.
    for spare in spares.filter(|_| superblock.version == FORMAT_VERSION).collect::<Vec<_>>() {
        let Ok(number) = u32::try_from(bad) else { break };
        superblock.replaced.push(number);
        // The spare has the block's bytes before the superblock leads to it.
        if holds(spare)? {
            superblock.generation = superblock.generation.saturating_add(1);
            superblock.write_durably(file)?;
            return Ok(Some(format!("block {block} of the file has worn out, and is replaced")));
        }
        bad = spare;
    }
    // If this fails too, it is the whole disk that cannot be written to.
    Superblock::read_latest(file)?.1.write_durably(file)?;
    Err(Error::damaged(format_args!(
        "block {block} of the file has worn out, and no spare is left"
    )))
}

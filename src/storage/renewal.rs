//! Deals with blocks that keep failing. Writing such a block usually makes the device renew it. One
//! that fails even then has worn out, and a spare block at the ring's end takes its place.

use std::io;

use super::bad_blocks::BadBlocks;
use super::superblock::{FORMAT_VERSION, RING_OFFSET, Superblock};
use super::volume::{BLOCK_BYTES, Disk, sync_or_drop_cache};
use crate::error::{Error, Result, is_out_of_room};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// How often a block is written and synced before it counts as worn out.
const TRIES: usize = 3;

/// Renews or replaces the file's failing blocks, and describes each. One that cannot be read holds
/// zeros afterwards. Nobody else may have the file open.
///
/// It reports damage if nothing can take a block's place, since only a new file can then help.
pub(super) fn renew_bad_blocks(file: &dyn Disk) -> Result<Vec<String>> {
    let Some(bad) = file.bad_blocks() else { return Ok(Vec::new()) };
    let mut copies = bad.failing();
    let (blocks, mut problems) = (copies.split_off(&(RING_OFFSET / BLOCK)), Vec::new());
    for copy in copies {
        renew_superblock(file, copy)?;
        bad.forget(copy);
    }
    // A block is overwritten with zeros only if it has failed both before and after a moment at
    // which the disk could write, which no single outage explains.
    if !blocks.is_empty() {
        Superblock::read_latest(file)?.1.write_durably(file)?;
    }
    for block in blocks {
        // Trying the block forgets what was known of it.
        problems.extend(renew(file, bad, block).inspect_err(|_| bad.note_failing(block))?);
        bad.forget(block);
    }
    Ok(problems)
}

/// Fails if a block that was given as zeros can now be read. The device was then out for a moment,
/// and what has been concluded from those zeros must not be made permanent.
pub(crate) fn check_still_unreadable(file: &dyn Disk) -> io::Result<()> {
    let Some(bad) = file.bad_blocks() else { return Ok(()) };
    let mut has_recovered = false;
    for block in bad.zeroed() {
        bad.forget(block);
        let is_there = read(file, block)?.is_some();
        has_recovered |= is_there && !bad.zeroed().contains(&block);
    }
    if has_recovered { Err(unsteady()) } else { Ok(()) }
}

/// The error for a disk whose failures have changed during a recovery, which has to start again.
pub(super) fn unsteady() -> io::Error {
    io::Error::other("the disk has failed some reads during the recovery")
}

/// Gives `None` if the file has shrunk.
fn read(file: &dyn Disk, block: u64) -> io::Result<Option<[u8; BLOCK_BYTES]>> {
    let mut bytes = [0; BLOCK_BYTES];
    match file.read(block * BLOCK, &mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(bytes)),
    }
}

/// Whether a write becomes durable at one of a few tries. Linux reports most write errors only at
/// the sync.
fn can_write(file: &dyn Disk, write: impl Fn() -> io::Result<()>) -> io::Result<bool> {
    for _ in 0..TRIES {
        match write().and_then(|()| sync_or_drop_cache(file)) {
            Err(error) if is_out_of_room(&error) => return Err(error),
            Err(_) => {}
            Ok(()) => return Ok(true),
        }
    }
    Ok(false)
}

/// A copy of the superblock has no spare, and one that fails each sync would fail each checkpoint.
fn renew_superblock(file: &dyn Disk, copy: u64) -> Result<()> {
    let (_, superblock) = Superblock::read_latest(file)?;
    if can_write(file, || superblock.write(file, copy))? {
        return Ok(());
    }
    // If this fails too, it is the whole disk that cannot be written to.
    superblock.write(file, 1 - copy).and_then(|()| sync_or_drop_cache(file))?;
    Err(Error::damaged("a copy of the superblock has worn out"))
}

fn renew(file: &dyn Disk, bad: &BadBlocks, block: u64) -> Result<Option<String>> {
    let Some(bytes) = read(file, block)? else { return Ok(None) };
    let holds = |block: u64| -> io::Result<bool> {
        let is_written = can_write(file, || file.write(block * BLOCK, &bytes))?;
        bad.forget(block);
        file.evict(block * BLOCK..(block + 1) * BLOCK);
        // A block that cannot be read gives zeros, which may be what was written.
        Ok(is_written && (read(file, block)? == Some(bytes)) & !bad.forget(block))
    };
    if holds(block)? {
        return Ok(Some(format!("block {block} of the file failed, and has been written again")));
    }

    let (_, mut superblock) = Superblock::read_latest(file)?;
    let spares = superblock.ring().spare_blocks().skip(superblock.replaced.len());
    let mut worn = block;
    // Format 2 keeps records where the spares are.
    for spare in spares.filter(|_| superblock.version == FORMAT_VERSION).collect::<Vec<_>>() {
        let Ok(number) = u32::try_from(worn) else { break };
        superblock.replaced.push(number);
        // The spare has the block's bytes before the superblock leads to it.
        if holds(spare)? {
            superblock.generation = superblock.generation.saturating_add(1);
            superblock.write_durably(file)?;
            return Ok(Some(format!("block {block} of the file has worn out, and is replaced")));
        }
        worn = spare;
    }
    // If this fails too, it is the whole disk that cannot be written to.
    Superblock::read_latest(file)?.1.write_durably(file)?;
    Err(Error::damaged(format_args!(
        "block {block} of the file has worn out, and no spare is left"
    )))
}

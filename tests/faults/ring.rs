//! The journal's ring, as most of these tests size it.

use std::ops::Range;

use counterfoil::{Options, Sweeping, unstable};

pub const BLOCK: usize = 4096;
/// The smallest ring, which laps every few commits.
pub const RING_BLOCKS: usize = 8;
/// The ring follows the two copies of the superblock.
const RING_START: usize = 2 * BLOCK;

pub fn smallest_ring() -> Options {
    Options::new().journal_bytes((RING_BLOCKS * BLOCK) as u64)
}

/// The smallest ring, with checkpoints on threads, and no write that depends on real time.
pub fn with_threads() -> Options {
    unstable::with_seed(smallest_ring().sweeping(Sweeping::Never), 1)
}

/// Where the `nth` commit of a new store lies in its file, if each has taken one of the ring's
/// `blocks`. It must not have come to the spares at their end. The first block went to the commit that made the store.
pub fn place_of_commit(nth: usize, blocks: usize) -> Range<usize> {
    let start = RING_START + (1 + nth) % blocks * BLOCK;
    start..start + BLOCK
}

//! Any bytes in the journal of a crashed store: as a record with right checksums, or written raw
//! over the superblock and the ring. They may not make the store panic, hang or run away.

use counterfoil::unstable::{self, MemoryVolume};

use crate::sample::SAMPLE;
use crate::usage;

const BLOCK: usize = 4096;
const BLOCKS: u8 = 34;

/// A first byte of 0 makes the rest a record. Any other picks a block, and the next a place in it.
pub fn check(input: &[u8]) {
    let mut file = SAMPLE.crashed.clone();
    if let [block @ 1..=u8::MAX, place, bytes @ ..] = input {
        let start = usize::from(block % BLOCKS) * BLOCK + usize::from(*place) * 2;
        file[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
    }
    let volume = MemoryVolume::holding(file);
    if let [0, record @ ..] = input {
        let _too_long = unstable::append_to_journal(&volume, record);
    }
    usage::use_fully(volume);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let records =
        unstable::journal_records(&MemoryVolume::holding(SAMPLE.crashed.clone())).unwrap();
    assert!(records.len() > 2);
    let records = records.into_iter().map(|record| [&[0], &record[..]].concat());
    records.chain((1..=BLOCKS).step_by(3).map(|block| vec![block, 4, 0xff])).collect()
}

//! The Bloom filters of all directories, laid out so that asking them all is cheap.
//!
//! Each filter has a **lane**: one bit of every word in a bank. One probe then reads that bit of
//! 32 filters from one word, so a thousand filters cost no more cache misses than 32 would.

use crate::format::directory::{self, FILTER_PROBES};
use crate::format::header::IdHash;

type Word = u32;
const LANES: usize = Word::BITS as usize;

pub(super) struct Filters {
    bits: usize,
    banks: Vec<Vec<Word>>,
}

impl Filters {
    pub fn new(capacity: usize) -> Self {
        Self { bits: directory::filter_bits(capacity), banks: Vec::new() }
    }

    /// Replaces whatever `lane` held with `filter`.
    pub fn set(&mut self, lane: usize, filter: &[u8]) {
        while self.banks.len() <= lane / LANES {
            self.banks.push(vec![0; self.bits]);
        }
        let ours: Word = 1 << (lane % LANES);
        let (groups, _) = self.banks[lane / LANES].as_chunks_mut::<8>();
        for (words, &byte) in groups.iter_mut().zip(filter) {
            for (word, set) in words.iter_mut().zip(&SPREAD[usize::from(byte)]) {
                *word = (*word & !ours) | (set & ours);
            }
        }
    }

    /// The lanes whose filters may hold `hash`.
    pub fn lanes_with(&self, hash: IdHash) -> impl Iterator<Item = usize> {
        let probes = directory::probes(hash, self.bits);
        self.banks.iter().enumerate().flat_map(move |(number, bank)| {
            let all =
                |probes: &[usize]| probes.iter().fold(Word::MAX, |lanes, &at| lanes & bank[at]);
            // Half of the probes rule out a whole bank four times in five.
            let (early, late) = probes.split_at(FILTER_PROBES / 2);
            let mut lanes = all(early);
            if lanes != 0 {
                lanes &= all(late);
            }
            std::iter::from_fn(move || {
                let lane = lanes.trailing_zeros() as usize;
                lanes &= lanes.checked_sub(1)?;
                Some(number * LANES + lane)
            })
        })
    }
}

/// Each bit of a byte as a whole word, which lets the compiler vectorise [`Filters::set`].
static SPREAD: [[Word; 8]; 256] = {
    let mut spread = [[0; 8]; 256];
    let mut at = 0;
    while at < 256 * 8 {
        if (at / 8) >> (at % 8) & 1 == 1 {
            spread[at / 8][at % 8] = Word::MAX;
        }
        at += 1;
    }
    spread
};

//! The Bloom filters of all segments, laid out so that asking them all is cheap.
//!
//! Each filter has a **column**: one bit of every word in a bank. One probe then reads that bit of
//! 32 filters from one word, so a thousand filters cost no more cache misses than 32 would.

use super::segment::{self, FILTER_PROBES};
use crate::state::id_hash::IdHash;

type Word = u32;
const COLUMNS: usize = Word::BITS as usize;

pub(super) struct Filters {
    bits: usize,
    banks: Vec<Vec<Word>>,
}

impl Filters {
    pub fn new(capacity: usize) -> Self {
        Self { bits: segment::filter_bits(capacity), banks: Vec::new() }
    }

    /// Replaces whatever `column` held with `filter`.
    pub fn set(&mut self, column: usize, filter: &[u8]) {
        while self.banks.len() <= column / COLUMNS {
            self.banks.push(vec![0; self.bits]);
        }
        let ours: Word = 1 << (column % COLUMNS);
        let (groups, _) = self.banks[column / COLUMNS].as_chunks_mut::<8>();
        for (words, &byte) in groups.iter_mut().zip(filter) {
            for (word, set) in words.iter_mut().zip(&SPREAD[usize::from(byte)]) {
                *word = (*word & !ours) | (set & ours);
            }
        }
    }

    /// The columns whose filters may hold `hash`.
    pub fn columns_with(&self, hash: IdHash) -> impl Iterator<Item = usize> {
        let probes = segment::probes(hash, self.bits);
        self.banks.iter().enumerate().flat_map(move |(number, bank)| {
            let all =
                |probes: &[usize]| probes.iter().fold(Word::MAX, |columns, &at| columns & bank[at]);
            // Half of the probes rule out a whole bank four times in five.
            let (early, late) = probes.split_at(FILTER_PROBES / 2);
            let mut columns = all(early);
            if columns != 0 {
                columns &= all(late);
            }
            std::iter::from_fn(move || {
                let column = columns.trailing_zeros() as usize;
                columns &= columns.checked_sub(1)?;
                Some(number * COLUMNS + column)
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

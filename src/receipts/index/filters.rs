//! The Bloom filters of all segments, laid out so that asking them all is cheap.
//!
//! Each filter has a **column**: one bit of every word in a **stripe**. One probe then reads that bit of
//! 32 filters from one word. Full stripes are interleaved in banks, so that one cache line answers a
//! probe for up to 512 filters.

use std::mem::take;

use smallvec::SmallVec;

use super::segment::{self, FILTER_PROBES};
use crate::state::id_hash::IdHash;

type Word = u32;
const COLUMNS: usize = Word::BITS as usize;
/// One cache line.
const MAX_WIDTH: usize = 16;

pub(super) struct Filters {
    bits: usize,
    banks: Vec<Bank>,
    /// How many stripes the banks hold.
    stripes: usize,
    /// The stripe after those. It is kept by itself while it fills, which is quicker to write.
    newest: Vec<Word>,
}

struct Bank {
    first_stripe: usize,
    /// The stripes that it has room for.
    width: usize,
    words: Vec<Word>,
}

impl Filters {
    pub fn new(capacity: usize) -> Self {
        Self {
            bits: segment::filter_bits(capacity),
            banks: Vec::new(),
            stripes: 0,
            newest: Vec::new(),
        }
    }

    /// Replaces whatever `column` held with `filter`. New columns are taken in order.
    pub fn set(&mut self, column: usize, filter: &[u8]) {
        let (stripe, ours): (_, Word) = (column / COLUMNS, 1 << (column % COLUMNS));
        if stripe > self.stripes {
            self.bank_newest();
        }
        let put = |(word, set): (&mut Word, &Word)| *word = (*word & !ours) | (set & ours);
        if stripe == self.stripes {
            self.newest.resize(self.bits, 0);
            for (words, &byte) in self.newest.as_chunks_mut::<8>().0.iter_mut().zip(filter) {
                words.iter_mut().zip(&SPREAD[usize::from(byte)]).for_each(put);
            }
        } else if let Some(bank) = self.banks.iter_mut().rfind(|bank| bank.first_stripe <= stripe) {
            let bits = filter.iter().flat_map(|&byte| &SPREAD[usize::from(byte)]);
            bank.stripe(stripe).zip(bits).for_each(put);
        }
    }

    /// The columns whose filters may hold `hash`.
    pub fn columns_with(&self, hash: IdHash) -> impl Iterator<Item = usize> {
        let probes = segment::probes(hash, self.bits);
        let mut found = SmallVec::<[usize; 4]>::new();
        let newest = (!self.newest.is_empty()).then_some((self.stripes, 1, &self.newest));
        let banks = self.banks.iter().map(|bank| (bank.first_stripe, bank.width, &bank.words));
        for (first_stripe, width, words) in banks.chain(newest) {
            let stripes = &mut [Word::MAX; MAX_WIDTH][..width];
            // Half of the probes rule out a stripe four times in five.
            for probes in probes.chunks(FILTER_PROBES / 2) {
                for &at in probes {
                    stripes
                        .iter_mut()
                        .zip(&words[at * width..])
                        .for_each(|(stripe, word)| *stripe &= word);
                }
                if stripes.iter().all(|&stripe| stripe == 0) {
                    break;
                }
            }
            for (stripe, columns) in (first_stripe..).zip(stripes) {
                while *columns != 0 {
                    found.push(stripe * COLUMNS + columns.trailing_zeros() as usize);
                    *columns &= *columns - 1;
                }
            }
        }
        found.into_iter()
    }

    /// A new bank is a quarter as wide as all before it, which bounds the memory that is unused.
    fn bank_newest(&mut self) {
        if self.banks.last().is_none_or(|bank| bank.first_stripe + bank.width == self.stripes) {
            let width = (self.stripes / 4).clamp(1, MAX_WIDTH);
            self.banks.push(Bank {
                first_stripe: self.stripes,
                width,
                words: vec![0; width * self.bits],
            });
        }
        if let Some(bank) = self.banks.last_mut() {
            bank.stripe(self.stripes)
                .zip(&mut self.newest)
                .for_each(|(word, new)| *word = take(new));
        }
        self.stripes += 1;
    }
}

impl Bank {
    fn stripe(&mut self, stripe: usize) -> impl Iterator<Item = &mut Word> {
        self.words[stripe - self.first_stripe..].iter_mut().step_by(self.width)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::receipts::index::page::{Entry, Slot};

    #[test]
    fn each_id_is_found_in_its_own_column_after_banks_grow_and_columns_are_reused() {
        const CAPACITY: usize = 16;
        let (mut filters, mut random) = (Filters::new(CAPACITY), fastrand::Rng::with_seed(1));
        let mut hashes = vec![IdHash([0; 12]); 3500];
        for column in (0..hashes.len()).chain((0..hashes.len()).step_by(7)) {
            random.fill(&mut hashes[column].0);
            let entry = Entry { hash: hashes[column], slot: Slot::Tombstone };
            filters.set(column, &segment::filter_of(&[entry], CAPACITY));
        }
        let mut hits = 0;
        for (column, &hash) in hashes.iter().enumerate() {
            assert!(filters.columns_with(hash).any(|found| found == column));
            hits += filters.columns_with(hash).count();
        }
        assert!(hits < hashes.len() * 2, "{hits}");
    }
}

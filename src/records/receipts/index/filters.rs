//! The Bloom filters of all segments, laid out so that asking them all is cheap.
//!
//! Each filter has a **column**: one bit of every word in a bank. One probe then reads that bit of
//! 32 filters from one word, so a thousand filters cost no more cache misses than 32 would. A large
//! store folds its full banks side by side into **wide** ones, where a cache line holds 512.

use super::segment;
use super::segment::FILTER_PROBES;
use crate::state::IdHash;

type Word = u32;
const COLUMNS: usize = Word::BITS as usize;
/// A cache line of 64 bytes holds this many words.
const BANKS_PER_LINE: usize = 16;

/// One cache line: the word for one filter bit, from each of 16 banks.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([Word; BANKS_PER_LINE]);

/// All filters, by column. Columns fill the wide banks first, and then the narrow ones.
pub(super) struct Filters {
    /// The bits in one filter, which is also the length of every bank.
    bits: usize,
    wide: Vec<Vec<Line>>,
    /// How many banks the wide ones hold.
    folded: usize,
    /// The banks after those. Filling a column here touches a sixteenth as much memory.
    narrow: Vec<Vec<Word>>,
}

impl Filters {
    pub fn new(capacity: usize) -> Self {
        Self { bits: segment::filter_bits(capacity), wide: vec![], folded: 0, narrow: vec![] }
    }

    /// Replaces whatever `column` held with `filter`.
    pub fn set(&mut self, column: usize, filter: &[u8]) {
        let (bank, column_bit) = (column / COLUMNS, 1 << (column % COLUMNS));
        while self.folded + self.narrow.len() <= bank {
            // Fold before adding a bank, so that the newest bank, which is being filled, is narrow.
            self.fold();
            self.narrow.push(vec![0; self.bits]);
        }
        match bank.checked_sub(self.folded) {
            Some(narrow) => fill(&mut self.narrow[narrow], |word| word, column_bit, filter),
            None => {
                let lines = &mut self.wide[bank / BANKS_PER_LINE];
                fill(lines, |line| &mut line.0[bank % BANKS_PER_LINE], column_bit, filter);
            }
        }
    }

    /// Moves the narrow banks into wide ones, unless that would leave over a fifth of their room
    /// unused.
    fn fold(&mut self) {
        let banks = self.folded + self.narrow.len();
        if 5 * banks < 4 * banks.next_multiple_of(BANKS_PER_LINE) {
            return;
        }
        for words in std::mem::take(&mut self.narrow) {
            if self.wide.len() == self.folded / BANKS_PER_LINE {
                self.wide.push(vec![Line::default(); self.bits]);
            }
            for (line, word) in self.wide[self.folded / BANKS_PER_LINE].iter_mut().zip(words) {
                line.0[self.folded % BANKS_PER_LINE] = word;
            }
            self.folded += 1;
        }
    }

    /// The columns whose filters may hold `hash`.
    pub fn columns_with(&self, hash: IdHash) -> impl Iterator<Item = usize> {
        let probes = segment::probes(hash, self.bits);
        let wide = self.wide.iter().enumerate().filter_map(move |(number, lines)| {
            // Among 512 filters, it takes nearly all of the probes to rule them out.
            let mut words = [Word::MAX; BANKS_PER_LINE];
            for at in probes {
                words.iter_mut().zip(&lines[at].0).for_each(|(word, set)| *word &= set);
            }
            (words != [0; BANKS_PER_LINE]).then(|| (number * BANKS_PER_LINE..).zip(words))
        });
        let narrow = self.narrow.iter().map(move |bank| {
            let all = |probes: &[usize]| probes.iter().fold(Word::MAX, |word, &at| word & bank[at]);
            // Half of the probes rule out a whole bank four times in five.
            let (early, late) = probes.split_at(FILTER_PROBES / 2);
            let word = all(early);
            if word == 0 { 0 } else { word & all(late) }
        });
        wide.flatten().chain((self.folded..).zip(narrow)).flat_map(|(bank, mut word)| {
            std::iter::from_fn(move || {
                let column = word.trailing_zeros() as usize;
                // Clear the lowest set bit. The subtraction fails, and ends the iterator, at zero.
                word &= word.checked_sub(1)?;
                Some(bank * COLUMNS + column)
            })
        })
    }
}

/// Copies each bit of `filter` to `column_bit` in the word of its row.
fn fill<R>(rows: &mut [R], word: impl Fn(&mut R) -> &mut Word, column_bit: Word, filter: &[u8]) {
    for (rows, &byte) in rows.as_chunks_mut::<8>().0.iter_mut().zip(filter) {
        for (word, set) in rows.iter_mut().map(&word).zip(&SPREAD[usize::from(byte)]) {
            *word = (*word & !column_bit) | (set & column_bit);
        }
    }
}

/// Each bit of a byte as a whole word, which lets the compiler vectorise [`fill`].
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

    #[test]
    fn banks_of_both_widths_answer_as_the_filters_themselves_do() {
        let (mut filters, mut random) = (Filters::new(4), fastrand::Rng::with_seed(1));
        let (mut plain, mut hits) = (Vec::<[u8; 12]>::new(), 0);
        for _ in 0..4_000 {
            let column =
                if random.u8(..3) == 0 { random.usize(..=plain.len()) } else { plain.len() };
            plain.resize(plain.len().max(column + 1), [0; 12]);
            random.fill(&mut plain[column]);
            filters.set(column, &plain[column]);

            let hash = IdHash(std::array::from_fn(|_| random.u8(..)));
            let probes = segment::probes(hash, 96);
            let holds =
                |filter: &[u8; 12]| probes.iter().all(|at| filter[at / 8] >> (at % 8) & 1 == 1);
            let expected: Vec<_> =
                (0..plain.len()).filter(|&column| holds(&plain[column])).collect();
            assert_eq!(filters.columns_with(hash).collect::<Vec<_>>(), expected);
            hits += expected.len();
        }
        assert!(filters.wide.len() >= 5 && hits > 10_000);
    }
}

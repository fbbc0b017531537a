//! The ranges of one table in which the journal has deleted redb's records.

use std::ops::Bound::{Excluded, Included, Unbounded};

use rpds::RedBlackTreeMapSync;

use crate::codec::StoredKey;
use crate::storage::table::{EVERY_KEY, End, Keys};

/// Ranges that do not overlap, by their first keys. Each has the key that it stops short of, and the
/// number of the latest record that cleared it. A clone is cheap.
#[derive(Clone, Default)]
pub(super) struct Cleared(RedBlackTreeMapSync<StoredKey, (StoredKey, u64)>);

/// A range's start and end, and the number of its record.
pub(super) type Range<'a> = (&'a [u8], &'a [u8], u64);

impl Cleared {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<'_>> {
        self.starting_in(EVERY_KEY)
    }

    /// The range that holds `key`.
    pub fn around(&self, key: &[u8]) -> Option<Range<'_>> {
        if self.is_empty() {
            return None;
        }
        let (start, (end, number)) =
            self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &end[..]).then_some((start, end, *number))
    }

    /// The parts of `keys` that no range covers, in order from one end. Some may be empty.
    pub fn gaps<'a>(&'a self, keys: Keys<'a>, from: End) -> impl Iterator<Item = Keys<'a>> {
        let (mut overlapping, mut left) = (self.overlapping(keys), Some(keys));
        std::iter::from_fn(move || {
            let (start, end) = left?;
            let Some((cleared, past, _)) = from.take(&mut overlapping) else { return left.take() };
            let (below, above) = ((start, Excluded(cleared)), (Included(past), end));
            let (gap, rest) = if from == End::First { (below, above) } else { (above, below) };
            left = Some(rest);
            Some(gap)
        })
    }

    /// Adds a range that is not empty, on behalf of the record with this number.
    pub fn add(&mut self, start: &[u8], end: &[u8], number: u64) {
        let before = self.clone();
        for (old_start, old_end, old_number) in before.overlapping((Included(start), Excluded(end)))
        {
            // The parts of older ranges that stick out keep their own record numbers. Merging them
            // into the new range would keep them past their checkpoint, and they would then hide
            // later writes that had reached redb.
            if old_start < start {
                self.insert((old_start, start, old_number));
            } else {
                self.0.remove_mut(old_start);
            }
            if old_end > end {
                self.insert((end, old_end, old_number));
            }
        }
        self.insert((start, end, number));
    }

    /// The ranges that the records after `number` have cleared.
    pub fn after(&self, number: u64) -> Self {
        let mut newer = Self::default();
        self.iter().filter(|range| range.2 > number).for_each(|range| newer.insert(range));
        newer
    }

    fn insert(&mut self, (start, end, number): Range<'_>) {
        self.0.insert_mut(start.into(), (end.into(), number));
    }

    fn overlapping<'a>(&'a self, keys: Keys<'a>) -> impl DoubleEndedIterator<Item = Range<'a>> {
        let (first, later) = match keys {
            (Unbounded, _) => (None, Some(keys)),
            (Included(start) | Excluded(start), end) => {
                let has_more = !matches!(end, Included(end) | Excluded(end) if end <= start);
                (self.around(start), has_more.then_some((Excluded(start), end)))
            }
        };
        let later = later.filter(|_| !self.is_empty()).map(|keys| self.starting_in(keys));
        first.into_iter().chain(later.into_iter().flatten())
    }

    fn starting_in<'a>(&'a self, keys: Keys<'a>) -> impl DoubleEndedIterator<Item = Range<'a>> {
        let ranges = self.0.range::<[u8], _>(keys);
        ranges.map(|(start, (end, number))| (&start[..], &end[..], *number))
    }
}

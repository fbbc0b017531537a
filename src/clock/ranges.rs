//! A set of times, kept as ranges.

use std::ops::RangeInclusive;

use super::timestamp::Timestamp;

/// Sorted, disjoint, inclusive ranges of milliseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Ranges(pub Vec<(i64, i64)>);

impl Ranges {
    pub fn contains(&self, time: Timestamp) -> bool {
        self.end_around(time).is_some()
    }

    /// The first time from `time` on that is not in the set.
    pub fn skip(&self, mut time: Timestamp) -> Timestamp {
        // Ranges that only adjoin are not merged, so the time after one may lie in the next.
        while let Some(next) = self.end_around(time).and_then(|end| end.checked_add(1)) {
            time = Timestamp::from_unix_millis(next);
        }
        time
    }

    /// Adds a range, and merges it with those that it overlaps. An empty range adds nothing.
    pub fn add(&mut self, range: RangeInclusive<i64>) {
        let (start, end) = range.into_inner();
        if start <= end {
            let touched = self.position(start)..self.0.partition_point(|range| range.0 <= end);
            let merged = self.0[touched.clone()]
                .iter()
                .fold((start, end), |a, b| (a.0.min(b.0), a.1.max(b.1)));
            self.0.splice(touched, [merged]);
        }
    }

    pub fn remove(&mut self, range: &RangeInclusive<Timestamp>) {
        if range.is_empty() {
            return;
        }
        let (from, to) = (range.start().unix_millis(), range.end().unix_millis());
        let remains = |&(start, end): &(i64, i64)| {
            // The comparisons come first, so neither `from - 1` nor `to + 1` can overflow.
            let before = (start < from).then(|| (start, end.min(from - 1)));
            before.into_iter().chain((to < end).then(|| (start.max(to + 1), end)))
        };
        self.0 = self.0.iter().flat_map(remains).collect();
    }

    pub fn to_vec(&self) -> Vec<RangeInclusive<Timestamp>> {
        let time = Timestamp::from_unix_millis;
        self.0.iter().map(|&(start, end)| time(start)..=time(end)).collect()
    }

    /// Whether each of `other`'s ranges lies within one of these.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|&(start, end)| {
            self.0.get(self.position(end)).is_some_and(|range| range.0 <= start)
        })
    }

    /// Whether the ranges are sorted and disjoint, which is checked for those that were stored.
    pub fn is_well_formed(&self) -> bool {
        self.0.iter().all(|(start, end)| start <= end) && self.0.is_sorted_by(|a, b| a.1 < b.0)
    }

    /// The index of the first range that does not end before `time`.
    pub(super) fn position(&self, time: i64) -> usize {
        self.0.partition_point(|&(_, end)| end < time)
    }

    /// The end of the range that contains `time`, if one does.
    fn end_around(&self, time: Timestamp) -> Option<i64> {
        let time = time.unix_millis();
        self.0.get(self.position(time)).filter(|range| range.0 <= time).map(|range| range.1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let (mut ranges, mut set, time) =
            (Ranges::default(), BTreeSet::new(), Timestamp::from_unix_millis);
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let start = random.i64(0..60);
            let end = start + random.i64(-1..8);
            if random.bool() {
                ranges.add(start..=end);
                set.extend(start..=end);
            } else {
                ranges.remove(&(time(start)..=time(end)));
                set.retain(|millis| !(start..=end).contains(millis));
            }
            assert!(
                ranges.is_well_formed()
                    && (0..70).all(|millis| ranges.contains(time(millis)) == set.contains(&millis))
            );
            assert_eq!(
                Some(ranges.skip(time(start))),
                (start..).find(|millis| !set.contains(millis)).map(time)
            );
        }
    }
}

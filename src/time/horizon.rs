//! The issue times of the dated keys that have been forgotten.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::timestamp::Timestamp;

/// With no room for another range, a key keeps its tombstone.
const MAX_RANGES: usize = 128;

/// Sorted, disjoint, inclusive ranges of milliseconds. They only ever grow.
///
/// One high-water mark would be simpler, but a month spent in 2099 would then expire the present.
#[derive(Debug, Clone, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct Horizon(pub Vec<(i64, i64)>);

/// What limits the horizon's growth at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reach {
    pub wall: Timestamp,
    pub longest_window: Duration,
}

impl Reach {
    fn is_old(self, millis: i64) -> bool {
        self.wall.since(Timestamp::from_unix_millis(millis)) >= self.longest_window
    }

    fn bridges(self, from: i64, to: i64) -> bool {
        let gap = Timestamp::from_unix_millis(to).since(Timestamp::from_unix_millis(from));
        gap <= self.longest_window && self.is_old(to)
    }
}

impl Horizon {
    pub fn covers(&self, issued: Timestamp) -> bool {
        let time = issued.unix_millis();
        self.0.get(self.position(time)).is_some_and(|&(start, _)| start <= time)
    }

    pub fn can_cover(&self, issued: Timestamp, reach: Reach) -> bool {
        self.covers(issued) || self.growth(issued.unix_millis(), reach).is_some()
    }

    /// Grows to cover `issued` if it may, and says whether it is covered.
    pub fn cover(&mut self, issued: Timestamp, reach: Reach) -> bool {
        if self.covers(issued) {
            return true;
        }
        let Some((replaced, range)) = self.growth(issued.unix_millis(), reach) else {
            return false;
        };
        self.0.splice(replaced, [range]);
        true
    }

    pub fn ranges(&self) -> Vec<RangeInclusive<Timestamp>> {
        let time = Timestamp::from_unix_millis;
        self.0.iter().map(|&(start, end)| time(start)..=time(end)).collect()
    }

    pub fn includes(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|&(start, end)| self.0.get(self.position(end)).is_some_and(|it| it.0 <= start))
    }

    pub fn is_well_formed(&self) -> bool {
        self.0.iter().all(|(start, end)| start <= end) && self.0.is_sorted_by(|a, b| a.1 < b.0)
    }

    /// The range that would cover `time`, and the neighbours that it would replace.
    fn growth(&self, time: i64, reach: Reach) -> Option<(std::ops::Range<usize>, (i64, i64))> {
        let at = self.position(time);
        let before = self.0[..at].last().filter(|&&(_, end)| reach.bridges(end, time));
        let after = self.0.get(at).filter(|&&(start, _)| reach.bridges(time, start));
        let replaced = at - usize::from(before.is_some())..at + usize::from(after.is_some());
        let fits = !replaced.is_empty() || self.0.len() < MAX_RANGES;
        let range = (before.map_or(time, |it| it.0), after.map_or(time, |it| it.1));
        (fits && reach.is_old(time)).then_some((replaced, range))
    }

    fn position(&self, time: i64) -> usize {
        self.0.partition_point(|&(_, end)| end < time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cover(horizon: &mut Horizon, issued: i64, wall: i64) -> bool {
        let wall = Timestamp::from_unix_millis(wall);
        let reach = Reach { wall, longest_window: Duration::from_millis(10) };
        horizon.cover(Timestamp::from_unix_millis(issued), reach)
    }

    #[test]
    fn bridges_a_gap_of_one_window_and_no_longer() {
        let mut horizon = Horizon::default();
        for issued in [100, 110, 121] {
            assert!(cover(&mut horizon, issued, 1000));
        }
        assert_eq!(horizon.0, [(100, 110), (121, 121)]);
        assert!(cover(&mut horizon, 115, 1000));
        assert_eq!(horizon.0, [(100, 121)]);
    }

    #[test]
    fn never_grows_over_the_window_or_the_future() {
        let mut horizon = Horizon(vec![(95, 200)]);
        assert!(!cover(&mut horizon, 91, 100));
        assert!(!cover(&mut horizon, 201, 100));
        assert!(cover(&mut horizon, 90, 100));
        assert_eq!(horizon.0, [(90, 90), (95, 200)]);
    }

    #[test]
    fn a_full_horizon_still_extends_its_ranges() {
        let mut horizon = Horizon((0..128).map(|n| (n * 100, n * 100)).collect());
        assert!(!cover(&mut horizon, 50, 1_000_000));
        assert!(cover(&mut horizon, 5, 1_000_000));
        assert_eq!((horizon.0.len(), horizon.0[0]), (128, (0, 5)));
    }
}

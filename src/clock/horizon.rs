//! How the horizon grows: the issue times of the dated keys that have been forgotten.
//!
//! The horizon is a set of ranges. One high-water mark would be simpler, but a store that was made
//! under a clock set to 2099 would then refuse every rightly dated key as expired.

use std::time::Duration;

use super::ranges::Ranges;
use super::timestamp::Timestamp;

/// With no room for another range, the two closest become one.
const MAX_RANGES: usize = 128;

/// What limits the horizon's growth at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HorizonLimit {
    /// The latest issue time that is surely stale.
    pub until: Option<Timestamp>,
    /// The widest gap between two forgotten times that the horizon closes by choice.
    pub longest_window: Duration,
}

impl HorizonLimit {
    /// Whether [`cover`](Self::cover) would succeed. It changes nothing.
    pub fn can_cover(self, horizon: &Ranges, issued: Timestamp) -> bool {
        // A full horizon takes a new range only by closing a gap that is wholly stale. There is
        // sure to be such a gap if its first range is stale too.
        horizon.contains(issued)
            || (self.is_old(issued.unix_millis())
                && (horizon.0.len() < MAX_RANGES || self.is_old(horizon.0[0].1)))
    }

    /// Grows the horizon over `issued` if it may, and says whether that is covered.
    pub fn cover(self, horizon: &mut Ranges, issued: Timestamp) -> bool {
        if horizon.contains(issued) || !self.can_cover(horizon, issued) {
            return horizon.contains(issued);
        }
        let (time, at) = (issued.unix_millis(), horizon.position(issued.unix_millis()));
        // Join the ranges on either side if they are near, so that steady traffic leaves one range.
        let start =
            horizon.0[..at].last().map(|range| range.1).filter(|&end| self.bridges(end, time));
        let end = horizon.0.get(at).map(|range| range.0).filter(|&start| self.bridges(time, start));
        horizon.add(start.unwrap_or(time)..=end.unwrap_or(time));

        if horizon.0.len() > MAX_RANGES {
            // Only a gap in the past may be closed: covering a later one would expire fresh work.
            let gaps = horizon.0.windows(2).map(|pair| (pair[0].1, pair[1].0));
            let narrowest =
                gaps.filter(|gap| self.is_old(gap.1)).min_by_key(|gap| gap.1.abs_diff(gap.0));
            narrowest.into_iter().for_each(|(start, end)| horizon.add(start..=end));
        }
        true
    }

    /// Whether an issue time is surely stale. None is while `until` is `None`.
    fn is_old(self, millis: i64) -> bool {
        Some(Timestamp::from_unix_millis(millis)) <= self.until
    }

    /// Whether the gap between two times is short and stale enough to be covered with them.
    fn bridges(self, from: i64, to: i64) -> bool {
        let gap = Timestamp::from_unix_millis(to).since(Timestamp::from_unix_millis(from));
        gap <= self.longest_window && self.is_old(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cover(horizon: &mut Ranges, issued: i64, until: i64) -> bool {
        let until = Some(Timestamp::from_unix_millis(until));
        let reach = HorizonLimit { until, longest_window: Duration::from_millis(10) };
        reach.cover(horizon, Timestamp::from_unix_millis(issued))
    }

    #[test]
    fn bridges_a_gap_of_one_window_and_no_longer() {
        let mut horizon = Ranges::default();
        for issued in [100, 110, 121] {
            assert!(cover(&mut horizon, issued, 1000));
        }
        assert_eq!(horizon.0, [(100, 110), (121, 121)]);
        assert!(cover(&mut horizon, 115, 1000));
        assert_eq!(horizon.0, [(100, 121)]);
    }

    #[test]
    fn never_grows_over_the_window_or_the_future() {
        let mut horizon = Ranges(vec![(95, 200)]);
        assert!(!cover(&mut horizon, 91, 90));
        assert!(!cover(&mut horizon, 201, 90));
        assert!(cover(&mut horizon, 90, 90));
        assert_eq!(horizon.0, [(90, 90), (95, 200)]);
    }

    #[test]
    fn a_full_horizon_closes_its_narrowest_gap_in_the_past() {
        let mut horizon = Ranges((0..128).map(|n| (n * 100, n * 100)).collect());
        assert!(!cover(&mut horizon, -50, -1));
        assert!(cover(&mut horizon, 170, 1_000_000));
        assert_eq!((horizon.0.len(), horizon.0[2]), (128, (170, 200)));
    }
}

//! A histogram of how long something took.

use std::time::Duration;

/// From a quick disk's sync to a worn card's worst.
const BOUNDS_IN_MICROSECONDS: [u64; 14] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

/// How long some events took.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    /// How many there were.
    pub count: u64,
    /// What they took together.
    pub total: Duration,
    /// What the slowest took.
    pub slowest: Duration,
    in_bucket: [u64; BOUNDS_IN_MICROSECONDS.len()],
}

impl Latency {
    /// Ascending bounds, each with the number of events that took no longer than it.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_IN_MICROSECONDS.into_iter().zip(self.in_bucket).scan(0, |within, (bound, count)| {
            *within += count;
            Some((Duration::from_micros(bound), *within))
        })
    }

    pub(crate) fn add(&mut self, took: Duration) {
        self.count += 1;
        self.total = self.total.saturating_add(took);
        self.slowest = self.slowest.max(took);
        let bucket = BOUNDS_IN_MICROSECONDS.partition_point(|&it| Duration::from_micros(it) < took);
        self.in_bucket.get_mut(bucket).into_iter().for_each(|count| *count += 1);
    }
}

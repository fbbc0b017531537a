//! How long to wait between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

const HOUR: Duration = Duration::from_secs(3600);

/// Waits that double up to a cap, each lengthened at random so that a fleet does not retry in
/// step. The default starts at 100 ms, with a cap of 30 seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// The first wait is `first` to twice that, and none is longer than `cap`. Neither counts
    /// for less than a millisecond or more than a day.
    #[must_use]
    pub fn new(first: Duration, cap: Duration) -> Self {
        let bounded = |wait: Duration| wait.clamp(Duration::from_millis(1), 24 * HOUR);
        Self { first: bounded(first), cap: bounded(cap) }
    }

    pub(crate) fn cap(self) -> Duration {
        self.cap
    }

    /// The wait after this many failures in a row, or what the other side `asked` for if that is
    /// longer. A request for more than an hour counts as an hour.
    pub(crate) fn wait(self, failures: u32, asked: Option<Duration>) -> Duration {
        // The jitter comes on top of the builder's cap, and can double it.
        let waits =
            ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.cap / 2);
        let mut waits = waits.with_jitter().without_max_times().build();
        // After 32 doublings even a millisecond is past any cap, so there is no need to count
        // further.
        let own = waits.nth(failures.clamp(1, 32) as usize - 1).unwrap_or(self.cap).min(self.cap);
        own.max(asked.unwrap_or_default().min(HOUR))
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(30))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_with_jitter_and_stay_under_the_cap() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        for (failures, seconds) in
            [(1, 1..=2), (2, 2..=4), (3, 4..=8), (4, 5..=10), (u32::MAX, 5..=10)]
        {
            let waits: Vec<_> = (0..50).map(|_| backoff.wait(failures, None)).collect();
            assert!(waits.iter().all(|wait| seconds.contains(&wait.as_secs())), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
        assert_eq!(backoff.wait(1, Some(Duration::from_secs(90))), Duration::from_secs(90));
        assert_eq!(backoff.wait(1, Some(Duration::MAX)), HOUR);
    }
}

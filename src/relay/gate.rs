//! Slows a class of lanes while all that are tried fail, since the receiver is then likely to be down.

use std::time::Duration;

use crate::model::Backoff;

/// A lane that has not failed yet may be the one that works, so this many are tried without a pause.
const FREE_FAILURES: u32 = 64;
/// Each further failure lengthens the pause by this.
const STEP: Duration = Duration::from_millis(5);
/// A failure that asks for a pause counts for this many, and ends the free ones.
const ASKING_WEIGHT: u32 = 10;
/// Lanes that have failed get one attempt in each pause for every so many of them, up to a limit.
const LANES_PER_SHARE: usize = 10;
const MAX_SHARES: usize = 8;

/// The default is open.
#[derive(Default, Clone, Copy)]
pub(super) struct Gate {
    failures: u32,
    /// Until then nothing passes, and after that one attempt at a time.
    closed_until: Option<Duration>,
}

impl Gate {
    /// When the next attempt may start, unless that rests on how those under way end.
    pub fn opens_at(self, under_way: usize) -> Option<Duration> {
        self.closed_until.map_or(Some(Duration::ZERO), |until| (under_way == 0).then_some(until))
    }

    /// Doubles the pause.
    pub fn back_off(&mut self, backoff: Backoff, asked: Option<Duration>, now: Duration) {
        self.close(now, |failures| backoff.wait(failures, asked));
    }

    /// Doubles the pause, but keeps it shorter while many lanes wait, since each may be the one that works.
    pub fn back_off_among(&mut self, lanes: usize, backoff: Backoff, now: Duration) {
        let shares = (lanes / LANES_PER_SHARE).clamp(1, MAX_SHARES) as u32;
        self.close(now, |failures| backoff.wait(failures, None) / shares);
    }

    fn close(&mut self, now: Duration, pause: impl FnOnce(u32) -> Duration) {
        let until = self.closed_until.unwrap_or_default();
        // Lanes that were carried side by side have met one failure, not several.
        self.failures = self.failures.saturating_add((now >= until).into());
        self.closed_until = Some(until.max(now + pause(self.failures)));
    }

    /// Lengthens the pause a little.
    pub fn slow_down(&mut self, backoff: Backoff, is_asked: bool, now: Duration) {
        self.failures = match is_asked {
            true => self.failures.max(FREE_FAILURES).saturating_add(ASKING_WEIGHT),
            false => self.failures.saturating_add(1),
        };
        let steps = self.failures.saturating_sub(FREE_FAILURES);
        self.closed_until = (steps > 0).then(|| now + (STEP * steps).min(backoff.cap()));
    }
}

//! Tells an outage from a bad message, and slows the relay during an outage.

use std::collections::HashSet;
use std::mem::take;
use std::time::Duration;

use twox_hash::XxHash3_64;

use crate::model::Backoff;

/// This many lanes may fail for the first time before any pause, since the next one may work.
const FREE_FAILURES: u32 = 64;
/// Each further failure lengthens the pause by this.
const STEP: Duration = Duration::from_millis(5);
/// A failure with a `retry_after` counts as this many, and uses up the free ones.
const RETRY_AFTER_WEIGHT: u32 = 10;
/// The longest pause between first attempts of the newest lanes.
const NEWEST_PAUSE: Duration = Duration::from_secs(1);
/// Failing lanes share one pause. It is divided by the number of whole groups of this many lanes,
/// up to `MAX_SHARES`.
const LANES_PER_SHARE: usize = 10;
const MAX_SHARES: usize = 8;

/// Slows a class of lanes while every attempt fails, since the receiver is then probably down. The
/// default value imposes no limit.
#[derive(Default, Clone, Copy)]
pub(super) struct Throttle {
    failures: u32,
    /// No attempt starts before this time, and after it only one runs at a time.
    closed_until: Option<Duration>,
}

impl Throttle {
    /// When the next attempt may start, or `None` if it must wait for one that is in flight.
    pub fn opens_at(self, in_flight: usize) -> Option<Duration> {
        self.closed_until.map_or(Some(Duration::ZERO), |until| (in_flight == 0).then_some(until))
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
        // A failure during the pause comes from an attempt that started before it. Attempts that
        // were in flight together count as one failure, so the pause doubles only once.
        self.failures = self.failures.saturating_add((now >= until).into());
        self.closed_until = Some(until.max(now + pause(self.failures)));
    }

    pub fn is_closed(self) -> bool {
        self.closed_until.is_some()
    }

    /// Lengthens the pause by a fixed step, but never past [`NEWEST_PAUSE`].
    pub fn space_out(&mut self, backoff: Backoff, is_asked: bool, now: Duration) {
        self.failures = if is_asked { u32::MAX } else { self.failures.saturating_add(1) };
        self.closed_until = Some(now + (STEP * self.failures).min(NEWEST_PAUSE).min(backoff.cap()));
    }

    /// Lengthens the pause by a fixed step, after a lane has failed for the first time.
    pub fn slow_down(&mut self, backoff: Backoff, is_asked: bool, now: Duration) {
        self.failures = match is_asked {
            true => self.failures.max(FREE_FAILURES).saturating_add(RETRY_AFTER_WEIGHT),
            false => self.failures.saturating_add(1),
        };
        let steps = self.failures.saturating_sub(FREE_FAILURES);
        self.closed_until = (steps > 0).then(|| now + (STEP * steps).min(backoff.cap()));
    }
}

/// The size of one generation of `DeliveryHistory::delivered`.
const REMEMBERED_LANES: usize = 4096;
/// An effect that may have been refused is parked after this many strikes. A receiver that fails
/// half of all requests at random gives about one effect in 100,000 that many.
const MAX_STRIKES: u32 = 8;

/// The recent deliveries of all lanes. If others get through while one lane keeps failing, the
/// fault lies with that lane's effect and not with the receiver.
#[derive(Default)]
pub(super) struct DeliveryHistory {
    counters: Counters,
    /// The hashes of the lanes that delivered recently, in two generations with the newer first.
    /// Dropping the older generation bounds memory.
    delivered: [HashSet<u64>; 2],
}

#[derive(Default, Clone, Copy)]
struct Counters {
    deliveries: u64,
    /// Deliveries of effects that had failed before. Each shows that the receiver fails good
    /// effects.
    recoveries: u64,
}

/// The ambiguous failures of the first effect of one lane.
#[derive(Default, Clone, Copy)]
pub(super) struct FailureHistory {
    at_last_failure: Option<Counters>,
    /// How many times in a row it may have been refused while other lanes delivered.
    strikes: u32,
}

impl FailureHistory {
    /// Whether there are enough strikes to conclude that the receiver refuses this effect.
    pub fn is_refused(self) -> bool {
        self.strikes >= MAX_STRIKES
    }
}

impl DeliveryHistory {
    /// Whether the lane delivered recently, and has not since kept failing while others delivered.
    pub fn trusts(&self, lane: &str) -> bool {
        let hash = XxHash3_64::oneshot(lane.as_bytes());
        self.delivered.iter().any(|lanes| lanes.contains(&hash))
    }

    pub fn note_delivery(&mut self, lane: &str, effect: FailureHistory) {
        self.counters.deliveries += 1;
        self.counters.recoveries += u64::from(effect.at_last_failure.is_some());
        if self.delivered[0].len() >= REMEMBERED_LANES {
            self.delivered[1] = take(&mut self.delivered[0]);
        }
        self.delivered[0].insert(XxHash3_64::oneshot(lane.as_bytes()));
    }

    pub fn note_failure(&mut self, lane: &str, effect: &mut FailureHistory, may_be_refusal: bool) {
        // Strikes must be consecutive. A failure that cannot be a refusal, such as a 502, starts
        // the count again.
        if !may_be_refusal {
            effect.strikes = 0;
        }
        // A first failure proves nothing, since there is no earlier one to compare the counters
        // with.
        let Some(earlier) = effect.at_last_failure.replace(self.counters) else { return };
        if self.counters.deliveries > earlier.deliveries {
            // Other lanes delivered between this effect's last two failures. That is a strike,
            // unless one of those had failed too, which shows that the receiver is flaky.
            let is_steady = self.counters.recoveries == earlier.recoveries;
            effect.strikes = if is_steady { effect.strikes + u32::from(may_be_refusal) } else { 0 };
            self.delivered
                .iter_mut()
                .for_each(|lanes| _ = lanes.remove(&XxHash3_64::oneshot(lane.as_bytes())));
        }
    }
}

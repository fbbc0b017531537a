//! Which lane is next, and which have to wait. It does no I/O and reads no clock, and its memory
//! is bounded however many lanes there are.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use crate::types::backoff::Backoff;

/// Lanes beyond this are left for a pass over the outbox to find.
pub(super) const MAX_READY: usize = 4096;
/// Failing lanes beyond this are left for a later pass, and each holds up all others for a moment,
/// so that a receiver which fails them all is not flooded.
const MAX_FAILING: usize = 1024;
const MOMENT: Duration = Duration::from_millis(10);

/// Times are since the relay started.
#[derive(Default)]
pub(super) struct Schedule {
    backoff: Backoff,
    ready: VecDeque<String>,
    /// The lanes that are ready, being carried or resting.
    known: HashSet<String>,
    carried: usize,
    resting: BTreeSet<(Duration, String)>,
    failures: HashMap<String, u32>,
    /// While the receiver is unreachable: its failures in a row, and when to try it again.
    outage: Option<(u32, Duration)>,
    /// When to look again for the failing lanes that were left.
    next_pass: Option<Duration>,
    /// A lane was turned away, so the outbox has more than is known here.
    pub has_overflowed: bool,
}

impl Schedule {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, has_overflowed: true, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.ready.len() < MAX_READY
    }

    /// Whether a pass over the outbox is to begin.
    pub fn takes_a_pass(&mut self, now: Duration) -> bool {
        std::mem::take(&mut self.has_overflowed)
            | self.next_pass.take_if(|due| *due <= now).is_some()
    }

    /// Notes that a lane may have something to deliver.
    pub fn offer(&mut self, lane: String) {
        if self.known.contains(&lane) {
            return;
        }
        if self.has_room() {
            self.known.insert(lane.clone());
            self.ready.push_back(lane);
        } else {
            self.has_overflowed = true;
        }
    }

    /// The next lane to carry. The caller reports how that ends with one of the methods below.
    pub fn take(&mut self, now: Duration) -> Option<String> {
        if self.outage.is_some_and(|(_, until)| now < until || self.carried > 0) {
            return None;
        }
        while self.resting.first().is_some_and(|(until, _)| *until <= now) {
            self.ready.extend(self.resting.pop_first().map(|(_, lane)| lane));
        }
        self.ready.pop_front().inspect(|_| self.carried += 1)
    }

    /// When a lane that cannot be taken now will be due, unless that rests on one being carried.
    pub fn next_due(&self) -> Option<Duration> {
        let rested =
            self.resting.first().map(|(until, _)| *until).into_iter().chain(self.next_pass).min();
        let first = if self.ready.is_empty() { rested } else { Some(Duration::ZERO) };
        match self.outage {
            Some(_) if self.carried > 0 => None,
            Some((_, until)) => first.map(|first| first.max(until)),
            None => first,
        }
    }

    /// The receiver has answered for this lane, so earlier failures no longer count.
    pub fn note_answer(&mut self, lane: &str) {
        self.outage = None;
        self.failures.remove(lane);
    }

    /// The lane has nothing more that can be delivered.
    pub fn finish(&mut self, lane: &str) {
        self.carried -= 1;
        self.known.remove(lane);
        self.failures.remove(lane);
    }

    /// The lane may have more, and goes behind the others.
    pub fn requeue(&mut self, lane: String) {
        self.finish(&lane);
        self.offer(lane);
    }

    pub fn rest_lane(&mut self, lane: String, asked: Option<Duration>, now: Duration) {
        if self.failures.len() >= MAX_FAILING && !self.failures.contains_key(&lane) {
            self.next_pass.get_or_insert(now + self.backoff.wait(u32::MAX, asked));
            let (_, until) = self.outage.get_or_insert_default();
            *until = (now + MOMENT).max(*until);
            return self.finish(&lane);
        }
        let failures = self.failures.entry(lane.clone()).or_default();
        *failures = failures.saturating_add(1);
        self.carried -= 1;
        self.resting.insert((now + self.backoff.wait(*failures, asked), lane));
    }

    pub fn rest_all(&mut self, lane: String, asked: Option<Duration>, now: Duration) {
        let (failures, until) = self.outage.unwrap_or_default();
        // Lanes that were carried side by side have met one failure, not several.
        let failures = failures.saturating_add((now >= until).into());
        self.outage = Some((failures, until.max(now + self.backoff.wait(failures, asked))));
        self.requeue(lane);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn schedule(lanes: usize) -> Schedule {
        let mut schedule = Schedule::new(Backoff::new(SECOND, 60 * SECOND));
        (0..lanes).for_each(|lane| schedule.offer(lane.to_string()));
        schedule
    }

    /// Fails every attempt for an hour, eight at a time, and counts them.
    fn attempts(
        mut schedule: Schedule,
        fail: fn(&mut Schedule, String, Option<Duration>, Duration),
    ) -> usize {
        let (mut now, mut attempts) = (Duration::ZERO, 0);
        while now < 3600 * SECOND {
            let lanes: Vec<_> = std::iter::from_fn(|| schedule.take(now)).take(8).collect();
            attempts += lanes.len();
            lanes.into_iter().for_each(|lane| fail(&mut schedule, lane, None, now));
            now = now.max(schedule.next_due().unwrap());
            assert!(schedule.known.len() <= MAX_READY + MAX_FAILING);
        }
        attempts
    }

    #[test]
    fn an_unreachable_receiver_gets_one_attempt_a_wait_however_many_lanes_there_are() {
        assert!((60..140).contains(&attempts(schedule(100_000), Schedule::rest_all)));
    }

    #[test]
    fn failing_lanes_back_off_each_by_itself() {
        assert!((600..1300).contains(&attempts(schedule(10), Schedule::rest_lane)));
    }

    #[test]
    fn a_crowd_of_failing_lanes_neither_starves_the_last_nor_is_forgotten() {
        let (mut schedule, mut now) = (schedule(2000), Duration::ZERO);
        assert!(schedule.takes_a_pass(now));
        loop {
            match schedule.take(now) {
                Some(lane) if lane == "1999" => break,
                Some(lane) => schedule.rest_lane(lane, None, now),
                None => now = schedule.next_due().unwrap(),
            }
        }
        assert_eq!(now, MOMENT * (1999 - MAX_FAILING as u32));
        assert!(!schedule.takes_a_pass(now) && schedule.takes_a_pass(60 * SECOND));
    }

    #[test]
    fn a_resting_lane_holds_up_no_other_and_waits_as_long_as_it_was_asked_to() {
        let mut schedule = schedule(2);
        let first = schedule.take(Duration::ZERO).unwrap();
        schedule.rest_lane(first.clone(), Some(90 * SECOND), Duration::ZERO);
        schedule.offer(first);
        let taken = [0, 89, 90].map(|seconds| schedule.take(seconds * SECOND));
        assert_eq!(taken, [Some("1".into()), None, Some("0".into())]);
    }
}

//! Tests the schedule in simulated time, against receivers that mix outages, poison messages,
//! slowness and wrong statuses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use Fault::*;
use fastrand::Rng;

use super::schedule::Schedule;
use super::sink::Failure;
use crate::model::Backoff;

const WORKERS: usize = 8;
const QUICK: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(30);
const MINUTE: Duration = Duration::from_secs(60);

/// How the receiver fails a request. A poison affects one lane for good, and an outage affects
/// every lane for a while.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Status502,
    Status403,
    AsksForPause(u64),
    Status409,
    Timeout,
    Status422,
    Unreachable,
}

const POISONS: [Fault; 6] =
    [Status502, Status403, AsksForPause(3600), Status409, Timeout, Status422];
const OUTAGES: [Fault; 5] = [Status502, Status403, AsksForPause(5), Timeout, Unreachable];

impl Fault {
    /// How long the request takes, and what the sink makes of it.
    fn answer(self) -> (Duration, Failure) {
        let failure = match self {
            Status502 | Timeout => Failure::ambiguous(""),
            Status403 => Failure::ambiguous_refusal(""),
            AsksForPause(seconds) => {
                Failure::ambiguous("").with_retry_after(Duration::from_secs(seconds))
            }
            Status409 => Failure::later(""),
            Status422 => Failure::refused(""),
            Unreachable => Failure::unreachable(""),
        };
        (if self == Timeout { TIMEOUT } else { QUICK }, failure)
    }
}

#[derive(Default)]
struct Lane {
    /// When each waiting effect was committed.
    effects: VecDeque<Duration>,
    poison: Option<Fault>,
    is_parked: bool,
    is_in_flight: bool,
}

enum Event {
    Commit(String),
    Answer(String, Option<Failure>),
}

/// Plays the dispatcher, the outbox and the receiver.
struct World {
    schedule: Schedule,
    random: Rng,
    now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    lanes: BTreeMap<String, Lane>,
    /// The last lane that the scan has read, if one is in progress.
    scan: Option<String>,
    in_flight: usize,
    outages: Vec<(Range<Duration>, Fault)>,
    /// The share of answers that are lost, and of those that are slow.
    flakiness: f64,
    requests: Vec<Duration>,
    /// For each effect that has arrived, when it was committed and how long it took.
    delays: Vec<(Duration, Duration)>,
}

impl World {
    fn new(seed: u64) -> Self {
        // The backoff's jitter draws from the thread's generator, so seed that too.
        fastrand::seed(seed);
        let (now, events, lanes, scan, in_flight, outages, flakiness, requests, delays) =
            Default::default();
        let (schedule, random) = (Schedule::new(Backoff::default(), WORKERS), Rng::with_seed(seed));
        Self {
            schedule,
            random,
            now,
            events,
            lanes,
            scan,
            in_flight,
            outages,
            flakiness,
            requests,
            delays,
        }
    }

    fn at(&mut self, time: Duration, event: Event) {
        // The random part of the key orders events that have the same time.
        self.events.insert((time, self.random.u64(..)), event);
    }

    fn add_poisoned(&mut self, count: usize, poisons: &[Fault], time: Duration) {
        for n in 0..count {
            let lane = Lane { poison: self.random.choice(poisons).copied(), ..Lane::default() };
            self.lanes.insert(format!("bad-{n}"), lane);
            self.at(time, Event::Commit(format!("bad-{n}")));
        }
    }

    fn add_healthy(&mut self, lanes: u32, effects: usize, times: Range<Duration>) {
        for _ in 0..effects {
            let time = times.start + (times.end - times.start).mul_f64(self.random.f64());
            let lane = format!("good-{}", self.random.u32(..lanes));
            self.at(time, Event::Commit(lane));
        }
    }

    fn run_until(&mut self, end: Duration) {
        while self.now < end {
            self.advance_scan();
            while self.in_flight < WORKERS {
                let Some(lane) = self.schedule.take(self.now) else { break };
                self.send(&lane);
            }
            let event = self.events.keys().next().map(|it| it.0);
            let due = self.schedule.next_due().filter(|_| self.in_flight < WORKERS);
            let next = event.into_iter().chain(due).chain(self.scan_due()).fold(end, Duration::min);
            self.now = self.now.max(next);
            while let Some(event) =
                self.events.first_entry().filter(|entry| entry.key().0 <= self.now)
            {
                let event = event.remove();
                self.take(event);
            }
        }
    }

    fn scan_due(&self) -> Option<Duration> {
        match self.scan {
            Some(_) => self.schedule.has_room_for_scan().then_some(Duration::ZERO),
            None => self.schedule.scan_due(),
        }
    }

    fn advance_scan(&mut self) {
        while self.scan_due().is_some_and(|due| due <= self.now) {
            if self.scan.is_none() {
                self.schedule.begin_scan(self.now);
            }
            let mut rest =
                self.lanes.range((Excluded(self.scan.take().unwrap_or_default()), Unbounded));
            if let Some((name, lane)) = rest.find(|(_, lane)| !lane.effects.is_empty()) {
                self.schedule.find(name, lane.is_parked);
                self.scan = Some(name.clone());
            }
        }
    }

    fn send(&mut self, name: &str) {
        let lane = self.lanes.get_mut(name).unwrap();
        if lane.effects.is_empty() || lane.is_parked {
            return self.schedule.finish(name);
        }
        assert!(
            !std::mem::replace(&mut lane.is_in_flight, true),
            "one effect at a time keeps a lane in order"
        );
        let outage = self.outages.iter().find(|(span, _)| span.contains(&self.now)).map(|it| it.1);
        let mishap = (self.random.f64() < self.flakiness)
            .then(|| [Status502, Status403, Status409][self.random.usize(..3)]);
        let (time, failure) = outage.or(lane.poison).or(mishap).map(Fault::answer).unzip();
        let usual = if self.random.f64() < self.flakiness { 400 * QUICK } else { QUICK };
        self.at(self.now + time.unwrap_or(usual), Event::Answer(name.into(), failure));
        self.in_flight += 1;
        self.requests.push(self.now);
    }

    fn take(&mut self, event: Event) {
        let (name, failure) = match event {
            Event::Answer(name, failure) => (name, failure),
            Event::Commit(name) => {
                self.lanes.entry(name.clone()).or_default().effects.push_back(self.now);
                return self.schedule.wake(&name);
            }
        };
        let lane = self.lanes.get_mut(&name).unwrap();
        (lane.is_in_flight, self.in_flight) = (false, self.in_flight - 1);
        if let Some(failure) = failure {
            lane.is_parked = self.schedule.fail(&name, &failure, self.now);
            return;
        }
        self.delays
            .extend(lane.effects.pop_front().map(|committed| (committed, self.now - committed)));
        self.schedule.note_delivery(&name);
        self.schedule.finish(&name);
        self.schedule.wake(&name);
    }

    fn worst_delay_since(&self, time: Duration) -> Duration {
        self.delays.iter().filter(|delay| delay.0 >= time).map(|delay| delay.1).max().unwrap()
    }
}

#[test]
fn every_deliverable_effect_arrives_unaided_and_only_refusals_are_parked() {
    for seed in 0..if std::env::var_os("FAULTS").is_some() { 3000 } else { 30 } {
        let mut world = World::new(seed);
        let mut random = world.random.fork();
        world.flakiness = random.choice([0.0, 0.02, 0.2]).unwrap();
        for _ in 0..random.u8(..4) {
            let start = MINUTE * random.u32(..20);
            let length = random.choice([MINUTE / 30, MINUTE, 10 * MINUTE]).unwrap();
            world.outages.push((start..start + length, random.choice(OUTAGES).unwrap()));
        }
        world.add_poisoned(
            random.choice([0, 1, 20, 200]).unwrap(),
            &POISONS,
            MINUTE * random.u32(..10),
        );
        world.add_healthy(
            random.choice([1, 5, 50, 100_000]).unwrap(),
            500,
            Duration::ZERO..20 * MINUTE,
        );
        world.run_until(180 * MINUTE);

        assert_eq!(world.delays.len(), 500, "seed {seed}");
        for (name, lane) in &world.lanes {
            let may_be_parked = matches!(lane.poison, Some(Status403 | Status422));
            assert!(!lane.is_parked || may_be_parked, "seed {seed}: {name}");
        }
    }
}

#[test]
fn a_healthy_lane_is_as_quick_beside_any_number_of_bad_ones() {
    for (poison, count) in
        POISONS.into_iter().flat_map(|poison| [1, 20, 1000, 30_000].map(|count| (poison, count)))
    {
        let mut world = World::new(1);
        world.add_healthy(1, 300, Duration::ZERO..2 * MINUTE);
        world.add_poisoned(count, &[poison], MINUTE / 2);
        world.run_until(3 * MINUTE);
        // Lanes that time out look like slow lanes until the first timeout, so measure only after
        // that.
        let delay = world.worst_delay_since(if poison == Timeout {
            MINUTE + 200 * QUICK
        } else {
            Duration::ZERO
        });
        assert!(
            world.delays.len() == 300 && delay <= 10 * QUICK,
            "{count} of {poison:?}: {delay:?}"
        );
    }
}

#[test]
fn a_new_lane_does_not_wait_behind_any_number_of_bad_ones() {
    let cases = POISONS.into_iter().flat_map(|poison| [1, 20, 1000, 30_000].map(|it| (poison, it)));
    for ((poison, count), arrival) in cases.flat_map(|it| [(it, 400 * QUICK), (it, 10 * MINUTE)]) {
        let mut world = World::new(1);
        world.add_poisoned(count, &[poison], Duration::ZERO);
        world.add_healthy(1, 1, arrival..arrival + QUICK);
        world.run_until(12 * MINUTE);
        // At first every worker may be waiting for an answer that never comes.
        let most = match (arrival < MINUTE, poison) {
            (true, Timeout) => TIMEOUT,
            (true, _) => 202 * QUICK,
            (false, _) => 2 * QUICK,
        };
        let delay = world.worst_delay_since(Duration::ZERO);
        assert!(delay <= most, "{count} of {poison:?}, and one after {arrival:?}: {delay:?}");
    }
}

#[test]
fn a_receiver_that_is_down_gets_a_trickle_and_everything_once_it_is_back() {
    for (outage, lanes) in
        OUTAGES.into_iter().flat_map(|outage| [1, 50, 5000].map(|lanes| (outage, lanes)))
    {
        let mut world = World::new(1);
        world.outages.push((MINUTE..60 * MINUTE, outage));
        world.add_healthy(lanes, 5000, Duration::ZERO..10 * MINUTE);
        world.run_until(63 * MINUTE);
        let per_minute =
            world.requests.iter().filter(|time| (30 * MINUTE..60 * MINUTE).contains(*time)).count()
                / 30;
        assert!(per_minute <= 60, "{outage:?}, {lanes} lanes: {per_minute} requests a minute");
        assert_eq!(world.delays.len(), 5000, "{outage:?}, {lanes} lanes");
    }
}

#[test]
fn a_refusal_is_parked_only_once_others_get_through() {
    let mut world = World::new(1);
    world.add_poisoned(1, &[Status403], Duration::ZERO);
    world.run_until(60 * MINUTE);
    assert!(!world.lanes["bad-0"].is_parked && world.requests.len() < 4 * 60);
    world.add_healthy(3, 200, 60 * MINUTE..70 * MINUTE);
    world.run_until(70 * MINUTE);
    assert!(world.lanes["bad-0"].is_parked);
}

//! Decides which lane is delivered next, and which must wait. It does no I/O and reads no clock,
//! and its memory is bounded however many lanes there are.
//!
//! Lanes are queued in classes, by their recent results, and the classes take turns. Each class has
//! a [`Throttle`] that its own failures tighten and any delivery resets. So bad lanes slow only
//! each other, while a receiver that is down slows them all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::health::{DeliveryHistory, FailureHistory, Throttle};
use super::sink::{Failure, FailureKind};
use crate::model::Backoff;

/// The most new lanes that a class queues. A scan of the outbox finds the others later.
pub(super) const MAX_READY: usize = 4096;
/// This many lanes that commits have last woken get their first attempt ahead of all that are older.
const MAX_NEWEST: usize = 16;
/// The memory for lanes that have failed. Those that do not fit are left for a later scan.
const MAX_FAILING_BYTES: usize = 4 << 20;
/// Roughly the memory that a lane takes, apart from its name.
const LANE_BYTES: usize = 192;
/// The next scan is delayed by this for each lane that the last one read and could not use. That
/// keeps scanning to a small share of the time when many lanes are parked.
const SCAN_PAUSE_PER_LANE: Duration = Duration::from_micros(100);
/// Lanes that have failed this often or more rank equally. Otherwise a lane that had failed
/// throughout a long outage would wait behind every lane that started to fail later.
const RANKED_FAILURES: u32 = 3;

/// What the schedule knows of a lane, which decides the queue that the lane waits in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    /// It delivered recently.
    Trusted,
    /// It is among the last that commits have added to. These are few, so they can be tried promptly
    /// whatever else fails, and no number of bad lanes comes before a new one.
    Newest,
    /// A commit has added to it.
    Woken,
    /// A scan of the outbox found it.
    Found,
    /// It failed ambiguously, but delivered recently, and no other lane has delivered between its
    /// failures. This looks like an outage.
    Stalled,
    /// It failed ambiguously, and is not trusted. Its effect may be at fault.
    Suspect,
    /// The sink said to try its effect later.
    Deferred,
}

impl Class {
    const ALL: [Self; 7] = [
        Self::Trusted,
        Self::Newest,
        Self::Woken,
        Self::Found,
        Self::Stalled,
        Self::Suspect,
        Self::Deferred,
    ];

    fn has_failed(self) -> bool {
        matches!(self, Self::Stalled | Self::Suspect | Self::Deferred)
    }
}

/// The lanes of one class that are ready to be delivered.
#[derive(Default)]
struct Queue {
    /// Ordered by number of failures and then by serial number, so the oldest of those that have
    /// failed least comes first.
    ready: BTreeSet<(u32, u64, Arc<str>)>,
    /// How many workers have lanes of this class.
    in_flight: usize,
    throttle: Throttle,
    /// Whether to take from the back. It flips at each failure, since bad lanes often come in a
    /// row.
    takes_newest: bool,
}

impl Queue {
    fn next(&self) -> Option<&(u32, u64, Arc<str>)> {
        if self.takes_newest { self.ready.last() } else { self.ready.first() }
    }

    fn pop(&mut self) -> Option<Arc<str>> {
        let next = if self.takes_newest { self.ready.pop_last() } else { self.ready.pop_first() };
        next.map(|(_, _, lane)| lane)
    }

    /// Slows the queue down after an ambiguous failure of a request that was made for its `class`.
    fn note_failure(&mut self, class: Class, backoff: Backoff, is_asked: bool, now: Duration) {
        match class {
            // Lanes that are known to fail back off exponentially.
            _ if class.has_failed() => self.throttle.back_off_among(self.ready.len(), backoff, now),
            Class::Newest => {
                self.throttle.space_out(backoff, is_asked, now);
                self.takes_newest = true;
            }
            // These slow down gently, since a healthy lane may be queued behind many bad ones.
            _ => {
                self.throttle.slow_down(backoff, is_asked, now);
                self.takes_newest ^= true;
            }
        }
    }
}

/// A lane that is ready, in flight or paused.
struct Lane {
    class: Class,
    failures: u32,
    failure_history: FailureHistory,
    paused_until: Option<Duration>,
    /// It is the first lane of a batch that is in flight, and stands for that batch's worker.
    is_leader: bool,
    /// The size of the largest batch that it may be in, since a larger one has failed as a whole.
    most_effects: Option<usize>,
}

/// The state of all lanes that the relay has in memory. Times are durations since the relay
/// started.
#[derive(Default)]
pub(crate) struct Schedule {
    backoff: Backoff,
    workers: usize,
    /// The lanes that are ready, in flight or paused.
    lanes: HashMap<Arc<str>, Lane>,
    queues: [Queue; Class::ALL.len()],
    /// The index of the class that was served last.
    turn: usize,
    serials: u64,
    /// The lanes that are backing off, by the time at which they are ready again.
    paused: BTreeSet<(Duration, Arc<str>)>,
    failing_bytes: usize,
    history: DeliveryHistory,
    /// Holds back every class while the receiver is unreachable.
    unreachable: Throttle,
    /// When to scan the outbox, if it may have lanes that are not in `lanes`.
    next_scan: Option<Duration>,
    scan_paused_until: Duration,
}

impl Schedule {
    pub fn new(backoff: Backoff, workers: usize) -> Self {
        // Start with a scan, to find the effects that were committed before the relay started.
        Self { backoff, workers, next_scan: Some(Duration::ZERO), ..Self::default() }
    }

    /// Says that the outbox may have lanes that are not known here.
    pub fn request_scan(&mut self) {
        self.next_scan = Some(Duration::ZERO);
    }

    /// When the next scan should begin. None begins until every lane from the last has been tried.
    pub fn scan_due(&self) -> Option<Duration> {
        let due = self.next_scan.filter(|_| self.queues[Class::Found as usize].ready.is_empty());
        due.map(|due| due.max(self.scan_paused_until))
    }

    pub fn begin_scan(&mut self, now: Duration) {
        (self.next_scan, self.scan_paused_until) = (None, now);
    }

    pub fn has_room_for_scan(&self) -> bool {
        self.has_room(Class::Found)
    }

    /// Queues a lane that the scan has found, unless it is parked or already known.
    pub fn find(&mut self, lane: &str, is_parked: bool) {
        if is_parked || self.lanes.contains_key(lane) {
            self.scan_paused_until += SCAN_PAUSE_PER_LANE;
        } else {
            self.offer(lane, Class::Found);
        }
    }

    /// Notes that a lane may have something to deliver.
    pub fn wake(&mut self, lane: &str) {
        if !self.lanes.contains_key(lane) {
            self.offer(lane, Class::Newest);
        }
    }

    /// Forgets a paused lane, because the effect that failed has been dropped or is being parked.
    pub fn end_pause(&mut self, lane: &str) {
        if let Some(until) = self.lanes.get(lane).and_then(|it| it.paused_until) {
            self.paused.remove(&(until, lane.into()));
            self.forget(lane);
        }
    }

    /// The next lane to deliver. The caller must give it back with [`finish`](Self::finish) or
    /// [`fail`](Self::fail).
    pub fn take(&mut self, now: Duration) -> Option<Arc<str>> {
        while self.paused.first().is_some_and(|(until, _)| *until <= now) {
            self.paused.pop_first().into_iter().for_each(|(_, lane)| self.enqueue(lane));
        }
        // Round robin, starting after the class that was served last.
        let turns = (1..=Class::ALL.len()).map(|step| (self.turn + step) % Class::ALL.len());
        self.turn = turns
            .into_iter()
            .find(|&turn| self.opens_at(Class::ALL[turn]).is_some_and(|at| at <= now))?;
        let queue = &mut self.queues[self.turn];
        // These do not wait for one another's answers, so each attempt starts the pause again.
        if Class::ALL[self.turn] == Class::Newest && queue.throttle.is_closed() {
            queue.throttle.space_out(self.backoff, false, now);
        }
        let name = queue.pop()?;
        self.lanes.get_mut(&name)?.is_leader = true;
        queue.in_flight += 1;
        Some(name)
    }

    /// Another lane for the batch that `leader` was taken for. Only lanes that have fared alike share
    /// a request, so that a bad one fails no healthy ones twice.
    pub fn take_beside(&mut self, leader: &str) -> Option<Arc<str>> {
        let leader = self.lanes.get(leader)?;
        let queue = &mut self.queues[leader.class as usize];
        let is_alike = self.lanes.get(&queue.next()?.2)?.most_effects == leader.most_effects;
        is_alike.then(|| queue.pop())?
    }

    pub fn most_effects(&self, lane: &str) -> Option<usize> {
        self.lanes.get(lane)?.most_effects
    }

    /// The earliest time at which [`take`](Self::take) may return a lane, or `None` if that depends
    /// on a lane in flight or there are no lanes.
    pub fn next_due(&self) -> Option<Duration> {
        let opening = Class::ALL.into_iter().filter_map(|class| self.opens_at(class));
        opening.chain(self.paused.first().map(|(until, _)| *until)).min()
    }

    /// The receiver has taken effects of this lane, so earlier failures no longer count.
    pub fn note_delivery(&mut self, name: &str) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        lane.failures = 0;
        self.history.note_delivery(name, std::mem::take(&mut lane.failure_history));
        // One delivery shows that the receiver is up, so every class returns to full speed.
        self.unreachable = Throttle::default();
        for queue in &mut self.queues {
            (queue.throttle, queue.takes_newest) = (Throttle::default(), false);
        }
    }

    /// Takes back a lane whose batch ended without a failure.
    pub fn finish(&mut self, name: &str) {
        self.forget(name);
    }

    /// Takes back the lanes of a request that has failed as a whole. None is known to be at fault, so
    /// each keeps its class, and is tried again in a batch of `most_effects`.
    pub fn split<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str>,
        most_effects: usize,
        failure: &Failure,
        now: Duration,
    ) {
        self.unreachable = Throttle::default();
        let until = now + self.backoff.wait(1, failure.retry_after);
        for (at, name) in names.enumerate() {
            let Some(lane) = self.forget(name) else { continue };
            if at == 0 {
                let (class, is_asked) = (lane.class, failure.retry_after.is_some());
                self.queues[class as usize].note_failure(class, self.backoff, is_asked, now);
            }
            self.pause(name, Lane { most_effects: Some(most_effects), ..lane }, until, now);
        }
    }

    /// Takes back a lane whose effect has failed, and returns whether to park the effect.
    pub fn fail(&mut self, name: &str, failure: &Failure, now: Duration) -> bool {
        let Some(mut lane) = self.forget(name) else { return false };
        let (queue, asked) = (&mut self.queues[lane.class as usize], failure.retry_after);
        if failure.kind == FailureKind::Unreachable {
            // The lane is not at fault, so it keeps its class and its count of failures, and waits
            // only for the throttle that all lanes share.
            self.unreachable.back_off(self.backoff, asked, now);
            self.pause(name, lane, now, now);
            return false;
        }
        // Any other kind of failure means that the receiver can be reached.
        self.unreachable = Throttle::default();
        lane.failures = lane.failures.saturating_add(1);
        lane.class = match failure.kind {
            FailureKind::Refused => return true,
            FailureKind::Ambiguous => {
                // `queue` and `lane.class` are still those that the lane came from.
                queue.note_failure(lane.class, self.backoff, asked.is_some(), now);
                self.history.note_failure(name, &mut lane.failure_history, failure.may_be_refusal);
                if self.history.trusts(name) { Class::Stalled } else { Class::Suspect }
            }
            FailureKind::Later | FailureKind::Unreachable => Class::Deferred,
        };
        if failure.may_be_refusal && lane.failure_history.is_refused() {
            return true;
        }
        let until = now + self.backoff.wait(lane.failures, asked);
        self.pause(name, lane, until, now);
        false
    }

    /// Keeps a lane out of its queue until `until`.
    fn pause(&mut self, name: &str, lane: Lane, until: Duration, now: Duration) {
        if lane.class.has_failed() {
            if self.failing_bytes >= MAX_FAILING_BYTES {
                // The lane is dropped from memory, and its effects stay in the outbox. A scan finds
                // it again as a new lane, so delay that scan by at least the longest backoff.
                self.next_scan.get_or_insert(until.max(now + self.backoff.cap()));
                return;
            }
            self.failing_bytes += LANE_BYTES + name.len();
        }
        let name = Arc::<str>::from(name);
        self.paused.insert((until, name.clone()));
        self.lanes.insert(name, Lane { paused_until: Some(until), ..lane });
    }

    fn forget(&mut self, name: &str) -> Option<Lane> {
        let mut lane = self.lanes.remove(name)?;
        self.queues[lane.class as usize].in_flight -=
            usize::from(std::mem::take(&mut lane.is_leader));
        self.failing_bytes -= if lane.class.has_failed() { LANE_BYTES + name.len() } else { 0 };
        Some(lane)
    }

    fn has_room(&self, class: Class) -> bool {
        self.queues[class as usize].ready.len() < MAX_READY
    }

    /// Queues a lane that is not in memory: as trusted if it can be, and else in class `otherwise`.
    fn offer(&mut self, name: &str, otherwise: Class) {
        let is_trusted = self.history.trusts(name) && self.has_room(Class::Trusted);
        let class = if is_trusted { Class::Trusted } else { otherwise };
        if !self.has_room(class) {
            return self.request_scan();
        }
        let name = Arc::<str>::from(name);
        let lane = Lane {
            class,
            failures: 0,
            failure_history: FailureHistory::default(),
            paused_until: None,
            is_leader: false,
            most_effects: None,
        };
        self.lanes.insert(name.clone(), lane);
        self.enqueue(name);
    }

    fn enqueue(&mut self, name: Arc<str>) {
        let Some(lane) = self.lanes.get_mut(&name) else { return };
        (lane.paused_until, self.serials) = (None, self.serials + 1);
        self.queues[lane.class as usize].ready.insert((
            lane.failures.min(RANKED_FAILURES),
            self.serials,
            name,
        ));
        let newest = &mut self.queues[Class::Newest as usize].ready;
        if newest.len() > MAX_NEWEST
            && let Some((_, _, oldest)) = newest.pop_first()
        {
            self.demote(oldest);
        }
    }

    /// Moves a lane from among the newest to the other woken ones, or leaves it to a scan.
    fn demote(&mut self, name: Arc<str>) {
        if self.has_room(Class::Woken) {
            self.lanes.get_mut(&name).into_iter().for_each(|lane| lane.class = Class::Woken);
            self.enqueue(name);
        } else {
            self.forget(&name);
            self.request_scan();
        }
    }

    /// When a lane of this class may start, or `None` if it has none or must wait for one in
    /// flight.
    fn opens_at(&self, class: Class) -> Option<Duration> {
        let in_flight = |counts: fn(Class) -> bool| -> usize {
            let classes = Class::ALL.into_iter().filter(|&class| counts(class));
            classes.map(|class| self.queues[class as usize].in_flight).sum()
        };
        // A bad lane may hold its worker until the sink times out. So while any lane is failing,
        // the failing lanes get at most half of the workers. One worker is kept for trusted lanes,
        // and another for the newest.
        let has_worker = match class {
            Class::Trusted => true,
            _ if self.failing_bytes == 0 => true,
            _ if class.has_failed() && in_flight(Class::has_failed) >= self.workers.div_ceil(2) => {
                false
            }
            _ if in_flight(|class| class != Class::Trusted) >= (self.workers - 1).max(1) => false,
            Class::Newest => true,
            _ => {
                in_flight(|class| !matches!(class, Class::Trusted | Class::Newest))
                    < self.workers.saturating_sub(2).max(1)
            }
        };
        let queue = &self.queues[class as usize];
        let own = queue
            .throttle
            .opens_at(if class == Class::Newest { 0 } else { queue.in_flight })
            .filter(|_| has_worker && !queue.ready.is_empty());
        Some(own?.max(self.unreachable.opens_at(in_flight(|_| true))?))
    }
}

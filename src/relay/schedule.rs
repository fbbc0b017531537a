//! Which lane is next, and which have to wait. It does no I/O and reads no clock, and its memory
//! is bounded however many lanes there are.
//!
//! Lanes wait in classes, by what is known of them. The classes take turns, and each has a [`Gate`] that its own
//! failures close and any delivery opens. So bad lanes slow only each other, and a receiver that is down slows all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::evidence::{Case, Evidence};
use super::gate::Gate;
use super::sink::{Failure, FailureKind};
use crate::model::Backoff;

/// A class leaves lanes beyond this for a pass over the outbox to find.
pub(super) const MAX_READY: usize = 4096;
/// Failing lanes beyond this are left for a later pass.
const MAX_FAILING_BYTES: usize = 4 << 20;
/// About what a lane takes beside its name.
const LANE_BYTES: usize = 192;
/// A pass is followed by a rest of this for each lane that it read in vain, so that it takes a small share of the time.
const REST_PER_LANE: Duration = Duration::from_micros(100);
/// Lanes that have failed this often or more take equal turns, or one that sat out a long outage would wait for all later ones.
const RANKED_FAILURES: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    /// It has delivered lately.
    Trusted,
    /// A commit has added to it.
    Woken,
    /// A pass has found it.
    Found,
    /// It has failed, but was trusted, and no other has done better since.
    Stalled,
    /// It has failed otherwise.
    Suspect,
    /// The receiver has put off its effect.
    PutOff,
}

impl Class {
    const ALL: [Self; 6] =
        [Self::Trusted, Self::Woken, Self::Found, Self::Stalled, Self::Suspect, Self::PutOff];

    fn has_failed(self) -> bool {
        matches!(self, Self::Stalled | Self::Suspect | Self::PutOff)
    }
}

#[derive(Default)]
struct Queue {
    /// Those that have failed least come first, and then the oldest.
    ready: BTreeSet<(u32, u64, Arc<str>)>,
    carried: usize,
    gate: Gate,
    /// After a failure the other end is tried, since bad lanes often come in a row.
    takes_newest: bool,
}

struct Lane {
    class: Class,
    failures: u32,
    case: Case,
    rests_until: Option<Duration>,
}

/// Times are since the relay started.
#[derive(Default)]
pub(crate) struct Schedule {
    backoff: Backoff,
    carriers: usize,
    /// The lanes that are ready, being carried or resting.
    lanes: HashMap<Arc<str>, Lane>,
    queues: [Queue; Class::ALL.len()],
    turn: usize,
    serials: u64,
    resting: BTreeSet<(Duration, Arc<str>)>,
    failing_bytes: usize,
    evidence: Evidence,
    /// Closed while the receiver is unreachable.
    reach: Gate,
    /// The outbox has more than is known here, which is to be looked for then.
    next_pass: Option<Duration>,
    pass_rests_until: Duration,
}

impl Schedule {
    pub fn new(backoff: Backoff, carriers: usize) -> Self {
        Self { backoff, carriers, next_pass: Some(Duration::ZERO), ..Self::default() }
    }

    /// Says that the outbox may have lanes that are not known here.
    pub fn ask_for_pass(&mut self) {
        self.next_pass = Some(Duration::ZERO);
    }

    /// When the next pass over the outbox is to begin, once all that the last one found have been tried.
    pub fn pass_due(&self) -> Option<Duration> {
        let due = self.next_pass.filter(|_| self.queues[Class::Found as usize].ready.is_empty());
        due.map(|due| due.max(self.pass_rests_until))
    }

    pub fn begin_pass(&mut self, now: Duration) {
        (self.next_pass, self.pass_rests_until) = (None, now);
    }

    pub fn has_room_for_pass(&self) -> bool {
        self.has_room(Class::Found)
    }

    /// Takes a lane that the pass has come to.
    pub fn find(&mut self, lane: &str, is_parked: bool) {
        if is_parked || self.lanes.contains_key(lane) {
            self.pass_rests_until += REST_PER_LANE;
        } else {
            self.offer(lane, Class::Found);
        }
    }

    /// Notes that a lane may have something to deliver.
    pub fn wake(&mut self, lane: &str) {
        if !self.lanes.contains_key(lane) {
            self.offer(lane, Class::Woken);
        }
    }

    /// Ends a lane's rest, since the effect that failed is gone.
    pub fn end_rest(&mut self, lane: &str) {
        if let Some(until) = self.lanes.get(lane).and_then(|it| it.rests_until) {
            self.resting.remove(&(until, lane.into()));
            self.forget(lane);
        }
    }

    /// The next lane to carry. The caller then calls [`finish`](Self::finish) or [`fail`](Self::fail).
    pub fn take(&mut self, now: Duration) -> Option<Arc<str>> {
        while self.resting.first().is_some_and(|(until, _)| *until <= now) {
            self.resting.pop_first().into_iter().for_each(|(_, lane)| self.enqueue(lane));
        }
        let turns = (1..=Class::ALL.len()).map(|step| (self.turn + step) % Class::ALL.len());
        self.turn = turns
            .into_iter()
            .find(|&turn| self.opens_at(Class::ALL[turn]).is_some_and(|at| at <= now))?;
        let queue = &mut self.queues[self.turn];
        let next =
            if queue.takes_newest { queue.ready.pop_last() } else { queue.ready.pop_first() };
        queue.carried += 1;
        next.map(|(_, _, lane)| lane)
    }

    /// When a lane that cannot be taken now may be due, unless that rests on one being carried.
    pub fn next_due(&self) -> Option<Duration> {
        let opening = Class::ALL.into_iter().filter_map(|class| self.opens_at(class));
        opening.chain(self.resting.first().map(|(until, _)| *until)).min()
    }

    /// The receiver has taken effects of this lane, so earlier failures no longer count.
    pub fn note_delivery(&mut self, name: &str) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        lane.failures = 0;
        self.evidence.note_delivery(name, std::mem::take(&mut lane.case));
        self.reach = Gate::default();
        for queue in &mut self.queues {
            (queue.gate, queue.takes_newest) = (Gate::default(), false);
        }
    }

    /// Takes back a lane that was carried without a failure.
    pub fn finish(&mut self, name: &str) {
        if let Some(lane) = self.forget(name) {
            self.queues[lane.class as usize].carried -= 1;
        }
    }

    /// Takes back a lane whose effect has failed, and says whether that is to be parked.
    pub fn fail(&mut self, name: &str, failure: &Failure, now: Duration) -> bool {
        let Some(mut lane) = self.forget(name) else { return false };
        let (queue, asked) = (&mut self.queues[lane.class as usize], failure.retry_after);
        queue.carried -= 1;
        if failure.kind == FailureKind::Unreachable {
            self.reach.back_off(self.backoff, asked, now);
            self.rest(name, lane, now, now);
            return false;
        }
        self.reach = Gate::default();
        lane.failures = lane.failures.saturating_add(1);
        lane.class = match failure.kind {
            FailureKind::Refused => return true,
            FailureKind::Ambiguous => {
                if lane.class.has_failed() {
                    queue.gate.back_off_among(queue.ready.len(), self.backoff, now);
                } else {
                    queue.gate.slow_down(self.backoff, asked.is_some(), now);
                    queue.takes_newest ^= true;
                }
                self.evidence.note_failure(name, &mut lane.case, failure.may_be_refusal);
                if self.evidence.trusts(name) { Class::Stalled } else { Class::Suspect }
            }
            FailureKind::Later | FailureKind::Unreachable => Class::PutOff,
        };
        if failure.may_be_refusal && lane.case.is_proven() {
            return true;
        }
        let until = now + self.backoff.wait(lane.failures, asked);
        self.rest(name, lane, until, now);
        false
    }

    fn rest(&mut self, name: &str, lane: Lane, until: Duration, now: Duration) {
        if lane.class.has_failed() {
            if self.failing_bytes >= MAX_FAILING_BYTES {
                self.next_pass.get_or_insert(until.max(now + self.backoff.cap()));
                return;
            }
            self.failing_bytes += LANE_BYTES + name.len();
        }
        let name = Arc::<str>::from(name);
        self.resting.insert((until, name.clone()));
        self.lanes.insert(name, Lane { rests_until: Some(until), ..lane });
    }

    fn forget(&mut self, name: &str) -> Option<Lane> {
        let lane = self.lanes.remove(name)?;
        self.failing_bytes -= if lane.class.has_failed() { LANE_BYTES + name.len() } else { 0 };
        Some(lane)
    }

    fn has_room(&self, class: Class) -> bool {
        self.queues[class as usize].ready.len() < MAX_READY
    }

    fn offer(&mut self, name: &str, otherwise: Class) {
        let is_trusted = self.evidence.trusts(name) && self.has_room(Class::Trusted);
        let class = if is_trusted { Class::Trusted } else { otherwise };
        if !self.has_room(class) {
            return self.ask_for_pass();
        }
        let name = Arc::<str>::from(name);
        let lane = Lane { class, failures: 0, case: Case::default(), rests_until: None };
        self.lanes.insert(name.clone(), lane);
        self.enqueue(name);
    }

    fn enqueue(&mut self, name: Arc<str>) {
        let Some(lane) = self.lanes.get_mut(&name) else { return };
        (lane.rests_until, self.serials) = (None, self.serials + 1);
        self.queues[lane.class as usize].ready.insert((
            lane.failures.min(RANKED_FAILURES),
            self.serials,
            name,
        ));
    }

    fn opens_at(&self, class: Class) -> Option<Duration> {
        let carried = |counts: fn(Class) -> bool| -> usize {
            let classes = Class::ALL.into_iter().filter(|&it| counts(it));
            classes.map(|it| self.queues[it as usize].carried).sum()
        };
        // A bad lane may hold its carrier until the sink gives up, so some are kept for better ones.
        let has_carrier = match class {
            Class::Trusted => true,
            _ if self.failing_bytes == 0 => true,
            _ if class.has_failed() && carried(Class::has_failed) >= self.carriers.div_ceil(2) => {
                false
            }
            _ => carried(|it| it != Class::Trusted) < (self.carriers - 1).max(1),
        };
        let queue = &self.queues[class as usize];
        let own =
            queue.gate.opens_at(queue.carried).filter(|_| has_carrier && !queue.ready.is_empty());
        Some(own?.max(self.reach.opens_at(carried(|_| true))?))
    }
}

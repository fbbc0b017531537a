//! The relay's own thread: it reads lanes, hands them to carriers, and confirms what arrives.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::carrier::{Carrier, Stretch};
use super::inbox::{Inbox, Report};
use super::schedule::Schedule;
use super::sink::{Failure, FailureKind};
use crate::kind::repairing::unless_damaged;
use crate::outbox::effect::{Effect, Order};
use crate::outbox::lanes::LaneCursor;
use crate::store::handle::Store;
use crate::store::internal::OutboxFeed;
use crate::types::backoff::Backoff;
use crate::types::error::{Error, Result, Retry, catch_panic};

/// The most that a carrier is given at once.
const STRETCH_EFFECTS: usize = 64;
const STRETCH_BYTES: usize = 256 << 10;
/// Deliveries are confirmed together, once there are this many or the first has waited this long.
/// A crash before that only has them delivered again.
const CONFIRM_EFFECTS: usize = 4096;
const CONFIRM_AFTER: Duration = Duration::from_millis(50);

/// The wait between calls to a store that is recovering.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) type OnFailure = Arc<dyn Fn(&Effect, &Failure) + Send + Sync>;

pub(super) struct Dispatcher {
    store: Store,
    feed: OutboxFeed,
    pub inbox: Arc<Inbox>,
    on_failure: Option<OnFailure>,
    schedule: Schedule,
    started: Instant,
    /// Where a pass over all lanes goes on, if one is under way.
    pass: Option<LaneCursor>,
    unconfirmed: Vec<Effect>,
    confirm_by: Option<Duration>,
    /// The last unconfirmed effect of each lane, after which it goes on.
    reached: HashMap<String, Order>,
    recoveries: u64,
}

impl Dispatcher {
    pub fn new(store: Store, backoff: Backoff, on_failure: Option<OnFailure>) -> Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let woken = inbox.clone();
        let feed = OutboxFeed::new(&store, move |lanes| woken.wake(lanes))?;
        let (schedule, started) = (Schedule::new(backoff), Instant::now());
        let (pass, unconfirmed, confirm_by, reached) = Default::default();
        Ok(Self {
            store,
            feed,
            inbox,
            on_failure,
            schedule,
            started,
            pass,
            unconfirmed,
            confirm_by,
            reached,
            recoveries: 0,
        })
    }

    /// Runs until it is stopped and its carriers are back, or the store fails.
    pub fn run(mut self, carriers: &[Carrier]) -> Result<()> {
        let mut idle: Vec<_> = (0..carriers.len()).collect();
        loop {
            self.patiently(|| self.feed.check_running())?;
            let recoveries = self.feed.recoveries();
            self.schedule.has_overflowed |=
                std::mem::replace(&mut self.recoveries, recoveries) != recoveries;
            let is_stopping = self.inbox.is_stopping();
            if is_stopping && idle.len() == carriers.len() {
                return self.confirm();
            }
            while let Some(&carrier) = idle.last().filter(|_| !is_stopping) {
                let Some(stretch) = self.next_stretch(carrier)? else { break };
                carriers[carrier](stretch);
                idle.pop();
            }
            if self.unconfirmed.len() >= CONFIRM_EFFECTS
                || self.confirm_by.is_some_and(|due| due <= self.started.elapsed())
            {
                self.confirm()?;
            }

            let lane_due = self.schedule.next_due().filter(|_| !idle.is_empty() && !is_stopping);
            let due = lane_due.into_iter().chain(self.confirm_by).min().unwrap_or(Duration::MAX);
            let mail = self.inbox.collect(due.saturating_sub(self.started.elapsed()));
            self.schedule.has_overflowed |= mail.has_overflowed;
            mail.lanes.into_iter().for_each(|lane| self.schedule.offer(lane));
            for report in mail.reports {
                idle.push(report.carrier);
                self.take_in(report)?;
            }
        }
    }

    fn next_stretch(&mut self, carrier: usize) -> Result<Option<Stretch>> {
        while !self.inbox.is_stopping() {
            self.look_for_lanes()?;
            let Some(lane) = self.schedule.take(self.started.elapsed()) else { break };
            // At once, so that lanes which come back for more cannot starve the pass.
            self.look_for_lanes()?;
            let effects = self.past_damage(|| self.read(&lane))?;
            if effects.is_empty() {
                self.schedule.finish(&lane);
                continue;
            }
            let report = Some(Report { carrier, lane, delivered: Vec::new(), failed: None });
            return Ok(Some(Stretch {
                inbox: self.inbox.clone(),
                effects: effects.into_iter(),
                report,
            }));
        }
        Ok(None)
    }

    /// Goes on with the pass over all lanes while the schedule has room for them.
    fn look_for_lanes(&mut self) -> Result<()> {
        while self.schedule.has_room() {
            if self.pass.is_none() && self.schedule.takes_a_pass(self.started.elapsed()) {
                self.pass = Some(LaneCursor::default());
            }
            let Some(mut from) = self.pass.take() else { break };
            if let Some(lane) = self.past_damage(|| self.feed.next_lane(&mut from))? {
                self.schedule.offer(lane);
                self.pass = Some(from);
            }
        }
        Ok(())
    }

    /// The lane's next effects, up to a parked one.
    fn read(&self, lane: &str) -> Result<Vec<Effect>> {
        let (mut effects, mut bytes) = (Vec::new(), 0);
        self.feed.read_lane(lane, self.reached.get(lane).copied(), |effect| {
            if effect.parked.is_some() {
                return false;
            }
            bytes += effect.body.len();
            effects.push(effect);
            effects.len() < STRETCH_EFFECTS && bytes < STRETCH_BYTES
        })?;
        Ok(effects)
    }

    fn take_in(&mut self, Report { lane, delivered, failed, .. }: Report) -> Result<()> {
        let now = self.started.elapsed();
        if let Some(last) = delivered.last() {
            self.schedule.note_answer(&lane);
            self.reached.insert(lane.clone(), last.order);
            self.confirm_by.get_or_insert(now + CONFIRM_AFTER);
            self.unconfirmed
                .extend(delivered.into_iter().map(|it| Effect { body: Vec::new(), ..it }));
        }
        let Some((effect, failure)) = failed else {
            self.schedule.requeue(lane);
            return Ok(());
        };
        match failure.kind {
            FailureKind::Unreachable => self.schedule.rest_all(lane, failure.retry_after, now),
            FailureKind::Later => self.schedule.rest_lane(lane, failure.retry_after, now),
            FailureKind::Refused => {
                // First, so that a parked effect is always the first of its lane.
                self.confirm()?;
                self.patiently(|| self.store.park_effect(&effect, &failure.reason))?;
                self.schedule.note_answer(&lane);
                self.schedule.finish(&lane);
            }
        }
        let _contained = catch_panic(|| {
            self.on_failure.iter().for_each(|tell| tell(&effect, &failure));
            Ok(())
        });
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        self.confirm_by = None;
        self.reached.clear();
        if self.unconfirmed.is_empty() {
            return Ok(());
        }
        let delivered = take(&mut self.unconfirmed);
        self.patiently(|| self.store.confirm_effects(&delivered))
    }

    /// Repeats a call while the store recovers or has no room, until the relay is stopped.
    fn patiently<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let (recoveries, failure) = match (self.feed.recoveries(), call()) {
                (recoveries, Err(error)) => (recoveries, error),
                (_, done) => return done,
            };
            if matches!(failure, Error::Damaged(_)) {
                self.feed.note_damage();
            }
            self.store.recover_if_due()?;
            let will_pass = failure.retry() == Retry::Later
                || matches!(self.feed.check_running(), Err(Error::Recovering(_)));
            match self.feed.recoveries() > recoveries {
                true if !will_pass => {}
                _ if will_pass && !self.inbox.is_stopping() => std::thread::sleep(PATIENCE),
                _ => return Err(failure),
            }
        }
    }

    /// What cannot be repaired yet is left for the pass that follows the repair.
    fn past_damage<T: Default>(&self, read: impl FnMut() -> Result<T>) -> Result<T> {
        Ok(unless_damaged(self.patiently(read))?.unwrap_or_default())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.inbox.stop();
    }
}

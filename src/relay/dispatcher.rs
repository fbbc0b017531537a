//! The relay's own thread: it reads lanes, hands them to carriers, and confirms what arrives.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::carrier::{Carrier, Stretch};
use super::inbox::{Inbox, Report};
use super::schedule::Schedule;
use super::sink::{Failure, FailureKind};
use crate::error::{Error, Result, Retry, catch_panic};
use crate::model::Backoff;
use crate::raw::outbox::OutboxFeed;
use crate::raw::store::Store;
use crate::records::outbox::effect::{Effect, Order};
use crate::records::outbox::lanes::LaneCursor;
use crate::records::repair::unless_damaged;

/// The most that a carrier is given at once.
const STRETCH_EFFECTS: usize = 64;
const STRETCH_BYTES: usize = 256 << 10;
/// Deliveries are confirmed together, once there are this many or the first has waited this long.
/// A crash before that only has them delivered again.
const CONFIRM_EFFECTS: usize = 4096;
const CONFIRM_AFTER: Duration = Duration::from_millis(50);

/// The wait between calls to a store that is recovering.
const PATIENCE: Duration = Duration::from_millis(20);

/// A pass reads this many lanes between two looks at the inbox.
const PASS_LANES: usize = 256;
/// The wait before attempts are saved doubles between these while any effect keeps failing.
const SAVE_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(900)];

type OnFailure = Arc<dyn Fn(&Effect, &Failure) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    pub concurrency: usize,
    pub backoff: Backoff,
    pub on_failure: Option<OnFailure>,
    pub max_attempts: Option<u32>,
    pub max_age: Option<Duration>,
}

pub(super) struct Dispatcher {
    store: Store,
    feed: OutboxFeed,
    pub inbox: Arc<Inbox>,
    settings: Settings,
    schedule: Schedule,
    started: Instant,
    /// Where a pass over all lanes goes on, if one is under way.
    pass: Option<LaneCursor>,
    unconfirmed: Vec<Effect>,
    confirm_by: Option<Duration>,
    /// The last unconfirmed effect of each lane, after which it goes on.
    reached: HashMap<String, Order>,
    recoveries: u64,
    save_by: Option<Duration>,
    save_after: Duration,
}

impl Dispatcher {
    pub fn new(store: Store, settings: Settings) -> Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let woken = inbox.clone();
        let feed = OutboxFeed::new(&store, move |lanes| woken.wake(lanes))?;
        let (schedule, started) =
            (Schedule::new(settings.backoff, settings.concurrency), Instant::now());
        let (pass, unconfirmed, confirm_by, reached) = Default::default();
        Ok(Self {
            store,
            feed,
            inbox,
            settings,
            schedule,
            started,
            pass,
            unconfirmed,
            confirm_by,
            reached,
            recoveries: 0,
            save_by: None,
            save_after: SAVE_AFTER[0],
        })
    }

    /// Runs until it is stopped and its carriers are back, or the store fails.
    pub fn run(mut self, carriers: &[Carrier]) -> Result<()> {
        let mut idle: Vec<_> = (0..carriers.len()).collect();
        loop {
            self.patiently(|| self.feed.check_running())?;
            let recoveries = self.feed.recoveries();
            if std::mem::replace(&mut self.recoveries, recoveries) != recoveries {
                self.schedule.ask_for_pass();
            }
            let is_stopping = self.inbox.is_stopping();
            if is_stopping && idle.len() == carriers.len() {
                return self.confirm().map(|()| self.save_attempts());
            }
            self.look_for_lanes()?;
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

            if self.save_by.is_some_and(|due| due <= self.started.elapsed()) {
                self.save_attempts();
            }

            let lane_due = self.schedule.next_due().filter(|_| !idle.is_empty());
            let work_due = lane_due.into_iter().chain(self.pass_due()).filter(|_| !is_stopping);
            let due =
                work_due.chain(self.confirm_by).chain(self.save_by).min().unwrap_or(Duration::MAX);
            let mail = self.inbox.collect(due.saturating_sub(self.started.elapsed()));
            if mail.has_overflowed {
                self.schedule.ask_for_pass();
            }
            for lane in mail.lanes {
                if !self.feed.attempts(|it| it.has(&lane)) {
                    self.schedule.end_rest(&lane);
                }
                self.schedule.wake(&lane);
            }
            for report in mail.reports {
                idle.push(report.carrier);
                self.take_in(report)?;
            }
        }
    }

    fn next_stretch(&mut self, carrier: usize) -> Result<Option<Stretch>> {
        while !self.inbox.is_stopping() {
            let Some(lane) = self.schedule.take(self.started.elapsed()) else { break };
            let effects = self.past_damage(|| self.read(&lane))?;
            if effects.is_empty() {
                self.schedule.finish(&lane);
                self.forget_attempts(&lane);
                continue;
            }
            let report = Some(Report {
                carrier,
                lane: lane.to_string(),
                delivered: Vec::new(),
                failed: None,
            });
            return Ok(Some(Stretch {
                inbox: self.inbox.clone(),
                effects: effects.into_iter(),
                report,
            }));
        }
        Ok(None)
    }

    fn pass_due(&self) -> Option<Duration> {
        match self.pass {
            Some(_) => self.schedule.has_room_for_pass().then_some(Duration::ZERO),
            None => self.schedule.pass_due(),
        }
    }

    /// Goes on for a while with the pass over all lanes, if one is due.
    fn look_for_lanes(&mut self) -> Result<()> {
        let now = self.started.elapsed();
        for _ in 0..PASS_LANES {
            if self.pass_due().is_none_or(|due| now < due) {
                break;
            }
            let mut from = self.pass.take().unwrap_or_else(|| {
                self.schedule.begin_pass(now);
                LaneCursor::default()
            });
            if let Some((lane, is_parked)) = self.past_damage(|| self.feed.next_lane(&mut from))? {
                self.schedule.find(&lane, is_parked);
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
        Ok(self
            .feed
            .attempts(|attempts| effects.into_iter().map(|it| attempts.annotate(it)).collect()))
    }

    fn take_in(&mut self, Report { lane, delivered, failed, .. }: Report) -> Result<()> {
        let now = self.started.elapsed();
        if let Some(last) = delivered.last() {
            self.schedule.note_delivery(&lane);
            self.forget_attempts(&lane);
            self.reached.insert(lane.clone(), last.order);
            self.confirm_by.get_or_insert(now + CONFIRM_AFTER);
            self.unconfirmed
                .extend(delivered.into_iter().map(|it| Effect { body: Vec::new(), ..it }));
        }
        let Some((mut effect, failure)) = failed else {
            self.schedule.finish(&lane);
            self.schedule.wake(&lane);
            return Ok(());
        };
        self.feed.attempts(|it| it.note_failure(&mut effect, &failure.reason));
        self.save_by.get_or_insert(now + self.save_after);
        let reason = match self.schedule.fail(&lane, &failure, now) {
            true => Some(failure.reason.clone()),
            false => self.limit_passed(&effect, &failure)?,
        };
        if let Some(reason) = reason {
            self.schedule.end_rest(&lane);
            // First, so that a parked effect is always the first of its lane.
            self.confirm()?;
            self.patiently(|| self.store.park_effect(&effect, &reason))?;
            self.forget_attempts(&lane);
            effect.parked = Some(reason);
        }
        let _contained = catch_panic(|| {
            self.settings.on_failure.iter().for_each(|tell| tell(&effect, &failure));
            Ok(())
        });
        Ok(())
    }

    /// The reason to park an effect that is past a limit on attempts or age.
    fn limit_passed(&self, effect: &Effect, failure: &Failure) -> Result<Option<String>> {
        let Settings { max_attempts, max_age, .. } = self.settings;
        let age = max_age.map(|_| self.past_damage(|| self.feed.age(effect))).transpose()?;
        let is_past = max_attempts.is_some_and(|max| effect.attempts() >= max) || age > max_age;
        let reason =
            || format!("given up after {} attempts: {}", effect.attempts(), failure.reason);
        Ok((is_past && failure.kind != FailureKind::Unreachable).then(reason))
    }

    fn forget_attempts(&mut self, lane: &str) {
        if self.feed.attempts(|it| it.forget(lane)) {
            self.save_by.get_or_insert(self.started.elapsed() + self.save_after);
        }
    }

    fn save_attempts(&mut self) {
        let _only_for_show = self.feed.save_attempts(&self.store);
        let [least, most] = SAVE_AFTER;
        let is_failing = self.feed.attempts(|it| !it.is_empty());
        (self.save_by, self.save_after) =
            (None, if is_failing { most.min(self.save_after * 2) } else { least });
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

//! The relay's own thread. It reads effects from the outbox, hands them to workers, and confirms
//! those that were delivered.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::schedule::Schedule;
use super::sink::{Failure, FailureKind};
use super::worker::{Batch, Inbox, Job, Share};
use crate::error::{Error, Result, Retry, catch_panic};
use crate::model::Backoff;
use crate::raw::outbox::OutboxFeed;
use crate::raw::store::Store;
use crate::records::outbox::effect::{Effect, Order};
use crate::records::outbox::lanes::LaneCursor;
use crate::records::repair::unless_damaged;

/// A batch ends once it has this many bytes of bodies.
const BATCH_BYTES: usize = 256 << 10;
/// Deliveries are confirmed in one commit, once there are this many or the first has waited this
/// long. A crash before that commit only causes them to be delivered again.
const CONFIRM_EFFECTS: usize = 4096;
const CONFIRM_AFTER: Duration = Duration::from_millis(50);

/// The wait between calls to a store that is recovering or has no room.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A scan of the outbox reads this many lanes at a time, so that it does not delay the workers.
const SCAN_LANES: usize = 256;
/// The least and the most that the dispatcher waits before it saves the counts of failed attempts.
/// The wait doubles while any effect keeps failing, so that a long outage causes few commits.
const SAVE_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(900)];

type OnFailure = Arc<dyn Fn(&Effect, &Failure) + Send + Sync>;

/// What the application has set on its [`Relay`](crate::Relay).
#[derive(Clone)]
pub(super) struct Settings {
    pub concurrency: usize,
    /// The most effects in a batch, and the most of those from one lane.
    pub batch_effects: usize,
    pub lane_effects: usize,
    /// Whether a batch may have several lanes.
    pub mixes_lanes: bool,
    pub backoff: Backoff,
    pub on_failure: Option<OnFailure>,
    pub max_attempts: Option<u32>,
    pub max_age: Option<Duration>,
}

/// The state of a running relay. Its deadlines are durations since `started`.
pub(super) struct Dispatcher {
    store: Store,
    feed: OutboxFeed,
    pub inbox: Arc<Inbox>,
    settings: Settings,
    schedule: Schedule,
    started: Instant,
    /// Where the scan of all lanes continues, if one is in progress.
    scan: Option<LaneCursor>,
    /// Effects that were delivered but are still in the outbox.
    unconfirmed: Vec<Effect>,
    confirm_by: Option<Duration>,
    /// The last effect in `unconfirmed` of each lane. Reads of the lane start after it.
    last_delivered: HashMap<String, Order>,
    /// How many times the store had recovered when the dispatcher last checked.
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
        let (scan, unconfirmed, confirm_by, last_delivered) = Default::default();
        Ok(Self {
            store,
            feed,
            inbox,
            settings,
            schedule,
            started,
            scan,
            unconfirmed,
            confirm_by,
            last_delivered,
            recoveries: 0,
            save_by: None,
            save_after: SAVE_AFTER[0],
        })
    }

    /// Runs until the store fails, or until the relay is stopped and every worker has reported.
    /// `send` hands a job to the worker that its batch names.
    pub fn run(mut self, mut send: impl FnMut(Job)) -> Result<()> {
        // The worker that was last busy is the next, so no more are ever started than are needed at once.
        let mut idle = Vec::from_iter((0..self.settings.concurrency).rev());
        loop {
            self.with_retries(|| self.feed.check_running())?;
            // A commit that failed may turn out to be durable after a recovery. No wake-up was sent
            // for its effects, so only a scan can find them.
            let recoveries = self.feed.recoveries();
            if std::mem::replace(&mut self.recoveries, recoveries) != recoveries {
                self.schedule.request_scan();
            }
            let is_stopping = self.inbox.is_stopping();
            // Wait for every worker first, so that the last commit confirms all that was delivered.
            if is_stopping && idle.len() == self.settings.concurrency {
                return self.confirm().map(|()| self.save_attempts());
            }
            self.advance_scan()?;
            while let Some(&worker) = idle.last().filter(|_| !is_stopping) {
                let Some(batch) = self.next_batch(worker)? else { break };
                send(Job { inbox: self.inbox.clone(), batch });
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

            // Sleep until the earliest deadline. A lane that is due cannot start without an idle
            // worker, and no work starts while stopping, so counting those would make the loop
            // spin.
            let lane_due = self.schedule.next_due().filter(|_| !idle.is_empty());
            let work_due = lane_due.into_iter().chain(self.scan_due()).filter(|_| !is_stopping);
            let due =
                work_due.chain(self.confirm_by).chain(self.save_by).min().unwrap_or(Duration::MAX);
            let events = self.inbox.collect(due.saturating_sub(self.started.elapsed()));
            if events.has_overflowed {
                self.schedule.request_scan();
            }
            for lane in events.lanes {
                // A paused lane with no failed attempt on record has lost the effect that failed,
                // as when the application drops it. The effects behind it need not wait.
                if !self.feed.attempts(|attempts| attempts.has(&lane)) {
                    self.schedule.end_pause(&lane);
                }
                self.schedule.wake(&lane);
            }
            for batch in events.reports {
                idle.push(batch.worker);
                self.handle_report(batch)?;
            }
        }
    }

    /// Reads a batch from the next lanes that are due, or returns `None` if no lane is.
    fn next_batch(&mut self, worker: usize) -> Result<Option<Batch>> {
        let withdrawals = self.store.shared().withdrawals.load(SeqCst);
        let (mut batch, mut bytes) = (Batch { worker, withdrawals, ..Batch::default() }, 0);
        while !self.inbox.is_stopping() && bytes < BATCH_BYTES {
            let leader = batch.shares.first().map(|share| &*share.lane);
            let most = leader.map_or(usize::MAX, |leader| self.most_effects(leader));
            let lane = match leader {
                None => self.schedule.take(self.started.elapsed()),
                Some(leader) if self.settings.mixes_lanes && batch.effects.len() < most => {
                    self.schedule.take_beside(leader)
                }
                Some(_) => None,
            };
            let Some(lane) = lane else { break };
            let room = (self.most_effects(&lane) - batch.effects.len(), BATCH_BYTES - bytes);
            let effects = self.read_unless_damaged(|| self.read(&lane, room))?;
            // The lane is drained, parked or damaged. It leaves the schedule until a commit or a
            // scan brings it back.
            if effects.is_empty() {
                self.schedule.finish(&lane);
                self.forget_attempts(&lane);
                continue;
            }
            bytes += effects.iter().map(|effect| effect.body.len()).sum::<usize>();
            batch.shares.push(Share { lane, effects: effects.len(), delivered: 0, failure: None });
            batch.effects.extend(effects);
        }
        Ok(Some(batch).filter(|batch| !batch.effects.is_empty()))
    }

    /// The size of the largest batch that this lane may be in.
    fn most_effects(&self, lane: &str) -> usize {
        self.schedule.most_effects(lane).unwrap_or(self.settings.batch_effects)
    }

    /// When to start or continue the scan, or `None` if it is not needed or must wait for room.
    fn scan_due(&self) -> Option<Duration> {
        match self.scan {
            Some(_) => self.schedule.has_room_for_scan().then_some(Duration::ZERO),
            None => self.schedule.scan_due(),
        }
    }

    /// Advances the scan of all lanes by one step, if it is due. The scan finds lanes that no
    /// wake-up has named, such as those left from before the relay started.
    fn advance_scan(&mut self) -> Result<()> {
        let now = self.started.elapsed();
        for _ in 0..SCAN_LANES {
            if self.scan_due().is_none_or(|due| now < due) {
                break;
            }
            let mut from = self.scan.take().unwrap_or_else(|| {
                self.schedule.begin_scan(now);
                LaneCursor::default()
            });
            // The cursor is put back only if it found a lane, so the end of the outbox ends the
            // scan.
            if let Some((lane, is_parked)) =
                self.read_unless_damaged(|| self.feed.next_lane(&mut from))?
            {
                self.schedule.find(&lane, is_parked);
                self.scan = Some(from);
            }
        }
        Ok(())
    }

    /// Reads the lane's next undelivered effects, up to a number and a size. It stops before a parked one.
    fn read(&self, lane: &str, (most, most_bytes): (usize, usize)) -> Result<Vec<Effect>> {
        let (mut effects, mut bytes) = (Vec::new(), 0);
        self.feed.read_lane(lane, self.last_delivered.get(lane).copied(), |effect| {
            // One that has lost its body can never be delivered, and stays only to show that.
            if effect.parked.is_some() {
                return effect.is_lost;
            }
            bytes += effect.body.len();
            effects.push(effect);
            effects.len() < most.min(self.settings.lane_effects) && bytes < most_bytes
        })?;
        Ok(self.feed.attempts(|attempts| {
            effects.into_iter().map(|effect| attempts.annotate(effect)).collect()
        }))
    }

    /// Records how a worker's batch ended.
    fn handle_report(&mut self, Batch { effects, shares, failure, .. }: Batch) -> Result<()> {
        let (count, mut effects) = (effects.len(), effects.into_iter());
        let with_effects =
            |share: Share| (Vec::from_iter(effects.by_ref().take(share.effects)), share);
        let mut shares = Vec::from_iter(shares.into_iter().map(with_effects));
        // The request has failed, and nothing says for which of its effects.
        if let Some(failure) =
            failure.as_ref().filter(|it| count > 1 && it.kind != FailureKind::Unreachable)
        {
            let lanes = shares.iter().map(|(_, share)| &*share.lane);
            self.schedule.split(lanes, count.div_ceil(2), failure, self.started.elapsed());
            for mut effect in shares.into_iter().filter_map(|(own, _)| own.into_iter().next()) {
                self.note_failure(&mut effect, failure, false);
                self.tell(&effect, failure);
            }
            return Ok(());
        }
        // Deliveries come last, since they show that the receiver is up whatever else has failed.
        shares.sort_by_key(|(_, share)| share.failure.is_none());
        shares.into_iter().try_for_each(|(mut own, share)| {
            let next = own.drain(share.delivered..).next();
            self.end_share(&share.lane, own, next.zip(share.failure.or_else(|| failure.clone())))
        })
    }

    /// Takes back one lane, and parks the effect that failed if it is time to.
    fn end_share(
        &mut self,
        lane: &str,
        delivered: Vec<Effect>,
        failed: Option<(Effect, Failure)>,
    ) -> Result<()> {
        let now = self.started.elapsed();
        if let Some(last) = delivered.last() {
            self.schedule.note_delivery(lane);
            self.forget_attempts(lane);
            self.last_delivered.insert(lane.to_owned(), last.order);
            self.confirm_by.get_or_insert(now + CONFIRM_AFTER);
            // Confirming does not need the bodies, so free them while the effects wait.
            self.unconfirmed
                .extend(delivered.into_iter().map(|effect| Effect { body: Vec::new(), ..effect }));
        }
        let Some((mut effect, failure)) = failed else {
            // The lane may hold more than this batch, and wake-ups were ignored while it was in
            // flight. Queue it again; the next read shows whether it is empty.
            self.schedule.finish(lane);
            self.schedule.wake(lane);
            return Ok(());
        };
        self.note_failure(&mut effect, &failure, true);
        let reason = match self.schedule.fail(lane, &failure, now) {
            true => Some(failure.reason.clone()),
            false => self.limit_passed(&effect, &failure)?,
        };
        if let Some(reason) = reason {
            self.schedule.end_pause(lane);
            // Confirm the earlier effects before parking this one. A parked effect must be the
            // first of its lane, even after a crash between the two commits.
            self.confirm()?;
            self.with_retries(|| self.store.park_effect(&effect, &reason))?;
            self.forget_attempts(lane);
            effect.parked = Some(reason);
        }
        self.tell(&effect, &failure);
        Ok(())
    }

    fn note_failure(&mut self, effect: &mut Effect, failure: &Failure, is_its_own: bool) {
        self.feed.attempts(|attempts| attempts.note_failure(effect, &failure.reason, is_its_own));
        self.save_by.get_or_insert(self.started.elapsed() + self.save_after);
    }

    fn tell(&self, effect: &Effect, failure: &Failure) {
        // A panic in the application's callback must not end the relay.
        let _contained = catch_panic(|| {
            self.settings.on_failure.iter().for_each(|tell| tell(effect, failure));
            Ok(())
        });
    }

    /// The reason to park an effect that is past a limit on attempts or age.
    fn limit_passed(&self, effect: &Effect, failure: &Failure) -> Result<Option<String>> {
        let Settings { max_attempts, max_age, .. } = self.settings;
        let age =
            max_age.map(|_| self.read_unless_damaged(|| self.feed.age(effect))).transpose()?;
        let is_past = max_attempts.is_some_and(|max| effect.attempts() >= max) || age > max_age;
        let reason =
            || format!("given up after {} attempts: {}", effect.attempts(), failure.reason);
        // An unreachable receiver says nothing about this effect, so it never causes parking.
        Ok((is_past && failure.kind != FailureKind::Unreachable).then(reason))
    }

    /// Clears a lane's failed attempts, and schedules a save if there were any.
    fn forget_attempts(&mut self, lane: &str) {
        if self.feed.attempts(|attempts| attempts.forget(lane)) {
            self.save_by.get_or_insert(self.started.elapsed() + self.save_after);
        }
    }

    fn save_attempts(&mut self) {
        // The error is ignored: delivery does not depend on the saved counts, and must go on when
        // the store is full.
        let _only_for_show = self.feed.save_attempts(&self.store);
        let [least, most] = SAVE_AFTER;
        let is_failing = self.feed.attempts(|attempts| !attempts.is_empty());
        (self.save_by, self.save_after) =
            (None, if is_failing { most.min(self.save_after * 2) } else { least });
    }

    /// Removes the delivered effects from the outbox in one commit.
    fn confirm(&mut self) -> Result<()> {
        self.confirm_by = None;
        // After this commit each lane starts at its first undelivered effect. If it fails, the
        // relay ends, so the positions are not needed in either case.
        self.last_delivered.clear();
        if self.unconfirmed.is_empty() {
            return Ok(());
        }
        let delivered = take(&mut self.unconfirmed);
        self.with_retries(|| self.store.confirm_effects(&delivered))
    }

    /// Repeats a call while the store is recovering or has no room. It gives up on any other error,
    /// and does not wait once the relay is stopping.
    fn with_retries<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            // Read the count before the call, so that a recovery during the call is noticed.
            let (recoveries, failure) = match (self.feed.recoveries(), call()) {
                (recoveries, Err(error)) => (recoveries, error),
                (_, done) => return done,
            };
            if matches!(failure, Error::Damaged(_)) {
                self.feed.note_damage();
            }
            // Recovery runs on a thread that takes the write lock. The application may be idle, so
            // the relay takes the lock itself.
            self.store.recover_if_due()?;
            let is_transient = failure.retry() == Retry::Later
                || self.feed.check_running().is_err_and(|error| error.retry() == Retry::Later);
            match self.feed.recoveries() > recoveries {
                // A recovery has finished since the call began, so try again at once.
                true if !is_transient => {}
                _ if is_transient && !self.inbox.is_stopping() => {
                    std::thread::sleep(RETRY_INTERVAL)
                }
                _ => return Err(failure),
            }
        }
    }

    /// Reads with retries, and treats damage that cannot be repaired yet as an empty result. The
    /// scan that follows the repair finds what was skipped.
    fn read_unless_damaged<T: Default>(&self, read: impl FnMut() -> Result<T>) -> Result<T> {
        Ok(unless_damaged(self.with_retries(read))?.unwrap_or_default())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        // If the dispatcher ends with an error, this stops workers that are still in a batch.
        self.inbox.stop();
    }
}

//! What readers and the writer share.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use super::clocks::Clocks;
use super::condition::ConditionCell;
use super::counters::Counters;
use super::view::{DurableView, View};
use crate::clock::{Clock, Now};
use crate::error::{Error, Result};
use crate::fingerprint::{Operation, Prepared};
use crate::limits::Limits;
use crate::model::{Latency, Repair, Reply, Space};
use crate::records::claims::claim::Begun;
use crate::records::outbox::attempts::Attempts;
use crate::records::refusals::recent::RecentRefusals;
use crate::state::State;
use crate::sync::{lock, read, try_read};

/// The part of an open store that can be used without the writer lock.
pub(crate) struct Shared {
    pub condition: ConditionCell,
    /// The latest state, or `None` while the database is closed, in which case `condition` says
    /// why. Readers get only its durable part, and none waits for a sync.
    pub(super) view: RwLock<Option<View>>,
    pub(super) counters: Mutex<Counters>,
    /// Called with the lanes that a commit has added to, and with none when the store stops or has
    /// recovered.
    pub relay: Mutex<Option<WakeRelay>>,
    /// The delivery attempts of the running relay, if there is one.
    pub attempts: Mutex<Option<Attempts>>,
    /// Goes up when effects are dropped or parked, which a relay may have read already.
    pub withdrawals: AtomicUsize,
    pub refusals: Mutex<RecentRefusals>,
    /// The latest measurement, which `health` reports while the file cannot be measured.
    pub measured_space: Mutex<Option<Space>>,
    pub commit_latency: Mutex<Latency>,
    /// When the last commit is to get its second copy, unless another commit brings that first.
    repeat_due: Mutex<Option<Instant>>,
    /// Wakes the store's own thread, if it has one, to see what has fallen due.
    pub wake_thread: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Held by the one replacement of a table that may be loading or clearing rows.
    pub replacing: Mutex<()>,
    /// Whether payloads are outlined and refusals noted.
    pub explains: bool,
    pub limits: Limits,
    pub clocks: Clocks,
}

type WakeRelay = Box<dyn Fn(Vec<String>) + Send>;

impl Shared {
    pub fn new(
        condition: ConditionCell,
        view: View,
        limits: Limits,
        clock: Arc<dyn Clock>,
        gap_limit: Duration,
        explains: bool,
    ) -> Self {
        let clocks = Clocks::new(clock, gap_limit, view.state.manifest.clone());
        clocks.follow(&view.state);
        Self {
            refusals: Mutex::new(RecentRefusals::load(&view.state)),
            condition,
            measured_space: Mutex::default(),
            commit_latency: Mutex::default(),
            repeat_due: Mutex::default(),
            wake_thread: OnceLock::new(),
            replacing: Mutex::default(),
            explains,
            view: RwLock::new(Some(view)),
            counters: Mutex::default(),
            relay: Mutex::default(),
            attempts: Mutex::default(),
            withdrawals: AtomicUsize::new(0),
            limits,
            clocks,
        }
    }

    pub fn prepare(&self, operation: Operation<'_>) -> Result<Prepared> {
        operation.prepare(&self.limits, self.explains)
    }

    /// Reads the durable state. `look` holds the view's read lock and so delays the next commit,
    /// which is why a long read takes a [`state`](Self::state) instead.
    pub fn with_view<T>(&self, look: impl FnOnce(DurableView<'_>) -> Result<T>) -> Result<T> {
        self.with_latest(|view| look(view.durable()))
    }

    /// As [`with_view`](Self::with_view), but it fails with `Busy` instead of waiting for a
    /// compaction.
    pub fn try_with_view<T>(&self, look: impl FnOnce(DurableView<'_>) -> Result<T>) -> Result<T> {
        loop {
            match try_read(&self.view) {
                Some(view) => return look(self.require(&view)?.durable()),
                None if self.condition.is_moving() => return Err(Error::Busy),
                // Any other holder is brief. Blocking would risk queueing behind a compaction that
                // starts meanwhile.
                None => std::thread::yield_now(),
            }
        }
    }

    /// Reads the state including the group that is syncing. Only the writer may, because its
    /// answers are held back until that group is durable.
    pub(super) fn with_latest<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        look(self.require(&read(&self.view))?)
    }

    /// The view, or the error that explains why there is none.
    fn require<'a>(&self, view: &'a Option<View>) -> Result<&'a View> {
        view.as_ref().ok_or_else(|| self.condition.check_open().err().unwrap_or(Error::Closed))
    }

    /// A snapshot of the durable state, which holds no lock.
    pub fn state(&self) -> Result<State> {
        self.with_view(|view| Ok(view.state.clone()))
    }

    /// Drops the refusals that are older than the default window.
    pub(super) fn age_refusals(&self) {
        let mut refusals = lock(&self.refusals);
        if !refusals.is_empty() {
            refusals
                .drop_older_than(self.clocks.manifest().policy.keep().window(), self.now().store);
        }
    }

    pub fn repeat_due(&self) -> Option<Instant> {
        *lock(&self.repeat_due)
    }

    pub fn set_repeat_due(&self, due: Option<Instant>) {
        let before = std::mem::replace(&mut *lock(&self.repeat_due), due);
        // While one was due the thread has been waiting for that, and will then see the later time.
        if before.is_none() && due.is_some() {
            self.wake_thread.get().inspect(|wake| wake());
        }
    }

    /// Has the store's own thread recover, if there is a failure or damage to recover from.
    pub fn wake_if_troubled(&self) {
        if self.condition.trouble().is_some() {
            self.wake_thread.get().inspect(|wake| wake());
        }
    }

    pub fn recoveries(&self) -> u64 {
        lock(&self.counters).recoveries
    }

    pub fn note_repair(&self, repair: Repair) {
        lock(&self.counters).last_repair = Some(Arc::new(repair));
    }

    pub fn now(&self) -> Now {
        self.clocks.now()
    }

    /// Counts a replay whose result the application could not decode.
    pub fn count_unreadable(&self) {
        lock(&self.counters).failed += 1;
    }

    pub fn counters(&self) -> Counters {
        lock(&self.counters).clone()
    }

    pub fn note_upkeep_error(&self, error: Error) {
        lock(&self.counters).upkeep_error = Some(error);
    }

    /// Counts an answer on its way to the caller.
    pub fn answer(&self, answer: Result<Reply>) -> Result<Reply> {
        if cfg!(debug_assertions)
            && let (Ok(Reply { receipt, replay: None, .. }), Ok(state)) = (&answer, self.state())
        {
            assert!(
                receipt.store_revision <= state.head.revision,
                "only what is durable is answered"
            );
        }
        lock(&self.counters).count_answer(answer.as_ref());
        answer
    }

    /// As [`answer`](Self::answer). A new claim is counted when it is completed.
    pub fn answer_begun(&self, begun: Result<Begun>) -> Result<Begun> {
        match begun {
            Ok(Begun::Claimed(claim)) => Ok(Begun::Claimed(claim)),
            Ok(Begun::Answered(reply)) => self.answer(Ok(reply)).map(Begun::Answered),
            Err(error) => self.answer(Err(error)).map(Begun::Answered),
        }
    }

    pub(super) fn wake_relay(&self, lanes: Vec<String>) {
        if let Some(wake) = &*lock(&self.relay) {
            wake(lanes);
        }
    }
}

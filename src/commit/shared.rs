//! What readers and the writer share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use super::clocks::Clocks;
use super::counters::Counters;
use super::gauges::Gauges;
use super::view::{DurableView, View};
use crate::claims::claim::Begun;
use crate::fingerprint::operation::Operation;
use crate::fingerprint::prepared::Prepared;
use crate::outbox::attempts::Attempts;
use crate::refusals::recent::RecentRefusals;
use crate::state::durable::State;
use crate::sync::{lock, read, try_read};
use crate::time::clock::Clock;
use crate::time::now::Now;
use crate::types::error::{Error, Result};
use crate::types::limits::Limits;
use crate::types::repair::Repair;
use crate::types::reply::Reply;

pub(crate) struct Shared {
    /// The latest state, or why there is none. Readers get only its durable part, and none waits
    /// for a sync.
    pub(super) view: RwLock<Result<View>>,
    pub(super) counters: Mutex<Counters>,
    /// Called with the lanes that a commit has added to, and with none when the store stops.
    pub relay: Mutex<Option<WakeRelay>>,
    /// Those of the relay that is running, if one is.
    pub attempts: Mutex<Option<Attempts>>,
    /// The database is closed, and is to be opened again.
    pub(super) is_interrupted: AtomicBool,
    pub refusals: Mutex<RecentRefusals>,
    pub gauges: Gauges,
    /// Whether payloads are outlined and refusals noted.
    pub explains: bool,
    pub limits: Limits,

    pub clocks: Clocks,
}

type WakeRelay = Box<dyn Fn(Vec<String>) + Send>;

impl Shared {
    pub fn new(
        view: View,
        limits: Limits,
        clock: Arc<dyn Clock>,
        gap_limit: Duration,
        explains: bool,
    ) -> Self {
        let clocks = Clocks::new(clock, gap_limit, view.state.manifest.clone());
        Self {
            refusals: Mutex::new(RecentRefusals::load(&view.state)),
            gauges: Gauges::default(),
            explains,
            view: RwLock::new(Ok(view)),
            counters: Mutex::default(),
            relay: Mutex::default(),
            attempts: Mutex::default(),
            is_interrupted: AtomicBool::default(),
            limits,
            clocks,
        }
    }

    pub fn prepare<T>(&self, operation: Operation<'_, T>) -> Result<Prepared<T>> {
        operation.prepare(&self.limits, self.explains)
    }

    /// The next commit cannot be staged until `look` has returned.
    pub fn with_view<T>(&self, look: impl FnOnce(DurableView<'_>) -> Result<T>) -> Result<T> {
        self.with_latest(|view| look(view.durable()))
    }

    /// As [`with_view`](Self::with_view), but it fails with `Busy` instead of waiting for a compaction.
    pub fn glance<T>(&self, look: impl FnOnce(DurableView<'_>) -> Result<T>) -> Result<T> {
        loop {
            match try_read(&self.view) {
                Some(view) => return look(view.as_ref().map_err(Clone::clone)?.durable()),
                None if self.gauges.is_moving_file.load(SeqCst) => return Err(Error::Busy),
                None => std::thread::yield_now(),
            }
        }
    }

    /// For the writer alone, whose answers then wait until what they rest on is durable.
    pub(super) fn with_latest<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        look(read(&self.view).as_ref().map_err(Clone::clone)?)
    }

    pub fn state(&self) -> Result<State> {
        self.with_view(|view| Ok(view.state.clone()))
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(SeqCst)
    }

    /// Whether the writer has a failure or damage to deal with, after which a read may fare better.
    pub fn is_troubled(&self) -> bool {
        let is_alarmed = |view: &View| {
            Ok(view.state.tables.alarms().damage.is_raised()
                || view.state.tables.alarms().failure.is_raised())
        };
        self.is_interrupted() || self.with_latest(is_alarmed).unwrap_or(false)
    }

    /// Drops the refusals that are older than the default window.
    pub(super) fn age_refusals(&self) {
        let mut refusals = lock(&self.refusals);
        if !refusals.is_empty() {
            refusals
                .drop_older_than(self.clocks.manifest().policy.keep().window(), self.now().store);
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

    pub fn counters(&self) -> Counters {
        lock(&self.counters).clone()
    }

    pub fn note_upkeep_error(&self, error: Error) {
        lock(&self.counters).upkeep_error = Some(error);
    }

    /// Counts an answer on its way to the caller.
    pub fn answer<T>(&self, answer: Result<Reply<T>>) -> Result<Reply<T>> {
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
    pub fn answer_begun<T>(&self, begun: Result<Begun<T>>) -> Result<Begun<T>> {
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

//! The clocks of an open store.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::clock::timestamp::millis;
use crate::clock::{Clock, ClockReport, EARLIEST_PLAUSIBLE, Now, Timekeeper, Timestamp};
use crate::error::Result;
use crate::model::DatedKeys;
use crate::model::id::random;
use crate::model::key;
use crate::state::{Manifest, State};
use crate::sync::lock;

/// How many generated keys are remembered. It is more than a batch may have by default.
const MAX_FRESH_KEYS: usize = 16_384;

const EPOCH: Timestamp = Timestamp::from_unix_millis(0);

/// The store's time and date, behind a lock of their own. Nothing here takes the view's lock, so a
/// handler may use it.
pub(crate) struct Clocks {
    pub source: Arc<dyn Clock>,
    inner: Mutex<Inner>,
}

struct Inner {
    keeper: Timekeeper,
    /// The monotonic clock at the last reading.
    elapsed_millis: i64,
    manifest: Arc<Manifest>,
    /// The latest keys that were generated with a date that a restore has put in doubt. They are
    /// new, so the history that the restore lost cannot have used them.
    fresh_keys: VecDeque<String>,
    /// A key with an earlier date may be one that damage has taken.
    earliest_key: Timestamp,
}

impl Clocks {
    pub fn new(clock: Arc<dyn Clock>, gap_limit: Duration, manifest: Arc<Manifest>) -> Self {
        let (keeper, elapsed_millis) =
            (crate::legacy::clock::timekeeper(&manifest, gap_limit), millis(clock.elapsed()));
        Self {
            source: clock,
            inner: Mutex::new(Inner {
                keeper,
                elapsed_millis,
                manifest,
                fresh_keys: VecDeque::new(),
                earliest_key: EPOCH,
            }),
        }
    }

    /// Tells the clocks that this process is the store's writer, and whether it follows a restore.
    /// After an open, it must be called before the clocks are first read.
    pub fn take_over(&self, is_restored: bool) {
        let keeper = &mut lock(&self.inner).keeper;
        if is_restored {
            keeper.resume(self.source.wall());
        }
        keeper.has_keys_by_store_time = false;
    }

    /// Adopts the policy, the horizon and the losses of a state that is being committed or has been
    /// loaded.
    pub(super) fn follow(&self, State { manifest, losses, .. }: &State) {
        let mut inner = lock(&self.inner);
        inner.earliest_key = losses.runs_keys_from().unwrap_or(EPOCH);
        inner.keeper.limits.window = manifest.policy.longest_finite_window();
        inner.manifest = manifest.clone();
    }

    /// The latest manifest, which is known even while the file is closed.
    pub fn manifest(&self) -> Arc<Manifest> {
        lock(&self.inner).manifest.clone()
    }

    pub fn now(&self) -> Now {
        self.read().1
    }

    pub fn report(&self) -> ClockReport {
        self.with_keeper(|_, report| report)
    }

    /// Reads the clocks, and lets `act` change what is concluded from that reading.
    pub fn with_keeper<T>(&self, act: impl FnOnce(&mut Timekeeper, ClockReport) -> T) -> T {
        let Inner { keeper, manifest, .. } = &mut *self.read().0;
        let report = keeper.report(&manifest.horizon, manifest.policy.vouched_date_required());
        act(keeper, report)
    }

    /// Brings the time in a manifest up to the last reading.
    pub fn save_into(&self, manifest: &mut Manifest) {
        let (saved_time, clock_state) = lock(&self.inner).keeper.save();
        (manifest.saved_time, manifest.clock_state) = (saved_time, Some(clock_state));
    }

    /// Whether the time has moved far enough from the one in `saved` to be worth saving.
    pub fn have_moved(&self, saved: &Manifest, by: Duration) -> bool {
        lock(&self.inner).keeper.has_moved(&saved.saved_time, saved.clock_state.as_ref(), by)
    }

    /// A key that this store will take.
    pub fn generate_key(&self) -> Result<String> {
        let (inner, now) = self.read();
        // A key dated by a clock that was never set would look stale once the clock is right. So
        // the key is opaque then, unless the policy or a loss requires a date.
        let is_dated = now.date >= EARLIEST_PLAUSIBLE
            || inner.earliest_key > EPOCH
            || inner.manifest.policy.dated_keys() == DatedKeys::Required;
        let date = is_dated.then(|| inner.manifest.horizon.skip(now.date.max(inner.earliest_key)));
        let is_doubted = date.is_some_and(|date| inner.keeper.may_have_lost(date));
        // Getting randomness can block early in a boot, and every operation needs this lock.
        drop(inner);
        let key = key::generate(date, random()?);
        if is_doubted {
            let fresh = &mut lock(&self.inner).fresh_keys;
            fresh.drain(..fresh.len().saturating_sub(MAX_FRESH_KEYS - 1));
            fresh.push_back(key.clone());
        }
        Ok(key)
    }

    /// Whether work under this key and issue time may have begun in a history that a restore has
    /// lost.
    pub fn may_have_lost(&self, key: &str, issued: Timestamp) -> bool {
        let inner = lock(&self.inner);
        inner.keeper.may_have_lost(issued)
            && !inner.fresh_keys.iter().rev().any(|fresh| key::same(fresh, key))
    }

    /// Reads both clocks and advances the store's time. The lock is returned, so that the caller
    /// can act on the same reading.
    fn read(&self) -> (MutexGuard<'_, Inner>, Now) {
        let mut inner = lock(&self.inner);
        // An application's `Clock` may go back even here, which counts as no time passing.
        let elapsed = millis(self.source.elapsed()).max(inner.elapsed_millis);
        let passed = elapsed.abs_diff(std::mem::replace(&mut inner.elapsed_millis, elapsed));
        let now = inner.keeper.read(self.source.wall(), Duration::from_millis(passed));
        (inner, now)
    }
}

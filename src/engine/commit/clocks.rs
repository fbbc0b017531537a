//! The clocks of an open store.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::clock::timestamp::millis;
use crate::clock::{Clock, ClockReport, EARLIEST_PLAUSIBLE, Now, Timekeeper, Timestamp};
use crate::error::Result;
use crate::model::DatedKeys;
use crate::model::id::generate_key;
use crate::state::Manifest;
use crate::sync::lock;

/// More than a batch may have by default.
const MAX_FRESH_KEYS: usize = 16_384;

/// Nothing here waits for the view, so a handler may use it.
pub(crate) struct Clocks {
    pub source: Arc<dyn Clock>,
    kept: Mutex<Kept>,
}

struct Kept {
    keeper: Timekeeper,
    elapsed_millis: i64,
    manifest: Arc<Manifest>,
    /// The latest keys that were generated under a date that a restore has put in doubt. No lost history had them.
    fresh_keys: VecDeque<String>,
}

impl Clocks {
    pub fn new(clock: Arc<dyn Clock>, gap_limit: Duration, manifest: Arc<Manifest>) -> Self {
        let (keeper, elapsed_millis) =
            (crate::legacy::clock::timekeeper(&manifest, gap_limit), millis(clock.elapsed()));
        Self {
            source: clock,
            kept: Mutex::new(Kept {
                keeper,
                elapsed_millis,
                manifest,
                fresh_keys: VecDeque::new(),
            }),
        }
    }

    /// Takes the history over as its only writer, after a restore or not. It must come before any other reading.
    pub fn take_over(&self, is_restored: bool) {
        let keeper = &mut lock(&self.kept).keeper;
        if is_restored {
            keeper.resume(self.source.wall());
        }
        keeper.has_keys_by_store_time = false;
    }

    /// Goes by the policy and the horizon of a manifest that has been committed.
    pub(super) fn follow(&self, manifest: &Arc<Manifest>) {
        let mut kept = lock(&self.kept);
        kept.keeper.limits.window = manifest.policy.longest_finite_window();
        kept.manifest = manifest.clone();
    }

    /// The latest manifest, which is known even while the file is closed.
    pub fn manifest(&self) -> Arc<Manifest> {
        lock(&self.kept).manifest.clone()
    }

    pub fn now(&self) -> Now {
        self.read().1
    }

    pub fn report(&self) -> ClockReport {
        self.with_keeper(|_, report| report)
    }

    /// Reads the clocks, and lets `act` change what is concluded from that reading.
    pub fn with_keeper<T>(&self, act: impl FnOnce(&mut Timekeeper, ClockReport) -> T) -> T {
        let Kept { keeper, manifest, .. } = &mut *self.read().0;
        let report = keeper.report(&manifest.horizon, manifest.policy.vouched_date_required());
        act(keeper, report)
    }

    /// Brings the time in a manifest up to the last reading.
    pub fn save_into(&self, manifest: &mut Manifest) {
        let (saved_time, clock_state) = lock(&self.kept).keeper.save();
        (manifest.saved_time, manifest.clock_state) = (saved_time, Some(clock_state));
    }

    pub fn have_moved(&self, saved: &Manifest, by: Duration) -> bool {
        lock(&self.kept).keeper.has_moved(&saved.saved_time, saved.clock_state.as_ref(), by)
    }

    /// A key that this store will take.
    pub fn generate_key(&self) -> Result<String> {
        let (kept, now) = self.read();
        let is_dated = now.date >= EARLIEST_PLAUSIBLE
            || kept.manifest.policy.dated_keys() == DatedKeys::Required;
        let date = is_dated
            .then(|| kept.manifest.horizon.skip(now.date.max(Timestamp::from_unix_millis(0))));
        let is_doubted = date.is_some_and(|date| kept.keeper.may_have_lost(date));
        // Randomness can block.
        drop(kept);
        let key = generate_key(date)?;
        if is_doubted {
            let fresh = &mut lock(&self.kept).fresh_keys;
            fresh.drain(..fresh.len().saturating_sub(MAX_FRESH_KEYS - 1));
            fresh.push_back(key.clone());
        }
        Ok(key)
    }

    /// Whether work under this key and issue time may have begun in a history that a restore has lost.
    pub fn may_have_lost(&self, key: &str, issued: Timestamp) -> bool {
        let kept = lock(&self.kept);
        kept.keeper.may_have_lost(issued) && !kept.fresh_keys.iter().rev().any(|fresh| fresh == key)
    }

    fn read(&self) -> (MutexGuard<'_, Kept>, Now) {
        let mut kept = lock(&self.kept);
        let elapsed = millis(self.source.elapsed()).max(kept.elapsed_millis);
        let passed = elapsed.abs_diff(std::mem::replace(&mut kept.elapsed_millis, elapsed));
        let now = kept.keeper.read(self.source.wall(), Duration::from_millis(passed));
        (kept, now)
    }
}

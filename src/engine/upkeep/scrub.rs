//! Looks for damage, so that a second copy is renewed before the other fails too.
//!
//! It reads a slice of every table at a time, and stores nothing. Each open starts at another place,
//! so a device that is never up for long still comes by every page. The superblock, the journal and
//! redb's own pages need no such care, since checkpoints renew them or make them needless.

use std::time::Duration;

use twox_hash::XxHash3_64;

use crate::clock::StoreTime;
use crate::engine::commit::writer::Writer;
use crate::state::State;
use crate::task::{Helper, Runner, Task};

/// A store that stays open is read once in this much of its time.
const PERIOD: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// A slice is read once this share of the store is due, which is about every five hours.
const LEAST_SHARE: f64 = 1.0 / 64.0;
/// This share is due once the store has been open for a moment. A device with no clock may see
/// little time pass otherwise.
const SHARE_AT_BOOT: f64 = 1.0 / 8.0;
const BOOT_DELAY: Duration = Duration::from_secs(10);
/// About the least and the most bytes in a slice, and the pause after each.
const SLICE_BYTES: [f64; 2] = [(1 << 20) as f64, (4 << 20) as f64];
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Scrubber {
    /// Where the next slice starts, as a fraction of each table.
    start: f64,
    /// The share of the store that was due at `counted_at`.
    owed: f64,
    counted_at: StoreTime,
    /// When [`SHARE_AT_BOOT`] falls due, unless it has.
    boot_share_at: Option<StoreTime>,
    running: Option<Task<()>>,
}

impl Scrubber {
    /// The time for which the store was closed counts too.
    pub fn new(state: &State) -> Self {
        let saved = state.manifest.saved_time.time;
        let scattered = XxHash3_64::oneshot_with_seed(state.head.next.0, &saved.0.to_le_bytes());
        let start = f64::from(scattered as u32) / 2_f64.powi(32);
        Self { start, owed: 0.0, counted_at: saved, boot_share_at: None, running: None }
    }

    /// Notes when the store was opened.
    pub fn begin(&mut self, now: StoreTime) {
        self.boot_share_at = Some(now.plus(BOOT_DELAY));
    }

    pub fn is_due(&self, now: StoreTime) -> bool {
        now.since(self.counted_at) >= PAUSE
            && self.owed_at(now) >= LEAST_SHARE
            && !self.running.as_ref().is_some_and(Task::is_running)
    }

    /// Whether another slice is due as soon as the pause has passed.
    pub fn is_behind(&self) -> bool {
        self.owed >= LEAST_SHARE
    }

    fn owed_at(&self, now: StoreTime) -> f64 {
        let at_boot =
            if self.boot_share_at.is_some_and(|at| at <= now) { SHARE_AT_BOOT } else { 0.0 };
        (self.owed + at_boot + now.since(self.counted_at).div_duration_f64(PERIOD)).min(1.0)
    }

    /// Reads the next slice if it is due, on a thread of its own if the store has those. Damage
    /// raises the alarm, as it does for any read.
    pub fn step_if_due(&mut self, writer: &Writer, helper: &mut Helper) {
        let now = writer.shared.now().store;
        if !self.is_due(now) || writer.check_writable().is_err() {
            return;
        }
        let (Ok(state), Ok(file_bytes)) = (writer.shared.state(), writer.disk().size()) else {
            return;
        };
        let bytes = file_bytes.saturating_sub(state.tables.journal_bytes()).max(1) as f64;
        let (owed, start) = (self.owed_at(now), self.start);
        let share = owed.clamp(SLICE_BYTES[0] / bytes, SLICE_BYTES[1] / bytes).min(1.0);
        (self.owed, self.counted_at, self.start) =
            ((owed - share).max(0.0), now, (start + share).fract());
        self.boot_share_at.take_if(|at| *at <= now);

        let (tables, end) = (state.tables, start + share);
        let slices = [start..end, 0.0..end - 1.0].into_iter().filter(|slice| !slice.is_empty());
        let read = move || drop(slices.into_iter().try_for_each(|slice| tables.scrub(slice)));
        match helper.runner {
            Runner::Thread => self.running = Some(helper.start(read)),
            Runner::Deferred => read(),
        }
    }

    /// Waits for the slice that is being read, which holds a snapshot.
    pub fn wait(&mut self) {
        self.running = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ManualClock, Options, Table, Timestamp};

    #[test]
    fn a_slow_slice_is_waited_for_before_work_is_refused_for_the_pages_that_it_holds() {
        const ROWS: Table<u64, String> = Table::new("rows");
        let options =
            Options::new().clock(ManualClock::new(Timestamp::from_unix_millis(1_800_000_000_000)));
        let options = options.update_policy(|it| it.with_disk_budget(Some(1 << 20)));
        let store = options.open_in_memory().unwrap();
        let worker = store.raw().worker().unwrap();

        // This slice keeps its snapshot until somebody waits for it.
        let state = worker.shared.state().unwrap();
        let slice = Task::deferred(move || drop(state));
        worker.lock.acquire().unwrap().scheduler.scrubber.running = Some(slice);
        for round in 0..100 {
            let row = round.to_string().repeat(200);
            store.write(|tx| Ok((0..200).try_for_each(|key| tx.put(ROWS, key, &row))?)).unwrap();
        }
        assert!(worker.lock.acquire().unwrap().scheduler.scrubber.running.is_none());
    }
}

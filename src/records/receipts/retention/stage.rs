//! Decides which stage a receipt is due for.

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use crate::clock::{HorizonLimit, Now, Ranges, StoreTime, Timestamp};
use crate::error::Result;
use crate::model::{Issue, SweepReport, Verdict};
use crate::records::receipts::index::segment::DatedTombstones;
use crate::records::receipts::log::LogEntry;
use crate::records::receipts::marks::Fate;
use crate::records::receipts::pins;
use crate::records::receipts::record::ReceiptRef;
use crate::state::{IdHash, Seq, State};

/// Which clock a sweep measures ages on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ages {
    /// The store's own time, which a wrong wall clock cannot push far ahead.
    #[default]
    ByStoreTime,
    /// The wall clock now, less the time recorded on each receipt. This makes up the lag of a
    /// store that was closed for long, but ages too soon whatever was recorded while the clock
    /// was behind. Retries then get "expired"; none runs twice.
    ByWallClock,
}

impl SweepReport {
    /// Counts an entry that is lost or damaged. A loss that a salvage has settled is not damage.
    pub(super) fn count_unread(&mut self, entry: LogEntry<'_>, is_retired: bool) {
        if is_retired {
            self.tombstoned += 1;
            self.freed_bytes += entry.stored_bytes();
        } else {
            self.damaged += u64::from(entry.lost().is_none_or(|lost| !lost.is_expired));
        }
    }

    pub(super) fn count(&mut self, due: Due, receipt: &ReceiptRef<'_>, entry: LogEntry<'_>) {
        let whole = entry.stored_bytes();
        let (counter, freed) = match due {
            Due::Nothing => return,
            Due::Compact => (&mut self.compacted, receipt.detail_bytes() as u64),
            Due::Retire(Fate::Forgotten) => (&mut self.forgotten, whole),
            Due::Retire(_) => (&mut self.tombstoned, whole),
        };
        *counter += 1;
        self.freed_bytes += freed;
    }
}

/// What a sweep has to do to a receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    Nothing,
    Compact,
    Retire(Fate),
}

/// Applies a state's policy at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Evaluator<'a> {
    pub(super) state: &'a State,
    now: Now,
    pub(super) ages: Ages,
    pub(super) reach: HorizonLimit,
}

impl<'a> Evaluator<'a> {
    pub fn new(state: &'a State, now: Now, ages: Ages) -> Self {
        let policy = &state.manifest.policy;
        let (longest_window, requires_vouching) =
            (policy.longest_window(), policy.vouched_date_required());
        let until = match ages {
            // A sweep by the wall clock trusts that clock, unless the policy requires a vouched
            // date.
            Ages::ByWallClock if !requires_vouching => now.wall.less(longest_window),
            _ => now.forgettable(longest_window, requires_vouching),
        };
        Self { state, now, ages, reach: HorizonLimit { until, longest_window } }
    }

    pub(super) fn age(&self, receipt: &ReceiptRef<'_>) -> Duration {
        match self.ages {
            Ages::ByStoreTime => self.now.store.since(receipt.store_time()),
            Ages::ByWallClock => self.now.wall.since(receipt.recorded_at()),
        }
    }

    /// Whether an entry is younger than `age`, so that a cursor stops at it. A damaged entry has no
    /// age and never is, so that it holds up no other.
    pub(super) fn is_younger(
        &self,
        entry: LogEntry<'_>,
        receipt: &Result<ReceiptRef<'_>>,
        age: Duration,
    ) -> bool {
        match receipt {
            Ok(receipt) => self.age(receipt) < age,
            Err(_) => entry.lost().is_some_and(|lost| self.now.store.since(lost.recorded_by) < age),
        }
    }

    /// The hash of a lost receipt that is to become a tombstone. Its kind is unknown, so it gets the
    /// longest window.
    pub(super) fn lost_and_due(&self, entry: LogEntry<'_>) -> Result<Option<IdHash>> {
        let lost = entry
            .lost()
            .filter(|lost| self.now.store.since(lost.recorded_by) >= self.reach.longest_window);
        let Some(lost) = lost else { return Ok(None) };
        // Its verdict is unknown too. Only effects can still pin it, since a repair removes the pin
        // of a lost review.
        Ok((!pins::is_pinned(self.state, entry.seq, Verdict::Accepted)?).then_some(lost.hash))
    }

    /// Decides what a receipt is due for. It grows `horizon` over a dated key that is to be
    /// forgotten, so the horizon must be committed together with the receipt's removal.
    pub(super) fn due(
        &self,
        seq: Seq,
        receipt: &ReceiptRef<'_>,
        horizon: &mut Ranges,
    ) -> Result<Due> {
        let policy = &self.state.manifest.policy;
        let keep = policy.keep_for(receipt.intent.kind, receipt.verdict());
        let age = self.age(receipt);
        if age < keep.full() || (age < keep.window() && receipt.is_compact()) {
            return Ok(Due::Nothing);
        }
        // Pins cost a read, so they are looked at only for a receipt that is otherwise due.
        if pins::is_pinned(self.state, seq, receipt.verdict())? {
            return Ok(Due::Nothing);
        }
        if age < keep.window() {
            return Ok(Due::Compact);
        }
        Ok(Due::Retire(match receipt.intent.issue() {
            // The horizon refuses keys of every kind, so it grows only after the longest window.
            // Until it covers this key, a dated tombstone refuses the retries.
            Issue::Dated(issued)
                if age >= self.reach.longest_window && self.reach.cover(horizon, issued) =>
            {
                Fate::Forgotten
            }
            Issue::Dated(issued) => Fate::DatedTombstone {
                issued: issued.unix_millis(),
                recorded: receipt.store_time(),
            },
            _ if policy.late_retries_run_again() => Fate::Forgotten,
            _ => Fate::Tombstone,
        }))
    }

    /// Whether a dated tombstone is old enough to forget. An ordinary sweep asks the store's time:
    /// a wall clock that had jumped to 2099 would let the horizon grow over work that is only
    /// minutes old.
    pub(super) fn has_outlived(&self, recorded: StoreTime) -> bool {
        self.ages == Ages::ByWallClock
            || self.now.store.since(recorded) >= self.reach.longest_window
    }

    /// Whether a dated tombstone is old enough to forget, and the horizon can cover its issue time.
    pub(super) fn can_forget(&self, issued: i64, recorded: StoreTime) -> bool {
        let issued = Timestamp::from_unix_millis(issued);
        self.has_outlived(recorded) && self.reach.can_cover(&self.state.manifest.horizon, issued)
    }

    /// Whether a segment may have dated tombstones that are too young to forget.
    pub(super) fn are_young(&self, dated: Option<DatedTombstones>) -> bool {
        dated.is_some_and(|dated| !self.has_outlived(dated.latest_recorded))
    }
}

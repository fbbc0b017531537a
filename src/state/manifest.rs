//! The manifest: the store's mutable metadata, and its stored form.
//!
//! An ordinary commit does not rewrite it, because the log's last receipt gives the position, the
//! revision and the time.

use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};

use super::schema::Schema;
use super::seq::Seq;
use crate::clock::timestamp::millis;
use crate::clock::{ClockState, Origin, Ranges, SavedTime, Timestamp};
use crate::error::Result;
use crate::model::{DatedKeys, Epoch, Keep, Policy, Revision, Verdict};
use crate::storage::{Edits, Record, SMALL, TableId, Tables, frame};

/// Despite this name, the record has nothing to do with the journal's checkpoints.
pub(crate) const KEY: &[u8] = b"checkpoint";

/// A second record, with what format 1's manifest had no field for: two settings of the policy, and
/// the clock state.
const CALENDAR_KEY: &[u8] = b"calendar";

/// Names a segment of the index. It is never reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub(crate) struct SegmentId(pub u64);

/// The end of the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub next: Seq,
    pub revision: Revision,
}

/// How far the sweep for one age has come. Every receipt before `next` has been compacted or
/// retired as the policy requires at `age`, or is pinned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SweepCursor {
    pub age: Duration,
    pub next: Seq,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Manifest {
    pub epoch: Epoch,
    pub origin: Origin,
    /// The number of the latest fencing token.
    pub tokens: u64,
    /// Where the log ended when this was written, in case its last receipts are retired.
    pub head: Head,
    /// How many receipts have left the log. Together with the log's length it equals the next
    /// position.
    pub retired: u64,
    /// Receipts before this are in segments; the rest are the tail.
    pub sealed: Seq,
    /// The segments of the index, in log order.
    pub segments: Vec<SegmentId>,
    pub next_segment: SegmentId,
    pub policy: Policy,
    /// One for each age in the policy, the oldest age first.
    pub cursors: Vec<SweepCursor>,
    /// The issue times of the dated keys that have been forgotten.
    pub horizon: Ranges,
    /// When the newest opaque key that left no tombstone was recorded.
    pub forgot_opaque_until: Option<Timestamp>,
    pub saved_time: SavedTime,
    /// `None` if the stored manifest has no clock state, as in a file of format 1.
    pub clock_state: Option<ClockState>,
    pub schema: Arc<Schema>,
}

impl Manifest {
    pub fn new(epoch: Epoch, wall: Timestamp) -> Self {
        let policy = Policy::default();
        Self {
            epoch,
            origin: Origin::Created,
            tokens: 0,
            head: Head::default(),
            retired: 0,
            sealed: Seq(0),
            segments: Vec::new(),
            next_segment: SegmentId(0),
            cursors: cursors_at_start(&policy),
            policy,
            horizon: Ranges::default(),
            forgot_opaque_until: None,
            saved_time: SavedTime::starting_at(wall),
            clock_state: Some(ClockState::starting_at(wall)),
            schema: Arc::default(),
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        // Other retention ages may make receipts due that the sweeps have already passed.
        if !policy.keeps_alike(&self.policy) {
            self.cursors = cursors_at_start(&policy);
        }
        self.policy = policy;
    }

    /// Adds the edits that store this manifest, with all of its schema.
    pub fn add_edits(&self, edits: &mut Edits) {
        self.add_edits_since(None, edits);
    }

    /// As [`add_edits`](Self::add_edits), with only what has changed in the `stored` schema.
    pub fn add_edits_since(&self, stored: Option<&Arc<Schema>>, edits: &mut Edits) {
        if stored.is_none_or(|stored| !Arc::ptr_eq(stored, &self.schema)) {
            self.schema.add_edits(stored.map(Arc::as_ref), edits);
        }
        let expiry =
            self.policy.unknown_outcomes_expire_after().map(|age| millis(age).unsigned_abs());
        let calendar = (self.policy.vouched_date_required(), expiry, &self.clock_state);
        if calendar != (false, None, &None) {
            let value = frame::seal_encoded(TableId::Meta, CALENDAR_KEY, 256, &calendar);
            edits.put(TableId::Meta, (CALENDAR_KEY.to_vec(), value));
        }
        edits.put(TableId::Meta, self.encode());
    }

    /// Reads the manifest from its records, of which the calendar and the schema may be absent.
    pub fn load(tables: &Tables) -> Result<Self> {
        let manifest = tables.read(TableId::Meta).require(KEY, Self::decode)?;
        let decode =
            |value: &[u8]| frame::open_decoded::<_, SMALL>(TableId::Meta, CALENDAR_KEY, value);
        let (is_required, expiry, clock_state): (bool, Option<u64>, Option<ClockState>) =
            tables.read(TableId::Meta).get(CALENDAR_KEY, decode)?.unwrap_or_default();
        if !clock_state.iter().all(ClockState::is_well_formed) {
            return Err(frame::malformed(TableId::Meta, CALENDAR_KEY));
        }
        Ok(Self {
            schema: Arc::new(Schema::load(tables)?),
            policy: manifest
                .policy
                .with_vouched_date_required(is_required)
                .with_unknown_outcomes_expiring_after(expiry.map(Duration::from_millis)),
            clock_state,
            ..manifest
        })
    }

    fn encode(&self) -> Record {
        let stored = Stored {
            epoch: self.epoch.0,
            origin: self.origin,
            tokens: self.tokens,
            next: self.head.next,
            revision: self.head.revision.get(),
            retired: self.retired,
            sealed: self.sealed,
            segments: self.segments.clone(),
            next_segment: self.next_segment,
            policy: StoredPolicy::from(&self.policy),
            cursors: self.cursors.iter().map(|cursor| cursor.next).collect(),
            horizon: self.horizon.clone(),
            forgot_opaque_until: self.forgot_opaque_until.map(Timestamp::unix_millis),
            saved_time: self.saved_time.clone(),
        };
        (KEY.to_vec(), frame::seal_encoded(TableId::Meta, KEY, 256, &stored))
    }

    /// Decodes only the record under [`KEY`]. The fields from the other two get their defaults.
    pub fn decode(value: &[u8]) -> Result<Self> {
        let stored: Stored = frame::open_decoded::<_, SMALL>(TableId::Meta, KEY, value)?;
        stored.checked().ok_or_else(|| frame::malformed(TableId::Meta, KEY))
    }
}

/// One cursor at position 0 for each age in the policy, the longest age first.
fn cursors_at_start(policy: &Policy) -> Vec<SweepCursor> {
    policy.ages().into_iter().rev().map(|age| SweepCursor { age, next: Seq(0) }).collect()
}

/// The record under [`KEY`]. The order of the fields is part of the file format.
#[derive(Encode, Decode)]
struct Stored {
    epoch: [u8; 8],
    origin: Origin,
    tokens: u64,
    next: Seq,
    revision: u64,
    retired: u64,
    sealed: Seq,
    segments: Vec<SegmentId>,
    next_segment: SegmentId,
    policy: StoredPolicy,
    cursors: Vec<Seq>,
    horizon: Ranges,
    forgot_opaque_until: Option<i64>,
    saved_time: SavedTime,
}

impl Stored {
    /// Returns `None` if the fields contradict each other, which a checksum cannot rule out.
    fn checked(self) -> Option<Manifest> {
        let policy = self.policy.checked()?;
        // Only the cursors' positions are stored. Their ages follow from the policy.
        let mut cursors = cursors_at_start(&policy);
        let sound = cursors.len() == self.cursors.len()
            && self.cursors.iter().chain([&self.sealed]).all(|&seq| seq <= self.next)
            && self.next < Seq::LIMIT
            && self.retired <= self.next.0
            && self.segments.iter().all(|&id| id < self.next_segment)
            && self.horizon.is_well_formed();
        for (cursor, next) in cursors.iter_mut().zip(self.cursors) {
            cursor.next = next;
        }
        sound.then_some(Manifest {
            epoch: Epoch(self.epoch),
            origin: self.origin,
            tokens: self.tokens,
            head: Head { next: self.next, revision: Revision::new(self.revision) },
            retired: self.retired,
            sealed: self.sealed,
            segments: self.segments,
            next_segment: self.next_segment,
            policy,
            cursors,
            horizon: self.horizon,
            forgot_opaque_until: self.forgot_opaque_until.map(Timestamp::from_unix_millis),
            saved_time: self.saved_time,
            clock_state: None,
            schema: Arc::default(),
        })
    }
}

/// The full age and the window in milliseconds, where `u64::MAX` means forever.
type StoredKeep = (u64, u64);

/// The policy as it is stored in the manifest, with enums as their numbers.
#[derive(Encode, Decode)]
struct StoredPolicy {
    keep: StoredKeep,
    rules: Vec<(Option<String>, Option<u8>, StoredKeep)>,
    dated_keys: u8,
    reruns_late_retries: bool,
    requires_archive: bool,
    disk_budget: Option<u64>,
}

impl From<&Policy> for StoredPolicy {
    fn from(policy: &Policy) -> Self {
        let millis = |age: Duration| u64::try_from(age.as_millis()).unwrap_or(u64::MAX);
        let keep = |keep: Keep| (millis(keep.full()), millis(keep.window()));
        let rules = policy.rules().map(|(kind, verdict, rule)| {
            (kind.map(str::to_owned), verdict.map(|verdict| verdict as u8), keep(rule))
        });
        Self {
            keep: keep(policy.keep()),
            rules: rules.collect(),
            dated_keys: policy.dated_keys() as u8,
            reruns_late_retries: policy.late_retries_run_again(),
            requires_archive: policy.archive_required(),
            disk_budget: policy.disk_budget(),
        }
    }
}

impl StoredPolicy {
    fn checked(self) -> Option<Policy> {
        let keep =
            |(full, window)| Keep::new(Duration::from_millis(full), Duration::from_millis(window));
        let dated_keys = [DatedKeys::Off, DatedKeys::On, DatedKeys::Required];
        let mut policy = Policy::default()
            .with_keep(keep(self.keep))
            .with_dated_keys(*dated_keys.get(usize::from(self.dated_keys))?)
            .with_late_retries_running_again(self.reruns_late_retries)
            .with_archive_required(self.requires_archive)
            .with_disk_budget(self.disk_budget);
        for (kind, verdict, rule) in self.rules {
            let verdict = match verdict {
                Some(number) => Some(*Verdict::ALL.get(usize::from(number))?),
                None => None,
            };
            policy = policy.with_rule(kind.as_deref(), verdict, keep(rule));
        }
        policy.validate().is_ok().then_some(policy)
    }
}

//! The operations that will share the next commit, and the plan of that commit.

use std::collections::BTreeMap;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::view::{Found, View};
use super::view::{Located, locate};
use crate::clock::Timestamp;
use crate::error::Result;
use crate::model::Intent;
use crate::model::{OperationId, Receipt, SweepReport, Verdict};
use crate::records::claims::claim::{Claim, FencingToken};
use crate::records::claims::index::{ClaimWrites, USUAL_CLAIM_BYTES};
use crate::records::outbox::effect::Effect;
use crate::records::receipts::index::lookup::IndexChange;
use crate::records::receipts::links::Link;
use crate::records::receipts::log::Appended;
use crate::records::receipts::pins;
use crate::records::receipts::pins::Pin;
use crate::records::receipts::retention::ageing::Step;
use crate::records::receipts::rewinds::RewindFinder;
use crate::records::rows::layers::ReadNotes;
use crate::records::rows::lost;
use crate::records::rows::writes::Writes;
use crate::state::Spelled;
use crate::state::{Head, IdHash, Manifest, Prehashed, Schema, Seq, State};
use crate::storage::edits::most_growth;
use crate::storage::{Edits, TableId};
use crate::sync::lock;

/// A group this large is committed at once, which bounds its memory and its first caller's wait.
const MAX_RECEIPTS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;

/// The receipts that an operation's links lead to.
#[derive(Default)]
pub(crate) struct Targets {
    pub resolves: Option<Seq>,
    pub corrects: Option<Seq>,
}

/// What one handler has written.
#[derive(Default)]
pub(crate) struct Written {
    pub rows: Writes,
    pub effects: Vec<Effect>,
    /// How many of those are in each lane.
    pub lane_counts: BTreeMap<String, u32>,
    pub schema: Option<Arc<Schema>>,
    pub bytes: usize,
    /// How many rows, ranges and effects those bytes are of.
    pub count: usize,
    /// The bytes that the writes free. This is worked out only when the store is full.
    pub freed_bytes: usize,
}

impl Written {
    /// Ends a handler's writes, and fails if any of its reads or writes has.
    pub fn finish(mut self, notes: ReadNotes, group: &Group) -> Result<Self> {
        if !self.rows.is_empty() {
            self.rows.clear_passed(&lock(&notes.empty), &group.rows);
        }
        notes.fault.into_inner().map_or(Ok(self), Err)
    }
}

/// The receipts, claims and rows of the next commit. Later handlers read through it, so they see
/// what earlier operations in the group have written.
pub(crate) struct Group {
    /// The position in the log of the group's first receipt.
    start: Seq,
    /// The end of the log and the revision, once the group has committed.
    pub head: Head,
    pub rows: Writes,
    pub bytes: usize,
    /// How often it has passed from one caller to the next.
    pub turns: usize,
    log: Appended,
    times: RewindFinder,
    /// Where each id's receipt is in `log`.
    positions: HashMap<IdHash, usize, Prehashed>,
    /// The reviews that the group resolves.
    resolved: HashSet<Seq>,
    claims: ClaimWrites,
    /// Those of `claims` that resolve a review.
    resolving: Vec<IdHash>,
    /// How many fencing tokens it has issued.
    tokens: u64,
    /// Set if the schema has changed, or the manifest has to save a revision that no receipt has.
    schema: Option<Arc<Schema>>,
    plan: Plan,
}

impl Group {
    /// An empty group that starts at `head`. It has capacity for `receipts`, since a group is
    /// usually as large as the one before.
    pub fn after(head: Head, receipts: usize) -> Self {
        Self {
            start: head.next,
            head,
            rows: Writes::default(),
            bytes: 0,
            turns: 0,
            log: Appended::with_capacity(receipts),
            times: RewindFinder::default(),
            positions: HashMap::with_capacity_and_hasher(receipts, Prehashed::default()),
            resolved: HashSet::new(),
            claims: HashMap::default(),
            resolving: Vec::new(),
            tokens: 0,
            schema: None,
            plan: Plan::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.log.count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
            && self.claims.is_empty()
            && self.rows.is_empty()
            && self.schema.is_none()
            && self.plan.edits.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.len().max(self.claims.len()) >= MAX_RECEIPTS || self.bytes >= MAX_BYTES
    }

    /// An estimate of the most that the file can grow by when this group commits.
    pub fn most_growth(&self) -> u64 {
        most_growth(
            self.bytes,
            self.rows.rows.len() + self.claims.len() + self.plan.woken_lanes.len(),
        )
    }

    /// What the store will hold for an id once this group has committed.
    pub fn find<'a>(&self, view: &View, id: Spelled<'a>) -> Result<Located<'a>> {
        locate(&view.state.header, id, |key, hash| self.find_spelling(view, id.scope, key, hash))
    }

    fn find_spelling(&self, view: &View, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        let Some(&at) = self.positions.get(&hash) else {
            return match self.claims.get(&hash) {
                Some(claim) => Ok(Found::of_claim(claim.clone())),
                None => view.find_spelling(scope, key, hash),
            };
        };
        self.log.get(at).map(|(seq, receipt)| Found::of_receipt(seq, receipt))
    }

    /// The record of an id's claim, open or not, once this group has committed.
    pub fn claim(&self, view: &View, hash: IdHash) -> Result<Option<Claim>> {
        self.claims.get(&hash).map_or_else(|| view.claim(hash), |claim| Ok(claim.clone()))
    }

    /// An open claim that would resolve the review that `intent` resolves, other than its own.
    pub fn rival_claim(&self, view: &View, intent: &Intent) -> Result<Option<Claim>> {
        let Some(review) = intent.review() else { return Ok(None) };
        let is_rival = |claim: &Claim| {
            claim.is_open()
                && *claim.id() != intent.id
                && claim.intent.review().as_ref() == Some(&review)
        };
        for hash in view.claims.resolving(&review).chain(self.resolving.iter().copied()) {
            if let Some(rival) = self.claim(view, hash)?.filter(is_rival) {
                return Ok(Some(rival));
            }
        }
        Ok(None)
    }

    /// Writes an id's claim, or removes it with `None`.
    pub fn set_claim(&mut self, hash: IdHash, claim: Option<Claim>) {
        debug_assert!(!self.positions.contains_key(&hash), "an id with a receipt has no claim");
        let private =
            claim.as_ref().map_or(0, |claim| claim.intent.bytes_with_detail(claim.detail()));
        self.bytes += USUAL_CLAIM_BYTES + private;
        self.resolving
            .extend(claim.as_ref().and_then(|claim| claim.intent.resolves.as_ref()).map(|_| hash));
        self.claims.insert(hash, claim);
    }

    /// Notes that a claim ends without a receipt to keep its outline, so that the commit also drops
    /// the field names from that id's refusals.
    pub fn note_outline_dropped(&mut self, claim: &Claim) {
        self.plan.losing_outline.extend(claim.intent.outline.as_ref().map(|_| claim.id().clone()));
    }

    /// The next fencing token. The count commits with the claim, so no token that a caller has been
    /// given is issued again after a crash.
    pub fn issue_token(&mut self, durable: &Manifest) -> FencingToken {
        self.tokens += 1;
        FencingToken { epoch: durable.epoch, number: durable.tokens.saturating_add(self.tokens) }
    }

    /// Whether the review at `seq` is unresolved. One in this group has no stored pin yet.
    pub fn review_is_open(&self, view: &View, seq: Seq) -> Result<bool> {
        Ok(!self.resolved.contains(&seq)
            && (seq >= self.start || pins::review_is_open(&view.state, seq)?))
    }

    /// Adds a receipt, which takes the place of whatever claim its id had, together with the writes
    /// and links of an operation that was accepted.
    pub fn append(
        &mut self,
        view: &View,
        hash: IdHash,
        receipt: &Receipt,
        accepted: Option<(Written, &Targets)>,
    ) {
        debug_assert!(!self.positions.contains_key(&hash), "an id gets one receipt");
        debug_assert_eq!(
            accepted.is_some(),
            receipt.revision().is_some(),
            "an operation's writes commit if and only if it is accepted"
        );
        debug_assert_eq!(
            receipt.store_revision,
            if accepted.is_some() { self.head.revision.next() } else { self.head.revision },
            "revisions have no gaps"
        );
        if let Some((written, targets)) = accepted {
            self.add_writes(written);
            self.add_links(&view.state, receipt.id().key(), targets);
        }
        // The claim goes in the same commit, so that no crash leaves the id with both or with
        // neither.
        if self.claims.contains_key(&hash) || view.claims.contains(hash) {
            self.claims.insert(hash, None);
        }
        let seq = self.head.next;
        let before = self.log.bytes();
        self.positions.insert(hash, self.log.count());
        self.log.push(seq, &receipt.into());
        self.times.push(seq, receipt.recorded_at);
        self.bytes += self.log.bytes() - before;
        self.plan.index.appended.push(hash);
        self.head = Head { next: seq.next(), revision: receipt.store_revision };
        // The pin keeps sweeps away from the receipt until the review is resolved.
        if receipt.outcome.verdict() == Verdict::NeedsReview {
            self.plan.edits.put(TableId::Pins, Pin::Review.encode(seq));
        }
    }

    pub fn schema<'a>(&'a self, before: &'a State) -> &'a Arc<Schema> {
        self.schema.as_ref().unwrap_or(&before.manifest.schema)
    }

    /// Adds writes that take a revision of their own.
    pub fn add_revision(&mut self, before: &State, written: Written) {
        self.add_writes(written);
        self.head.revision = self.head.revision.next();
        // No receipt accounts for this revision. Setting `schema` makes the commit write the
        // manifest, which saves it.
        let mut schema = self.schema(before).clone();
        if !schema.has_writes_without_ids {
            Arc::make_mut(&mut schema).has_writes_without_ids = true;
        }
        self.schema = Some(schema);
    }

    /// Adds a handler's rows and effects, and leaves the revision to the caller.
    pub fn add_writes(&mut self, written: Written) {
        self.schema = written.schema.or(self.schema.take());
        self.rows.extend(written.rows);
        self.bytes += written.bytes;
        self.plan.edits.freed_bytes += written.freed_bytes as u64;
        for effect in written.effects {
            crate::records::outbox::edits::add(&effect, &mut self.plan.edits);
            self.plan.woken_lanes.push(effect.lane);
        }
    }

    /// Links the receipt that is appended next, whose key is `key`, to its targets.
    fn add_links(&mut self, state: &State, key: &str, targets: &Targets) {
        let edits = &mut self.plan.edits;
        let Targets { resolves, corrects } = *targets;
        // An operation that resolves and corrects the same receipt gets one link with both flags.
        for target in [resolves, corrects.filter(|_| corrects != resolves)].into_iter().flatten() {
            let (resolves, corrects) = (resolves == Some(target), corrects == Some(target));
            let link = Link { resolves, corrects, by: key.to_owned() };
            edits.put(TableId::Links, link.encode(target, self.head.next));
        }
        if let Some(review) = targets.resolves {
            self.resolved.insert(review);
            pins::unpin(state, review, Pin::Review.key(review), edits);
        }
    }

    /// Turns the group into edits, for `Committer::stage`. The manifest is read only at this point,
    /// so that the group never holds a copy that could go stale.
    pub fn into_plan(self, durable: &State) -> Plan {
        debug_assert_eq!(self.start, durable.head.next, "a group starts where the log ends");
        let Self { head, log, times, rows, claims, tokens, schema, mut plan, .. } = self;
        let purpose = Purpose::Group { head, log_bytes: log.bytes(), last_recorded_at: times.last };
        times.add_edits_after(durable, &mut plan.edits);
        log.into_edits(&mut plan.edits);
        crate::records::claims::index::add_edits(&claims, &mut plan.edits);
        lost::forget_removed(&durable.losses, &rows, &mut plan.edits);
        rows.add_edits(&mut plan.edits);
        plan.manifest = (tokens > 0 || schema.is_some()).then(|| Manifest {
            schema: schema.unwrap_or_else(|| durable.manifest.schema.clone()),
            tokens: durable.manifest.tokens.saturating_add(tokens),
            ..(*durable.manifest).clone()
        });
        Plan { purpose, claims, ..plan }
    }
}

/// One commit: its edits to the file, and the matching changes to what is in memory.
#[derive(Default)]
pub(crate) struct Plan {
    pub purpose: Purpose,
    pub edits: Edits,
    /// The new manifest, if it changes. The committer fills in its head and its time.
    pub manifest: Option<Manifest>,
    pub index: IndexChange,
    pub claims: ClaimWrites,
    /// The lanes that may have something new to deliver.
    pub woken_lanes: Vec<String>,
    /// By how many it raises the number of parked effects, or lowers it.
    pub parked: i64,
    /// The ids whose outlines the commit drops.
    pub losing_outline: Vec<OperationId>,
}

/// What a commit is for, which decides when it is synced and how it is counted.
#[derive(Clone, Copy, Default)]
pub(crate) enum Purpose {
    /// A group, which takes the log to `head` by adding receipts of this size.
    Group {
        head: Head,
        log_bytes: usize,
        last_recorded_at: Option<Timestamp>,
    },
    Sweep(SweepReport),
    /// Dates are taken out of the horizon, which no other commit may shrink.
    Lift,
    /// Its loss would change no answer: it saves the time or refusals, or confirms effects.
    Routine,
    #[default]
    OtherUpkeep,
}

impl From<Manifest> for Plan {
    fn from(manifest: Manifest) -> Self {
        Self { manifest: Some(manifest), ..Self::default() }
    }
}

impl From<Step> for Plan {
    fn from(Step { edits, manifest, index, report, losing_outline, .. }: Step) -> Self {
        Self {
            purpose: Purpose::Sweep(report),
            edits,
            manifest,
            index,
            losing_outline,
            ..Self::default()
        }
    }
}

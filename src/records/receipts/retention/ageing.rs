//! One step along the log, which makes receipts compact or retires them.
//!
//! The store's time never goes back, so the log is sorted by age. For each age in the policy one
//! cursor follows the receipts that have reached it, and no index by expiry is needed.

use std::ops::Range;
use std::time::Duration;

use super::stage::{Due, Evaluator};
use crate::error::{Error, Result};
use crate::model::{Issue, OperationId, Receipt, SweepReport};
use crate::records::receipts::index::lookup::IndexChange;
use crate::records::receipts::links::Link;
use crate::records::receipts::log::{Log, LogEntry, Rewrite};
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::records::receipts::pins::Pin;
use crate::records::receipts::record::ReceiptRef;
use crate::state::{Manifest, Seq};
use crate::storage::{Edits, Scan, TableId};

/// How far one cursor goes in one step, so that a waiting commit is not held up for long.
pub(crate) const STEP_RECEIPTS: usize = 1024;
const STEP_BYTES: usize = 512 << 10;
/// Released pins may lie scattered, and each stretch of them dirties pages of its own.
const STEP_STRETCHES: usize = 32;

/// The work that new receipts will be for a sweep, in receipts. A step is bounded in bytes too, so
/// a large receipt counts for several.
pub(crate) fn sweep_work(receipts: usize, bytes: usize) -> u64 {
    receipts.max(bytes / (STEP_BYTES / STEP_RECEIPTS)) as u64
}

/// A planned commit of a sweep.
#[derive(Default)]
pub(crate) struct Step {
    pub edits: Edits,
    pub manifest: Option<Manifest>,
    pub index: IndexChange,
    pub report: SweepReport,
    /// The receipts whose detail the step drops, if the caller asked for them.
    pub losing_detail: Vec<Receipt>,
    /// The ids whose outline the step drops. Their refusals must lose the paths of fields too.
    pub losing_outline: Vec<OperationId>,
}

/// Whether some receipt has been due for a while. Waiting for that lets a store with little traffic
/// sweep many receipts in one commit, which spares its flash.
pub(crate) fn is_overdue(evaluator: Evaluator<'_>) -> Result<bool> {
    let state = evaluator.state;
    for cursor in &state.manifest.cursors {
        // The delay is a 64th of the age, and an hour at most.
        let overdue_at = cursor.age + (cursor.age / 64).min(Duration::from_secs(3600));
        let is_overdue =
            |first: LogEntry<'_>| !evaluator.is_younger(first, &first.decode(), overdue_at);
        if Log(state).first(cursor.next..state.head.next, is_overdue)? == Some(true) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Plans one step. It reads a snapshot, and gathers the step's edits and its new manifest.
pub(crate) struct Ageing<'a> {
    evaluator: Evaluator<'a>,
    wants_detail: bool,
    /// How many ordinary steps this one is worth.
    size: usize,
    manifest: Manifest,
    step: Step,
}

/// Where a visit ended.
pub(crate) struct Reached {
    pub next: Seq,
    /// It stopped at the size of a step, so more may be due.
    pub more: bool,
}

impl<'a> Ageing<'a> {
    pub fn new(evaluator: Evaluator<'a>, wants_detail: bool) -> Self {
        let step = Step::default();
        Self {
            evaluator,
            wants_detail,
            size: 1,
            manifest: (*evaluator.state.manifest).clone(),
            step,
        }
    }

    /// Lets it go as far as this many steps would.
    pub fn with_size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Revisits receipts that the cursors have passed while they were pinned.
    pub fn revisit_unpinned(&mut self) -> Result<()> {
        let (mut stretches, mut pins) = (Vec::<Range<Seq>>::new(), 0);
        self.evaluator.state.read(TableId::Pins).scan(Pin::Revisit.keys(), |key, value| {
            let seq = Pin::decode(key, value)?.1;
            match stretches.last_mut() {
                // What lies between two pins has been passed too, so a visit does it no harm.
                Some(stretch) if seq < stretch.end.plus(STEP_RECEIPTS / STEP_STRETCHES) => {
                    stretch.end = seq.next()
                }
                _ => stretches.push(seq..seq.next()),
            }
            pins += 1;
            let is_enough = pins == STEP_RECEIPTS || stretches.len() == STEP_STRETCHES;
            Ok(if is_enough { Scan::Stop } else { Scan::Continue })
        })?;
        for stretch in stretches {
            // Clear only the pins that the visit has reached. The others stay for the next step.
            let reached = self.visit(stretch.clone(), Duration::ZERO)?;
            let done = Pin::Revisit.key(stretch.start)..Pin::Revisit.key(reached.next);
            self.step.edits.clear(TableId::Pins, done);
            if reached.more {
                break;
            }
        }
        Ok(())
    }

    /// Moves every cursor on, but not past `end`, and says whether more may be due.
    pub fn advance_cursors(&mut self, end: Seq) -> Result<bool> {
        let (mut passed, mut more) = (Seq(0), false);
        for (at, cursor) in self.evaluator.state.manifest.cursors.iter().enumerate() {
            // Cursors come in order of age, the longest first. A visit applies every stage that is
            // due, so what an earlier cursor has passed needs no visit from this one.
            let start = cursor.next.max(passed);
            let reached = self.visit(start..end.max(start), cursor.age)?;
            (passed, more) = (reached.next, more || reached.more);
            self.manifest.cursors[at].next = passed;
        }
        Ok(more)
    }

    /// Gives receipts their stage, from the start of `span` up to the first that is younger than
    /// `age`. The visits of one step must ascend and not overlap, since each reads the snapshot and
    /// sees nothing of the edits before it.
    pub fn visit(&mut self, span: Range<Seq>, age: Duration) -> Result<Reached> {
        let mut reached = Reached { next: span.end, more: false };
        let (mut receipts, mut bytes) = (0, 0);
        let mut rewrite = Rewrite::default();
        Log(self.evaluator.state).scan(span, |entry| {
            let (seq, receipt) = (entry.seq, entry.decode());
            reached.more = receipts == self.size * STEP_RECEIPTS || bytes >= self.size * STEP_BYTES;
            if reached.more || self.evaluator.is_younger(entry, &receipt, age) {
                reached.next = seq;
                return Ok(Scan::Stop);
            }
            (receipts, bytes) = (receipts + 1, bytes + entry.encoded_bytes());
            match receipt.and_then(|receipt| Ok((self.restage(entry, &receipt)?, receipt))) {
                Ok((Due::Nothing, _)) => rewrite.keep(entry),
                Ok((Due::Compact, receipt)) => rewrite.replace(seq, Some(receipt.into_compact())),
                Ok((Due::Retire(_), _)) => rewrite.replace(seq, None),
                // One damaged receipt must not stop all later ones from ageing.
                Err(Error::Damaged(_)) => self.visit_unreadable(entry, &mut rewrite)?,
                Err(error) => return Err(error),
            }
            Ok(Scan::Continue)
        })?;
        self.step.index.swept = self.step.index.swept.max(rewrite.end());
        rewrite.into_edits(&mut self.step.edits);
        Ok(reached)
    }

    /// The step, unless it would change nothing.
    pub fn finish(mut self) -> Result<Option<Step>> {
        let state = self.evaluator.state;
        let Step { edits, index, .. } = &mut self.step;
        // Visits ascend, so the marks are sorted and each block is written once. The marks commit
        // with the removal of their receipts, so no position is ever left with neither.
        for marks in index.marked.chunk_by(|a, b| marks::block_of(a.seq) == marks::block_of(b.seq))
        {
            let (block, span) =
                (marks::block_of(marks[0].seq), marks[0].seq..marks[marks.len() - 1].seq.next());
            let mut all = marks::in_block(state, block)?;
            all.extend(marks);
            all.sort_by_key(|mark| mark.seq);
            edits.put(TableId::Marks, marks::encode(block, &all));

            // A retired receipt's links leave with it. The span may also hold receipts that stay.
            state.read(TableId::Links).each(Link::keys_of(span), |key, value| {
                let (target, ..) = Link::decode(key, value)?;
                if marks.binary_search_by_key(&target, |mark| mark.seq).is_ok() {
                    edits.remove(TableId::Links, key.to_vec());
                }
                Ok(())
            })?;
        }
        if edits.is_empty() && self.manifest == *state.manifest {
            return Ok(None);
        }
        // An open checks that this count and the length of the log add up to the next position.
        self.manifest.retired += index.marked.len() as u64;
        self.step.edits.freed_bytes = self.step.report.freed_bytes;
        self.step.manifest = Some(self.manifest);
        Ok(Some(self.step))
    }

    /// Deals with an entry that cannot be read. A lost receipt whose time is up becomes a
    /// tombstone, and any other entry stays.
    fn visit_unreadable(&mut self, entry: LogEntry<'_>, rewrite: &mut Rewrite) -> Result<()> {
        let due = self.evaluator.lost_and_due(entry)?;
        self.step.report.count_unread(entry, due.is_some());
        // A repair has dealt with a lost receipt already. Any other damage is new, and calls for
        // one.
        if entry.lost().is_none() {
            self.evaluator.state.tables.alarms().damage.raise();
        }
        match due {
            Some(hash) => {
                self.step.index.marked.push(Mark { seq: entry.seq, hash, fate: Fate::Tombstone });
                rewrite.replace(entry.seq, None);
            }
            None => rewrite.keep(entry),
        }
        Ok(())
    }

    /// Decides what a receipt is due for, and notes its mark, its counts and any growth of the
    /// horizon. The caller rewrites the receipt itself.
    fn restage(&mut self, entry: LogEntry<'_>, receipt: &ReceiptRef<'_>) -> Result<Due> {
        let seq = entry.seq;
        let due = self.evaluator.due(seq, receipt, &mut self.manifest.horizon)?;
        if due != Due::Nothing && self.wants_detail && receipt.detail().is_some() {
            self.step.losing_detail.push(receipt.to_receipt(seq)?);
        }
        if due != Due::Nothing && receipt.outline().is_some() {
            self.step
                .losing_outline
                .extend(OperationId::new(receipt.intent.scope, receipt.intent.key));
        }
        self.step.report.count(due, receipt, entry);
        if let Due::Retire(fate) = due {
            // The horizon does not cover an opaque key. Keep the time, so that a status of "not
            // seen" can say since when that answer holds.
            if fate == Fate::Forgotten && !matches!(receipt.intent.issue(), Issue::Dated(_)) {
                let until = &mut self.manifest.forgot_opaque_until;
                *until = (*until).max(Some(receipt.recorded_at()));
            }
            let hash =
                self.evaluator.state.header.hash_parts(receipt.intent.scope, receipt.intent.key);
            self.step.index.marked.push(Mark { seq, hash, fate });
        }
        Ok(due)
    }
}

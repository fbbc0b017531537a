//! One step along the log, which makes receipts compact or retires them.
//!
//! The store's time never goes back, so the log is sorted by age. For each age in the policy one
//! cursor follows the receipts that have reached it, and no index by expiry is needed.

use std::ops::Range;
use std::time::Duration;

use super::stage::{Due, Evaluator, SweepReport};
use crate::format::link::{Link, Pin};
use crate::format::receipt::ReceiptRef;
use crate::format::retired::{self, Fate, Mark};
use crate::index::change::Change;
use crate::state::manifest::Manifest;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::records::Records;
use crate::storage::tables::{End, Scan};
use crate::types::error::{Error, Result};
use crate::types::id::Issue;
use crate::types::receipt::Receipt;

/// How far one cursor goes in one step, so that a waiting commit is not held up for long.
pub(crate) const STEP_RECEIPTS: usize = 1024;
pub(crate) const STEP_BYTES: usize = 512 << 10;
/// Released pins lie scattered, so each dirties pages of its own.
const STEP_PINS: usize = 32;

/// A planned commit of a sweep.
pub(crate) struct Step {
    pub change: Change,
    pub report: SweepReport,
    /// The receipts whose detail the step drops, if they were asked for.
    pub losing_detail: Vec<Receipt>,
}

/// Whether some receipt has been due for a while. Waiting for that lets a slow store sweep many
/// receipts in one commit, which spares its flash.
pub(crate) fn is_overdue(evaluator: Evaluator<'_>) -> Result<bool> {
    let state = evaluator.state;
    for cursor in &state.manifest.cursors {
        let keys = cursor.next.key()..state.head.next.key();
        let Some((key, value)) = state.read(Area::Log).end(keys, End::First)? else { continue };
        let slack = (cursor.age / 64).min(Duration::from_secs(3600));
        let receipt = ReceiptRef::decode(Seq::from_key(&key)?, &value);
        if receipt.map_or(true, |receipt| evaluator.age(&receipt) >= cursor.age + slack) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) struct Ageing<'a> {
    evaluator: Evaluator<'a>,
    wants_detail: bool,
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
        let step = Step {
            change: Change::default(),
            report: SweepReport::default(),
            losing_detail: Vec::new(),
        };
        Self { evaluator, wants_detail, manifest: (*evaluator.state.manifest).clone(), step }
    }

    /// Revisits receipts that the cursors have passed while they were pinned.
    pub fn revisit_unpinned(&mut self) -> Result<()> {
        let mut released = Vec::new();
        self.evaluator.state.read(Area::Pins).scan(Pin::Revisit.keys(), |key, value| {
            released.push(Pin::decode(key, value)?.1);
            Ok(if released.len() < STEP_PINS { Scan::Continue } else { Scan::Stop })
        })?;
        for &seq in &released {
            self.visit(seq..seq.next(), Duration::ZERO)?;
            self.step.change.edits.remove(Area::Pins, Pin::Revisit.key(seq));
        }
        Ok(())
    }

    /// Moves every cursor on, but not past `end`, and says whether more may be due.
    pub fn advance_cursors(&mut self, end: Seq) -> Result<bool> {
        let (mut passed, mut more) = (Seq(0), false);
        for (at, cursor) in self.evaluator.state.manifest.cursors.iter().enumerate() {
            // What an older cursor has passed needs no visit from a younger one.
            let start = cursor.next.max(passed);
            let reached = self.visit(start..end.max(start), cursor.age)?;
            (passed, more) = (reached.next, more || reached.more);
            self.manifest.cursors[at].next = passed;
        }
        Ok(more)
    }

    /// Gives receipts their stage, from the start of `span` up to one younger than `age`.
    /// The visits of one step must ascend and not overlap.
    pub fn visit(&mut self, span: Range<Seq>, age: Duration) -> Result<Reached> {
        let mut reached = Reached { next: span.end, more: false };
        let (mut receipts, mut bytes) = (0, 0);
        let mut rewrite = Rewrite::default();
        self.evaluator.state.scan_log(span, |seq, value| {
            let receipt = ReceiptRef::decode(seq, value);
            reached.more = receipts == STEP_RECEIPTS || bytes >= STEP_BYTES;
            if reached.more
                || receipt.as_ref().is_ok_and(|receipt| self.evaluator.age(receipt) < age)
            {
                reached.next = seq;
                return Ok(Scan::Stop);
            }
            (receipts, bytes) = (receipts + 1, bytes + value.len());
            match receipt
                .and_then(|receipt| Ok((self.restage(seq, &receipt, value.len())?, receipt)))
            {
                Ok((Due::Nothing, _)) => rewrite.keep(seq, value),
                Ok((Due::Compact, receipt)) => rewrite.replace(seq, Some(receipt.into_compact())),
                Ok((Due::Retire(_), _)) => rewrite.replace(seq, None),
                // It stays as it is: its retries get an error, and the rest go on ageing.
                Err(Error::Damaged(_)) => {
                    self.step.report.damaged += 1;
                    rewrite.keep(seq, value);
                }
                Err(error) => return Err(error),
            }
            Ok(Scan::Continue)
        })?;
        rewrite.into_edits(&mut self.step.change);
        Ok(reached)
    }

    /// The step, unless it would change nothing.
    pub fn finish(mut self) -> Result<Option<Step>> {
        let state = self.evaluator.state;
        let Change { edits, index, .. } = &mut self.step.change;
        for marks in
            index.marked.chunk_by(|a, b| retired::block_of(a.seq) == retired::block_of(b.seq))
        {
            let (block, span) =
                (retired::block_of(marks[0].seq), marks[0].seq..marks[marks.len() - 1].seq.next());
            let mut all = state.block(block)?;
            all.extend(marks);
            all.sort_by_key(|mark| mark.seq);
            edits.put(Area::Retired, retired::encode(block, &all));

            state.read(Area::Links).each(Link::keys_of(span), |key, value| {
                let (target, ..) = Link::decode(key, value)?;
                if marks.binary_search_by_key(&target, |mark| mark.seq).is_ok() {
                    edits.remove(Area::Links, key.to_vec());
                }
                Ok(())
            })?;
        }
        if edits.is_empty() && self.manifest == *state.manifest {
            return Ok(None);
        }
        self.manifest.retired += index.marked.len() as u64;
        self.step.change.freed_bytes = self.step.report.freed_bytes;
        self.step.change.manifest = Some(self.manifest);
        Ok(Some(self.step))
    }

    /// Decides what a receipt is due for, and notes all that follows from it but its own bytes.
    fn restage(&mut self, seq: Seq, receipt: &ReceiptRef<'_>, stored_bytes: usize) -> Result<Due> {
        let due = self.evaluator.due(seq, receipt, &mut self.manifest.horizon)?;
        if due != Due::Nothing && self.wants_detail && receipt.detail_bytes() > 0 {
            self.step.losing_detail.push(receipt.to_receipt(seq)?);
        }
        self.step.report.count(due, receipt, stored_bytes);
        if let Due::Retire(fate) = due {
            if fate == Fate::Forgotten && !matches!(receipt.issue(), Issue::Dated(_)) {
                let until = &mut self.manifest.forgot_opaque_until;
                *until = (*until).max(Some(receipt.recorded_at()));
            }
            let hash = self.evaluator.state.header.hash_parts(receipt.scope, receipt.key);
            self.step.change.index.marked.push(Mark { seq, hash, fate });
        }
        Ok(due)
    }
}

/// Clears the stretch from the first changed receipt to the last, and fills it with what is left.
/// Changing each in place would leave the pages half empty.
#[derive(Default)]
struct Rewrite {
    changed: Option<Range<Seq>>,
    survivors: Records,
    survivors_in_changed: usize,
}

impl Rewrite {
    fn keep(&mut self, seq: Seq, value: &[u8]) {
        if self.changed.is_some() {
            self.survivors.push(&seq.key(), value);
        }
    }

    fn replace(&mut self, seq: Seq, receipt: Option<ReceiptRef<'_>>) {
        self.changed.get_or_insert(seq..seq).end = seq.next();
        if let Some(receipt) = receipt {
            self.survivors.push_with(&seq.key(), |out| receipt.append_to(out, seq));
        }
        self.survivors_in_changed = self.survivors.len();
    }

    fn into_edits(mut self, change: &mut Change) {
        if let Some(changed) = self.changed {
            self.survivors.truncate(self.survivors_in_changed);
            change.edits.clear(Area::Log, changed.start.key().to_vec()..changed.end.key().to_vec());
            change.edits.fill(Area::Log, self.survivors);
        }
    }
}

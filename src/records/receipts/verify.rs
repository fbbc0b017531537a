//! Checks the log, and the links, pins and index against it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::index::page::Slot;
use super::index::segment::Summary;
use super::index::tail::Tail;
use super::index::{router, stored, tail_ids};
use super::links::Link;
use super::log::Log;
use super::pins::Pin;
use super::record::ReceiptRef;
use super::rewinds::ClockRewinds;
use super::{marks, pins};
use crate::clock::StoreTime;
use crate::error::{Error, Result};
use crate::model::key;
use crate::model::{Revision, Verdict};
use crate::records::kind::Verification;
use crate::state::{IdHash, SegmentId, Seq, State};
use crate::storage::{Scan, TableId, frame};

pub(super) fn check(state: &State, found: &mut Verification) -> Result<()> {
    let mut previous = Some((Seq(0), Revision::default(), StoreTime(i64::MIN)));
    let mut rewinds = None;
    found.note(ClockRewinds::load(state).map(|loaded| rewinds = Some(loaded)))?;
    let mut last_recorded = None;
    let scanned = Log(state).each_entry(|entry| {
        // Taken, so that the receipt after a lost or damaged one is not compared with an older one.
        let before = previous.take();
        if let Some(lost) = entry.as_ref().ok().and_then(|entry| entry.lost()) {
            found.lost_receipts += u64::from(!lost.is_expired);
            return Ok(());
        }
        found.receipts += 1;
        found.note(entry.and_then(|entry| {
            let receipt = entry.decode()?;
            previous = Some((entry.seq.next(), receipt.store_revision(), receipt.store_time()));
            check_receipt(state, entry.seq, &receipt, before)?;
            let earlier = last_recorded.replace((entry.seq, receipt.recorded_at()));
            // A search by time bisects between the noted rewinds, so one that is not noted would
            // hide receipts from it.
            let rewind =
                earlier.filter(|&(_, time)| time > receipt.recorded_at()).zip(rewinds.as_ref());
            let is_hidden =
                rewind.is_some_and(|((seq, _), known)| known.has_in_order(seq, entry.seq));
            Log::ensure(!is_hidden, entry.seq, "follows a setback of the clock that is not noted")
        }))
    });
    found.note(scanned)?;
    found.check_table(state, TableId::Links, |key, value| check_link(state, key, value))?;
    found.check_table(state, TableId::Pins, |key, value| check_pin(state, key, value))?;
    found.check_table(state, TableId::Marks, |key, value| marks::decode(key, value).map(drop))?;
    found.check_table(state, TableId::Segments, |key, value| {
        frame::open(TableId::Segments, key, value)?;
        let id = key.first_chunk().map(|id| SegmentId(u64::from_be_bytes(*id)));
        let listed = id.is_some_and(|id| state.manifest.segments.contains(&id));
        if listed {
            Ok(())
        } else {
            Err(frame::damage(TableId::Segments, key, "belongs to no directory"))
        }
    })?;

    // The segments must ascend, and no receipt or mark may lie between two of them.
    let mut covered = Seq(0);
    for &id in &state.manifest.segments {
        found.note(stored::summary(state, id).and_then(|summary| {
            let gap = std::mem::replace(&mut covered, summary.span.end)..summary.span.start;
            check_unindexed(state, gap)?;
            check_segment(state, id, &summary)
        }))?;
    }
    found.note(check_unindexed(state, covered..state.manifest.sealed))?;
    found.note(router::check::check(state))?;
    found.check_table(state, TableId::TailIds, |key, value| {
        tail_ids::decode(key, value).map(drop)
    })?;
    // Loading the tail checks that each of its positions has a receipt or a mark.
    found.note(Tail::from_log(state).and_then(|tail| check_tail_ids(state, &tail)))
}

/// Checks that each id in the tail has its second trace.
fn check_tail_ids(state: &State, tail: &Tail) -> Result<()> {
    let traces = tail_ids::all(state)?;
    (tail.span().start.0..).map(Seq).zip(tail.hashes()).try_for_each(|(seq, hash)| {
        Log::ensure(traces.get(&seq) == Some(hash), seq, "has lost the second trace of its id")
    })
}

/// `before` is the next position, the revision and the time after the receipt before this one.
fn check_receipt(
    state: &State,
    seq: Seq,
    receipt: &ReceiptRef<'_>,
    before: Option<(Seq, Revision, StoreTime)>,
) -> Result<()> {
    receipt.to_receipt(seq)?;
    let revision = receipt.store_revision();
    Log::ensure(revision <= state.head.revision, seq, "has a revision from the future")?;
    if let Some((next, previous, time)) = before {
        let least = if receipt.verdict() == Verdict::Accepted { previous.next() } else { previous };
        // Only an accepted receipt takes a revision. Revisions may be skipped only where receipts
        // between the two have been retired, or where writes without an id have taken some.
        Log::ensure(
            revision == least
                || (revision > least
                    && (seq > next || state.manifest.schema.has_writes_without_ids)),
            seq,
            "has a revision out of sequence",
        )?;
        Log::ensure(receipt.store_time() >= time, seq, "is older than the one before it")?;
    }
    if receipt.verdict() == Verdict::NeedsReview {
        // This fails unless the review has exactly one of a pin and a resolving link.
        pins::review_is_open(state, seq)?;
    }
    Ok(())
}

fn check_link(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let (target, by, link) = Link::decode(key, value)?;
    let Some(linked) = Log(state).get(target)? else {
        // A target that is lost still has an entry in the log, but nothing to compare with.
        return Log::ensure(Log(state).has(target)?, target, "has a link but is missing");
    };
    // The later receipt may have had a shorter window, and so be retired already.
    let Some(later) = Log(state).get(by)? else { return Ok(()) };
    let names = |key: Option<&str>| key.is_some_and(|key| key::same(key, linked.id().key()));
    let agrees = (later.id().scope(), later.id().key()) == (linked.id().scope(), &link.by)
        && (link.resolves, link.corrects) == (names(later.resolves()), names(later.corrects()));
    Log::ensure(agrees, by, "does not agree with its link")
}

fn check_pin(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    // The outbox checks the pins of effects, and a pin that asks for a revisit promises nothing.
    let (Pin::Review, seq) = Pin::decode(key, value)? else { return Ok(()) };
    let verdict = Log(state).get(seq)?.map(|receipt| receipt.outcome.verdict());
    Log::ensure(verdict == Some(Verdict::NeedsReview), seq, "is pinned, but is no review")
}

/// A stretch of the log that no segment covers must hold nothing.
fn check_unindexed(state: &State, span: Range<Seq>) -> Result<()> {
    ensure(span.start <= span.end, || format!("two directories cover position {}", span.end))?;
    if let Some(mark) = marks::in_span(state, span.clone())?.first() {
        return Log::ensure(false, mark.seq, "has a mark that is not in the index");
    }
    Log(state).scan(span, |entry| {
        Log::ensure(false, entry.seq, "is not in the index").map(|()| Scan::Stop)
    })
}

/// Checks a segment against its summary, and its entries against the log and the
/// marks.
pub(super) fn check_segment(state: &State, id: SegmentId, summary: &Summary) -> Result<()> {
    if summary.is_shadow() {
        // A shadow has no entries, so it is enough that its records can be read.
        return stored::filter(state, id).and(stored::shadowed(state, id, summary)).map(drop);
    }
    let pages = (0..summary.pages()).map(|page| stored::page(state, id, page));
    let pages = pages.collect::<Result<Vec<_>>>()?;
    let entries = pages.concat();
    let consistent = entries.is_sorted_by(|a, b| a.hash < b.hash)
        && Summary::of_pages(summary.span.clone(), &pages, summary.latest_recorded()) == *summary;
    ensure(consistent, || format!("directory {} does not agree with its summary", id.0))?;

    let in_log = entries.iter().filter_map(|entry| match entry.slot {
        Slot::Log(seq) => Some((seq, entry.hash)),
        Slot::Tombstone | Slot::DatedTombstone(_) => None,
    });
    // Each entry that points into the log must match exactly one receipt or mark, and the reverse.
    let mut unmatched: BTreeMap<Seq, IdHash> = in_log.collect();
    let mut match_up =
        |seq, hash| Log::ensure(unmatched.remove(&seq) == Some(hash), seq, "is not in the index");
    Log(state).each_id(summary.span.clone(), &mut match_up)?;
    marks::in_span(state, summary.span.clone())?
        .iter()
        .try_for_each(|mark| match_up(mark.seq, mark.hash))?;
    unmatched.keys().try_for_each(|&seq| Log::ensure(false, seq, "is missing"))
}

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(problem())) }
}

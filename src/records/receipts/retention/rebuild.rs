//! Plans the writing of a segment: from the tail, from one segment and its marks, or from two
//! sparse neighbours. To **fold** marks in is to turn their entries into tombstones, or to drop
//! them.

use std::fmt::Debug;
use std::ops::Range;

use super::ageing::Step;
use super::catalog::{Catalog, Segment};
use super::stage::Evaluator;
use crate::clock::{Ranges, StoreTime, Timestamp};
use crate::error::{Error, Result};
use crate::records::receipts::index::lookup::Index;
use crate::records::receipts::index::page::{Entry, Slot};
use crate::records::receipts::index::segment::Summary;

use crate::records::receipts::index::{segment, stored};
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::state::{IdHash, Manifest, SegmentId, Seq, State};
use crate::storage::{Records, TableId};

/// How much a rewrite must gain to be worth its writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Only seal a full tail.
    SealOnly,
    /// Also rewrite a segment once that deals with a good share of it.
    Thrifty,
    /// Rewrite whatever has anything to gain.
    Thorough,
}

/// Where the entries of the new segment come from.
enum Source {
    Tail,
    /// Neighbours, by their places in the catalog.
    Segments(Range<usize>),
}

/// A new segment, ready to be committed.
struct Written {
    id: SegmentId,
    records: Records,
    ids: Vec<(u32, Seq)>,
}

impl Written {
    /// Encodes sorted entries, unless there are none.
    fn new(id: SegmentId, summary: &Summary, entries: &[Entry]) -> Option<Self> {
        let position =
            |entry: &Entry| if let Slot::Log(seq) = entry.slot { seq } else { Seq::LIMIT };
        (!entries.is_empty()).then(|| Self {
            id,
            records: segment::encode(id, summary, entries),
            ids: entries.iter().map(|entry| (entry.hash.prefix(), position(entry))).collect(),
        })
    }
}

/// A full tail as a segment. That is nearly all the work of sealing it, and is done beside the commits.
pub(crate) struct SortedTail {
    span: Range<Seq>,
    written: Option<Written>,
}

impl SortedTail {
    pub fn new(id: SegmentId, start: Seq, hashes: Vec<IdHash>) -> Self {
        let mut entries = Vec::from_iter(entries_from(start, &hashes));
        drop(hashes);
        entries.sort_unstable_by_key(|entry| entry.hash);
        let span = start..start.plus(entries.len());
        let summary = Summary::of(span.clone(), &entries, StoreTime(i64::MIN));
        Self { span, written: Written::new(id, &summary, &entries) }
    }

    /// Plans the seal. Gives `None` if any segment has been written meanwhile, or if a sweep has
    /// reached the tail, since its marks must then be folded in.
    fn seal(self, state: &State) -> Result<Option<Step>> {
        let Self { span, written } = self;
        if span.start != state.manifest.sealed
            || written.as_ref().is_some_and(|written| written.id != state.manifest.next_segment)
            || !marks::in_span(state, span.clone())?.is_empty()
        {
            return Ok(None);
        }
        let manifest = Manifest { sealed: span.end, ..(*state.manifest).clone() };
        Ok(Some(replace_segments(manifest, Step::default(), written)))
    }
}

/// The entries for ids at consecutive positions from `start`.
fn entries_from(start: Seq, hashes: &[IdHash]) -> impl ExactSizeIterator<Item = Entry> {
    let entry = move |(at, &hash)| Entry { hash, slot: Slot::Log(start.plus(at)) };
    hashes.iter().enumerate().map(entry)
}

/// Plans the most pressing rebuild, if any is worth the effort. A segment that turns out to be
/// damaged is left as it is, and passed over from then on.
pub(crate) fn plan(
    evaluator: Evaluator<'_>,
    index: &Index,
    effort: Effort,
    sorted: Option<SortedTail>,
    catalog: &mut Catalog,
) -> Result<Option<Step>> {
    if let Some(step) = sorted.map_or(Ok(None), |sorted| sorted.seal(evaluator.state))? {
        return Ok(Some(step));
    }
    while let Some(source) = choose(evaluator, index, effort, &catalog.segments) {
        match (rebuild(evaluator, index, &source, &catalog.segments), source) {
            (Err(Error::Damaged(_)), Source::Segments(places)) => {
                evaluator.state.tables.alarms().damage.raise();
                catalog.damaged += places.len() as u64;
                catalog.segments[places].iter_mut().for_each(|it| it.is_passed_over = true);
            }
            (step, _) => return step.map(Some),
        }
    }
    Ok(None)
}

/// Picks what to rebuild: the tail first, then a segment that is worth folding, then a pair to
/// merge.
fn choose(
    evaluator: Evaluator<'_>,
    index: &Index,
    effort: Effort,
    segments: &[Segment],
) -> Option<Source> {
    let capacity = evaluator.state.header.capacity();
    if index.tail.hashes().len() >= capacity {
        return Some(Source::Tail);
    }
    if effort == Effort::SealOnly {
        return None;
    }
    // A slow store may take years to fill its tail, and its dated tombstones must not wait for that.
    let can_forget = |mark: &Mark| matches!(mark.fate, Fate::DatedTombstone { issued, recorded } if evaluator.can_forget(issued, recorded));
    if index.tail.waiting().iter().any(can_forget) {
        return Some(Source::Tail);
    }
    let folds =
        |segment: &Segment| !segment.is_passed_over && is_worth_folding(evaluator, segment, effort);
    if let Some(at) = segments.iter().position(folds) {
        return Some(Source::Segments(at..at + 1));
    }
    // A merged segment has one recorded time for all its dated tombstones, that of the youngest.
    // Merging young ones again and again could put off forgetting the old ones for ever.
    let mergeable = |pair: &[Segment]| {
        (pair[0].entries + pair[1].entries) as usize <= capacity
            && pair.iter().all(|it| !it.is_passed_over && !evaluator.are_young(it.dated))
    };
    segments.windows(2).position(mergeable).map(|at| Source::Segments(at..at + 2))
}

/// Whether rewriting this segment alone gains enough.
fn is_worth_folding(evaluator: Evaluator<'_>, segment: &Segment, effort: Effort) -> bool {
    let Segment { span, entries, in_log, dated, marks, .. } = segment;
    let thorough = effort == Effort::Thorough;
    // If the median issue time can be forgotten, about half of the dated tombstones can.
    let forgets = dated.is_some_and(|dated| {
        evaluator.can_forget(dated.median_issued, dated.latest_recorded)
            || (thorough && evaluator.can_forget(dated.earliest_issued, dated.latest_recorded))
    });
    let being_swept = || {
        let mut cursors = evaluator.state.manifest.cursors.iter();
        cursors.any(|cursor| span.start < cursor.next && cursor.next < span.end)
    };
    // Fold once every receipt is retired, or once a sixteenth of the entries are marked. In the
    // second case wait while a cursor is within the segment, since more marks are on their way.
    let has_enough_marks = || marks >= in_log || (marks * 16 >= *entries && !being_swept());
    forgets || (*marks > 0 && (thorough || has_enough_marks()))
}

/// Plans one commit that writes the new segment, and drops the old ones and their marks.
fn rebuild(
    evaluator: Evaluator<'_>,
    index: &Index,
    source: &Source,
    segments: &[Segment],
) -> Result<Step> {
    let state = evaluator.state;
    let mut manifest = (*state.manifest).clone();
    let mut step = Step::default();
    let mut folding = Folding::default();

    let span = match source {
        Source::Tail => {
            let hashes = index.tail.hashes();
            // The tail may have grown past one segment's capacity. The rest stays in the tail.
            let hashes = hashes.get(..state.header.capacity()).unwrap_or(hashes);
            let span = manifest.sealed..manifest.sealed.plus(hashes.len());
            let entries = entries_from(span.start, hashes);
            folding.add(entries, &marks::in_span(state, span.clone())?, StoreTime(i64::MIN))?;
            manifest.sealed = span.end;
            span
        }
        Source::Segments(places) => {
            let old = &segments[places.clone()];
            for Segment { id, .. } in old {
                let summary = &stored::summary(state, *id)?;
                let recorded = summary.latest_recorded();
                let entries = stored::entries(state, *id, summary)?.into_iter();
                folding.add(entries, &marks::in_span(state, summary.span.clone())?, recorded)?;
                step.edits.clear(TableId::Segments, id.keys());
                step.index.dropped.push(*id);
                step.edits.freed_bytes += u64::from(summary.entries) * segment::BYTES_PER_ENTRY;
            }
            old[0].span.start..old[old.len() - 1].span.end
        }
    };
    drop_marks(state, &span, &mut step)?;

    // The horizon grows in the same commit that drops the tombstones, so their ids stay refused.
    step.report.tombstones_forgotten = folding.forget(evaluator, &mut manifest.horizon);
    let (entries, latest_recorded) = folding.into_sorted();
    let summary = Summary::of(span, &entries, latest_recorded);
    let written = Written::new(manifest.next_segment, &summary, &entries);
    Ok(replace_segments(manifest, step, written))
}

/// Ends a step by putting the new segment, if there is one, where the dropped ones were, or else last.
fn replace_segments(mut manifest: Manifest, mut step: Step, written: Option<Written>) -> Step {
    let is_dropped = |id: &_| step.index.dropped.contains(id);
    // Count from the end how many segments follow the dropped ones, which the removal leaves
    // unchanged.
    let later = manifest.segments.iter().rev().position(is_dropped).unwrap_or(0);
    manifest.segments.retain(|id| !is_dropped(id));
    if let Some(Written { id, records, ids }) = written {
        manifest.next_segment = id.next();
        manifest.segments.insert(manifest.segments.len() - later, id);
        step.edits.fill(TableId::Segments, records);
        step.index.written = Some((id, ids));
    }
    Step { manifest: Some(manifest), ..step }
}

/// Removes the marks in `span`. The blocks at its two ends may also hold its neighbours' marks.
fn drop_marks(state: &State, span: &Range<Seq>, step: &mut Step) -> Result<()> {
    if span.is_empty() {
        return Ok(());
    }
    let (first, last) = (marks::block_of(span.start), marks::block_of(Seq(span.end.0 - 1)));
    // Clear every block that the span touches, and then put the neighbours' marks back.
    step.edits.clear(TableId::Marks, first.key().to_vec()..span.end.key().to_vec());
    for block in [first].into_iter().chain((last != first).then_some(last)) {
        let mut others = marks::in_block(state, block)?;
        others.retain(|mark| !span.contains(&mark.seq));
        if !others.is_empty() {
            step.edits.put(TableId::Marks, marks::encode(block, &others));
        }
    }
    Ok(())
}

/// Entries with their marks folded in.
#[derive(Default)]
struct Folding {
    entries: Vec<Entry>,
    /// Dated tombstones, each with its issue time and a time by which it had been recorded.
    dated: Vec<(Timestamp, StoreTime, Entry)>,
}

impl Folding {
    /// Adds one source's entries with the `marks` in its span. `recorded` is a time by which its
    /// existing dated tombstones had been recorded.
    fn add(
        &mut self,
        entries: impl ExactSizeIterator<Item = Entry>,
        marks: &[Mark],
        recorded: StoreTime,
    ) -> Result<()> {
        self.entries.reserve(entries.len());
        for entry in entries {
            let fate = match entry.slot {
                Slot::Log(seq) => match mark_at(marks, seq) {
                    Some(mark) if mark.hash == entry.hash => Some(mark.fate),
                    Some(_) => {
                        return Err(Log::damage(seq, "has the mark of another id"));
                    }
                    None => None,
                },
                Slot::Tombstone => None,
                Slot::DatedTombstone(issued) => {
                    Some(Fate::DatedTombstone { issued: issued.unix_millis(), recorded })
                }
            };
            match fate {
                None => self.entries.push(entry),
                Some(Fate::Tombstone) => {
                    self.entries.push(Entry { slot: Slot::Tombstone, ..entry })
                }
                Some(Fate::DatedTombstone { issued, recorded }) => {
                    let issued = Timestamp::from_unix_millis(issued);
                    self.dated.push((
                        issued,
                        recorded,
                        Entry { slot: Slot::DatedTombstone(issued), ..entry },
                    ));
                }
                Some(Fate::Forgotten) => {}
            }
        }
        Ok(())
    }

    /// Drops the dated tombstones that the horizon can grow over, and counts them.
    fn forget(&mut self, evaluator: Evaluator<'_>, horizon: &mut Ranges) -> u64 {
        let before = self.dated.len();
        // In order of time, so that each extends a range instead of starting one.
        self.dated.sort_unstable_by_key(|&(issued, ..)| issued);
        self.dated.retain(|&(issued, recorded, _)| {
            !(evaluator.has_outlived(recorded) && evaluator.reach.cover(horizon, issued))
        });
        (before - self.dated.len()) as u64
    }

    /// All remaining entries by hash, and a time by which their dated tombstones had been recorded.
    fn into_sorted(mut self) -> (Vec<Entry>, StoreTime) {
        let latest_recorded = self.dated.iter().map(|&(_, recorded, _)| recorded).max();
        self.entries.extend(self.dated.into_iter().map(|(.., entry)| entry));
        self.entries.sort_unstable_by_key(|entry| entry.hash);
        (self.entries, latest_recorded.unwrap_or(StoreTime(i64::MIN)))
    }
}

/// Finds the mark for `seq` among sorted marks.
fn mark_at(marks: &[Mark], seq: Seq) -> Option<&Mark> {
    // Usually every receipt of the span was retired, and no search is needed.
    let dense = usize::try_from(seq.0.checked_sub(marks.first()?.seq.0)?).ok();
    (dense.and_then(|at| marks.get(at)).filter(|mark| mark.seq == seq))
        .or_else(|| marks.get(marks.binary_search_by_key(&seq, |mark| mark.seq).ok()?))
}

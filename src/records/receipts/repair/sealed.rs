//! Repairs the segments of the index, and the stretches of the log that they cover.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};

use super::lost::LostReceiptWriter;
use crate::clock::Origin;
use crate::error::{Error, Result};
use crate::records::receipts::index::builder::SegmentBuilder;
use crate::records::receipts::index::page::{Entry, Slot};
use crate::records::receipts::index::segment::Summary;
use crate::records::receipts::index::{page, segment, stored};
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::verify::check_segment;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::{IdHash, Prehashed, SegmentId, Seq, State, UntracedRange};
use crate::storage::table::key_after;
use crate::storage::{End, KeySpan, Scan, TableId};

pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let (listed, sealed) = (repair.manifest.segments.clone(), repair.manifest.sealed);
    // The segments without a summary, which share the stretch between their neighbours.
    let (mut covered, mut unplaced) = (Seq(0), Vec::new());
    for id in listed {
        let is_in_place = |it: &Summary| covered <= it.span.start && it.span.end <= sealed;
        let Some(summary) = unless_damaged(stored::summary(&repair.state, id))?.filter(is_in_place)
        else {
            unplaced.push(id);
            continue;
        };
        repair_between(repair, &std::mem::take(&mut unplaced), covered..summary.span.start)?;
        covered = summary.span.end;
        match check_segment(&repair.state, id, &summary) {
            Err(Error::Damaged(problem)) => {
                repair.note_damage(problem);
                rebuild(repair, &[id], summary.span.clone(), Some(&summary))?;
            }
            checked => checked?,
        }
    }
    repair_between(repair, &unplaced, covered..sealed)
}

fn repair_between(
    repair: &mut RepairContext<'_>,
    unplaced: &[SegmentId],
    span: Range<Seq>,
) -> Result<()> {
    if let Some(first) = unplaced.first() {
        repair.note_damage(format!("directory {} has lost its summary", first.0));
        return rebuild(repair, unplaced, span, None);
    }
    // No segment has ids here, so any receipt is one that had left and was found in a loose leaf.
    if Log(&repair.state).first(span.clone(), |_| ())?.is_some() {
        repair.edits.clear(TableId::Log, span.start.key().to_vec()..span.end.key().to_vec());
        repair.commit()?;
    }
    Ok(())
}

/// What can be read of one segment.
struct Remains {
    entries: Vec<Entry>,
    /// The hashes that its lost pages may have had.
    unread: Option<RangeInclusive<IdHash>>,
    filter: Option<Vec<u8>>,
    /// The bits of that filter which no id that has been found accounts for.
    unexplained: Vec<u8>,
}

impl Remains {
    fn read(state: &State, id: SegmentId, summary: Option<&Summary>) -> Result<Self> {
        let (mut entries, mut unread) = (Vec::new(), None::<RangeInclusive<IdHash>>);
        let most_pages = page::most_pages(state.header.capacity());
        for number in 0..summary.map_or(most_pages, Summary::pages) {
            match (
                unless_damaged(stored::page(state, id, number))?,
                summary.map(|it| it.hashes_on(number)),
            ) {
                (Some(page), _) => entries.extend(page),
                (None, Some(lost)) => {
                    unread = Some(*unread.as_ref().unwrap_or(&lost).start()..=*lost.end())
                }
                (None, None) => {}
            }
        }
        if summary.is_none_or(|it| unread.is_none() && it.entries as usize != entries.len()) {
            unread = Some(IdHash::MIN..=IdHash::MAX);
        }
        let filter = unless_damaged(stored::filter(state, id))?;
        Ok(Self { entries, unread, unexplained: filter.clone().unwrap_or_default(), filter })
    }

    fn note(&mut self, hash: IdHash) {
        let Some(filter) = &self.filter else { return };
        let bits = segment::probes(hash, filter.len() * 8);
        if bits.iter().all(|bit| filter[bit / 8] >> (bit % 8) & 1 == 1) {
            bits.iter().for_each(|bit| self.unexplained[bit / 8] &= !(1 << (bit % 8)));
        }
    }
}

/// One stretch of the log, as its new segments are written.
struct Rebuild {
    state: State,
    remains: Vec<Remains>,
    /// What the old entries say is in the log, and what has left it.
    in_log: BTreeMap<Seq, IdHash>,
    tombstones: HashSet<IdHash, Prehashed>,
    builder: SegmentBuilder,
    lost: LostReceiptWriter,
    entries: u64,
}

/// Replaces the `old` segments, which cover `span`. One that has its `summary` is alone.
fn rebuild(
    repair: &mut RepairContext<'_>,
    old: &[SegmentId],
    span: Range<Seq>,
    summary: Option<&Summary>,
) -> Result<()> {
    let state = repair.state.clone();
    let mut rebuild = Rebuild {
        remains: old.iter().map(|&id| Remains::read(&state, id, summary)).collect::<Result<_>>()?,
        in_log: BTreeMap::new(),
        tombstones: HashSet::default(),
        builder: SegmentBuilder::new(state.header, span.start),
        lost: LostReceiptWriter::new(repair),
        entries: 0,
        state,
    };
    let dated = summary.filter(|it| !it.is_shadow()).and_then(|it| it.dated);
    rebuild.builder.latest_recorded = dated.map_or(repair.now.store, |it| it.latest_recorded);
    for entry in
        Vec::from_iter(rebuild.remains.iter_mut().flat_map(|it| std::mem::take(&mut it.entries)))
    {
        match entry.slot {
            Slot::Log(seq) if span.contains(&seq) => _ = rebuild.in_log.insert(seq, entry.hash),
            Slot::Log(_) => {}
            Slot::Tombstone | Slot::DatedTombstone(_) => {
                rebuild.tombstones.insert(entry.hash);
                rebuild.add(entry, repair);
            }
        }
    }
    let mut next = span.start;
    while let Some(start) = rebuild.next_trace(next..span.end)? {
        next = start.plus(rebuild.state.header.capacity()).min(span.end);
        rebuild.add_positions(start..next, repair)?;
        repair.commit_if_large()?;
    }
    rebuild.builder.seal(span.end, &mut repair.manifest, &mut repair.edits);
    rebuild.account_for_the_rest(span, summary, repair);

    old.iter().for_each(|id| repair.edits.clear(TableId::Segments, id.keys()));
    let segments = &mut repair.manifest.segments;
    let at = segments.iter().position(|id| *id == old[0]).unwrap_or(segments.len());
    segments.retain(|id| !old.contains(id));
    segments.splice(at..at, rebuild.builder.written);
    repair.commit()
}

impl Rebuild {
    fn add(&mut self, entry: Entry, repair: &mut RepairContext<'_>) {
        self.remains.iter_mut().for_each(|remains| remains.note(entry.hash));
        self.builder.add(entry, &mut repair.manifest, &mut repair.edits);
        self.entries += 1;
    }

    /// No position before this one in `span` has a receipt, a mark or an entry.
    fn next_trace(&self, span: Range<Seq>) -> Result<Option<Seq>> {
        if span.is_empty() {
            return Ok(None);
        }
        let blocks = marks::block_of(span.start).key()..span.end.key();
        let mark = self
            .state
            .read(TableId::Marks)
            .end(blocks, End::First)?
            .map(|it| Seq::from_key(&it.0))
            .transpose()?;
        let receipt = Log(&self.state).first(span.clone(), |entry| entry.seq)?;
        let entry = self.in_log.range(span.clone()).next().map(|it| *it.0);
        Ok([mark, receipt, entry].into_iter().flatten().min().map(|seq| seq.max(span.start)))
    }

    fn add_positions(&mut self, span: Range<Seq>, repair: &mut RepairContext<'_>) -> Result<()> {
        let marks = BTreeMap::from_iter(
            marks::in_span(&self.state, span.clone())?.into_iter().map(|it| (it.seq, it.hash)),
        );
        let mut receipts = BTreeMap::new();
        Log(&self.state).scan(span.clone(), |entry| {
            receipts.insert(entry.seq, entry.hash(&self.state.header).ok());
            Ok(Scan::Continue)
        })?;
        let entries = self.in_log.range(span).map(|it| it.0);
        for seq in BTreeSet::from_iter(marks.keys().chain(receipts.keys()).chain(entries).copied())
        {
            let (receipt, entry) = (receipts.get(&seq).copied(), self.in_log.get(&seq).copied());
            let may_have_had_an_entry = |hash: &IdHash| {
                !self.tombstones.contains(hash)
                    && self
                        .remains
                        .iter()
                        .any(|it| it.unread.as_ref().is_some_and(|it| it.contains(hash)))
            };
            let live = match (marks.contains_key(&seq), entry) {
                (true, _) => None,
                (false, Some(hash)) => Some(hash),
                (false, None) => receipt.flatten().filter(may_have_had_an_entry),
            };
            match live {
                Some(hash) if receipt.flatten() != live => {
                    _ = self.lost.give_up(seq, hash, repair)?
                }
                None if receipt.is_some() => repair.edits.remove(TableId::Log, seq.key().to_vec()),
                _ => {}
            }
            if let Some(hash) = live.or(marks.get(&seq).copied()) {
                self.add(Entry { hash, slot: Slot::Log(seq) }, repair);
            }
        }
        Ok(())
    }

    /// Deals with the ids that were only on pages that are lost.
    fn account_for_the_rest(
        &mut self,
        span: Range<Seq>,
        summary: Option<&Summary>,
        repair: &mut RepairContext<'_>,
    ) {
        let expected = summary.map_or(span.end.0 - span.start.0, |it| it.entries.into());
        let missing = expected.saturating_sub(self.entries);
        // Only an import makes tombstones that had no position.
        let is_counted =
            summary.is_some() || (repair.manifest.origin == Origin::Created && !span.is_empty());
        let mut untraced = None;
        for Remains { unread, filter, unexplained, .. } in &self.remains {
            let is_short =
                (summary.is_some() && missing > 0) || unexplained.iter().any(|&bits| bits != 0);
            match (unread.clone(), filter) {
                (Some(hashes), Some(filter)) if is_short => {
                    self.builder.add_shadow(
                        hashes,
                        filter,
                        &mut repair.manifest,
                        &mut repair.edits,
                    );
                }
                (Some(hashes), None) if missing > 0 || !is_counted => untraced = Some(hashes),
                _ => {}
            }
        }
        if let Some(hashes) = untraced {
            let hashes =
                KeySpan { start: hashes.start().0.to_vec(), end: Some(key_after(&hashes.end().0)) };
            repair.add_untraced(UntracedRange {
                hashes,
                ..UntracedRange::new(missing, None, repair.latest_time())
            });
        }
    }
}

/// Removes the pages of segments that the manifest does not list, as a repair that was cut short leaves them.
pub(super) fn remove_unlisted(repair: &mut RepairContext<'_>) -> Result<()> {
    let (listed, mut from) = (BTreeSet::from_iter(repair.manifest.segments.clone()), SegmentId(0));
    for id in listed.into_iter().chain([SegmentId(u64::MAX)]) {
        let unlisted = from.keys().start..id.keys().start;
        if repair.state.read(TableId::Segments).end(unlisted.clone(), End::First)?.is_some() {
            repair.edits.clear(TableId::Segments, unlisted);
        }
        from = id.next();
    }
    repair.commit()
}

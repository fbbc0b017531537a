//! Repairs the segments of the index, and the stretches of the log that they cover.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};

use super::lost::LostReceiptWriter;
use super::routes::LostRoutes;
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

/// Checks each listed segment in the order of the log, and rebuilds those that are damaged.
pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let (listed, sealed) = (repair.manifest.segments.clone(), repair.manifest.sealed);
    // `unplaced` has the segments with no usable summary. Their spans are unknown, so they are
    // rebuilt together over the stretch between their sound neighbours.
    let (mut covered, mut unplaced) = (Seq(0), Vec::new());
    for id in listed {
        let is_in_place =
            |summary: &Summary| covered <= summary.span.start && summary.span.end <= sealed;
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
            Err(error) => return Err(error),
            Ok(()) if summary.is_shadow() || stored::has_parity(&repair.state, id, &summary)? => {}
            Ok(()) => rebuild(repair, &[id], summary.span.clone(), Some(&summary))?,
        }
    }
    repair_between(repair, &unplaced, covered..sealed)
}

/// Repairs the stretch between two segments that have summaries, where the `unplaced` ones lay.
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
struct SegmentRemains {
    entries: Vec<Entry>,
    /// The hashes that its lost pages may have had.
    unread: Option<RangeInclusive<IdHash>>,
    filter: Option<Vec<u8>>,
    /// The bits of that filter which no id that has been found accounts for. Any that stay set show
    /// that ids are missing.
    unexplained: Vec<u8>,
}

impl SegmentRemains {
    fn read(state: &State, id: SegmentId, summary: Option<&Summary>) -> Result<Self> {
        let (filter, unexplained) = read_filter(state, id)?.unzip();
        let (entries, unread) = match stored::restored_entries(state, id)? {
            Some(entries) if summary.is_none_or(|it| it.entries as usize == entries.len()) => {
                (entries, None)
            }
            _ => Self::read_pages(state, id, summary)?,
        };
        Ok(Self { entries, unread, filter, unexplained: unexplained.unwrap_or_default() })
    }

    /// The entries on the pages that can be read, and the hashes that the others may have had.
    fn read_pages(
        state: &State,
        id: SegmentId,
        summary: Option<&Summary>,
    ) -> Result<(Vec<Entry>, Option<RangeInclusive<IdHash>>)> {
        if let Some(shadow) = summary.filter(|summary| summary.is_shadow())
            && let Some(hashes) = unless_damaged(stored::shadowed(state, id, shadow))?
        {
            return Ok((Vec::new(), Some(hashes)));
        }
        let (mut entries, mut unread) = (Vec::new(), None::<RangeInclusive<IdHash>>);
        let most_pages = page::most_pages(state.header.capacity());
        // With no summary the number of pages is unknown, so try all that a segment may have.
        for number in 0..summary.map_or(most_pages, Summary::pages) {
            match (
                unless_damaged(stored::page(state, id, number))?,
                summary.map(|summary| summary.hashes_on(number)),
            ) {
                (Some(page), _) => entries.extend(page),
                (None, Some(lost)) => {
                    // One range covers all lost pages, and any sound ones between them.
                    unread = Some(*unread.as_ref().unwrap_or(&lost).start()..=*lost.end())
                }
                (None, None) => {}
            }
        }
        // With no summary, or a wrong count that no lost page explains, any hash may be missing.
        if summary
            .is_none_or(|summary| unread.is_none() && summary.entries as usize != entries.len())
        {
            unread = Some(IdHash::MIN..=IdHash::MAX);
        }
        Ok((entries, unread))
    }

    /// Accounts for the filter's bits that a surviving id has set.
    fn note(&mut self, hash: IdHash) {
        let Some(filter) = &self.filter else { return };
        let bits = segment::probes(hash, filter.len() * 8);
        // An id that fails the filter is another segment's, and explains none of these bits.
        if bits.iter().all(|bit| filter[bit / 8] >> (bit % 8) & 1 == 1) {
            bits.iter().for_each(|bit| self.unexplained[bit / 8] &= !(1 << (bit % 8)));
        }
    }
}

/// A segment's filter twice: with all bits set in its lost pages, so that it still holds every id,
/// and with none set there. Returns `None` if so much is lost that it would expire many new ids.
fn read_filter(state: &State, id: SegmentId) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let bytes = segment::filter_bits(state.header.capacity()) / 8;
    let (mut widened, mut known, mut lost) = (vec![u8::MAX; bytes], vec![0; bytes], 0);
    let pages = widened.chunks_mut(page::PAGE_BYTES).zip(known.chunks_mut(page::PAGE_BYTES));
    for (number, (widened, known)) in pages.enumerate() {
        match unless_damaged(stored::filter_page(state, id, number))? {
            Some(page) if page.len() == known.len() => {
                widened.copy_from_slice(&page);
                known.copy_from_slice(&page);
            }
            _ => lost += known.len(),
        }
    }
    Ok((8 * lost <= bytes).then_some((widened, known)))
}

/// One stretch of the log, as its new segments are written.
struct Rebuild {
    state: State,
    remains: Vec<SegmentRemains>,
    /// Set if pages are lost, and the router knows what they held.
    routes: Option<LostRoutes>,
    /// The positions that the surviving entries point to.
    in_log: BTreeMap<Seq, IdHash>,
    /// The ids that the surviving entries have as tombstones.
    tombstones: HashSet<IdHash, Prehashed>,
    builder: SegmentBuilder,
    lost: LostReceiptWriter,
    /// How many entries the new segments have.
    entries: u64,
}

/// Replaces the `old` segments, which cover `span`. If `summary` is given, `old` is that one
/// segment.
fn rebuild(
    repair: &mut RepairContext<'_>,
    old: &[SegmentId],
    span: Range<Seq>,
    summary: Option<&Summary>,
) -> Result<()> {
    let state = repair.state.clone();
    let mut rebuild = Rebuild {
        remains: old
            .iter()
            .map(|&id| SegmentRemains::read(&state, id, summary))
            .collect::<Result<_>>()?,
        routes: None,
        in_log: BTreeMap::new(),
        tombstones: HashSet::default(),
        builder: SegmentBuilder::new(state.header, span.start),
        lost: LostReceiptWriter::new(repair),
        entries: 0,
        state,
    };
    // Under an older manifest, a segment may have the id of a dead one that the router still lists.
    if repair.has_own_records && rebuild.remains.iter().any(|remains| remains.unread.is_some()) {
        rebuild.routes = LostRoutes::read(repair.damaged(), old)?;
    }
    let dated = summary.filter(|summary| !summary.is_shadow()).and_then(|summary| summary.dated);
    // If the time is lost, take the present, so that no dated tombstone is forgotten too soon.
    rebuild.builder.latest_recorded = dated.map_or(repair.now.store, |dated| dated.latest_recorded);
    // Tombstones are kept as they are. Entries that point into the log are checked against it
    // below.
    for entry in Vec::from_iter(
        rebuild.remains.iter_mut().flat_map(|remains| std::mem::take(&mut remains.entries)),
    ) {
        match entry.slot {
            Slot::Log(seq) if span.contains(&seq) => _ = rebuild.in_log.insert(seq, entry.hash),
            Slot::Log(_) => {}
            Slot::Tombstone | Slot::DatedTombstone(_) => {
                rebuild.tombstones.insert(entry.hash);
                rebuild.add(entry, repair);
            }
        }
    }
    // Take one segment's worth of positions at a time, and skip empty stretches. The manifest lists
    // no new segment until the last commit, so a crash here leaves only unlisted pages.
    let mut next = span.start;
    while let Some(start) = rebuild.next_trace(next..span.end)? {
        next = start.plus(rebuild.state.header.capacity()).min(span.end);
        rebuild.add_positions(start..next, repair)?;
        repair.commit_if_large()?;
    }
    let wildcards = rebuild.routes.take().map(LostRoutes::into_wildcards);
    for &hash in wildcards.iter().flatten() {
        if !rebuild.tombstones.contains(&hash) {
            rebuild.add(Entry { hash, slot: Slot::Tombstone }, repair);
        }
    }
    rebuild.builder.seal(span.end, &mut repair.manifest, &mut repair.edits);
    if wildcards.is_none() {
        rebuild.account_for_the_rest(span, summary, repair);
    }

    // Swap the old segments for the new ones in one commit.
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
        self.routes.iter_mut().for_each(|routes| routes.note(entry));
        self.builder.add(entry, &mut repair.manifest, &mut repair.edits);
        self.entries += 1;
    }

    /// A position in `span` before which none has a receipt, a mark or an entry, or `None` if there
    /// are no more of those.
    fn next_trace(&self, span: Range<Seq>) -> Result<Option<Seq>> {
        if span.is_empty() {
            return Ok(None);
        }
        let blocks = marks::block_of(span.start).key()..span.end.key();
        let mark = self
            .state
            .read(TableId::Marks)
            .end(blocks, End::First)?
            .map(|(key, _)| Seq::from_key(&key))
            .transpose()?;
        let receipt = Log(&self.state).first(span.clone(), |entry| entry.seq)?;
        let entry = self.in_log.range(span.clone()).next().map(|(&seq, _)| seq);
        // A block of marks may start before the span.
        Ok([mark, receipt, entry].into_iter().flatten().min().map(|seq| seq.max(span.start)))
    }

    /// Makes the log and the new entries agree at each position in `span` that has any trace.
    fn add_positions(&mut self, span: Range<Seq>, repair: &mut RepairContext<'_>) -> Result<()> {
        let marks = BTreeMap::from_iter(
            marks::in_span(&self.state, span.clone())?
                .into_iter()
                .map(|mark| (mark.seq, mark.hash)),
        );
        let mut receipts = BTreeMap::new();
        Log(&self.state).scan(span.clone(), |entry| {
            receipts.insert(entry.seq, entry.hash(&self.state.header).ok());
            Ok(Scan::Continue)
        })?;
        let entries = self.in_log.range(span).map(|(seq, _)| seq);
        for seq in BTreeSet::from_iter(marks.keys().chain(receipts.keys()).chain(entries).copied())
        {
            let (receipt, entry) = (receipts.get(&seq).copied(), self.in_log.get(&seq).copied());
            let may_have_had_an_entry = |hash: &IdHash| {
                !self.tombstones.contains(hash)
                    && self.remains.iter().any(|remains| {
                        remains.unread.as_ref().is_some_and(|hashes| hashes.contains(hash))
                    })
            };
            // `live` is the id whose receipt belongs here. A mark means that it was retired. A
            // receipt with no entry counts only if that entry may have been on a lost page;
            // otherwise it is a retired one that came back from a loose leaf.
            let live = match (marks.contains_key(&seq), entry) {
                (true, _) => None,
                (false, Some(hash)) => Some(hash),
                (false, None) => receipt.flatten().filter(may_have_had_an_entry),
            };
            match live {
                // The entry names a receipt that is missing, damaged or another id's.
                Some(hash) if receipt.flatten() != live => {
                    _ = self.lost.write(seq, hash, repair)?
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

    /// Deals with the ids that were only on lost pages and have no routes. If their filter survives, it becomes a
    /// shadow. If not, their range of hashes is recorded as lost without trace.
    fn account_for_the_rest(
        &mut self,
        span: Range<Seq>,
        summary: Option<&Summary>,
        repair: &mut RepairContext<'_>,
    ) {
        let expected = summary.map_or(span.end.0 - span.start.0, |summary| summary.entries.into());
        let missing = expected.saturating_sub(self.entries);
        // With no summary, the span bounds the number of ids only if each had a position. An import
        // makes tombstones that had none, and only a store that was created is sure to have had no
        // import.
        let is_counted =
            summary.is_some() || (repair.manifest.origin == Origin::Created && !span.is_empty());
        let mut untraced = None;
        for SegmentRemains { unread, filter, unexplained, .. } in &self.remains {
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
    // Clear the ids between each listed segment and the next. The last bound covers all the rest.
    for id in listed.into_iter().chain([SegmentId(u64::MAX)]) {
        let unlisted = from.keys().start..id.keys().start;
        if repair.state.read(TableId::Segments).end(unlisted.clone(), End::First)?.is_some() {
            repair.edits.clear(TableId::Segments, unlisted);
        }
        from = id.next();
    }
    repair.commit()
}

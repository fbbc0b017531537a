//! Reads the segments of one state.

use std::ops::RangeInclusive;

use super::page::{Entry, Page, Slot};
use super::segment::{Part, Summary};
use super::{page, segment};
use crate::error::Result;
use crate::records::repair::unless_damaged;
use crate::state::{IdHash, SegmentId, State};
use crate::storage::{Records, SMALL, TableId, frame};

pub(crate) fn summary(state: &State, id: SegmentId) -> Result<Summary> {
    let decode = |value: &[u8]| Summary::decode(id, value, &state.header);
    state.read(TableId::Segments).require(&id.key(Part::Summary, 0), decode)
}

/// A segment's whole filter, joined from its pages.
pub(crate) fn filter(state: &State, id: SegmentId) -> Result<Vec<u8>> {
    let capacity = state.header.capacity();
    let mut filter = Vec::with_capacity(segment::filter_bits(capacity) / 8);
    for page in 0..segment::filter_pages(capacity) {
        filter.extend(filter_page(state, id, page)?);
    }
    if filter.len() * 8 != segment::filter_bits(capacity) {
        return Err(frame::damage(
            TableId::Segments,
            &id.key(Part::Filter, 0),
            "has the wrong size",
        ));
    }
    Ok(filter)
}

pub(crate) fn filter_page(state: &State, id: SegmentId, page: usize) -> Result<Vec<u8>> {
    let key = id.key(Part::Filter, page);
    let read = |value: &[u8]| Ok(frame::open(TableId::Segments, &key, value)?.to_vec());
    state.read(TableId::Segments).require(&key, read)
}

/// Searches a segment's entries.
pub(crate) fn find(
    state: &State,
    id: SegmentId,
    summary: &Summary,
    hash: IdHash,
) -> Result<Option<Slot>> {
    let Some(key) = summary.page_of(hash).map(|page| id.key(Part::Entries, page)) else {
        return Ok(None);
    };
    state.read(TableId::Segments).require(&key, |value| {
        Ok(Page::decode(&key, frame::open(TableId::Segments, &key, value)?)?.find(hash))
    })
}

/// Whether the segment may stand for a lost tombstone with this hash, as a [shadow](Summary::is_shadow)
/// or by a [wildcard](IdHash::wildcard).
pub(crate) fn is_shadowed(
    state: &State,
    id: SegmentId,
    summary: &Summary,
    hash: IdHash,
) -> Result<bool> {
    if !summary.is_shadow() {
        let has_tombstones = summary.in_log < summary.entries;
        return Ok(
            has_tombstones && find(state, id, summary, IdHash::wildcard(hash.prefix()))?.is_some()
        );
    }
    if !shadowed(state, id, summary)?.contains(&hash) {
        return Ok(false);
    }
    for bit in segment::probes(hash, segment::filter_bits(state.header.capacity())) {
        let bits = filter_page(state, id, bit / 8 / page::PAGE_BYTES)?;
        if bits.get(bit / 8 % page::PAGE_BYTES).is_some_and(|byte| byte >> (bit % 8) & 1 == 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The entries on one page.
pub(crate) fn page(state: &State, id: SegmentId, page: usize) -> Result<Vec<Entry>> {
    let key = id.key(Part::Entries, page);
    state.read(TableId::Segments).require(&key, |value| {
        Ok(Page::decode(&key, frame::open(TableId::Segments, &key, value)?)?.entries().collect())
    })
}

/// A segment's entries in any order, where a page that is lost is worked out from the others and their parity.
/// Gives `None` if the parity or more than one page is lost.
pub(crate) fn restored_entries(state: &State, id: SegmentId) -> Result<Option<Vec<Entry>>> {
    let body = |part, number| {
        let key = id.key(part, number);
        let read = |value: &[u8]| Ok(frame::open(TableId::Segments, &key, value)?.to_vec());
        unless_damaged(state.read(TableId::Segments).require(&key, read))
    };
    for count in 1..=page::most_pages(state.header.capacity()) {
        let Some(parity) = body(Part::Parity, count)? else { continue };
        let found = (0..count).filter_map(|number| body(Part::Entries, number).transpose());
        let mut pages = found.collect::<Result<Vec<_>>>()?;
        if pages.len() + 1 == count {
            pages.push(page::parity(&[&pages[..], &[parity]].concat()));
        }
        let key = id.key(Part::Parity, count);
        let decoded = pages.iter().map(|body| Page::decode(&key, body).ok());
        let decoded = decoded.collect::<Option<Vec<_>>>().filter(|pages| pages.len() == count);
        return Ok(decoded.map(|pages| pages.iter().flat_map(Page::entries).collect()));
    }
    Ok(None)
}

/// Whether a segment has a sound page of parity.
pub(crate) fn has_parity(state: &State, id: SegmentId, summary: &Summary) -> Result<bool> {
    let key = id.key(Part::Parity, summary.pages());
    let check = |value: &[u8]| frame::open(TableId::Segments, &key, value).map(drop);
    Ok(unless_damaged(state.read(TableId::Segments).require(&key, check))?.is_some())
}

/// All of a segment's entries, in order.
pub(crate) fn entries(state: &State, id: SegmentId, summary: &Summary) -> Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(summary.entries as usize);
    for number in 0..summary.pages() {
        entries.extend(page(state, id, number)?);
    }
    Ok(entries)
}

/// The hashes that a [shadow](Summary::is_shadow) stands for.
pub(crate) fn shadowed(
    state: &State,
    id: SegmentId,
    summary: &Summary,
) -> Result<RangeInclusive<IdHash>> {
    let key = id.key(Part::Entries, 0);
    let last = |value: &[u8]| frame::open_decoded::<_, SMALL>(TableId::Segments, &key, value);
    Ok(*summary.hashes_on(0).start()..=state.read(TableId::Segments).require(&key, last)?)
}

/// A segment's records, with its entries cut afresh into pages that are full.
pub(crate) fn repacked(state: &State, id: SegmentId) -> Result<Records> {
    let old = summary(state, id)?;
    if old.is_shadow() {
        return Ok(segment::encode_shadow(
            id,
            old.span.start,
            shadowed(state, id, &old)?,
            &filter(state, id)?,
        ));
    }
    let entries = entries(state, id, &old)?;
    // Fresh pages get fresh checksums and a fresh summary, which would hide this loss for good.
    if entries.len() != old.entries as usize {
        return Err(frame::damage(
            TableId::Segments,
            &id.key(Part::Summary, 0),
            "has lost entries",
        ));
    }
    let new = Summary::of(old.span.clone(), &entries, old.latest_recorded());
    Ok(segment::encode(id, &new, &entries))
}

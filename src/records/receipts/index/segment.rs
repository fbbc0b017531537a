//! A segment: the ids of one stretch of the log, sorted by hash. It is written
//! once and never changed; a rewrite gets a new id, so that no stale page can pass for its own.

use std::fmt::Debug;
use std::ops::{Range, RangeInclusive};

use bincode::{Decode, Encode};

use super::page;
use super::page::{Entry, PAGE_BYTES, Slot};
use crate::clock::StoreTime;
use crate::error::Result;
use crate::state::{Header, IdHash, SegmentId, Seq};
use crate::storage::{BLOCK_BYTES, Records, SMALL, TableId, frame};

/// With eight probes, one id in 24,000 is a false hit in a full segment.
const FILTER_BITS_PER_ENTRY: usize = 24;
const FILTER_PROBES: usize = 8;

/// About what an entry takes on disk with its route: a little more for a receipt, and less for a tombstone.
pub(crate) const BYTES_PER_ENTRY: u64 = 16;

/// The times that mark a summary as a [shadow](Summary::is_shadow).
const NEVER_FORGOTTEN: DatedTombstones = DatedTombstones {
    earliest_issued: i64::MAX,
    median_issued: i64::MAX,
    latest_recorded: StoreTime(i64::MAX),
};

/// The kinds of record that make up a segment.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Part {
    Summary = 0,
    /// A Bloom filter. Older formats gave every segment one, and now only a shadow gets it.
    Filter = 1,
    Entries = 2,
    /// Its page number is the number of pages of entries. Older formats wrote segments without it.
    Parity = 3,
}

impl SegmentId {
    /// The key of one of the segment's records: its id, the part, and the page within that part.
    pub fn key(self, part: Part, page: usize) -> [u8; 11] {
        let mut key = [0; 11];
        key[..8].copy_from_slice(&self.0.to_be_bytes());
        key[8] = part as u8;
        key[9..].copy_from_slice(&(page as u16).to_be_bytes());
        key
    }

    /// The keys of all of the segment's records.
    pub fn keys(self) -> Range<Vec<u8>> {
        self.0.to_be_bytes().to_vec()..self.next().0.to_be_bytes().to_vec()
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// What a sweep must know of a segment's dated tombstones without reading them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct DatedTombstones {
    pub earliest_issued: i64,
    pub median_issued: i64,
    /// None of them was recorded later than this.
    pub latest_recorded: StoreTime,
}

/// What a segment holds, and on which page.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Summary {
    /// The stretch of the log that the entries came from. Imported tombstones come from none.
    pub span: Range<Seq>,
    pub entries: u32,
    /// How many entries point into the log; the rest are tombstones.
    pub in_log: u32,
    pub dated: Option<DatedTombstones>,
    /// The first hash on each page of entries.
    fences: Vec<IdHash>,
}

impl Summary {
    /// Summarises sorted entries, whose dated tombstones were recorded by `latest_recorded`.
    pub fn of(span: Range<Seq>, entries: &[Entry], latest_recorded: StoreTime) -> Self {
        Self::of_pages(span, &page::split(entries), latest_recorded)
    }

    /// The same for entries that have been cut into pages already.
    pub fn of_pages(
        span: Range<Seq>,
        pages: &[impl AsRef<[Entry]>],
        latest_recorded: StoreTime,
    ) -> Self {
        let entries = || pages.iter().flat_map(AsRef::as_ref);
        let issued = entries().filter_map(|entry| match entry.slot {
            Slot::DatedTombstone(issued) => Some(issued.unix_millis()),
            Slot::Log(_) | Slot::Tombstone => None,
        });
        let mut issued: Vec<_> = issued.collect();
        let dated = issued.iter().min().copied().map(|earliest_issued| {
            let middle = issued.len() / 2;
            let median_issued = *issued.select_nth_unstable(middle).1;
            DatedTombstones { earliest_issued, median_issued, latest_recorded }
        });
        Self {
            span,
            entries: entries().count() as u32,
            in_log: entries().filter(|entry| matches!(entry.slot, Slot::Log(_))).count() as u32,
            dated,
            fences: pages.iter().filter_map(|page| Some(page.as_ref().first()?.hash)).collect(),
        }
    }

    pub fn decode(id: SegmentId, value: &[u8], header: &Header) -> Result<Self> {
        let key = id.key(Part::Summary, 0);
        let summary: Self = frame::open_decoded::<_, SMALL>(TableId::Segments, &key, value)?;
        // Other code indexes, subtracts and allocates by these numbers, so check them here.
        let sound = summary.span.start <= summary.span.end
            && (1..=header.capacity()).contains(&(summary.entries as usize))
            && summary.in_log <= summary.entries
            && (1..=page::most_pages(summary.entries as usize)).contains(&summary.fences.len())
            && summary.fences.is_sorted();
        if sound { Ok(summary) } else { Err(frame::malformed(TableId::Segments, &key)) }
    }

    /// Whether this is a **shadow**: the filter of tombstones that damage has taken from a file of an older format, and the range
    /// of their hashes. An id that it may hold and that is found nowhere else is expired. Its times
    /// are the latest possible, so that it never looks old enough to merge or to forget.
    pub fn is_shadow(&self) -> bool {
        self.dated == Some(NEVER_FORGOTTEN)
    }

    /// None of its dated tombstones was recorded later than this.
    pub fn latest_recorded(&self) -> StoreTime {
        self.dated.map_or(StoreTime(i64::MIN), |dated| dated.latest_recorded)
    }

    /// The hashes that a page may have.
    pub fn hashes_on(&self, page: usize) -> RangeInclusive<IdHash> {
        self.fences[page]..=self.fences.get(page + 1).copied().unwrap_or(IdHash::MAX)
    }

    pub fn pages(&self) -> usize {
        self.fences.len()
    }

    /// The only page that can hold `hash`.
    pub fn page_of(&self, hash: IdHash) -> Option<usize> {
        self.fences.partition_point(|&first| first <= hash).checked_sub(1)
    }
}

/// Every filter of a store has this many bits, however few its entries.
pub(crate) fn filter_bits(capacity: usize) -> usize {
    capacity * FILTER_BITS_PER_ENTRY
}

pub(crate) fn filter_pages(capacity: usize) -> usize {
    (filter_bits(capacity) / 8).div_ceil(PAGE_BYTES)
}

/// The bits that `hash` sets in a filter of `bits` bits.
pub(crate) fn probes(hash: IdHash, bits: usize) -> [usize; FILTER_PROBES] {
    // Double hashing from the hash's last eight bytes. The multiplication and shift below scale a
    // 32-bit point to the filter's size without a division.
    let low = hash.as_number() as u64;
    let (start, stride) = ((low >> 32) as u32, low as u32);
    std::array::from_fn(|probe| {
        let point = start.wrapping_add(stride.wrapping_mul(probe as u32));
        ((u64::from(point) * bits as u64) >> 32) as usize
    })
}

/// The records of a segment of sorted entries, in the order of their keys.
pub(crate) fn encode(id: SegmentId, summary: &Summary, entries: &[Entry]) -> Records {
    let pages = page::encode(entries);

    let mut records = encode_parts(id, summary, &[], &pages);
    push(&mut records, id.key(Part::Parity, pages.len()), &page::parity(&pages));
    records
}

/// The records of a [shadow](Summary::is_shadow). Its one fence is its lowest hash, and its one
/// page holds its highest.
pub(crate) fn encode_shadow(
    id: SegmentId,
    at: Seq,
    hashes: RangeInclusive<IdHash>,
    filter: &[u8],
) -> Records {
    let summary = Summary {
        span: at..at,
        entries: 1,
        in_log: 0,
        dated: Some(NEVER_FORGOTTEN),
        fences: vec![*hashes.start()],
    };
    encode_parts(id, &summary, filter, &[hashes.end().0.to_vec()])
}

fn encode_parts(id: SegmentId, summary: &Summary, filter: &[u8], pages: &[Vec<u8>]) -> Records {
    let count = 2 + filter.len().div_ceil(PAGE_BYTES) + pages.len();
    let (mut records, key) =
        (Records::with_capacity(count, count * BLOCK_BYTES), id.key(Part::Summary, 0));
    records.push_with(&key, |out| frame::append_encoded(out, TableId::Segments, &key, summary));
    for (page, bits) in filter.chunks(PAGE_BYTES).enumerate() {
        push(&mut records, id.key(Part::Filter, page), bits);
    }
    for (page, entries) in pages.iter().enumerate() {
        push(&mut records, id.key(Part::Entries, page), entries);
    }
    records
}

fn push(records: &mut Records, key: [u8; 11], body: &[u8]) {
    records.push_with(&key, |out| frame::append(out, TableId::Segments, &key, body));
}

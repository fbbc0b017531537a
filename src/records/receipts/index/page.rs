//! The pages of a segment's entries.
//!
//! A page has the first byte of a hash once for a run of entries, and each slot in as few bytes as the
//! segment needs, which for tombstones is none.

use std::fmt::Debug;

use smallvec::SmallVec;

use crate::clock::Timestamp;
use crate::error::Result;
use crate::state::{IdHash, Seq};
use crate::storage::{TableId, frame};

/// With its key, its frame and redb's own bytes, this much fills one page of 4 KiB.
pub(crate) const PAGE_BYTES: usize = 4066;

/// No page but the last has fewer entries than this. It is a loose bound, which serves to check a
/// summary and to search for the pages of a segment that has lost its summary.
const LEAST_ENTRIES: usize = 107;
/// The width of a slot, and the two numbers that slots count from.
const HEAD_BYTES: usize = 13;
/// What an entry stores of its 12-byte hash. The first byte is its run's.
const SUFFIX_BYTES: usize = 11;

/// What a segment knows of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Its receipt, or the mark that replaced it, is at this position.
    Log(Seq),
    Tombstone,
    DatedTombstone(Timestamp),
}

/// One id in a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry {
    pub hash: IdHash,
    pub slot: Slot,
}

/// Reads a big-endian number of up to eight bytes.
pub(crate) fn number_of(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// How the slots of one segment are written: 0 for a tombstone, odd numbers for positions and
/// even ones for issue times.
#[derive(Clone, Copy)]
struct Coding {
    /// The bytes in a slot. It is 0 if the segment has only plain tombstones.
    width: usize,
    least_position: u64,
    least_time: u64,
}

/// Times are kept in 48 bits, as in a dated key.
fn time_of(issued: Timestamp) -> u64 {
    issued.unix_millis().cast_unsigned() % (1 << 48)
}

impl Coding {
    /// The narrowest coding that fits all of these entries.
    fn of(entries: &[Entry]) -> Self {
        let mut coding = Self { width: 0, least_position: u64::MAX, least_time: u64::MAX };
        for entry in entries {
            match entry.slot {
                Slot::Log(seq) => coding.least_position = coding.least_position.min(seq.0),
                Slot::DatedTombstone(issued) => {
                    coding.least_time = coding.least_time.min(time_of(issued))
                }
                Slot::Tombstone => {}
            }
        }
        let highest = entries.iter().map(|entry| coding.code(entry.slot)).max().unwrap_or(0);
        Self { width: (u64::BITS - highest.leading_zeros()).div_ceil(8) as usize, ..coding }
    }

    fn code(self, slot: Slot) -> u64 {
        match slot {
            Slot::Tombstone => 0,
            Slot::Log(seq) => 1 + 2 * (seq.0 - self.least_position),
            Slot::DatedTombstone(issued) => 2 + 2 * (time_of(issued) - self.least_time),
        }
    }

    fn slot(self, code: u64) -> Slot {
        match code {
            0 => Slot::Tombstone,
            _ if code % 2 == 1 => Slot::Log(Seq(self.least_position + code / 2)),
            _ => Slot::DatedTombstone(Timestamp::from_unix_millis(
                (self.least_time + code / 2 - 1).cast_signed(),
            )),
        }
    }
}

/// Entries whose hashes start with the same byte, up to 255 at a time.
fn runs(entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    entries.chunk_by(|a, b| a.hash.0[0] == b.hash.0[0]).flat_map(|run| run.chunks(u8::MAX.into()))
}

/// How many pages a segment of so many entries may have.
pub(crate) fn most_pages(entries: usize) -> usize {
    entries.div_ceil(LEAST_ENTRIES) + 1
}

/// Cuts sorted entries into pages.
pub(super) fn split(mut entries: &[Entry]) -> Vec<&[Entry]> {
    let (entry_bytes, mut pages) = (SUFFIX_BYTES + Coding::of(entries).width, Vec::new());
    while !entries.is_empty() {
        let (mut room, mut count) = (PAGE_BYTES - HEAD_BYTES, 0);
        for run in runs(entries) {
            // Each run starts with two bytes: the first byte of its hashes, and its count.
            let fitting = run.len().min(room.saturating_sub(2) / entry_bytes);
            count += fitting;
            if fitting < run.len() {
                break;
            }
            room -= 2 + fitting * entry_bytes;
        }
        pages.extend(entries.split_off(..count));
    }
    pages
}

/// The body of each page.
pub(super) fn encode(entries: &[Entry]) -> Vec<Vec<u8>> {
    let coding = Coding::of(entries);
    split(entries).into_iter().map(|page| encode_runs(page, coding)).collect()
}

/// The XOR of some pages' bodies, each padded with zeros. It is always full, so that it never shares
/// one of redb's pages with any of them.
pub(super) fn parity(pages: &[Vec<u8>]) -> Vec<u8> {
    let mut parity = vec![0; PAGE_BYTES];
    for page in pages {
        parity.iter_mut().zip(page).for_each(|(parity, byte)| *parity ^= byte);
    }
    parity
}

/// The body of one page with all of these entries, however long that makes it.
pub(crate) fn encode_one(entries: &[Entry]) -> Vec<u8> {
    encode_runs(entries, Coding::of(entries))
}

fn encode_runs(page: &[Entry], coding: Coding) -> Vec<u8> {
    let mut out = Vec::with_capacity(PAGE_BYTES);
    out.push(coding.width as u8);
    // The two bases are stored in six bytes each. One that no slot uses is left as all ones.
    out.extend(&coding.least_position.to_be_bytes()[2..]);
    out.extend(&coding.least_time.to_be_bytes()[2..]);
    for run in runs(page) {
        out.extend([run[0].hash.0[0], run.len() as u8]);
        for entry in run {
            out.extend(&entry.hash.0[1..]);
            out.extend(&coding.code(entry.slot).to_be_bytes()[8 - coding.width..]);
        }
    }
    out
}

/// One page of entries.
pub(crate) struct Page<'a> {
    coding: Coding,
    /// The first byte of each run's hashes, and its entries.
    runs: SmallVec<[(u8, &'a [u8]); 8]>,
}

impl<'a> Page<'a> {
    pub fn decode(key: &[u8], body: &'a [u8]) -> Result<Self> {
        Self::parse(body).ok_or_else(|| frame::malformed(TableId::Segments, key))
    }

    fn parse(mut body: &'a [u8]) -> Option<Self> {
        // A slot of at most seven bytes cannot overflow when it is added to its base.
        let head = body.split_off(..HEAD_BYTES).filter(|head| head[0] < 8)?;
        let (least_position, least_time) = (number_of(&head[1..7]), number_of(&head[7..]));
        let coding = Coding { width: head[0].into(), least_position, least_time };
        let mut page = Self { coding, runs: SmallVec::new() };
        // No run is empty, so zeros are the padding of a page that its parity has restored.
        while body.iter().take(2).any(|&byte| byte != 0) {
            let run = body.split_off(..2)?;
            page.runs.push((run[0], body.split_off(..usize::from(run[1]) * page.entry_bytes())?));
        }
        Some(page)
    }

    pub fn find(&self, hash: IdHash) -> Option<Slot> {
        let (suffix, entry_bytes) = (&hash.0[1..], self.entry_bytes());
        // Nearly every comparison is decided by eight bytes, which compare as one number.
        let leading = |bytes: &[u8]| bytes.first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        // A run holds at most 255 entries, so several runs may have the same first byte.
        for &(first, entries) in self.runs.iter().filter(|run| run.0 == hash.0[0]) {
            let mut left = 0..entries.len() / entry_bytes;
            while !left.is_empty() {
                let middle = left.start.midpoint(left.end);
                let entry = &entries[middle * entry_bytes..][..entry_bytes];
                match leading(entry)
                    .cmp(&leading(suffix))
                    .then_with(|| entry[..SUFFIX_BYTES].cmp(suffix))
                {
                    std::cmp::Ordering::Less => left.start = middle + 1,
                    std::cmp::Ordering::Greater => left.end = middle,
                    std::cmp::Ordering::Equal => return Some(self.entry(first, entry).slot),
                }
            }
        }
        None
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.runs.iter().flat_map(move |&(first, entries)| {
            entries.chunks_exact(self.entry_bytes()).map(move |entry| self.entry(first, entry))
        })
    }

    fn entry_bytes(&self) -> usize {
        SUFFIX_BYTES + self.coding.width
    }

    fn entry(&self, first: u8, bytes: &[u8]) -> Entry {
        let (mut hash, (suffix, code)) = ([first; 12], bytes.split_at(SUFFIX_BYTES));
        hash[1..].copy_from_slice(suffix);
        Entry { hash: IdHash(hash), slot: self.coding.slot(number_of(code)) }
    }
}

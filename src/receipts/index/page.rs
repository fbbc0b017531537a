//! The pages of a segment's entries.
//!
//! Format 1 gives each entry 19 bytes. Format 2 writes the first byte of a hash once for a run of
//! entries, and each slot in as few bytes as the segment needs, which for tombstones is none.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use smallvec::{SmallVec, smallvec};

use crate::state::id_hash::IdHash;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;
use crate::types::format::Format;

/// With its key, its frame and redb's own bytes, this much fills one page of 4 KiB.
pub(super) const PAGE_BYTES: usize = 4066;

const WIDE_ENTRY_BYTES: usize = 19;
const WIDE_ENTRIES: usize = PAGE_BYTES / WIDE_ENTRY_BYTES;
/// The width of a slot, and the two numbers that slots count from.
const HEAD_BYTES: usize = 13;
const SUFFIX_BYTES: usize = 11;

/// What a segment knows of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Its receipt, or the mark that replaced it, is at this position.
    Log(Seq),
    Tombstone,
    DatedTombstone(Timestamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry {
    pub hash: IdHash,
    pub slot: Slot,
}

fn number_of(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// How format 2 writes the slots of one segment: 0 for a tombstone, odd numbers for positions and
/// even ones for issue times.
#[derive(Clone, Copy)]
struct Coding {
    width: usize,
    least_position: u64,
    least_time: u64,
}

/// Times are kept in 48 bits, as in a dated key.
fn time_of(issued: Timestamp) -> u64 {
    issued.unix_millis().cast_unsigned() % (1 << 48)
}

impl Coding {
    fn of(entries: &[Entry]) -> Self {
        let mut coding = Self { width: 0, least_position: u64::MAX, least_time: u64::MAX };
        for entry in entries {
            match entry.slot {
                Slot::Log(seq) => coding.least_position = coding.least_position.min(seq.0),
                Slot::DatedTombstone(it) => coding.least_time = coding.least_time.min(time_of(it)),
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
pub(crate) fn counts(format: Format, entries: usize) -> RangeInclusive<usize> {
    let wide = entries.div_ceil(WIDE_ENTRIES);
    if format == Format::V1 { wide..=wide } else { 1..=2 * wide }
}

/// Cuts sorted entries into pages.
pub(super) fn split(format: Format, mut entries: &[Entry]) -> Vec<&[Entry]> {
    if format == Format::V1 {
        return entries.chunks(WIDE_ENTRIES).collect();
    }
    let (entry_bytes, mut pages) = (SUFFIX_BYTES + Coding::of(entries).width, Vec::new());
    while !entries.is_empty() {
        let (mut room, mut count) = (PAGE_BYTES - HEAD_BYTES, 0);
        for run in runs(entries) {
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
pub(super) fn encode(format: Format, entries: &[Entry]) -> Vec<Vec<u8>> {
    let coding = Coding::of(entries);
    let encode =
        |page| if format == Format::V1 { encode_wide(page) } else { encode_runs(page, coding) };
    split(format, entries).into_iter().map(encode).collect()
}

fn encode_wide(page: &[Entry]) -> Vec<u8> {
    let mut out = Vec::with_capacity(PAGE_BYTES);
    for entry in page {
        let (tag, number) = match entry.slot {
            Slot::Log(seq) => (0, seq.0),
            Slot::Tombstone => (1, 0),
            Slot::DatedTombstone(issued) => (2, time_of(issued)),
        };
        out.extend(entry.hash.0);
        out.push(tag);
        out.extend(&number.to_be_bytes()[2..]);
    }
    out
}

fn encode_runs(page: &[Entry], coding: Coding) -> Vec<u8> {
    let mut out = Vec::with_capacity(PAGE_BYTES);
    out.push(coding.width as u8);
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
    key: &'a [u8],
    /// Format 1 has none.
    coding: Option<Coding>,
    /// What the hashes of each run start with, and its entries. Format 1 has one run.
    runs: SmallVec<[(&'a [u8], &'a [u8]); 8]>,
    entry_bytes: usize,
}

impl<'a> Page<'a> {
    pub fn decode(format: Format, key: &'a [u8], body: &'a [u8]) -> Result<Self> {
        let page = if format == Format::V1 {
            let page = Self {
                key,
                coding: None,
                runs: smallvec![(&[][..], body)],
                entry_bytes: WIDE_ENTRY_BYTES,
            };
            body.len().is_multiple_of(WIDE_ENTRY_BYTES).then_some(page)
        } else {
            Self::decode_runs(key, body)
        };
        page.ok_or_else(|| frame::malformed(Area::Segments, key))
    }

    fn decode_runs(key: &'a [u8], mut body: &'a [u8]) -> Option<Self> {
        let head = body.split_off(..HEAD_BYTES).filter(|head| head[0] < 8)?;
        let (least_position, least_time) = (number_of(&head[1..7]), number_of(&head[7..]));
        let coding = Coding { width: head[0].into(), least_position, least_time };
        let (entry_bytes, mut runs) = (SUFFIX_BYTES + coding.width, SmallVec::new());
        while !body.is_empty() {
            let run = body.split_off(..2)?;
            runs.push((&run[..1], body.split_off(..usize::from(run[1]) * entry_bytes)?));
        }
        Some(Self { key, coding: Some(coding), runs, entry_bytes })
    }

    pub fn find(&self, hash: IdHash) -> Result<Option<Slot>> {
        for &(prefix, entries) in &self.runs {
            if prefix.first().is_some_and(|&first| first != hash.0[0]) {
                continue;
            }
            let suffix = &hash.0[prefix.len()..];
            let leading = suffix.first_chunk().map(|it| u64::from_be_bytes(*it));
            let mut left = 0..entries.len() / self.entry_bytes;
            while !left.is_empty() {
                let middle = left.start.midpoint(left.end);
                let entry = &entries[middle * self.entry_bytes..][..self.entry_bytes];
                match entry
                    .first_chunk::<8>()
                    .map(|it| u64::from_be_bytes(*it))
                    .cmp(&leading)
                    .then_with(|| entry[..suffix.len()].cmp(suffix))
                {
                    std::cmp::Ordering::Less => left.start = middle + 1,
                    std::cmp::Ordering::Greater => left.end = middle,
                    std::cmp::Ordering::Equal => return Ok(Some(self.entry(prefix, entry)?.slot)),
                }
            }
        }
        Ok(None)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        self.runs.iter().flat_map(move |&(prefix, entries)| {
            entries.chunks_exact(self.entry_bytes).map(move |entry| self.entry(prefix, entry))
        })
    }

    fn entry(&self, prefix: &[u8], bytes: &[u8]) -> Result<Entry> {
        let mut hash = [0; 12];
        let (suffix, slot) = bytes.split_at(hash.len() - prefix.len());
        hash[..prefix.len()].copy_from_slice(prefix);
        hash[prefix.len()..].copy_from_slice(suffix);
        let slot = match (self.coding, slot) {
            (Some(coding), code) => coding.slot(number_of(code)),
            (None, [0, seq @ ..]) => Slot::Log(Seq(number_of(seq))),
            (None, [1, ..]) => Slot::Tombstone,
            (None, [2, time @ ..]) => {
                Slot::DatedTombstone(Timestamp::from_unix_millis(number_of(time).cast_signed()))
            }
            (None, _) => return Err(frame::malformed(Area::Segments, self.key)),
        };
        Ok(Entry { hash: IdHash(hash), slot })
    }
}

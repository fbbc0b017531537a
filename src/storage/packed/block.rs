//! One block: the rows of consecutive receipts, compressed and framed. This file also decides where
//! to cut blocks so that they fill redb's pages.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::{Numbered, PACKED_TABLE, PackedRows, Packer};
use crate::error::Result;
use crate::storage::frame;
use crate::storage::frame::LARGE;
use crate::storage::table::Records;
use crate::storage::totals::{LogTally, Tally, Total as _};
use crate::storage::volume::BLOCK_BYTES;

pub(in crate::storage) const KEY_BYTES: usize = 18;
const MAX_RECORDS: usize = 256;
/// What a block's page holds besides the rows: redb's 12 bytes in a leaf of one record, the key,
/// the frame's 5 bytes, the compression method, and the numbers of the head.
const OVERHEAD_BYTES: usize = 12 + KEY_BYTES + 5 + 1 + 4 * HEAD_NUMBERS;
/// The head has the length of the rows and three numbers of the tally. The tally's fourth, the
/// count, is in the key.
const HEAD_NUMBERS: usize = 4;
/// redb gives a value a power of two of pages. A block takes the fewest that it can fill.
const PAGE_COUNTS: [usize; 5] = [1, 2, 4, 8, 16];
/// The share of its pages that a block should fill.
const WELL_FILLED: f64 = 0.9;
/// The lowest compression ratio that a block is sized for, so that reading one receipt never means
/// decompressing many pages of others.
const MIN_RATIO: f64 = 0.25;

/// See [`pack`].
const SHORT_ROW_BYTES: usize = 80;
const RETRY_EVERY: usize = 8;

// The compression methods, as stored in a block's first byte.
const PLAIN: u8 = 0;
const LZ4: u8 = 1;

/// A block's key. It sorts by the last position, so one search finds the block of any position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BlockKey {
    pub last: u64,
    pub first: u64,
    pub count: u16,
}

impl BlockKey {
    pub fn encode(self) -> [u8; KEY_BYTES] {
        let mut key = [0; KEY_BYTES];
        key[..8].copy_from_slice(&self.last.to_be_bytes());
        key[8..16].copy_from_slice(&self.first.to_be_bytes());
        key[16..].copy_from_slice(&self.count.to_be_bytes());
        key
    }

    pub fn decode(key: &[u8]) -> Result<Self> {
        let parse = || {
            let (last, rest) = key.split_first_chunk()?;
            let (first, count) = rest.split_first_chunk()?;
            let (last, first) = (u64::from_be_bytes(*last), u64::from_be_bytes(*first));
            let count = u16::from_be_bytes(count.try_into().ok()?);
            // A block has at least one record, and no more than it has positions. It may have
            // fewer, where receipts have been retired.
            let fits = u64::from(count.checked_sub(1)?) <= last.checked_sub(first)?;
            (fits && usize::from(count) <= MAX_RECORDS).then_some(Self { last, first, count })
        };
        parse().ok_or_else(|| frame::malformed(PACKED_TABLE, key))
    }
}

/// Returns how a block is compressed, the numbers in its head, and its rows as stored.
fn open(key: BlockKey, value: &[u8]) -> Option<(u8, [u32; HEAD_NUMBERS], &[u8])> {
    let (&method, rest) = frame::open(PACKED_TABLE, &key.encode(), value).ok()?.split_first()?;
    let numbers = rest.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
    Some((method, numbers, &rest[4 * HEAD_NUMBERS..]))
}

/// What the records of a block add up to. Of a damaged block only their number is known.
pub(in crate::storage) fn tally(key: BlockKey, value: &[u8]) -> LogTally {
    let numbers = open(key, value).map(|(_, numbers, _)| numbers).unwrap_or_default();
    let [_, bytes, compact_count, compact_bytes] = numbers.map(u64::from);
    LogTally {
        all: Tally { count: key.count.into(), bytes },
        compact: Tally { count: compact_count, bytes: compact_bytes },
    }
}

/// The rows of a block, or `None` if it is damaged.
pub(in crate::storage) fn rows(key: BlockKey, value: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (method, [length, ..], stored) = open(key, value)?;
    let length = usize::try_from(length).ok()?;
    let rows = match method {
        PLAIN => Cow::Borrowed(stored),
        // LZ4 never compresses by more than 256 to 1, so a false length cannot cause a large
        // allocation.
        LZ4 if length <= LARGE && length / 256 <= stored.len() => {
            Cow::Owned(lz4_flex::block::decompress(stored, length).ok()?)
        }
        _ => return None,
    };
    (rows.len() == length).then_some(rows)
}

/// The records of a block that lie in `wanted`, or `None` if it is damaged.
pub(crate) fn try_unpack(
    packer: Packer,
    key: BlockKey,
    value: &[u8],
    wanted: RangeInclusive<u64>,
) -> Option<Records> {
    let rows = rows(key, value)?;
    let is_whole = wanted.contains(&key.first) && wanted.contains(&key.last);
    let expected = if is_whole { key.count.into() } else { 1 };
    let mut records = Records::with_capacity(expected, expected * 256);
    (packer.unpack)(&rows, key.first, wanted, &mut records)?;
    // The key can be checked against the records only if all of them were unpacked.
    let agrees = records.len() == usize::from(key.count)
        && records.get(records.len() - 1).0 == key.last.to_be_bytes();
    (agrees || !is_whole).then_some(records)
}

/// As [`try_unpack`]. The records of a damaged block come back empty, so each of them fails its own
/// checksum and is passed over like any damaged record, while all other blocks can be read.
pub(super) fn unpack(
    packer: Packer,
    key: BlockKey,
    value: &[u8],
    wanted: RangeInclusive<u64>,
) -> Records {
    try_unpack(packer, key, value, wanted.clone()).unwrap_or_else(|| {
        // The key gives the count but not which positions were skipped, so assume that the records
        // are the last ones of its range.
        let positions = key.last - u64::from(key.count - 1)..=key.last;
        positions
            .filter(|position| wanted.contains(position))
            .map(|position| (position.to_be_bytes(), []))
            .collect()
    })
}

/// Cuts ascending records into blocks, and adds them to `total`.
pub(crate) fn pack(packer: Packer, mut records: &[Numbered<'_>], total: &mut LogTally) -> Records {
    // How well the last block compressed, which is a good guess for the next.
    let (mut blocks, mut ratio) = (Records::default(), 1.0);
    while !records.is_empty() {
        // Short receipts are mostly hashes, so after a block that did not compress few are tried.
        let compresses = ratio < 1.0 || blocks.len() % RETRY_EVERY == 0;
        let (tally, body) =
            next_block(packer, &records[..records.len().min(MAX_RECORDS)], compresses, &mut ratio);
        let count = tally.all.count as usize;
        total.add(tally);
        let key = BlockKey { last: records[count - 1].0, first: records[0].0, count: count as u16 };
        blocks.push(&key.encode(), &frame::seal(PACKED_TABLE, &key.encode(), &body));
        records = &records[count..];
    }
    blocks
}

/// Packs the next block, and returns the tally of the records that it takes and its body.
///
/// The compressed size is not known in advance, so the block is sized by the guess in `ratio`, and
/// packed again if that was wrong. `ratio` is left as the guess for the next block.
fn next_block(
    packer: Packer,
    records: &[Numbered<'_>],
    compresses: bool,
    ratio: &mut f64,
) -> (LogTally, Vec<u8>) {
    let mut may_grow = true;
    loop {
        let (rows, count, room) = choose_size(packer, records, *ratio);
        let (tally, rows) = (rows.tallies[count - 1], &rows.bytes[..rows.ends[count - 1]]);
        let compresses = compresses || rows.len() > count * SHORT_ROW_BYTES;
        let compressed = compresses.then(|| lz4_flex::block::compress(rows));
        // A small gain is not worth decompressing for at each read.
        let compressed = compressed.filter(|it| it.len() < rows.len() - rows.len() / 8);
        let (method, stored) = compressed.as_ref().map_or((PLAIN, rows), |it| (LZ4, it));

        let guessed = *ratio;
        // Aim 1.5% low, so that a slightly worse ratio next time does not overflow the pages.
        let margin = if method == LZ4 { 1.015 } else { 1.0 };
        *ratio = (stored.len() as f64 / rows.len() as f64 * margin).max(MIN_RATIO);
        if stored.len() > room && count > 1 {
            // The block overflows. Raising the guess by at least 1% on each try, and never growing
            // again, makes sure that the loop ends.
            (*ratio, may_grow) = (ratio.max(guessed * 1.01), false);
        } else if may_grow && count < records.len() && *ratio < guessed * WELL_FILLED {
            // The rows compressed much better than guessed, so try once more with more of them.
            may_grow = false;
        } else {
            let head =
                [rows.len() as u64, tally.all.bytes, tally.compact.count, tally.compact.bytes];
            let head = head.map(|number| (number as u32).to_le_bytes());
            return (tally, [&[method], head.as_flattened(), stored].concat());
        }
    }
}

/// Picks the fewest pages that the records would fill well at this compression `ratio`. Returns the
/// rows, how many of them should fit, and the bytes available for them.
fn choose_size(packer: Packer, records: &[Numbered<'_>], ratio: f64) -> (PackedRows, usize, usize) {
    let mut chosen = Default::default();
    for room in PAGE_COUNTS.map(|pages| pages * BLOCK_BYTES - OVERHEAD_BYTES) {
        let limit = (room as f64 / ratio) as usize;
        let rows = (packer.pack)(records, limit);
        let count = rows.ends.partition_point(|&end| end <= limit);
        let filled = count.checked_sub(1).map_or(0, |last| rows.ends[last]);
        // A block takes at least one record, even if that overflows the largest size.
        chosen = (rows, count.max(1), room);
        if count == records.len() || filled as f64 >= limit as f64 * WELL_FILLED {
            break;
        }
    }
    chosen
}

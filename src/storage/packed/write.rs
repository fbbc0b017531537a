//! Turns edits of single records into edits of blocks.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use super::block::BlockKey;
use super::read::WalkBlocks;
use super::{Numbered, PACKED_TABLE, Packer, block};
use crate::error::Result;
use crate::storage::edits::{Edits, Verb};
use crate::storage::table::{End, Records, Scan, position_near};
use crate::storage::totals::{LogTally, Total as _};

/// A block this small is packed again with the records that follow it.
const SMALL_BLOCK_BYTES: usize = 3 << 10;

/// Changes within this many positions of each other are packed together, so that they leave no
/// small blocks between them.
const MERGE_DISTANCE: u64 = 256;

/// The net effect of some edits on the log. A record takes precedence over a cleared range.
#[derive(Default)]
struct Changes<'a> {
    cleared: Vec<Range<u64>>,
    /// In order, and one for each position.
    records: Vec<Numbered<'a>>,
}

impl<'a> Changes<'a> {
    fn of(edits: &'a Edits) -> Self {
        let mut changes = Self::default();
        edits.each_in(PACKED_TABLE, |verb, key, value| {
            let start = position_near(key);
            let end = match verb {
                Verb::Put | Verb::Fill => {
                    if changes.records.last().is_none_or(|&(last, _)| last < start) {
                        return changes.records.push((start, value));
                    }
                    let replaced = changes.places(start..start.saturating_add(1));
                    return drop(changes.records.splice(replaced, [(start, value)]));
                }
                Verb::Remove => start.saturating_add(1),
                Verb::Clear => position_near(value).max(start),
            };
            // A deletion cancels the earlier puts in its range.
            changes.records.drain(changes.places(start..end));
            changes.cleared.push(start..end);
        });
        changes.cleared = merged(changes.cleared, 0);
        changes
    }

    /// Where the records of these positions are.
    fn places(&self, positions: Range<u64>) -> Range<usize> {
        let place = |position| self.records.partition_point(|&(at, _)| at < position);
        place(positions.start)..place(positions.end)
    }

    /// The ranges of the log that have to be packed again.
    fn spans(&self) -> Vec<Range<u64>> {
        let runs = self.records.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0));
        let records = runs.map(|run| run[0].0..run[run.len() - 1].0.saturating_add(1));
        merged(records.chain(self.cleared.clone()).collect(), MERGE_DISTANCE)
    }

    /// Whether every position from `first` to `last`, inclusive, is cleared.
    fn clears(&self, first: u64, last: u64) -> bool {
        let next = self.cleared.partition_point(|span| span.end <= last);
        self.cleared.get(next).is_some_and(|span| span.start <= first)
    }
}

/// Sorts the spans, and joins those that are at most `slack` apart.
fn merged(mut spans: Vec<Range<u64>>, slack: u64) -> Vec<Range<u64>> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, span| {
        let touches = next.start <= span.end.saturating_add(slack);
        span.end = if touches { span.end.max(next.end) } else { span.end };
        touches
    });
    spans
}

/// Old blocks that are packed again together, and what is left of their records.
#[derive(Default)]
struct Stretch {
    positions: Range<u64>,
    old_blocks: Vec<BlockKey>,
    old_records: Vec<Records>,
    old_tally: LogTally,
}

/// Translates the log's part of `edits` into edits of blocks, and brings `total` up to date.
pub(in crate::storage) fn repack(
    packer: Packer,
    blocks: WalkBlocks<'_>,
    edits: &Edits,
    total: &mut LogTally,
) -> Result<Edits> {
    let changes = Changes::of(edits);
    // First find the old blocks that each span of changes touches.
    let mut stretches = Vec::<Stretch>::new();
    for span in changes.spans() {
        let mut stretch = Stretch { positions: span.clone(), ..Stretch::default() };
        let mut take = |key: BlockKey, value: &[u8]| {
            // One sparse block may reach into two spans, which are then one stretch.
            if let Some(mut earlier) =
                stretches.pop_if(|previous| previous.old_blocks.last() == Some(&key))
            {
                earlier.positions.end = span.end;
                stretch = earlier;
                return;
            }
            stretch.old_blocks.push(key);
            stretch.old_tally.add(block::tally(key, value));
            // A block that is cleared entirely, as most are in a sweep, need not be decompressed.
            if !changes.clears(key.first, key.last) {
                stretch.old_records.push(block::unpack(packer, key, value, 0..=u64::MAX));
            }
        };
        let start = span.start.to_be_bytes();
        // Take in the preceding block if it is small, or each checkpoint would leave a part-filled
        // block behind.
        blocks((Unbounded, Excluded(&start)), End::Last, &mut |key, value| {
            if value.len() < SMALL_BLOCK_BYTES {
                take(BlockKey::decode(key)?, value);
            }
            Ok(Scan::Stop)
        })?;
        blocks((Included(&start), Unbounded), End::First, &mut |key, value| {
            let key = BlockKey::decode(key)?;
            if key.first < span.end {
                take(key, value);
            }
            Ok(if key.last.saturating_add(1) < span.end { Scan::Continue } else { Scan::Stop })
        })?;
        stretches.push(stretch);
    }

    // Then replace each stretch's old blocks with new ones, packed from its surviving and new
    // records.
    let (mut block_edits, mut fills) = (Edits::default(), Vec::new());
    for Stretch { positions, old_blocks, old_records, old_tally } in &stretches {
        total.subtract(*old_tally);
        let old = old_records.iter().flat_map(Records::iter);
        let old = old.map(|(key, value)| (position_near(key), value));
        let kept = old.filter(|&(at, _)| {
            !changes.clears(at, at) && changes.places(at..at.saturating_add(1)).is_empty()
        });
        let new = changes.records[changes.places(positions.clone())].iter().copied();
        let mut records = Vec::from_iter(kept.chain(new));
        records.sort_by_key(|&(at, _)| at);
        records.dedup_by_key(|&mut (at, _)| at);

        if let (Some(first), Some(last)) = (old_blocks.first(), old_blocks.last()) {
            block_edits
                .clear(PACKED_TABLE, first.encode().to_vec()..[&last.encode()[..], &[0]].concat());
        }
        fills.push(block::pack(packer, &records, total));
    }
    // The fills come after all the clears, so that no clear can remove a new block.
    fills.into_iter().for_each(|blocks| block_edits.fill(PACKED_TABLE, blocks));
    Ok(block_edits)
}

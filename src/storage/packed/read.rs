//! Reads single records out of blocks.

use std::ops::Bound::{Excluded, Included, Unbounded};

use super::block::BlockKey;
use super::{Packer, block};
use crate::error::Result;
use crate::storage::table::{End, Keys, Scan, Visit, is_within, position_near};

/// Walks the blocks as redb holds them.
pub(in crate::storage) type WalkBlocks<'a> = &'a dyn Fn(Keys<'_>, End, Visit<'_>) -> Result<Scan>;

/// Visits the single records under `keys`, in order from one end, unpacking each block that may
/// hold any.
pub(in crate::storage) fn walk_blocks(
    packer: Packer,
    blocks: WalkBlocks<'_>,
    keys: Keys<'_>,
    from: End,
    visit: Visit<'_>,
) -> Result<Scan> {
    let position = |bound, unbounded| match bound {
        Included(key) | Excluded(key) => position_near(key),
        Unbounded => unbounded,
    };
    let (low, high) = (position(keys.0, 0), position(keys.1, u64::MAX));

    // Blocks sort by their last position, so the one that holds `high` sorts after it. A backward
    // walk has to find that block first, and start there.
    let mut top = None;
    if from == End::Last {
        blocks((Included(&high.to_be_bytes()), Unbounded), End::First, &mut |key, _| {
            top = Some(key.to_vec());
            Ok(Scan::Stop)
        })?;
    }
    // The walk over blocks also stops at the end of the range, so track separately whether the
    // visitor asked to stop.
    let mut ended = Scan::Continue;
    let span = (Included(&low.to_be_bytes()[..]), top.as_deref().map_or(Unbounded, Included));
    blocks(span, from, &mut |key, value| {
        let key = BlockKey::decode(key)?;
        if key.first <= high {
            let records = block::unpack(packer, key, value, low..=high);
            let mut order = 0..records.len();
            while let Some((key, value)) = from.take(&mut order).map(|at| records.get(at)) {
                if is_within(keys, key) && visit(key, value)? == Scan::Stop {
                    ended = Scan::Stop;
                    return Ok(Scan::Stop);
                }
            }
        }
        Ok(if from == End::First && key.last >= high { Scan::Stop } else { Scan::Continue })
    })?;
    Ok(ended)
}

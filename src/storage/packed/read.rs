//! Reads single records out of blocks.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use super::block::BlockKey;
use super::{PACKED_AREA, Packer, block, position_near};
use crate::storage::area::Area;
use crate::storage::base::Base;
use crate::storage::records::Records;
use crate::storage::scan::{Each, End, Keys, Scan, Visit, is_within};
use crate::storage::snapshot::BtreeSnapshot;
use crate::storage::totals::Totals;
use crate::types::error::Result;

/// Walks the blocks as redb holds them.
pub(in crate::storage) type WalkBlocks<'a> = &'a dyn Fn(Keys<'_>, End, Visit<'_>) -> Result<Scan>;

/// A snapshot of redb in which the log reads as single records.
pub(crate) struct Unpacked {
    stored: BtreeSnapshot,
    packer: Packer,
}

impl Unpacked {
    pub fn new(stored: BtreeSnapshot, packer: Packer) -> Arc<Self> {
        Arc::new(Self { stored, packer })
    }
}

impl Base for Unpacked {
    fn stored(&self) -> &BtreeSnapshot {
        &self.stored
    }

    fn get(&self, area: Area, key: &[u8], read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if area != PACKED_AREA {
            return self.stored.get(area, key, read).map(drop);
        }
        let visit = &mut |_: &[u8], value: &[u8]| read(value).map(|()| Scan::Stop);
        self.walk(area, (Included(key), Included(key)), End::First, visit).map(drop)
    }

    fn walk(&self, area: Area, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan> {
        let stored: WalkBlocks<'_> = &|keys, from, visit| self.stored.walk(area, keys, from, visit);
        match area {
            PACKED_AREA => walk(self.packer, stored, keys, from, visit),
            _ => stored(keys, from, visit),
        }
    }

    fn count(&self, area: Area) -> Result<u64> {
        match area {
            PACKED_AREA => Ok(self.totals()?.log.all.count),
            _ => self.stored.count(area),
        }
    }

    fn totals(&self) -> Result<Totals> {
        Totals::load(&self.stored)
    }

    fn each_found(&self, area: Area, visit: Each<'_>) -> Result<()> {
        if area != PACKED_AREA {
            return self.stored.each_found(area, visit);
        }
        self.stored.each_found(area, &mut |key, value| {
            let records =
                block::try_unpack(self.packer, BlockKey::decode(key)?, value, 0..=u64::MAX);
            records.iter().flat_map(Records::iter).try_for_each(|(key, value)| visit(key, value))
        })
    }
}

fn walk(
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

    // The block that holds `high` sorts after it, so a walk from that end has to find it first.
    let mut top = None;
    if from == End::Last {
        blocks((Included(&high.to_be_bytes()), Unbounded), End::First, &mut |key, _| {
            top = Some(key.to_vec());
            Ok(Scan::Stop)
        })?;
    }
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

//! Repairs the log, its index, and the links and pins.
//!
//! An id is safe while any trace of it is left: its receipt, its mark, its entry in the index or its
//! second trace. Where none is, a segment's filter may still say "perhaps", and else the id is in doubt.

mod found;
pub(crate) mod lost;
mod reviews;
mod sealed;
mod unsealed;

use super::index::tail_ids;
use super::links::Link;
use super::marks;
use super::pins::Pin;
use crate::error::Result;
use crate::records::repair::RepairContext;
use crate::storage::TableId;

pub(super) fn run(repair: &mut RepairContext<'_>) -> Result<()> {
    repair.remove_damaged(TableId::Marks, |key, value| marks::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::Links, |key, value| Link::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::Pins, |key, value| Pin::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::TailIds, |key, value| tail_ids::decode(key, value).map(drop))?;
    let noted = unsealed::noted_end(repair)?;
    found::adopt(repair)?;
    unsealed::find_the_end(repair, noted)?;
    sealed::repair(repair)?;
    sealed::remove_unlisted(repair)?;
    unsealed::repair(repair)?;
    reviews::repair(repair)?;
    if repair.is_salvage {
        lost::expire_all(repair)?;
    }
    Ok(())
}

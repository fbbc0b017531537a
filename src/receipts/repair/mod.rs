//! Repairs the log, its index, and the links and pins.
//!
//! An id is safe while any trace of it is left: its receipt, its mark, its entry in the index or its
//! second trace. Where none is, a segment's filter may still say "perhaps", and else the id is in doubt.

use super::index::tail_ids;
use super::links::Link;
use super::marks;
use super::pins::Pin;
use crate::kind::repairing::Repairing;
use crate::storage::area::Area;
use crate::types::error::Result;

mod found;
pub(crate) mod giving_up;
mod reviews;
mod sealed;
mod unsealed;

pub(super) fn run(repair: &mut Repairing<'_>) -> Result<()> {
    repair.remove_damaged(Area::Marks, |key, value| marks::decode(key, value).map(drop))?;
    repair.remove_damaged(Area::Links, |key, value| Link::decode(key, value).map(drop))?;
    repair.remove_damaged(Area::Pins, |key, value| Pin::decode(key, value).map(drop))?;
    repair.remove_damaged(Area::TailIds, |key, value| tail_ids::decode(key, value).map(drop))?;
    let noted = unsealed::noted_end(repair)?;
    found::adopt(repair)?;
    unsealed::find_the_end(repair, noted)?;
    sealed::repair(repair)?;
    sealed::remove_unlisted(repair)?;
    unsealed::repair(repair)?;
    reviews::repair(repair)?;
    if repair.is_salvage {
        giving_up::expire_all(repair)?;
    }
    Ok(())
}

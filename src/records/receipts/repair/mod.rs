//! Repairs the log, its index, and the links and pins.
//!
//! An id is safe while any trace of it is left: its receipt, its mark, its entry in a segment or
//! its second trace in the tail. Where none is, its route or an old segment's filter may still cover it. Failing
//! that, it is recorded as lost without trace.

mod found;
mod lost;
mod reviews;
mod routes;
mod sealed;
pub(crate) mod unsealed;

use super::index::router::runs::Router;
use super::index::{router, tail_ids};
use super::links::Link;
use super::marks;
use super::pins::Pin;
use crate::error::Result;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::storage::TableId;

pub(super) fn run(repair: &mut RepairContext<'_>) -> Result<()> {
    // The later steps decode these four tables, and would fail at a damaged record.
    repair.remove_damaged(TableId::Marks, |key, value| marks::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::Links, |key, value| Link::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::Pins, |key, value| Pin::decode(key, value).map(drop))?;
    repair.remove_damaged(TableId::TailIds, |key, value| tail_ids::decode(key, value).map(drop))?;
    // Take the count before loose receipts are put back, which would raise it.
    let counted_end = unsealed::end_by_count(repair)?;
    found::adopt(repair)?;
    // The head comes next, since the tail reaches up to it and placeholders are dated by its time.
    unsealed::find_the_end(repair, counted_end)?;
    sealed::repair(repair)?;
    sealed::remove_unlisted(repair)?;
    // The router follows from the segments, so the checkpoints after the repair can make it again.
    let has_gaps = repair.gaps_in(TableId::Routes).next().is_some();
    if has_gaps || unless_damaged(router::check::check(&repair.state))?.is_none() {
        Router::clear(&mut repair.edits);
    }
    unsealed::repair(repair)?;
    // Links and pins are judged against the log, so they wait until it is repaired.
    reviews::repair(repair)?;
    if repair.is_salvage {
        lost::expire_all(repair)?;
    }
    Ok(())
}

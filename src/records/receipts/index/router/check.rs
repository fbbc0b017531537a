//! Checks the router against the segments, in memory that holds one sum for each of them.

use std::collections::BTreeMap;

use twox_hash::XxHash3_64;

use super::page;
use super::page::Route;
use super::runs::{Router, Run};
use super::upkeep::routes_of;
use crate::error::{Error, Result};
use crate::records::receipts::index::stored;
use crate::state::{SegmentId, State};

/// Fails unless each live segment that the router covers has exactly its routes.
pub(crate) fn check(state: &State) -> Result<()> {
    let router = Router::of(&state.tables)?;
    let covered = state.manifest.segments.iter().filter(|&&id| id < router.end);
    // Each route of a segment is added once from the router, and subtracted once from the segment.
    let mut sums = BTreeMap::from_iter(covered.map(|&id| (id, 0_u64)));
    router.each_page(&state.tables, SegmentId(0), |run, routes| {
        routes.iter().try_for_each(|&route| {
            let (segment, share) = share_of(run, route)?;
            sums.entry(segment).and_modify(|sum| *sum = sum.wrapping_add(share));
            Ok(())
        })
    })?;
    for run in router.levels.iter().map(|level| &level.run) {
        for (member, addresses) in run.placed() {
            let Some(mut sum) = sums.remove(&member.segment) else { continue };
            for route in routes_of(state, &member, addresses.start)? {
                sum = sum.wrapping_sub(share_of(run, route)?.1);
            }
            ensure(sum == 0, member.segment)?;
        }
    }
    sums.into_keys().try_for_each(|id| {
        ensure(router.shadows.contains(&id) && stored::summary(state, id)?.is_shadow(), id)
    })?;
    ensure(router.end <= state.manifest.next_segment, router.end)
}

fn share_of(run: &Run, route: Route) -> Result<(SegmentId, u64)> {
    let lead = run.lead(page::address_of(route))?;
    let position = lead.position.map_or(u64::MAX, |seq| seq.0);
    Ok((
        lead.segment,
        XxHash3_64::oneshot_with_seed(position, &page::prefix_of(route).to_le_bytes()),
    ))
}

fn ensure(holds: bool, SegmentId(id): SegmentId) -> Result<()> {
    holds.then_some(()).ok_or_else(|| {
        Error::damaged(format_args!("directory {id} does not agree with its routes"))
    })
}

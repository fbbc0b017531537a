//! Plans what a checkpoint does for the router: it routes new segments, and takes a step of each merge.

use std::collections::BTreeSet;

use super::merge;
use super::page;
use super::page::{PREFIXES, PageWriter};
use super::runs::{IndexShape, Level, Member, Router, Run};
use crate::error::Result;
use crate::records::receipts::index::page::{Entry, Slot};
use crate::records::receipts::index::segment::Summary;
use crate::records::receipts::index::stored;
use crate::state::{SegmentId, Seq, State};
use crate::storage::{Edits, Pace, TableId, Tables};

/// A run is merged into the one before it once it is an eighth of that one's size, and is rewritten
/// once an eighth of it is dead. So the oldest run has most of the routes, and the screen can cover
/// the others.
const RATIO: u64 = 8;
/// The most routes that a step merges, and half as many that it makes. Each takes about 1 MiB.
const MOST_ROUTES: usize = 1 << 18;
/// With more segments outside the router, or more runs, lookups are slow enough to wait for upkeep.
const MOST_UNROUTED: usize = 8;
const MOST_RUNS: usize = 24;

/// The edits of the router's next step, which are empty if `pace` calls for none.
pub(crate) fn plan(tables: &Tables, pace: Pace) -> Result<Edits> {
    let mut edits = Edits::default();
    // Most small stores have never had a segment.
    let is_empty = |table| tables.read(table).is_surely_empty();
    if is_empty(TableId::Segments)? && is_empty(TableId::Routes)? {
        return Ok(edits);
    }
    let (state, before) = (State::as_of_manifest(tables.clone())?, Router::of(tables)?);
    let (live, capacity) =
        (BTreeSet::from_iter(state.manifest.segments.clone()), state.header.capacity());
    let IndexShape { runs, unrouted, .. } = before.shape(&state.manifest.segments);
    let budget = match pace {
        // A route takes about four bytes, so this writes about half as much as the journal has.
        Pace::Share { journal_bytes } => (journal_bytes / 8).clamp(capacity, 8 * capacity),
        Pace::CatchUp if runs <= MOST_RUNS && unrouted <= MOST_UNROUTED => {
            return Ok(edits);
        }
        Pace::CatchUp | Pace::Finish => MOST_ROUTES,
    };
    let mut router = Router::clone(&before);
    router.drop_dead(&live, &mut edits);
    router.start_merges(&live);
    router.advance_merges(tables, budget, capacity, &mut edits)?;
    // This comes last, since a merge can read only the pages that the snapshot has.
    router.route_new_segments(&state, &live, &mut edits)?;
    if router != *before {
        router.add_edits(&mut edits);
    }
    Ok(edits)
}

/// The route of an entry, in a member whose addresses start at `first_address`.
fn route_of(entry: &Entry, member: &Member, first_address: u32) -> page::Route {
    let offset = match (entry.slot, member.start) {
        (Slot::Log(seq), Some(start)) => seq.0.wrapping_sub(start.0),
        _ => 0,
    };
    // An entry outside its segment's span is damage, which a lookup in the segment reports.
    let offset = if offset < u64::from(member.end - first_address) { offset as u32 } else { 0 };
    page::route(entry.hash.prefix(), first_address + offset)
}

/// A segment as a member, and the number of its addresses. Positions are worth their bits only while
/// most of them have receipts.
fn member_of(segment: SegmentId, summary: &Summary) -> (Member, u32) {
    let Summary { span, entries, in_log, .. } = summary;
    let positions = span.end.0 - span.start.0;
    let start: Option<Seq> =
        (1..=2 * u64::from(*in_log)).contains(&positions).then_some(span.start);
    let addresses = start.map_or(1, |_| positions as u32);
    (Member { segment, entries: *entries, start, end: 0 }, addresses)
}

/// The routes that a run has to one of its members, in order.
pub(super) fn routes_of(
    state: &State,
    member: &Member,
    first_address: u32,
) -> Result<Vec<page::Route>> {
    let entries = stored::entries(state, member.segment, &stored::summary(state, member.segment)?)?;
    Ok(entries.iter().map(|entry| route_of(entry, member, first_address)).collect())
}

impl Router {
    /// Drops the runs that have no live member.
    fn drop_dead(&mut self, live: &BTreeSet<SegmentId>, edits: &mut Edits) {
        self.shadows.retain(|shadow| live.contains(shadow));
        let is_dead = |level: &mut Level| level.run.routes(|id| live.contains(id)) == 0;
        for Level { run, sources, .. } in self.levels.extract_if(.., is_dead) {
            sources.iter().chain([&run]).for_each(|run| merge::drop_pages(run, PREFIXES, edits));
        }
    }

    /// Goes from the newest run to the oldest, and starts a merge of each stretch that is due.
    fn start_merges(&mut self, live: &BTreeSet<SegmentId>) {
        let size = |run: &Run| run.routes(|id| live.contains(id));
        let mut end = self.levels.len();
        while let Some(newest) = end.checked_sub(1) {
            let (mut start, mut routes, mut addresses) = (end, 0, 0_u32);
            for level in self.levels[..end].iter().rev().take_while(|level| !level.is_merging()) {
                let is_due = start == end || routes * RATIO >= size(&level.run);
                let Some(all) = addresses.checked_add(level.run.addresses()).filter(|_| is_due)
                else {
                    break;
                };
                (start, routes, addresses) = (start - 1, routes + size(&level.run), all);
            }
            let stored = self.levels[newest].run.routes(|_| true);
            if start < newest || (start == newest && (stored - routes) * RATIO >= stored) {
                let sources = Vec::from_iter(self.levels.drain(start..end).map(|level| level.run));
                let members = sources.iter().flat_map(Run::placed);
                let members = members.filter(|(member, _)| live.contains(&member.segment));
                let run = self
                    .new_run(members.map(|(member, addresses)| (member, addresses.len() as u32)));
                self.levels.insert(start, Level { run, sources, merged: 0 });
            }
            end = start.min(newest);
        }
    }

    /// Shares the budget out among the merges. What a small one leaves goes to the larger ones.
    fn advance_merges(
        &mut self,
        tables: &Tables,
        mut budget: usize,
        page_routes: usize,
        edits: &mut Edits,
    ) -> Result<()> {
        let merges = Vec::from_iter(self.levels.iter_mut().filter(|level| level.is_merging()));
        for (older, level) in merges.into_iter().enumerate().rev() {
            let read = merge::step(tables, level, budget / (older + 1), page_routes, edits)?;
            budget = budget.saturating_sub(read);
        }
        Ok(())
    }

    /// Makes one run of the next segments.
    fn route_new_segments(
        &mut self,
        state: &State,
        live: &BTreeSet<SegmentId>,
        edits: &mut Edits,
    ) -> Result<()> {
        let (mut members, mut count) = (Vec::new(), 0);
        for &segment in live.range(self.end..) {
            let summary = stored::summary(state, segment)?;
            count += summary.entries as usize;
            if count > MOST_ROUTES / 2 {
                break;
            }
            self.end = segment.next();
            match summary.is_shadow() {
                true => self.shadows.push(segment),
                false => members.push(member_of(segment, &summary)),
            }
        }
        if members.is_empty() {
            return Ok(());
        }
        let (run, mut routes) = (self.new_run(members), Vec::new());
        for (member, addresses) in run.placed() {
            routes.extend(routes_of(state, &member, addresses.start)?);
        }
        routes.sort();
        let mut writer = PageWriter::new(run.keys(), run.addresses(), 0, state.header.capacity());
        writer.add(&routes);
        edits.fill(TableId::Routes, writer.finish(PREFIXES));
        self.levels.push(Level::whole(run));
        Ok(())
    }

    fn new_run(&mut self, members: impl IntoIterator<Item = (Member, u32)>) -> Run {
        self.next_run += 1;
        Run::new(self.next_run - 1, members)
    }
}

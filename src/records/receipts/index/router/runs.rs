//! The router's list of runs, and the search through them.

use std::ops::Range;
use std::sync::Arc;

use bincode::{Decode, Encode};

use super::page;
use super::page::{PREFIXES, Page, PageKeys, Route};
use crate::error::Result;
use crate::state::{SegmentId, Seq};
use crate::storage::{Edits, SMALL, TableId, Tables, frame};

/// The key of the list, which comes before those of all pages.
const KEY: &[u8] = &[0];
/// A page's key has six bytes for the number of its run.
const RUN_LIMIT: u64 = 1 << 47;

/// A segment that a run has routes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(super) struct Member {
    pub segment: SegmentId,
    pub entries: u32,
    /// If it is set, the segment has one address for each position in the log from here on.
    /// Otherwise it has a single one.
    pub start: Option<Seq>,
    /// Where its addresses end. They start where the member's before it do.
    pub end: u32,
}

/// Sorted routes to some segments.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(super) struct Run {
    /// It is never reused.
    pub id: u64,
    /// See [`PageKeys::shift`].
    shift: u8,
    /// In the order of their ids. One that has left the manifest is **dead**, and so are its routes.
    pub members: Vec<Member>,
}

/// Where a route leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Lead {
    pub segment: SegmentId,
    /// Where the receipt is, if the entry is of one.
    pub position: Option<Seq>,
}

impl Run {
    /// A run of members, each with the number of its addresses.
    pub fn new(id: u64, members: impl IntoIterator<Item = (Member, u32)>) -> Self {
        let placed = members.into_iter().scan(0, |end, (member, addresses)| {
            *end += addresses;
            Some(Member { end: *end, ..member })
        });
        let members: Vec<Member> = placed.collect();
        let routes = members.iter().map(|member| u64::from(member.entries)).sum();
        Self { id, shift: PageKeys::new(id, routes).shift, members }
    }

    pub fn keys(&self) -> PageKeys {
        PageKeys { run: self.id, shift: self.shift }
    }

    pub fn addresses(&self) -> u32 {
        self.members.last().map_or(0, |last| last.end)
    }

    /// The number of its routes to the segments that meet a condition.
    pub fn routes(&self, counts: impl Fn(&SegmentId) -> bool) -> u64 {
        let members = self.members.iter().filter(|member| counts(&member.segment));
        members.map(|member| u64::from(member.entries)).sum()
    }

    /// Each member, with its addresses.
    pub fn placed(&self) -> impl Iterator<Item = (Member, Range<u32>)> {
        let starts = [0].into_iter().chain(self.members.iter().map(|member| member.end));
        self.members.iter().zip(starts).map(|(&member, start)| (member, start..member.end))
    }

    pub fn lead(&self, address: u32) -> Result<Lead> {
        let at = self.members.partition_point(|member| member.end <= address);
        let member = self.members.get(at).ok_or_else(malformed)?;
        let offset = address - at.checked_sub(1).map_or(0, |before| self.members[before].end);
        let position = member.start.map(|start| start.plus(offset as usize));
        Ok(Lead { segment: member.segment, position })
    }

    /// Replaces `routes` with those from `first` to the end of its page, and returns that page's prefixes.
    pub fn read_from(
        &self,
        tables: &Tables,
        first: u32,
        routes: &mut Vec<Route>,
    ) -> Result<Range<u64>> {
        routes.clear();
        let decode =
            |page: &Page<'_>| page.decode_onto(routes).map(|()| page.first.into()..page.end);
        let prefixes =
            Page::read(tables.read(TableId::Routes), (self.keys(), first), decode, |_| false)?;
        routes.drain(..page::count_below(routes, first.into()));
        Ok(prefixes)
    }

    fn is_well_formed(&self, router: &Router) -> bool {
        let is_placed = |(member, addresses): (Member, Range<u32>)| {
            !addresses.is_empty() && member.segment < router.end && member.start < Some(Seq::LIMIT)
        };
        self.id < router.next_run
            && !self.members.is_empty()
            && self.members.is_sorted_by(|a, b| a.segment < b.segment)
            && self.placed().all(is_placed)
    }
}

/// A run, which may still be being merged from others.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(super) struct Level {
    pub run: Run,
    /// While there are any, they have the routes from `merged` on, and `run` has the earlier ones.
    pub sources: Vec<Run>,
    pub merged: u32,
}

impl Level {
    pub fn whole(run: Run) -> Self {
        Self { run, sources: Vec::new(), merged: 0 }
    }

    pub fn is_merging(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Its runs, each with the prefixes that it answers for.
    fn parts(&self) -> impl Iterator<Item = (&Run, Range<u64>)> {
        let end = if self.is_merging() { self.merged.into() } else { PREFIXES };
        let sources = self.sources.iter().map(move |source| (source, end..PREFIXES));
        [(&self.run, 0..end)].into_iter().chain(sources)
    }
}

/// All runs, as one snapshot has them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Router {
    /// The oldest first, which is usually the largest. Later ones have later segments.
    pub(super) levels: Vec<Level>,
    pub(super) next_run: u64,
    /// Every segment before this one is a member of a run, or is one of the `shadows`.
    pub end: SegmentId,
    /// These have no entries to route.
    pub shadows: Vec<SegmentId>,
}

/// How far the router has come.
#[derive(Debug, Clone, Copy)]
pub struct IndexShape {
    /// The most runs that a lookup reads.
    pub runs: usize,
    /// The routes in the merges that are under way.
    pub merging_routes: u64,
    /// The segments that it does not cover yet.
    pub unrouted: usize,
}

impl Router {
    pub fn of(tables: &Tables) -> Result<Arc<Self>> {
        tables.memoized(TableId::Routes, |routes| {
            let decode =
                |value: &[u8]| frame::open_decoded::<_, SMALL>(TableId::Routes, KEY, value);
            let router: Self = routes.get(KEY, decode)?.unwrap_or_default();
            let mut runs = router.levels.iter().flat_map(Level::parts);
            let is_sound =
                router.next_run < RUN_LIMIT && runs.all(|(run, _)| run.is_well_formed(&router));
            drop(runs);
            is_sound.then_some(router).ok_or_else(malformed)
        })
    }

    pub(super) fn add_edits(&self, edits: &mut Edits) {
        let value = frame::seal_encoded(TableId::Routes, KEY, 1024, self);
        edits.put(TableId::Routes, (KEY.to_vec(), value));
    }

    /// Drops the whole router, which the next checkpoints build again.
    pub fn clear(edits: &mut Edits) {
        edits.clear(TableId::Routes, KEY.to_vec()..vec![u8::MAX]);
    }

    /// Passes each lead for `prefix` to `follow`, until that finds something. It leaves out the runs
    /// that have no segment before `end`.
    pub fn find_map<T>(
        &self,
        tables: &Tables,
        prefix: u32,
        end: SegmentId,
        mut follow: impl FnMut(Lead) -> Option<T>,
    ) -> Result<Option<T>> {
        for (run, prefixes) in self.levels.iter().flat_map(Level::parts) {
            if run.members[0].segment < end && prefixes.contains(&prefix.into()) {
                let search = |page: &Page<'_>| {
                    let mut leads = page.find(prefix).map(|address| run.lead(address));
                    leads.find_map(|lead| lead.map(&mut follow).transpose()).transpose()
                };
                let routes = tables.read(TableId::Routes);
                if let Some(found) =
                    Page::read(routes, (run.keys(), prefix), search, Option::is_some)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    pub fn shape(&self, live: &[SegmentId]) -> IndexShape {
        let merging = self.levels.iter().filter(|level| level.is_merging());
        IndexShape {
            runs: self.levels.iter().map(|level| level.sources.len().max(1)).sum(),
            merging_routes: merging.map(|level| level.run.routes(|_| true)).sum(),
            unrouted: live.iter().filter(|&&id| id >= self.end).count(),
        }
    }

    /// The first segment of each level and about the number of its routes, the newest first.
    pub fn sizes(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.levels
            .iter()
            .rev()
            .map(|Level { run, .. }| (run.members[0].segment, run.routes(|_| true)))
    }

    /// Visits the prefix of every route in the levels that start at `start` or later.
    pub fn each_prefix(
        &self,
        tables: &Tables,
        start: SegmentId,
        mut visit: impl FnMut(u32),
    ) -> Result<()> {
        self.each_page(tables, start, |_, routes| {
            routes.iter().for_each(|&route| visit(page::prefix_of(route)));
            Ok(())
        })
    }

    /// The prefix and the lead of each route to these segments, unless it does not cover them all.
    pub fn routes_to(
        &self,
        tables: &Tables,
        segments: &[SegmentId],
    ) -> Result<Option<Vec<(u32, Lead)>>> {
        let level_of = |segment: &SegmentId| {
            let has = |level: &&Level| level.run.members.iter().any(|it| it.segment == *segment);
            self.levels.iter().find(has).map(|level| level.run.members[0].segment)
        };
        let Some(Some(start)) = segments.iter().map(level_of).min() else { return Ok(None) };
        let mut found = Vec::new();
        self.each_page(tables, start, |run, routes| {
            routes.iter().try_for_each(|&route| {
                let lead = run.lead(page::address_of(route))?;
                found.extend(
                    segments.contains(&lead.segment).then_some((page::prefix_of(route), lead)),
                );
                Ok(())
            })
        })?;
        Ok(Some(found))
    }

    pub(super) fn each_page(
        &self,
        tables: &Tables,
        start: SegmentId,
        mut visit: impl FnMut(&Run, &[Route]) -> Result<()>,
    ) -> Result<()> {
        let levels = self.levels.iter().filter(|level| level.run.members[0].segment >= start);
        let mut routes = Vec::new();
        for (run, mut prefixes) in levels.flat_map(Level::parts) {
            while !prefixes.is_empty() {
                prefixes.start = run.read_from(tables, prefixes.start as u32, &mut routes)?.end;
                visit(run, &routes)?;
            }
        }
        Ok(())
    }
}

fn malformed() -> crate::error::Error {
    frame::malformed(TableId::Routes, KEY)
}

//! Merges runs, a range of prefixes at a time. Each step drops the pages that it has replaced, so a
//! merge needs no room for a second copy.

use std::ops::Range;

use super::page;
use super::page::{PREFIXES, PageWriter, Route};
use super::runs::{Level, Member, Run};
use crate::error::Result;
use crate::storage::{Edits, TableId, Tables, frame};

/// Takes one step of a level's merge, which reads about `budget` routes. Returns how many it has read.
pub(super) fn step(
    tables: &Tables,
    level: &mut Level,
    budget: usize,
    page_routes: usize,
    edits: &mut Edits,
) -> Result<usize> {
    let Level { run, sources, merged } = level;
    let mut cursors =
        Vec::from_iter(sources.iter().map(|source| Cursor::new(source, run, *merged)));
    let mut writer = PageWriter::new(run.keys(), run.addresses(), *merged, page_routes)
        .reserve(budget.min(run.routes(|_| true) as usize));
    let (mut end, mut read, mut batch) = (u64::from(*merged), 0, Vec::new());
    loop {
        for cursor in cursors.iter_mut().filter(|cursor| cursor.page.end == end) {
            read += cursor.read_page(tables)?;
        }
        // All routes are at hand up to the end of the page that ends first.
        end = cursors.iter().map(|cursor| cursor.page.end).min().unwrap_or(PREFIXES);
        batch.clear();
        cursors.iter_mut().for_each(|cursor| batch.extend_from_slice(cursor.take_below(end)));
        // The stable sort merges the sorted stretches that it finds.
        batch.sort();
        writer.add(&batch);
        if end == PREFIXES || read >= budget {
            break;
        }
    }
    for Cursor { source, page, .. } in cursors {
        drop_pages(source, if page.end == end { end } else { page.start }, edits);
    }
    edits.fill(TableId::Routes, writer.finish(end));
    *merged = end as u32;
    if end == PREFIXES {
        sources.clear();
    }
    Ok(read)
}

/// Drops the pages of a run that start before `end`.
pub(super) fn drop_pages(run: &Run, end: u64, edits: &mut Edits) {
    edits.clear(TableId::Routes, run.keys().key(0).to_vec()..run.keys().key(end).to_vec());
}

/// Reads the routes of one source, with the addresses that they have in the merged run.
struct Cursor<'a> {
    source: &'a Run,
    /// Where each stretch of the source's addresses ends, and what is added to them. There is nothing
    /// for those of dead members.
    shifts: Vec<(u32, Option<u32>)>,
    routes: Vec<Route>,
    taken: usize,
    /// The prefixes of the page that `routes` are from.
    page: Range<u64>,
}

impl<'a> Cursor<'a> {
    fn new(source: &'a Run, merged: &Run, first: u32) -> Self {
        let shift = |member: &Member| {
            let at = merged.members.binary_search_by_key(&member.segment, |it| it.segment).ok();
            (member.end, at.map(|at| merged.members[at].end.wrapping_sub(member.end)))
        };
        // Neighbours nearly always move together, which leaves very few stretches to search.
        let mut shifts = Vec::from_iter(source.members.iter().rev().map(shift));
        shifts.dedup_by_key(|&mut (_, shift)| shift);
        shifts.reverse();
        Self { source, shifts, routes: Vec::new(), taken: 0, page: 0..first.into() }
    }

    /// Goes on to the next page, and counts its routes.
    fn read_page(&mut self, tables: &Tables) -> Result<usize> {
        self.page = self.source.read_from(tables, self.page.end as u32, &mut self.routes)?;
        let (count, mut is_sound) = (self.routes.len(), true);
        self.routes.retain_mut(|route| {
            let address = page::address_of(*route);
            let stretch = self.shifts.get(self.shifts.partition_point(|&(end, _)| end <= address));
            is_sound &= stretch.is_some();
            let Some(&(_, Some(shift))) = stretch else { return false };
            *route = page::route(page::prefix_of(*route), address.wrapping_add(shift));
            true
        });
        self.taken = 0;
        let key = || self.source.keys().key(self.page.start);
        if is_sound { Ok(count) } else { Err(frame::malformed(TableId::Routes, &key())) }
    }

    fn take_below(&mut self, end: u64) -> &[Route] {
        let rest = &self.routes[self.taken..];
        let count = page::count_below(rest, end);
        self.taken += count;
        &rest[..count]
    }
}

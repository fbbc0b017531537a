//! Finds which of redb's pages are in use, from the allocator state that it saves for recovery.
//! That map is about a sixteen-thousandth of the file, so it is cheap to read.

use std::io;
use std::ops::Range;

use super::header::{RedbHeader, Slot};
use super::node::{ANY_WIDTHS, PAGE_BYTES, Pointer, page_offset};
use super::tree::{Definition, Pages, Tree};
use super::{number, offset_at};
use crate::storage::volume::Disk;

// The first byte of a key in the map.
const REGION: u8 = 3;
const TRANSACTION: u8 = 5;

/// The use of redb's pages as of its last commit.
pub(in crate::storage) struct Allocation {
    /// The pages of the store's own tables.
    pub live_bytes: u64,
    /// The pages that commits have replaced, and that a snapshot may still see.
    pub held_bytes: u64,
    /// Those pages.
    held: Vec<Pointer>,
    map: Tree,
}

impl Allocation {
    /// `None` if the last commit has not saved the map, or it cannot be read.
    pub fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let Some(commit) = RedbHeader::read(disk)?.whole_commit() else { return Ok(None) };
        Self::of(Pages::new(disk)?, commit)
    }

    pub(super) fn of(pages: Pages<'_>, commit: Slot) -> io::Result<Option<Self>> {
        Ok(system_tables(pages, commit)?.and_then(|tables| Self::in_tables(tables, commit)))
    }

    pub(super) fn in_tables(tables: SystemTables, commit: Slot) -> Option<Self> {
        // Add up redb's own pages, which do not count as live. The extra page is the list of the
        // store's tables.
        let (mut own_bytes, mut held, mut map) = (PAGE_BYTES, Vec::new(), Tree::default());
        for (name, table) in tables {
            own_bytes += table.pages.iter().map(|page| page.length()).sum::<u64>();
            // These tables list the pages that commits have replaced and redb has not freed yet.
            if name.ends_with(b"_pages_unreachable") {
                held.extend(table.records.iter().flat_map(|(_, list)| listed_pages(list)));
            } else if name == b"allocator_state" {
                map = table;
            }
        }
        let held_bytes = held.iter().map(|page| page.length()).sum();
        // The map names the transaction that saved it. One from an earlier commit could show pages
        // as free that are in use.
        if map.get(&[TRANSACTION, 0, 0, 0, 0]) != Some(&commit.transaction().to_le_bytes()) {
            return None;
        }
        let mut allocation = Self { live_bytes: 0, held_bytes, held, map };
        let mut free_bytes = 0;
        let all_bytes = allocation.each_free(|run| free_bytes += run.end - run.start);
        all_bytes.map(|all| {
            allocation.live_bytes = all.saturating_sub(free_bytes + held_bytes + own_bytes);
            allocation
        })
    }

    /// Whether every page in use lies within a file of this size.
    pub(super) fn fits(&self, size: u64) -> bool {
        let mut free_past_it = 0;
        let all = self.each_free(|run| free_past_it += run.end.saturating_sub(run.start.max(size)));
        all.is_none_or(|all| (PAGE_BYTES + all).saturating_sub(size) <= free_past_it)
    }

    /// Visits the bytes of each page that is free, or that only a snapshot may still see.
    pub(super) fn each_not_live(&self, mut visit: impl FnMut(Range<u64>)) {
        self.held
            .iter()
            .for_each(|page| visit(page.offset()..page.offset().saturating_add(page.length())));
        self.each_free(visit);
    }

    /// The byte ranges of redb's part of the file that are free, less those in `used`.
    pub fn free_runs_without(&self, used: &[Range<u64>]) -> Vec<Range<u64>> {
        let (mut runs, mut used) = (Vec::new(), used.to_vec());
        used.sort_by_key(|range| range.start);
        self.each_free(|mut run| {
            for range in used.iter().filter(|range| range.start < run.end) {
                runs.extend((run.start < range.start).then_some(run.start..range.start));
                run.start = run.start.max(range.end.next_multiple_of(PAGE_BYTES));
            }
            runs.extend((!run.is_empty()).then_some(run));
        });
        runs
    }

    /// Visits each free page, and returns the size of all pages, or `None` if the map is malformed.
    ///
    /// Each region has a buddy allocator, with a tree of bitmaps for each order (size) of page. In
    /// the tree's last level, a clear bit is a free page.
    fn each_free(&self, mut visit: impl FnMut(Range<u64>)) -> Option<u64> {
        let mut all_bytes = 0;
        for (key, buddy) in
            self.map.records.iter().filter(|record| record.0.first() == Some(&REGION))
        {
            // An allocator starts with its highest order in byte 0 and its number of pages in bytes
            // 4 to 7. A region has 2^20 pages, so no order is above 20.
            let (region, orders) = (number(key, 1, 4)?, usize::from(*buddy.first()?).min(20) + 1);
            all_bytes += number(buddy, 4, 4)? * PAGE_BYTES;
            for order in 0..orders {
                let tree = part(buddy, 8, orders, order)?;
                let levels = offset_at(tree, 0)?;
                let bitmap = part(tree, 4, levels, levels.checked_sub(1)?)?;
                let pages = number(bitmap, 0, 4)?;
                for (&byte, first) in bitmap.get(4..)?.iter().zip((0..).step_by(8)) {
                    let bits = if byte == u8::MAX { 0..0 } else { 0..8 };
                    for page in bits.filter(|bit| byte >> bit & 1 == 0).map(|bit| first + bit) {
                        let start = page_offset(region, page << order);
                        // The bitmap is padded past the last page.
                        (page < pages)
                            .then(|| visit(start..start.saturating_add(PAGE_BYTES << order)));
                    }
                }
            }
        }
        Some(all_bytes)
    }
}

/// redb's own tables, each with its name, after their list, which has none.
pub(super) type SystemTables = Vec<(Vec<u8>, Tree)>;

/// Returns `None` if a page is damaged.
pub(super) fn system_tables(pages: Pages<'_>, commit: Slot) -> io::Result<Option<SystemTables>> {
    let Some(list) = Tree::read(pages, commit.system_tables(), ANY_WIDTHS)? else {
        return Ok(None);
    };
    let mut tables = Vec::new();
    for (name, definition) in &list.records {
        let Definition { root, widths, .. } = Definition::decode(definition);
        let Some(table) = Tree::read(pages, root, widths)? else { return Ok(None) };
        tables.push((name.clone(), table));
    }
    tables.insert(0, (Vec::new(), list));
    Ok(Some(tables))
}

/// Returns part `index` of `count`. Their end offsets are listed from `ends` on, in 4 bytes each,
/// and the parts follow that list.
fn part(bytes: &[u8], ends: usize, count: usize, index: usize) -> Option<&[u8]> {
    let at = |index: usize| index.checked_mul(4)?.checked_add(ends);
    let start = if index == 0 { at(count)? } else { offset_at(bytes, at(index - 1)?)? };
    bytes.get(start..offset_at(bytes, at(index)?)?)
}

/// The pages in a list, which is a count of 2 bytes and page numbers of 8. It has no checksums.
fn listed_pages(list: &[u8]) -> impl Iterator<Item = Pointer> {
    let pages =
        (0..number(list, 0, 2).unwrap_or(0) as usize).map_while(|at| number(list, 2 + 8 * at, 8));
    pages.map(|page| Pointer { page, checksum: 0 })
}

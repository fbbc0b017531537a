//! Finds **loose leaves**: leaf pages that no tree points to. Most are free pages that still have
//! their old contents, so only records that never change can be trusted from them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use super::node;
use super::node::{ANY_WIDTHS, Node, PAGE_BYTES, Pointer, RecordRef};
use super::survey::PageSet;
use super::tree::{Definition, Pages};
use crate::storage::frame;
use crate::storage::table::{Scan, TableId};
use crate::storage::volume::Disk;

/// Calls `visit` with the offset, the bytes and the records of each leaf outside `reached`. A leaf
/// always has at least one record.
pub(super) fn each_leaf(
    pages: Pages<'_>,
    reached: &PageSet,
    mut visit: impl FnMut(u64, &[u8], &[RecordRef<'_>]) -> io::Result<Scan>,
) -> io::Result<()> {
    for offset in (PAGE_BYTES..pages.size).step_by(PAGE_BYTES as usize) {
        if reached.overlaps(offset, PAGE_BYTES) {
            continue;
        }
        let Some(mut page) = pages.read(offset, PAGE_BYTES)?.filter(|page| node::is_leaf(page))
        else {
            continue;
        };
        // A leaf may span several pages, and its first page says how many bytes it uses. These may
        // be arbitrary bytes, so bound the length before reading that much.
        let used =
            node::used_bytes(&page, ANY_WIDTHS).filter(|&used| used <= frame::LARGE).unwrap_or(0);
        let length = (used as u64).next_power_of_two();
        if length > PAGE_BYTES && !reached.overlaps(offset, length) {
            page = pages.read(offset, length)?.unwrap_or_default();
        }
        if let Some(Node::Leaf(records)) = Node::decode(&page, ANY_WIDTHS)
            && visit(offset, &page, &records)? == Scan::Stop
        {
            break;
        }
    }
    Ok(())
}

/// The table that a record belongs to. Its checksum covers the table's number, so each is tried.
pub(super) fn table_of((key, value): RecordRef<'_>) -> Option<TableId> {
    TableId::ALL.into_iter().find(|&table_id| frame::is_sound(table_id, key, value))
}

/// Whether the first 16 MiB of a file hold any record of a store. This tells a store that has lost
/// its start from a file that never was one.
pub(in crate::storage) fn has_records(file: &dyn Disk) -> io::Result<bool> {
    const SEARCHED_BYTES: u64 = 16 << 20;
    let (pages, mut is_found) =
        (Pages { disk: file, size: file.size()?.min(SEARCHED_BYTES) }, false);
    each_leaf(pages, &PageSet::default(), |_, _, records| {
        is_found = table_of(records[0]).is_some();
        Ok(if is_found { Scan::Stop } else { Scan::Continue })
    })?;
    Ok(is_found)
}

/// The definition of the meta table, if these records are a store's list of tables.
fn as_list(records: &[RecordRef<'_>]) -> Option<Definition> {
    let meta = records.iter().find(|record| record.0 == TableId::Meta.name().as_bytes())?;
    Some(Definition::decode(meta.1))
}

/// Finds how far redb's pages are shifted in a file that has lost its superblock.
///
/// A list of tables gives redb's offset and the checksum of the meta table's root. A leaf with that
/// checksum gives the real offset, and the shift is the difference. That leaf may have identical
/// copies, so the answer is the shift under which the most roots are sound.
pub(in crate::storage) fn shift_of_pages(file: &dyn Disk) -> io::Result<Option<u64>> {
    let (pages, mut metas, mut roots) = (Pages::new(file)?, Vec::new(), HashSet::new());
    let mut leaves = HashMap::<_, Vec<u64>>::new();
    each_leaf(pages, &PageSet::default(), |offset, page, records| {
        if let Some(meta) = as_list(records) {
            metas.extend(meta.root);
            roots.extend(records.iter().filter_map(|(_, table)| Definition::decode(table).root));
        }
        if frame::is_sound(TableId::Meta, records[0].0, records[0].1) {
            leaves.entry(node::checksum(page, ANY_WIDTHS)).or_default().push(offset);
        }
        Ok(Scan::Continue)
    })?;
    let shifts = metas.iter().flat_map(|meta| {
        let offsets = leaves.get(&Some(meta.checksum)).into_iter().flatten();
        offsets.filter_map(|offset| offset.checked_sub(meta.offset()))
    });
    let mut best = None;
    for shift in BTreeSet::from_iter(shifts) {
        let mut sound = 0;
        for root in &roots {
            let page = pages.read(root.offset().saturating_add(shift), root.length())?;
            let checksum = page.and_then(|page| node::checksum(&page, ANY_WIDTHS));
            sound += usize::from(checksum == Some(root.checksum));
        }
        best = best.max(Some((sound, shift)));
    }
    Ok(best.map(|(_, shift)| shift))
}

/// The first sound record under `key` in any leaf of the meta table.
pub(in crate::storage) fn meta_record(file: &dyn Disk, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut found = None;
    each_leaf(Pages::new(file)?, &PageSet::default(), |_, _, records| {
        let record = records
            .iter()
            .find(|(found, value)| *found == key && frame::is_sound(TableId::Meta, key, value));
        found = record.map(|(_, value)| value.to_vec());
        Ok(if found.is_some() { Scan::Stop } else { Scan::Continue })
    })?;
    Ok(found)
}

/// Every list of tables in the file, old and new.
pub(super) fn lists(pages: Pages<'_>) -> io::Result<Vec<Pointer>> {
    let mut lists = Vec::new();
    each_leaf(pages, &PageSet::default(), |offset, page, records| {
        let checksum = as_list(records).and_then(|_| node::checksum(page, ANY_WIDTHS));
        lists
            .extend(checksum.and_then(|checksum| Pointer::to(offset, page.len() as u64, checksum)));
        Ok(Scan::Continue)
    })?;
    Ok(lists)
}

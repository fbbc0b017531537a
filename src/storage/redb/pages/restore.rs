//! Restores whole tables that damage has left gaps in, where the file's redundancy allows it.
//!
//! The pages under a lost branch, or under a lost list of tables, are **orphans**: redb's map has
//! them in use, and no tree leads to them. The meta table and the losses have second copies too.
//! Nothing is taken from either source unless the table's digest then comes out right.
//! Orphans can be told from stale pages only if the last commit has saved the map, as all do but
//! those of a compaction in place.

use std::collections::BTreeMap;
use std::io;

use super::allocation::Allocation;
use super::header::Slot;
use super::node::{ANY_WIDTHS, Node, Pointer, RecordRef};
use super::survey::Survey;
use super::tree::Pages;
use super::{loose, node};
use crate::storage::copies::{COPIED, DIGESTS_KEY, Digests, from_copy, share};
use crate::storage::frame;
use crate::storage::table::{Record, Scan, TableId};

/// All of a table.
pub(super) enum Restored {
    /// Its leaves, in order.
    Leaves(Vec<Pointer>),
    Records(Vec<Record>),
}

/// Leaves of one table, by their first keys, and what they add up to.
#[derive(Default)]
struct Leaves {
    pointers: Vec<(Box<[u8]>, Pointer)>,
    digest: u64,
}

impl Leaves {
    fn add(&mut self, table: TableId, pointer: Pointer, records: &[RecordRef<'_>]) {
        self.pointers.push((records[0].0.into(), pointer));
        let shares = records.iter().map(|(key, value)| share(table, key, value));
        self.digest = shares.fold(self.digest, u64::wrapping_add);
    }

    fn records(&self, pages: Pages<'_>) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut all = BTreeMap::new();
        for (_, leaf) in &self.pointers {
            let page = pages.read(leaf.offset(), leaf.length())?.unwrap_or_default();
            if let Some(Node::Leaf(records)) = Node::decode(&page, ANY_WIDTHS) {
                all.extend(records.iter().map(|(key, value)| (key.to_vec(), value.to_vec())));
            }
        }
        Ok(all)
    }
}

/// Finds the tables that can be restored, and takes their gaps out of the survey of `commit`.
pub(super) fn restore(
    pages: Pages<'_>,
    commit: Option<Slot>,
    survey: &mut Survey,
) -> io::Result<BTreeMap<TableId, Restored>> {
    let mut restored = BTreeMap::new();
    if survey.gaps.is_empty() {
        return Ok(restored);
    }
    let has_gap = |table| survey.gaps.iter().any(|gap| gap.is_in(table));
    let mut tables = TableId::ALL.map(|_| Leaves::default());
    for table in TableId::ALL {
        if has_gap(table) || table == TableId::MetaCopies || COPIED.contains(&table) {
            survey.each_sound_leaf(pages, table, |leaf, records| {
                tables[table as usize].add(table, leaf, records);
                Ok(())
            })?;
        }
    }
    let trusted = stored_digests(pages, &tables)?.into_iter().flatten().next();
    if survey.gaps.iter().any(|gap| gap.is_branch) {
        add_orphans(pages, commit, survey, &mut tables)?;
    }
    // No parent vouches for an orphan, which may be stale. So those of the digests must agree.
    let [own, copy] = stored_digests(pages, &tables)?;
    let digests = trusted.or(own.filter(|_| own == copy));

    let copies = tables[TableId::MetaCopies as usize].records(pages)?;
    for (table, mut leaves) in TableId::ALL.into_iter().zip(tables).filter(|it| has_gap(it.0)) {
        // The gaps of a repair that was cut short are not in the digests.
        let Some(digests) = digests.filter(|_| table != TableId::Gaps || survey.tables.is_empty())
        else {
            continue;
        };
        if table == TableId::MetaCopies {
            // The next transaction writes them again.
            restored.insert(table, Restored::Records(Vec::new()));
        } else if COPIED.contains(&table) {
            let mut records = leaves.records(pages)?;
            records.extend(copies.iter().filter_map(|(key, value)| from_copy(table, key, value)));
            records.extend((table == TableId::Meta).then(|| digests.to_record()));
            let shares = records.iter().map(|(key, value)| share(table, key, value));
            if shares.fold(0, u64::wrapping_add) == digests.of(table) {
                restored.insert(table, Restored::Records(Vec::from_iter(records)));
            }
        } else if leaves.digest == digests.of(table) {
            leaves.pointers.sort_by(|a, b| a.0.cmp(&b.0));
            restored
                .insert(table, Restored::Leaves(leaves.pointers.iter().map(|it| it.1).collect()));
        }
    }
    survey.gaps.retain(|gap| restored.keys().all(|&table| !gap.is_in(table)));
    for table in restored.values() {
        if let Restored::Leaves(leaves) = table {
            leaves.iter().for_each(|&leaf| survey.reached.insert(leaf));
        }
    }
    Ok(restored)
}

/// The digests in the meta table, and those in its copy.
fn stored_digests(pages: Pages<'_>, tables: &[Leaves]) -> io::Result<[Option<Digests>; 2]> {
    let own = tables[TableId::Meta as usize].records(pages)?.remove(DIGESTS_KEY);
    let copies = tables[TableId::MetaCopies as usize].records(pages)?;
    let mut copies = copies.iter().filter_map(|(key, value)| from_copy(TableId::Meta, key, value));
    let copy = copies.find(|(key, _)| key == DIGESTS_KEY).map(|(_, value)| value);
    Ok([own, copy].map(|value| Digests::decode(&value?).ok()))
}

fn add_orphans(
    pages: Pages<'_>,
    commit: Option<Slot>,
    survey: &Survey,
    tables: &mut [Leaves],
) -> io::Result<()> {
    let Some(commit) = commit else { return Ok(()) };
    let Some(allocation) = Allocation::of(pages, commit)? else { return Ok(()) };
    let mut passed_over = survey.reached.clone();
    // A lost page may hold a leaf that was there before.
    survey.unreadable.iter().for_each(|&page| passed_over.insert(page));
    allocation.each_not_live(|bytes| passed_over.insert_bytes(bytes));
    let mut taken_to = 0;
    loose::each_leaf(pages, &passed_over, |offset, page, records| {
        let is_whole = |&table: &TableId| {
            records.is_sorted_by(|a, b| a.0 < b.0)
                && records.iter().all(|(key, value)| frame::is_sound(table, key, value))
        };
        // What starts inside the last leaf is part of a value.
        let table =
            loose::table_of(records[0]).filter(|table| offset >= taken_to && is_whole(table));
        let checksum = node::checksum(page, ANY_WIDTHS);
        let leaf = checksum.and_then(|checksum| Pointer::to(offset, page.len() as u64, checksum));
        if let Some((table, leaf)) = table.zip(leaf) {
            taken_to = offset + leaf.length();
            tables[table as usize].add(table, leaf, records);
        }
        Ok(Scan::Continue)
    })
}

//! Rebuilds sound trees from the pages that can still be read, so that redb accepts the file again.
//!
//! It builds new branches over the surviving leaves and switches to them in one commit. That commit
//! also stores the [gaps](Gap), so whenever the power fails, a lost record never looks merely
//! absent. A table that can be [restored](super::restore) has none.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::builder::{Appender, TreeBuilder};
use super::header::{RedbHeader, Slot};
use super::node::{ANY_WIDTHS, Pointer};
use super::restore::{Restored, restore};
use super::survey::{HEADER_IS_LOST, PageSet, Survey};
use super::tree::{Definition, Pages, Tree, Visited};
use super::{loose, node, roots, survey};
use crate::error::{Error, Result};
use crate::storage::damage::Gap;
use crate::storage::frame;
use crate::storage::redb::snapshot::FOUND;
use crate::storage::table::{KeySpan, Record, Scan, TableId};
use crate::storage::volume::{Disk, sync_or_drop_cache};

/// The tables whose records may be taken from loose leaves. Receipts and segments never change.
/// Records of the meta table do, so those are only hints.
const FINDABLE: [TableId; 3] = [TableId::Meta, TableId::Log, TableId::Segments];

/// Mends a file, and describes each damaged page. It fails without writing if redb's header or the
/// meta table is damaged. A sound file is left untouched, unless redb would refuse it or has to
/// recover it. `may_commit` is asked once all has been read.
pub(crate) fn mend(
    disk: &Arc<dyn Disk>,
    may_commit: impl FnOnce() -> io::Result<()>,
) -> Result<Vec<String>> {
    let pages = Pages::new(&**disk)?;
    let header = RedbHeader::read(pages.disk)?;
    header.check_not_newer(false)?;
    let (slot, mut survey) =
        survey::last_whole(pages, &header)?.ok_or_else(|| Error::damaged(HEADER_IS_LOST))?;
    let restored = restore(pages, header.whole_commit(), &mut survey)?;

    if survey.gaps.iter().any(|gap| gap.is_in(TableId::Meta)) {
        return Err(Error::damaged(survey.problems.join("; ")));
    }
    let meta =
        Tree::read(pages, survey.definition(TableId::Meta).root, ANY_WIDTHS)?.unwrap_or_default();
    meta.records
        .iter()
        .try_for_each(|(key, value)| frame::open(TableId::Meta, key, value).map(drop))?;

    // The survey covers only the store's tables. Rebuilding also discards redb's own bookkeeping,
    // so do it if that is in any doubt.
    let is_accepted =
        || header.is_clean() && header.fits(pages.size) && roots::check(pages.disk).is_ok();
    if !survey.problems.is_empty() || !is_accepted() {
        rebuild(pages, header, slot, &survey, &restored, may_commit)?;
    }
    Ok(survey.problems)
}

/// As [`mend`], but goes on whatever is lost. Without redb's header, it uses `rank` to find the
/// newest commit. Also returns whether a commit later than the chosen one has left traces.
pub(crate) fn mend_by_any_means(disk: &Arc<dyn Disk>, rank: Rank) -> Result<(Vec<String>, bool)> {
    let pages = Pages::new(&**disk)?;
    let header = RedbHeader::read(pages.disk)?;
    header.check_not_newer(false)?;
    if let Some((slot, mut survey)) = survey::last_whole(pages, &header)? {
        let restored = restore(pages, header.whole_commit(), &mut survey)?;
        rebuild(pages, header, slot, &survey, &restored, || Ok(()))?;
        return Ok((survey.problems, false));
    }
    let (mut survey, furthest) = newest_commit(pages, rank)?;
    let is_outdated = has_later_leaves(pages, &survey.reached, rank, furthest)?;
    survey.problems.insert(0, HEADER_IS_LOST.to_owned());
    let restored = restore(pages, None, &mut survey)?;
    let header = RedbHeader::with_only(Slot::new(None, 0, 0), pages.size);
    rebuild(pages, header, 0, &survey, &restored, || Ok(()))?;
    Ok((survey.problems, is_outdated))
}

/// Counters by which the commits of one store can be ordered, compared field by field. No commit
/// lowers it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Recency {
    /// The next position in the log.
    pub positions: u64,
    /// The receipts retired plus the segment ids used.
    pub upkeep: u64,
    /// The number of the latest fencing token.
    pub claims: u64,
    /// The store's time.
    pub time: u64,
}

/// Computes a commit's recency from the records of its meta table and the number of records in its
/// log. It is supplied by the layer above, which can decode the manifest.
pub(crate) type Rank = fn(&[Record], u64) -> Option<Recency>;

/// Whether a loose leaf has receipts or claims newer than `recency`, which shows that a later
/// commit has lost its list of tables.
fn has_later_leaves(
    pages: Pages<'_>,
    reached: &PageSet,
    rank: Rank,
    recency: Recency,
) -> io::Result<bool> {
    let mut is_found = false;
    loose::each_leaf(pages, reached, |_, _, records| {
        let last = records[records.len() - 1];
        is_found = match loose::table_of(last) {
            // A key of the log starts with the last position that its record holds.
            Some(TableId::Log) => last.0 >= &recency.positions.to_be_bytes()[..],
            Some(TableId::Meta) => {
                let meta = Vec::from_iter(
                    records.iter().map(|(key, value)| (key.to_vec(), value.to_vec())),
                );
                rank(&meta, 0).is_some_and(|found| {
                    found.positions > recency.positions || found.claims > recency.claims
                })
            }
            _ => false,
        };
        Ok(if is_found { Scan::Stop } else { Scan::Continue })
    })?;
    Ok(is_found)
}

/// Finds the newest commit in a file whose header is lost, by ranking every list of tables in it.
fn newest_commit(pages: Pages<'_>, rank: Rank) -> io::Result<(Survey, Recency)> {
    let mut commits = Vec::new();
    for list in loose::lists(pages)? {
        let tables = Tree::read(pages, Some(list), ANY_WIDTHS)?.unwrap_or_default();
        let table = |table_id: TableId| {
            tables.get(table_id.name().as_bytes()).map(Definition::decode).unwrap_or_default()
        };
        let meta = Tree::read(pages, table(TableId::Meta).root, ANY_WIDTHS)?.unwrap_or_default();
        commits.push((
            rank(&meta.records, table(TableId::Log).records),
            list,
            table(TableId::Rows).root,
        ));
    }
    let furthest = commits.iter().filter_map(|&(recency, ..)| recency).max();
    commits.retain(|&(recency, ..)| recency.is_some() && recency == furthest);

    // Among equally recent commits, prefer the one with the fewest gaps. The pages of the others
    // may have been reused.
    let mut best: Option<Survey> = None;
    for &(_, list, _) in &commits {
        let survey = Survey::of(pages, Some(list))?;
        best = best.filter(|best| best.gaps.len() <= survey.gaps.len()).or(Some(survey));
        if best.as_ref().is_some_and(|best| best.gaps.is_empty()) {
            break;
        }
    }
    let mut survey = best.map_or_else(|| Survey::of(pages, None), Ok)?;
    // A write without an id changes rows but may not change the rank. If the candidates' rows
    // differ, there is no telling which are stale, so all rows count as lost.
    if commits.iter().any(|&(_, _, rows)| rows != commits[0].2) {
        survey.tables.remove(TableId::Rows.name().as_bytes());
        survey.gaps.push(Gap::new(TableId::Rows, KeySpan::default(), 0));
    }
    Ok((survey, furthest.unwrap_or_default()))
}

/// Writes new trees for the damaged tables and commits them. `slot` is the header's slot of the
/// surveyed commit.
fn rebuild(
    pages: Pages<'_>,
    mut header: RedbHeader,
    slot: usize,
    survey: &Survey,
    restored: &BTreeMap<TableId, Restored>,
    may_commit: impl FnOnce() -> io::Result<()>,
) -> Result<()> {
    let (disk, mut out, mut tables) = (pages.disk, Appender::new(pages), survey.tables.clone());
    // Keep the gaps of an interrupted repair. Their trees are already mended, so this survey cannot
    // find them again.
    let mut gaps = Vec::new();
    survey.each_sound_leaf(pages, TableId::Gaps, |_, records| {
        gaps.extend(records.iter().filter_map(|(key, value)| Gap::from_record(key, value).ok()));
        Ok(())
    })?;
    gaps.extend(survey.gaps.clone());

    // Corrected pages are written in place, since that restores the checksum which their parents
    // hold.
    survey.flipped.iter().try_for_each(|(offset, page)| disk.write(*offset, page))?;
    // The loose leaves of an interrupted repair are searched for again below.
    tables.remove(FOUND.as_bytes());
    let mut put =
        |name: &str, table: Definition| tables.insert(name.as_bytes().to_vec(), table.encode());
    for table_id in TableId::ALL {
        let table = match restored.get(&table_id) {
            Some(Restored::Records(records)) => TreeBuilder::of_records(records, &mut out)?,
            Some(Restored::Leaves(leaves)) => tree_over(pages, leaves, &mut out)?,
            None if survey.gaps.iter().any(|gap| gap.is_in(table_id)) => {
                surviving_leaves(pages, survey, table_id, &mut out)?
            }
            None => continue,
        };
        put(table_id.name(), table);
    }
    if !gaps.is_empty() {
        let records =
            Vec::from_iter(gaps.iter().zip(0..).map(|(gap, number)| gap.to_record(number)));
        put(TableId::Gaps.name(), TreeBuilder::of_records(&records, &mut out)?);
        put(FOUND, found_leaves(pages, &survey.reached, &gaps, &mut out)?);
    }
    let list = TreeBuilder::of_records(&Vec::from_iter(tables), &mut out)?;
    may_commit()?;
    // The new pages must be durable before any header points at them.
    sync_or_drop_cache(disk)?;

    // Commit in two phases, as redb would: write the unused slot and sync, then make it the primary
    // and sync. The old commit's slot is untouched until the new one is durable.
    let last = header.commits().iter().map(|(_, commit)| commit.transaction()).max().unwrap_or(0);
    let commit = Slot::new(list.root, list.records, last.saturating_add(2));
    header.mark_unclean(out.size);
    header.put_slot(1 - slot, commit);
    disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?;
    header.make_primary(1 - slot);
    disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?;
    // Overwrite the old slot too, because redb reads both and refuses the file if either is bad.
    header.put_slot(slot, commit);
    Ok(disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?)
}

/// Builds a new tree over the sound leaves of a table. The leaves stay where they are.
fn surviving_leaves(
    pages: Pages<'_>,
    survey: &Survey,
    table_id: TableId,
    out: &mut Appender<'_>,
) -> io::Result<Definition> {
    let mut builder = TreeBuilder::default();
    survey
        .each_sound_leaf(pages, table_id, |leaf, records| builder.add_leaf(leaf, records, out))?;
    builder.finish(out)
}

/// Builds a tree over leaves that are in order.
fn tree_over(
    pages: Pages<'_>,
    leaves: &[Pointer],
    out: &mut Appender<'_>,
) -> io::Result<Definition> {
    let mut builder = TreeBuilder::default();
    for &leaf in leaves {
        pages.walk(leaf, ANY_WIDTHS, &mut |_, _, visited| match visited {
            Visited::Leaf(records) => builder.add_leaf(leaf, records, out),
            Visited::Flipped(_) => Ok(()),
            Visited::Branch | Visited::Unreadable => Err(survey::changed()),
        })?;
    }
    builder.finish(out)
}

/// Builds a tree over the loose leaves that may hold lost records, which keeps redb from reusing
/// their pages during the repair.
fn found_leaves(
    pages: Pages<'_>,
    reached: &PageSet,
    gaps: &[Gap],
    out: &mut Appender<'_>,
) -> io::Result<Definition> {
    // If a leaf itself was lost, only stale copies of it can be loose. Those are wanted only for
    // the meta table.
    let is_wanted = |table_id| {
        gaps.iter().any(|gap| gap.is_in(table_id) && (gap.is_branch || table_id == TableId::Meta))
    };
    let wanted = Vec::from_iter(FINDABLE.into_iter().filter(|&table_id| is_wanted(table_id)));
    let (mut builder, mut taken_to) = (TreeBuilder::default(), 0);
    if !wanted.is_empty() {
        loose::each_leaf(pages, reached, |offset, page, records| {
            let is_ours = |table_id: &TableId| {
                records.iter().all(|(key, value)| frame::is_sound(*table_id, key, value))
            };
            // Skip a leaf that starts inside the last one taken, since pages in a tree must not
            // overlap.
            let checksum = node::checksum(page, ANY_WIDTHS)
                .filter(|_| offset >= taken_to && wanted.iter().any(is_ours));
            if let Some(leaf) =
                checksum.and_then(|checksum| Pointer::to(offset, page.len() as u64, checksum))
            {
                taken_to = offset + leaf.length();
                builder.add_leaf(leaf, records, out)?;
            }
            Ok(Scan::Continue)
        })?;
    }
    builder.finish(out)
}

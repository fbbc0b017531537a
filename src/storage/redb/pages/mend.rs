//! Makes sound trees of the pages that can still be read, so that redb takes the file again.
//!
//! It builds new branches over the surviving leaves and switches to them in one commit. That commit
//! also notes the [gaps](Gap), so what was lost never looks absent, whenever the power goes.

use std::io;
use std::sync::Arc;

use super::builder::{Appender, TreeBuilder};
use super::header::{RedbHeader, Slot};
use super::node::{ANY_WIDTHS, Pointer};
use super::survey::{HEADER_IS_LOST, PageSet, Survey, is_in_order};
use super::tree::{Definition, Pages, Seen, Tree};
use super::{loose, node, roots, survey};
use crate::error::{Error, Result};
use crate::storage::damage::Gap;
use crate::storage::frame;
use crate::storage::redb::snapshot::FOUND;
use crate::storage::table::{KeySpan, Record, Scan, TableId};
use crate::storage::volume::{Disk, sync_or_drop_cache};

/// Whose records may be taken from loose leaves. Those of the meta table change, so they are only hints.
const FINDABLE: [TableId; 3] = [TableId::Meta, TableId::Log, TableId::Segments];

/// Mends what it can without losing the store's own records, and names each damaged page. Unless
/// redb would refuse the file, it writes nothing where it finds nothing.
pub(crate) fn mend(disk: &Arc<dyn Disk>) -> Result<Vec<String>> {
    let pages = Pages::new(&**disk)?;
    let header = RedbHeader::read(pages.disk)?;
    let (slot, survey) =
        survey::last_whole(pages, &header)?.ok_or_else(|| Error::damaged(HEADER_IS_LOST))?;
    if survey.gaps.iter().any(|gap| gap.is_in(TableId::Meta)) {
        return Err(Error::damaged(survey.problems.join("; ")));
    }
    let meta =
        Tree::read(pages, survey.definition(TableId::Meta).root, ANY_WIDTHS)?.unwrap_or_default();
    meta.records
        .iter()
        .try_for_each(|(key, value)| frame::open(TableId::Meta, key, value).map(drop))?;

    let is_accepted = || header.is_clean() && header.fits(pages.size) && roots::check(disk).is_ok();
    if !survey.problems.is_empty() || !is_accepted() {
        rebuild(pages, header, slot, &survey)?;
    }
    Ok(survey.problems)
}

/// As [`mend`], whatever is lost. `rank` orders the meta tables of old and new commits by their age. Also says
/// whether a later commit than the one that it has kept has left traces.
pub(crate) fn mend_by_any_means(disk: &Arc<dyn Disk>, rank: Rank) -> Result<(Vec<String>, bool)> {
    let pages = Pages::new(&**disk)?;
    let header = RedbHeader::read(pages.disk)?;
    if let Some((slot, survey)) = survey::last_whole(pages, &header)? {
        rebuild(pages, header, slot, &survey)?;
        return Ok((survey.problems, false));
    }
    let (mut survey, furthest) = newest_commit(pages, rank)?;
    let is_outdated = has_later_leaves(pages, &survey.reached, rank, furthest)?;
    survey.problems.insert(0, HEADER_IS_LOST.to_owned());
    rebuild(pages, RedbHeader::with_only(Slot::new(None, 0, 0), pages.size), 0, &survey)?;
    Ok((survey.problems, is_outdated))
}

/// How far a store has come. No commit lowers it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Age {
    /// The next position in the log.
    pub positions: u64,
    pub upkeep: u64,
    pub claims: u64,
    pub time: u64,
}

/// Takes the records of a meta table and the number of records in the log.
pub(crate) type Rank = fn(&[Record], u64) -> Option<Age>;

/// Whether a commit whose list of tables is lost has left receipts or claims that came after `age`.
fn has_later_leaves(pages: Pages<'_>, reached: &PageSet, rank: Rank, age: Age) -> io::Result<bool> {
    let mut is_found = false;
    loose::each_leaf(pages, reached, |_, _, records| {
        let last = records[records.len() - 1];
        is_found = match loose::table_of(last) {
            Some(TableId::Log) => last.0 >= &age.positions.to_be_bytes()[..],
            Some(TableId::Meta) => {
                let meta = Vec::from_iter(records.iter().map(|it| (it.0.to_vec(), it.1.to_vec())));
                rank(&meta, 0)
                    .is_some_and(|it| it.positions > age.positions || it.claims > age.claims)
            }
            _ => false,
        };
        Ok(if is_found { Scan::Stop } else { Scan::Continue })
    })?;
    Ok(is_found)
}

/// Without a header, the last commit is the one that has come furthest. The rows of two that have come
/// equally far may differ, and then there is no telling which are stale.
fn newest_commit(pages: Pages<'_>, rank: Rank) -> io::Result<(Survey, Age)> {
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
    let furthest = commits.iter().filter_map(|it| it.0).max();
    commits.retain(|it| it.0.is_some() && it.0 == furthest);

    let mut best: Option<Survey> = None;
    for &(_, list, _) in &commits {
        let survey = Survey::of(pages, Some(list))?;
        best = best.filter(|best| best.gaps.len() <= survey.gaps.len()).or(Some(survey));
        if best.as_ref().is_some_and(|best| best.gaps.is_empty()) {
            break;
        }
    }
    let mut survey = best.map_or_else(|| Survey::of(pages, None), Ok)?;
    if commits.iter().any(|it| it.2 != commits[0].2) {
        survey.tables.remove(TableId::Rows.name().as_bytes());
        survey.gaps.push(Gap::new(TableId::Rows, KeySpan::default(), 0));
    }
    Ok((survey, furthest.unwrap_or_default()))
}

fn rebuild(pages: Pages<'_>, mut header: RedbHeader, slot: usize, survey: &Survey) -> Result<()> {
    let (disk, mut out, mut tables) = (pages.disk, Appender::new(pages), survey.tables.clone());
    // A repair that was cut short has left gaps of its own.
    let earlier =
        Tree::read(pages, survey.definition(TableId::Gaps).root, ANY_WIDTHS)?.unwrap_or_default();
    let earlier =
        earlier.records.iter().filter_map(|(key, value)| Gap::from_record(key, value).ok());
    let gaps = Vec::from_iter(earlier.chain(survey.gaps.clone()));

    survey.flipped.iter().try_for_each(|(offset, page)| disk.write(*offset, page))?;
    tables.remove(FOUND.as_bytes());
    let mut put =
        |name: &str, table: Definition| tables.insert(name.as_bytes().to_vec(), table.encode());
    for table_id in TableId::ALL
        .into_iter()
        .filter(|&table_id| survey.gaps.iter().any(|gap| gap.is_in(table_id)))
    {
        put(table_id.name(), surviving_leaves(pages, survey.definition(table_id), &mut out)?);
    }
    if !gaps.is_empty() {
        let records =
            Vec::from_iter(gaps.iter().zip(0..).map(|(gap, number)| gap.to_record(number)));
        put(TableId::Gaps.name(), TreeBuilder::of_records(&records, &mut out)?);
        put(FOUND, found_leaves(pages, &survey.reached, &gaps, &mut out)?);
    }
    let list = TreeBuilder::of_records(&Vec::from_iter(tables), &mut out)?;
    sync_or_drop_cache(disk)?;

    // In two phases, as redb would.
    let last = header.commits().iter().map(|(_, it)| it.transaction()).max().unwrap_or(0);
    let commit = Slot::new(list.root, list.records, last.saturating_add(2));
    header.mark_unclean(out.size);
    header.put_slot(1 - slot, commit);
    disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?;
    header.make_primary(1 - slot);
    disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?;
    // redb reads both slots, and refuses a file for either.
    header.put_slot(slot, commit);
    Ok(disk.write(0, &header.0).and_then(|()| sync_or_drop_cache(disk))?)
}

fn surviving_leaves(
    pages: Pages<'_>,
    table: Definition,
    out: &mut Appender<'_>,
) -> io::Result<Definition> {
    let mut builder = TreeBuilder::default();
    let Some(root) = table.root else { return Ok(table) };
    pages.walk(root, ANY_WIDTHS, &mut |pointer, place, seen| match seen {
        Seen::Leaf(records) if is_in_order(records, place) => {
            builder.add_leaf(pointer, records, out)
        }
        _ => Ok(()),
    })?;
    builder.finish(out)
}

fn found_leaves(
    pages: Pages<'_>,
    reached: &PageSet,
    gaps: &[Gap],
    out: &mut Appender<'_>,
) -> io::Result<Definition> {
    let is_wanted = |table_id| {
        gaps.iter().any(|gap| gap.is_in(table_id) && (gap.is_branch || table_id == TableId::Meta))
    };
    let wanted = Vec::from_iter(FINDABLE.into_iter().filter(|&table_id| is_wanted(table_id)));
    let (mut builder, mut taken_to) = (TreeBuilder::default(), 0);
    if !wanted.is_empty() {
        loose::each_leaf(pages, reached, |offset, page, records| {
            let is_ours = |table_id: &TableId| {
                records.iter().all(|it| frame::is_sound(*table_id, it.0, it.1))
            };
            let checksum = node::checksum(page, ANY_WIDTHS)
                .filter(|_| offset >= taken_to && wanted.iter().any(is_ours));
            if let Some(leaf) = checksum.and_then(|it| Pointer::to(offset, page.len() as u64, it)) {
                taken_to = offset + leaf.length();
                builder.add_leaf(leaf, records, out)?;
            }
            Ok(Scan::Continue)
        })?;
    }
    builder.finish(out)
}

//! Reads every page of the store's tables, and notes the damaged ones.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::header::RedbHeader;
use super::node::{ANY_WIDTHS, PAGE_BYTES, Pointer, RecordRef};
use super::tree::{Definition, Pages, Place, Tree, Visited};
use crate::storage::damage::Gap;
use crate::storage::frame;
use crate::storage::table::{KeySpan, TableId, key_after};
use crate::storage::volume::Disk;

/// The problem that is reported when redb's header names no usable commit.
pub(crate) const HEADER_IS_LOST: &str = "the header of the tables fails its checksum";

/// The result of reading every page of one commit.
#[derive(Default)]
pub(super) struct Survey {
    /// The encoded definition of each table, by name. It is empty if the list of tables is lost.
    pub tables: BTreeMap<Vec<u8>, Vec<u8>>,
    pub gaps: Vec<Gap>,
    pub unreadable: HashSet<Pointer>,
    /// The offset and the corrected bytes of each page that has a flipped bit.
    pub flipped: Vec<(u64, Vec<u8>)>,
    /// The sound pages that the tables' trees lead to.
    pub reached: PageSet,
    /// One sentence for each damaged page.
    pub problems: Vec<String>,
}

/// Whether a leaf's keys ascend and lie within the bounds that its parents set. A sound checksum is
/// not enough, because redb gives a fresh one to any leaf that it writes to, even a damaged one.
fn is_in_order(records: &[RecordRef<'_>], place: Place<'_>) -> bool {
    let keys = place.after.into_iter().chain(records.iter().map(|it| it.0));
    keys.is_sorted_by(|a, b| a < b)
        && records.last().is_some_and(|last| place.through.is_none_or(|through| last.0 <= through))
}

/// The error for a page that was sound a moment ago.
pub(super) fn changed() -> io::Error {
    io::Error::other("a page has failed while the file was being mended")
}

impl Survey {
    /// Surveys the commit whose list of tables is at `list`. If that is unreadable, every table
    /// gets a gap over all its keys.
    pub fn of(pages: Pages<'_>, list: Option<Pointer>) -> io::Result<Self> {
        let mut survey = Self { reached: PageSet::new(pages.size), ..Self::default() };
        let Some(tables) =
            Tree::read(pages, list, ANY_WIDTHS)?.filter(|list| !list.records.is_empty())
        else {
            survey.unreadable.extend(list);
            survey.problems.push("the list of tables fails its checksum".to_owned());
            let everything =
                |table_id| Gap { is_branch: true, ..Gap::new(table_id, KeySpan::default(), 0) };
            survey.gaps.extend(TableId::ALL.map(everything));
            return Ok(survey);
        };
        if tables.has_flipped_bits {
            survey.problems.push("the list of tables has a flipped bit".to_owned());
        }
        survey.tables.extend(tables.records);
        for table_id in TableId::ALL {
            survey.add_table(pages, table_id)?;
        }
        Ok(survey)
    }

    pub fn definition(&self, table_id: TableId) -> Definition {
        self.tables
            .get(table_id.name().as_bytes())
            .map(|stored| Definition::decode(stored))
            .unwrap_or_default()
    }

    /// Visits the leaves of a table that the survey has found sound, in order.
    pub fn each_sound_leaf(
        &self,
        pages: Pages<'_>,
        table_id: TableId,
        mut visit: impl FnMut(Pointer, &[RecordRef<'_>]) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(root) = self.definition(table_id).root else { return Ok(()) };
        pages.walk(root, ANY_WIDTHS, &mut |pointer, _, visited| match visited {
            _ if self.unreadable.contains(&pointer) => Ok(()),
            Visited::Leaf(records) => visit(pointer, records),
            Visited::Branch | Visited::Flipped(_) => Ok(()),
            // Going on would drop its records, and leave no gap to show it.
            Visited::Unreadable => Err(changed()),
        })
    }

    fn add_table(&mut self, pages: Pages<'_>, table_id: TableId) -> io::Result<()> {
        let Definition { root: Some(root), records: noted, .. } = self.definition(table_id) else {
            return Ok(());
        };
        let (mut gaps, mut leaf_depth) = (Vec::new(), usize::MAX);
        pages.walk(root, ANY_WIDTHS, &mut |pointer, place, visited| {
            let page = || {
                format!("page {} of the {} table", pointer.offset() / PAGE_BYTES, table_id.name())
            };
            match visited {
                Visited::Branch => self.reached.insert(pointer),
                Visited::Leaf(records) if is_in_order(records, place) => {
                    leaf_depth = place.depth;
                    self.reached.insert(pointer);
                }
                Visited::Flipped(bytes) => {
                    self.problems.push(format!("{} has a flipped bit", page()));
                    self.flipped.push((pointer.offset(), bytes.to_vec()));
                }
                Visited::Leaf(_) | Visited::Unreadable => {
                    // The page's bounds exclude their start and include their end, and a span does
                    // the opposite.
                    let keys = KeySpan {
                        start: place.after.map(key_after).unwrap_or_default(),
                        end: place.through.map(key_after),
                    };
                    self.problems.push(format!(
                        "{} is damaged, with {}",
                        page(),
                        frame::describe_span(table_id, &keys)
                    ));
                    self.unreadable.insert(pointer);
                    gaps.push((Gap::new(table_id, keys, noted), place.depth));
                }
            }
            Ok(())
        })?;
        // All leaves are at one depth, so a lost page above it was a branch. If no leaf was
        // readable, any lost page may have been one.
        self.gaps.extend(
            gaps.into_iter().map(|(gap, depth)| Gap { is_branch: depth < leaf_depth, ..gap }),
        );
        Ok(())
    }
}

/// One bit for each 4 KiB of a file.
#[derive(Clone, Default)]
pub(super) struct PageSet(Vec<u8>);

impl PageSet {
    pub fn new(file_bytes: u64) -> Self {
        Self(vec![0; file_bytes.div_ceil(8 * PAGE_BYTES) as usize])
    }

    pub fn insert(&mut self, page: Pointer) {
        self.insert_bytes(page.offset()..page.offset().saturating_add(page.length()));
    }

    /// Bytes past the end of the file are left out.
    pub fn insert_bytes(&mut self, bytes: Range<u64>) {
        let end = bytes.end.min(self.0.len() as u64 * 8 * PAGE_BYTES);
        bits(bytes.start, end.saturating_sub(bytes.start))
            .for_each(|(byte, bit)| self.0[byte] |= bit);
    }

    pub fn overlaps(&self, offset: u64, length: u64) -> bool {
        bits(offset, length).any(|(byte, bit)| self.0.get(byte).is_some_and(|bits| bits & bit != 0))
    }
}

/// The byte index and the bit mask in a [`PageSet`] of each 4 KiB in a range.
fn bits(offset: u64, length: u64) -> impl Iterator<Item = (usize, u8)> {
    (offset / PAGE_BYTES..(offset + length) / PAGE_BYTES)
        .map(|page| ((page / 8) as usize, 1 << (page % 8)))
}

/// The roots that a verification starts from. A snapshot taken before they were read must stay
/// open, so that no writer reuses their pages.
pub(crate) struct Roots {
    disk: Arc<dyn Disk>,
    header: RedbHeader,
}

impl Roots {
    pub fn read(disk: Arc<dyn Disk>) -> io::Result<Self> {
        Ok(Self { header: RedbHeader::read(&*disk)?, disk })
    }

    /// Names each damaged page of the store's tables.
    pub fn problems(&self) -> io::Result<Vec<String>> {
        let surveyed = last_whole(Pages::new(&*self.disk)?, &self.header)?;
        Ok(surveyed.map_or_else(|| vec![HEADER_IS_LOST.to_owned()], |(_, survey)| survey.problems))
    }
}

/// Surveys the last commit, or the one before if the last is torn, and returns its slot too.
pub(super) fn last_whole(
    pages: Pages<'_>,
    header: &RedbHeader,
) -> io::Result<Option<(usize, Survey)>> {
    let mut surveys = header
        .commits()
        .into_iter()
        .map(|(at, slot)| Survey::of(pages, slot.tables()).map(|survey| (at, survey)));
    let Some(last) = surveys.next().transpose()? else { return Ok(None) };
    if last.1.unreadable.is_empty() {
        return Ok(Some(last));
    }
    // The last commit has unreadable pages, so it is either torn or damaged. Fall back to the
    // earlier one only if the last commit has bad pages of its own, and the earlier one has none of
    // its own. Damage to the earlier one alone shows that a third commit had begun to reuse its
    // pages, and so that the last one was durable.
    let is_better = |(_, earlier): &(usize, Survey)| {
        let is_hidden =
            |lost: &Gap| last.1.gaps.iter().any(|gap| gap.is_branch && gap.covers(lost));
        let is_shared =
            earlier.unreadable.is_subset(&last.1.unreadable) || earlier.gaps.iter().all(is_hidden);
        is_shared && earlier.unreadable != last.1.unreadable && !earlier.tables.is_empty()
    };
    let earlier = surveys.next().transpose()?.filter(is_better);
    Ok(earlier.or(Some(last)))
}

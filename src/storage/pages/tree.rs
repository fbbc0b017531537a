//! Walks one of redb's trees.

use std::io;

use xxhash_rust::xxh3::xxh3_128;

use super::header::{PAGE_BYTES, RedbHeader};
use super::{number, offset_at};
use crate::storage::area::Record;
use crate::storage::volume::Disk;

const LEAF: u8 = 1;
const BRANCH: u8 = 2;
/// The trees that are read here have no page larger than this.
const MAX_ORDER: u64 = 10;

/// A page's number, and the checksum that it must have.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    page: u64,
    checksum: u128,
}

impl Pointer {
    /// The root of a tree, which is its page and then its checksum.
    pub fn at(bytes: &[u8], at: usize) -> Option<Self> {
        Self::of(bytes, at, at + 8)
    }

    fn of(bytes: &[u8], page: usize, checksum: usize) -> Option<Self> {
        let checksum = u128::from_le_bytes(*bytes.get(checksum..)?.first_chunk()?);
        Some(Self { page: number(bytes, page, 8)?, checksum })
    }
}

/// The size of the page with this number.
pub(super) fn page_bytes(page: u64) -> u64 {
    PAGE_BYTES << (page >> 59)
}

/// The widths of a tree's keys and values, where they are fixed.
pub(super) type Widths = [Option<usize>; 2];

/// A whole tree, in memory.
#[derive(Default)]
pub(super) struct Tree {
    pub records: Vec<Record>,
    /// The size of its pages.
    pub bytes: u64,
}

impl Tree {
    /// `None` if a page fails its checksum. That is damage, unless a writer has reused the page.
    pub fn read(
        disk: &dyn Disk,
        header: &RedbHeader,
        root: Pointer,
        widths: Widths,
    ) -> io::Result<Option<Self>> {
        let (mut tree, mut unread, size) = (Self::default(), vec![root], disk.size()?);
        while let Some(Pointer { page, checksum }) = unread.pop() {
            let (order, length) = (page >> 59, page_bytes(page));
            let offset = header.offset(page >> 20 & 0xf_ffff, (page & 0xf_ffff >> order) << order);
            tree.bytes += length;
            if order > MAX_ORDER || offset.saturating_add(length) > size || tree.bytes > size {
                return Ok(None);
            }
            let mut bytes = vec![0; length as usize];
            match disk.read(offset, &mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                read => read?,
            }
            let used = match bytes[0] {
                LEAF => read_leaf(&bytes, widths, &mut tree.records),
                BRANCH => read_branch(&bytes, widths[0], &mut unread),
                _ => None,
            };
            if used.and_then(|used| bytes.get(..used)).map(xxh3_128) != Some(checksum) {
                return Ok(None);
            }
        }
        Ok(Some(tree))
    }

    /// Reads the table that a list of tables describes in `definition`.
    pub fn read_table(
        disk: &dyn Disk,
        header: &RedbHeader,
        definition: &[u8],
    ) -> io::Result<Option<Self>> {
        const HAS_ROOT: usize = 9;
        let is_set = |at: usize| definition.get(at).is_some_and(|&flag| flag != 0);
        let width = |at| offset_at(definition, at + 1).filter(|_| is_set(at));
        match Pointer::at(definition, HAS_ROOT + 1).filter(|_| is_set(HAS_ROOT)) {
            Some(root) => Self::read(disk, header, root, [width(42), width(47)]),
            None => Ok(Some(Self::default())),
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.records.iter().find(|record| record.0 == key).map(|record| &record.1[..])
    }
}

/// Returns how much of the page is used.
fn read_leaf(page: &[u8], widths: Widths, records: &mut Vec<Record>) -> Option<usize> {
    let count = number(page, 2, 2)? as usize;
    let mut listed_ends = (4..).step_by(4).map(|at| offset_at(page, at));
    let mut end = 4 + 4 * count * widths.iter().filter(|width| width.is_none()).count();
    let mut parts = Vec::new();
    for width in widths.into_iter().flat_map(|width| std::iter::repeat_n(width, count)) {
        let start = end;
        end = width.map_or_else(|| listed_ends.next()?, |width| start.checked_add(width))?;
        parts.push(page.get(start..end)?.to_vec());
    }
    let values = parts.split_off(count);
    records.extend(parts.into_iter().zip(values));
    Some(end)
}

/// Returns how much of the page is used.
fn read_branch(
    page: &[u8],
    key_width: Option<usize>,
    children: &mut Vec<Pointer>,
) -> Option<usize> {
    let keys = number(page, 2, 2)? as usize;
    let (pages, after_pages) = (8 + 16 * (keys + 1), 8 + 24 * (keys + 1));
    for child in (0..=keys).rev() {
        children.push(Pointer::of(page, pages + 8 * child, 8 + 16 * child)?);
    }
    match key_width {
        Some(width) => after_pages.checked_add(width.checked_mul(keys)?),
        None => offset_at(page, after_pages + 4 * keys.checked_sub(1)?),
    }
}

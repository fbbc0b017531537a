//! One page of a tree: a leaf of records, or a branch that points at other pages.

use std::borrow::Cow;
use std::hint::black_box;
use std::iter::repeat_n;

use twox_hash::XxHash3_128;

use super::{number, offset_at};
use crate::storage::frame;
use crate::storage::table::TableId;

pub(super) const PAGE_BYTES: u64 = 4096;
/// A file is cut into regions of this many pages, after the page of its header.
pub(super) const REGION_PAGES: u64 = 1 << 20;

// The first byte of a page.
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

/// A page's number, and the checksum that it must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::storage) struct Pointer {
    /// The top 5 bits are the order, so the page takes `2^order` times 4 KiB. Bits 20 to 39 are the
    /// region, and the low 20 bits are the index in the region, in units of the page's size.
    pub page: u64,
    pub checksum: u128,
}

impl Pointer {
    /// Decodes the root of a tree at the offset `at`: a page number, and then its checksum.
    pub fn at(bytes: &[u8], at: usize) -> Option<Self> {
        Self::of(bytes, at, at + 8)
    }

    fn of(bytes: &[u8], page: usize, checksum: usize) -> Option<Self> {
        let checksum = u128::from_le_bytes(*bytes.get(checksum..)?.first_chunk()?);
        Some(Self { page: number(bytes, page, 8)?, checksum })
    }

    /// The page of `length` bytes at `offset`, if redb could have put one there.
    pub fn to(offset: u64, length: u64, checksum: u128) -> Option<Self> {
        let (index, order) =
            ((offset / PAGE_BYTES).checked_sub(1)?, u64::from((length / PAGE_BYTES).ilog2()));
        let page = order << 59 | (index / REGION_PAGES) << 20 | (index % REGION_PAGES) >> order;
        index.is_multiple_of(1 << order).then_some(Self { page, checksum })
    }

    pub fn offset(self) -> u64 {
        let order = self.page >> 59;
        page_offset(self.page >> 20 & 0xf_ffff, (self.page & 0xf_ffff >> order) << order)
    }

    pub fn length(self) -> u64 {
        page_bytes(self.page)
    }

    /// Encodes the pointer as the root of a tree with this many `records`.
    pub fn encode(self, records: u64) -> Vec<u8> {
        [&self.page.to_le_bytes()[..], &self.checksum.to_le_bytes(), &records.to_le_bytes()]
            .concat()
    }
}

/// Where a page of 4 KiB lies.
pub(super) fn page_offset(region: u64, page: u64) -> u64 {
    region.saturating_mul(REGION_PAGES).saturating_add(1 + page).saturating_mul(PAGE_BYTES)
}

/// The size of the page with this number.
fn page_bytes(page: u64) -> u64 {
    PAGE_BYTES << (page >> 59)
}

/// The widths of a tree's keys and values, where they are fixed.
pub(super) type Widths = [Option<usize>; 2];
pub(super) const ANY_WIDTHS: Widths = [None, None];

pub(super) type RecordRef<'a> = (&'a [u8], &'a [u8]);

pub(super) enum Node<'a> {
    Leaf(Vec<RecordRef<'a>>),
    /// There is one key fewer than children. `keys[i]` is the highest key that `children[i]` may
    /// hold.
    Branch {
        children: Vec<Pointer>,
        keys: Vec<&'a [u8]>,
    },
}

/// The layout of a page: a fixed head, the end offsets of its variable-width parts, and then the
/// keys followed by the values.
struct NodeLayout {
    /// The offset of the list of end offsets.
    ends: usize,
    /// The width and the number of the keys, and then of the values.
    runs: [(Option<usize>, usize); 2],
}

impl NodeLayout {
    fn of(page: &[u8], [key, value]: Widths) -> Option<Self> {
        let count = Some(number(page, 2, 2)? as usize).filter(|&count| count > 0)?;
        match page[0] {
            LEAF => Some(Self { ends: 4, runs: [(key, count), (value, count)] }),
            // A branch has a head of 8 bytes, then a checksum of 16 for each child, and then a page
            // number of 8 for each. It has no values.
            BRANCH => Some(Self { ends: 8 + 24 * (count + 1), runs: [(key, count), (Some(0), 0)] }),
            _ => None,
        }
    }

    /// The offset of the first key.
    fn start(&self) -> usize {
        self.ends
            + 4 * self.runs.iter().filter(|run| run.0.is_none()).map(|run| run.1).sum::<usize>()
    }
}

/// How many bytes of a page are in use. `page` need only reach to the end of its list of offsets.
pub(super) fn used_bytes(page: &[u8], widths: Widths) -> Option<usize> {
    let layout = NodeLayout::of(page, widths)?;
    let (mut end, mut listed) = (layout.start(), layout.ends);
    for (width, count) in layout.runs {
        listed += if width.is_none() { 4 * count } else { 0 };
        end = width.map_or_else(
            || offset_at(page, listed - 4),
            |width| end.checked_add(width.checked_mul(count)?),
        )?;
    }
    Some(end)
}

/// The checksum that a page's parent holds.
pub(super) fn checksum(page: &[u8], widths: Widths) -> Option<u128> {
    page.get(..used_bytes(page, widths)?).map(XxHash3_128::oneshot)
}

pub(super) fn is_leaf(page: &[u8]) -> bool {
    page.first() == Some(&LEAF)
}

/// A page with zeros after its last record, if it is a leaf of one of the store's tables. redb
/// removes a record by moving the others over it, which can leave its bytes there. No checksum
/// covers them.
pub(in crate::storage) fn without_slack(page: &[u8]) -> Cow<'_, [u8]> {
    let has_slack =
        |&used: &usize| page.get(used..).is_some_and(|slack| slack.iter().any(|&byte| byte != 0));
    // redb's own leaves have other layouts, and only a record's checksum tells ours from them.
    let is_ours = || match Node::decode(page, ANY_WIDTHS) {
        Some(Node::Leaf(records)) => records.first().is_some_and(|(key, value)| {
            TableId::ALL.into_iter().any(|table| frame::is_sound(table, key, value))
        }),
        _ => false,
    };
    let used = is_leaf(page).then(|| used_bytes(page, ANY_WIDTHS)).flatten();
    let Some(used) = used.filter(|used| has_slack(used) && is_ours()) else { return page.into() };
    let mut cleared = page[..used].to_vec();
    cleared.resize(page.len(), 0);
    cleared.into()
}

/// A page of one of the store's tables, which is searched without being decoded.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    bytes: &'a [u8],
    keys: usize,
    /// The offsets of the list of end offsets, and of the first key.
    ends: usize,
    start: usize,
}

impl<'a> Page<'a> {
    /// The bytes must be [well formed](Self::is_well_formed).
    pub fn new(bytes: &'a [u8]) -> Self {
        let keys = usize::from(u16::from_le_bytes([bytes[2], bytes[3]]));
        let (ends, parts) =
            if is_leaf(bytes) { (4, 2 * keys) } else { (8 + 24 * (keys + 1), keys) };
        Self { bytes, keys, ends, start: ends + 4 * parts }
    }

    /// Whether every key, value and child lies within the bytes.
    pub fn is_well_formed(bytes: &[u8]) -> bool {
        used_bytes(bytes, ANY_WIDTHS).is_some_and(|used| used <= bytes.len()) && {
            let page = Page::new(bytes);
            let ends = (0..(page.start - page.ends) / 4).map(|part| page.end_of(part));
            [page.start].into_iter().chain(ends).is_sorted()
        }
    }

    pub fn is_leaf(self) -> bool {
        is_leaf(self.bytes)
    }

    /// The number of keys. A branch has one child more.
    pub fn keys(self) -> usize {
        self.keys
    }

    /// How many keys at the start meet a condition, which none after them may meet.
    pub fn keys_where(self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        // A search would wait for one cache miss after another. These loads wait for them all at once.
        if !self.is_leaf() {
            let searched = &self.bytes[self.ends..self.end_of(self.keys - 1)];
            black_box(searched.iter().step_by(64).take(32).fold(0, |all, byte| all | byte));
        }
        let (mut low, mut high) = (0, self.keys);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.key(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub fn key(self, at: usize) -> &'a [u8] {
        &self.bytes
            [at.checked_sub(1).map_or(self.start, |before| self.end_of(before))..self.end_of(at)]
    }

    /// The values follow the keys, and are found in the same way.
    pub fn value(self, at: usize) -> &'a [u8] {
        self.key(self.keys + at)
    }

    pub fn child(self, at: usize) -> Pointer {
        let page = self.array(8 + 16 * (self.keys + 1) + 8 * at);
        Pointer {
            page: u64::from_le_bytes(page),
            checksum: u128::from_le_bytes(self.array(8 + 16 * at)),
        }
    }

    fn end_of(self, part: usize) -> usize {
        u32::from_le_bytes(self.array(self.ends + 4 * part)) as usize
    }

    fn array<const N: usize>(self, at: usize) -> [u8; N] {
        self.bytes[at..].first_chunk().copied().unwrap_or([0; N])
    }
}

impl<'a> Node<'a> {
    pub fn decode(page: &'a [u8], widths: Widths) -> Option<Self> {
        let layout = NodeLayout::of(page, widths)?;
        let mut listed_ends = (layout.ends..).step_by(4).map(|at| offset_at(page, at));
        let (mut end, mut keys, count) = (layout.start(), Vec::new(), layout.runs[0].1);
        for width in layout.runs.into_iter().flat_map(|(width, count)| repeat_n(width, count)) {
            let start = end;
            end = width.map_or_else(|| listed_ends.next()?, |width| start.checked_add(width))?;
            keys.push(page.get(start..end)?);
        }
        if is_leaf(page) {
            let values = keys.split_off(count);
            return Some(Self::Leaf(keys.into_iter().zip(values).collect()));
        }
        let child = |at| Pointer::of(page, 8 + 16 * (count + 1) + 8 * at, 8 + 16 * at);
        Some(Self::Branch { children: (0..=count).map(child).collect::<Option<_>>()?, keys })
    }

    /// Encodes a page with variable-width keys and values, without padding.
    pub fn encode(&self) -> Vec<u8> {
        let (mut page, parts): (Vec<u8>, Vec<&[u8]>) = match self {
            Self::Leaf(records) => (
                [[LEAF, 0], (records.len() as u16).to_le_bytes()].concat(),
                records
                    .iter()
                    .map(|&(key, _)| key)
                    .chain(records.iter().map(|&(_, value)| value))
                    .collect(),
            ),
            Self::Branch { children, keys } => {
                let mut page =
                    [[BRANCH, 0], (keys.len() as u16).to_le_bytes(), [0; 2], [0; 2]].concat();
                page.extend(children.iter().flat_map(|child| child.checksum.to_le_bytes()));
                page.extend(children.iter().flat_map(|child| child.page.to_le_bytes()));
                (page, keys.clone())
            }
        };
        let mut end = page.len() + 4 * parts.len();
        for part in &parts {
            end += part.len();
            page.extend((end as u32).to_le_bytes());
        }
        page.extend(parts.concat());
        page
    }
}

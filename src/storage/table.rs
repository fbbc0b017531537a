//! The vocabulary of storage: the ids of the file's tables, lists of records, ranges of keys, and
//! the types that control a scan.

use std::ops::{Bound, RangeBounds, RangeFrom};

use bincode::{Decode, Encode};

use crate::error::Result;

/// Every key of a table.
pub(crate) const ALL: RangeFrom<[u8; 0]> = []..;

/// As [`ALL`], for the functions that take [`Keys`].
pub(crate) const EVERY_KEY: Keys<'static> = (Bound::Unbounded, Bound::Unbounded);

/// Identifies one redb table of bytes to bytes. The number is part of the file format: it is in the
/// checksum of each value, and in the journal's edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TableId {
    Meta = 0,
    Log = 1,
    Segments = 2,
    Marks = 3,
    Links = 4,
    Pins = 5,
    Rows = 6,
    Outbox = 7,
    Claims = 8,
    /// A redundant copy of the hashes of the tail's ids, from which a repair learns what lost
    /// receipts were.
    TailIds = 9,
    /// A redundant copy of each claim, for a repair.
    ClaimCopies = 10,
    Losses = 11,
    Gaps = 12,
    Refusals = 13,
    /// A second copy of the meta table and of the losses: see [`copies`](super::copies).
    MetaCopies = 14,
    /// Which segment has an id. It is [derived](super::derived) from the segments.
    Routes = 15,
    /// What operators have asked for.
    Changes = 16,
}

impl TableId {
    pub const ALL: [Self; 17] = [
        Self::Meta,
        Self::Log,
        Self::Segments,
        Self::Marks,
        Self::Links,
        Self::Pins,
        Self::Rows,
        Self::Outbox,
        Self::Claims,
        Self::TailIds,
        Self::ClaimCopies,
        Self::Losses,
        Self::Gaps,
        Self::Refusals,
        Self::MetaCopies,
        Self::Routes,
        Self::Changes,
    ];

    /// Whether the table is created only when it gets its first record.
    pub fn is_optional(self) -> bool {
        self > Self::Claims
    }

    /// The table's name in redb. Some differ from the variants, and cannot change because they are
    /// stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "counterfoil",
            Self::Log => "log",
            Self::Segments => "directories",
            Self::Marks => "retired",
            Self::Links => "links",
            Self::Pins => "pins",
            Self::Rows => "rows",
            Self::Outbox => "outbox",
            Self::Claims => "claims",
            Self::TailIds => "counterfoil.tail",
            Self::ClaimCopies => "counterfoil.claims",
            Self::Losses => "counterfoil.losses",
            Self::Gaps => "counterfoil.gaps",
            Self::Refusals => "counterfoil.refusals",
            Self::MetaCopies => "counterfoil.meta",
            Self::Routes => "counterfoil.routes",
            Self::Changes => "counterfoil.changes",
        }
    }
}

/// A key and the value stored under it.
pub(crate) type Record = (Vec<u8>, Vec<u8>);

/// A list of records in one buffer, which saves two allocations for each.
#[derive(Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    /// Where each record's key starts, where its value starts, and where that ends.
    bounds: Vec<[usize; 3]>,
}

impl Records {
    pub fn with_capacity(records: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), bounds: Vec::with_capacity(records) }
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.push_with(key, |bytes| bytes.extend_from_slice(value));
    }

    /// Adds a record whose value `write` appends to the buffer.
    pub fn push_with(&mut self, key: &[u8], write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        write(&mut self.bytes);
        self.bounds.push([start, start + key.len(), self.bytes.len()]);
    }

    pub fn get(&self, at: usize) -> (&[u8], &[u8]) {
        let [key, value, end] = self.bounds[at];
        (&self.bytes[key..value], &self.bytes[value..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn truncate(&mut self, records: usize) {
        self.bounds.truncate(records);
        self.bytes.truncate(self.bounds.last().map_or(0, |bounds| bounds[2]));
    }

    pub fn len(&self) -> usize {
        self.bounds.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.bounds.shrink_to_fit();
    }

    /// About the memory that it holds.
    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + self.bytes.capacity()
            + size_of::<[usize; 3]>() * (self.bounds.capacity() + 2)
    }

    /// The size of all keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Records {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|(key, value)| all.push(key.as_ref(), value.as_ref()));
        all
    }
}

/// Whether a scan goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scan {
    Continue,
    Stop,
}

/// An end of a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    First,
    Last,
}

impl End {
    /// Whether a scan from this end meets `a` before `b`.
    pub(super) fn meets_first(self, a: &[u8], b: &[u8]) -> bool {
        if self == Self::First { a < b } else { a > b }
    }

    /// Takes the next item from this end.
    pub fn take<I: DoubleEndedIterator>(self, items: &mut I) -> Option<I::Item> {
        if self == Self::First { items.next() } else { items.next_back() }
    }
}

pub(crate) type Keys<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);
/// A scan's callback, which gets each key and value and says whether to go on.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<Scan>;

/// As [`Visit`], for a pass that never stops early.
pub(crate) type Each<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

pub(super) fn is_within(keys: Keys<'_>, key: &[u8]) -> bool {
    RangeBounds::<[u8]>::contains(&keys, key)
}

/// The keys from `start` up to but not including `end`, which is unbounded if it is `None`. The
/// default is every key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct KeySpan {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

/// The least key that comes after `key`.
pub(crate) fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl KeySpan {
    pub fn only(key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: Some(key_after(key)) }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && self.reaches_past(key)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.start <= other.start
            && (self.end.is_none() || (other.end.is_some() && other.end <= self.end))
    }

    /// Whether the span ends after `key`.
    pub fn reaches_past(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }
}

/// Reads a key of the log as a position. A key of another length, such as the bound of a range, is
/// truncated or padded with zeros.
pub(crate) fn position_near(key: &[u8]) -> u64 {
    let (mut padded, length) = ([0; 8], key.len().min(8));
    padded[..length].copy_from_slice(&key[..length]);
    u64::from_be_bytes(padded)
}

//! A sorted list of entries in copy-on-write chunks, so that clones share whatever neither has
//! changed.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;

use crate::error::Result;
use crate::storage::edits::{EncodedEdit, Verb};
use crate::storage::table::Keys;

/// The most entries in a chunk. A change copies one chunk, and a clone copies a pointer to each.
const CHUNK_ENTRIES: usize = 32;
const PREFIX_BYTES: usize = 16;

/// The latest edit to one key.
#[derive(Clone)]
pub(in crate::storage) struct OverlayEntry {
    /// The key's first 16 bytes, which decide most comparisons without following `record`.
    prefix: u128,
    /// The journal record that holds the edit. `key` and `value` are ranges of it.
    record: Arc<[u8]>,
    key: Range<u32>,
    value: Range<u32>,
    pub verb: Verb,
    /// The number of its record.
    pub number: u64,
}

fn prefix_of(key: &[u8]) -> u128 {
    let (mut prefix, length) = ([0; PREFIX_BYTES], key.len().min(PREFIX_BYTES));
    prefix[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(prefix)
}

impl OverlayEntry {
    pub fn new(record: Arc<[u8]>, edit: &EncodedEdit, number: u64) -> Self {
        // A record fits in the ring, which is far smaller than 4 GiB.
        let narrow = |span: &Range<usize>| span.start as u32..span.end as u32;
        let (key, value) = (narrow(&edit.key), narrow(&edit.value));
        let prefix = prefix_of(&record[edit.key.clone()]);
        Self { prefix, record, key, value, verb: edit.verb, number }
    }

    pub fn key(&self) -> &[u8] {
        &self.record[self.key.start as usize..self.key.end as usize]
    }

    /// `None` if the key has been removed.
    pub fn value(&self) -> Option<&[u8]> {
        let value = self.value.start as usize..self.value.end as usize;
        (self.verb != Verb::Remove).then(|| &self.record[value])
    }

    fn compare(&self, prefix: u128, key: &[u8]) -> Ordering {
        self.prefix.cmp(&prefix).then_with(|| match self.key.len() {
            // Both keys fit in their prefixes, which are equal, so they differ only in trailing
            // zeros.
            short @ ..=PREFIX_BYTES if key.len() <= PREFIX_BYTES => short.cmp(&key.len()),
            _ => self.key().cmp(key),
        })
    }
}

/// The entries in key order. No chunk is empty, so each has a first key to search by.
#[derive(Clone, Default)]
pub(super) struct Entries(Vec<Chunk>);

#[derive(Clone)]
struct Chunk {
    /// The prefix of the first key, so that a search passes most chunks without following `entries`.
    prefix: u128,
    entries: Arc<Vec<OverlayEntry>>,
}

impl Chunk {
    fn new(entries: Vec<OverlayEntry>) -> Self {
        Self { prefix: entries[0].prefix, entries: Arc::new(entries) }
    }

    fn edit<T>(&mut self, edit: impl FnOnce(&mut Vec<OverlayEntry>) -> T) -> T {
        let edited = edit(Arc::make_mut(&mut self.entries));
        self.prefix = self.entries.first().map_or(0, |first| first.prefix);
        edited
    }

    fn starts_by(&self, prefix: u128, key: &[u8]) -> bool {
        self.prefix.cmp(&prefix).then_with(|| self.entries[0].compare(prefix, key)).is_le()
    }
}

/// The index of a chunk, and an index in it or just past its end.
type Place = (usize, usize);

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &[u8]) -> Option<&OverlayEntry> {
        self.search(key).ok().map(|(chunk, at)| &self.0[chunk].entries[at])
    }

    pub fn insert(&mut self, entry: OverlayEntry) {
        // New receipts always come last, and appending them needs no search or split.
        let last = self.0.last().and_then(|chunk| chunk.entries.last());
        if last.is_none_or(|last| last.compare(entry.prefix, entry.key()).is_lt()) {
            return self.push(entry);
        }
        match self.search_with(entry.prefix, entry.key()) {
            Ok((chunk, at)) => self.0[chunk].edit(|entries| entries[at] = entry),
            Err((chunk, at)) => {
                let upper = self.0[chunk].edit(|entries| {
                    entries.insert(at, entry);
                    (entries.len() > CHUNK_ENTRIES).then(|| entries.split_off(CHUNK_ENTRIES / 2))
                });
                if let Some(upper) = upper {
                    self.0.insert(chunk + 1, Chunk::new(upper));
                }
            }
        }
    }

    /// Adds an entry that comes after all the others.
    pub fn push(&mut self, entry: OverlayEntry) {
        match self.0.last_mut() {
            Some(chunk) if chunk.entries.len() < CHUNK_ENTRIES => {
                chunk.edit(|entries| entries.push(entry))
            }
            _ => {
                let mut chunk = Vec::with_capacity(CHUNK_ENTRIES);
                chunk.push(entry);
                self.0.push(Chunk::new(chunk));
            }
        }
    }

    pub fn remove(&mut self, keys: Keys<'_>) {
        // The chunks that go whole lie side by side, and are removed together.
        let mut emptied = 0..0;
        for (chunk, span) in self.spans(keys).rev().collect::<Vec<_>>() {
            if span.len() == self.0[chunk].entries.len() {
                emptied = chunk..emptied.end.max(chunk + 1);
            } else {
                self.0[chunk].edit(|entries| drop(entries.drain(span)));
            }
        }
        self.0.drain(emptied);
    }

    pub fn range<'a>(
        &'a self,
        keys: Keys<'_>,
    ) -> impl DoubleEndedIterator<Item = &'a OverlayEntry> + use<'a> {
        self.spans(keys).flat_map(|(chunk, span)| &self.0[chunk].entries[span])
    }

    /// The part of each chunk that lies in `keys`.
    fn spans<'a>(
        &'a self,
        keys: Keys<'_>,
    ) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> + use<'a> {
        let before = |key| self.search(key).unwrap_or_else(|place| place);
        let after =
            |key| self.search(key).map_or_else(|place| place, |(chunk, at)| (chunk, at + 1));
        let start = match keys.0 {
            Bound::Included(key) => before(key),
            Bound::Excluded(key) => after(key),
            Bound::Unbounded => (0, 0),
        };
        let end = match keys.1 {
            Bound::Included(key) => after(key),
            Bound::Excluded(key) => before(key),
            Bound::Unbounded => (self.0.len(), 0),
        };
        (start.0..self.0.len().min(end.0 + 1)).filter_map(move |chunk| {
            let from = if chunk == start.0 { start.1 } else { 0 };
            let to = if chunk == end.0 { end.1 } else { self.0[chunk].entries.len() };
            (from < to).then_some((chunk, from..to))
        })
    }

    /// Where `key` is, or else where it would go.
    fn search(&self, key: &[u8]) -> Result<Place, Place> {
        self.search_with(prefix_of(key), key)
    }

    fn search_with(&self, prefix: u128, key: &[u8]) -> Result<Place, Place> {
        let after = self.0.partition_point(|chunk| chunk.starts_by(prefix, key));
        let Some(chunk) = after.checked_sub(1) else { return Err((0, 0)) };
        let found = self.0[chunk].entries.binary_search_by(|entry| entry.compare(prefix, key));
        found.map(|at| (chunk, at)).map_err(|at| (chunk, at))
    }
}

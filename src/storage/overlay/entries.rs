//! A sorted list of entries in copy-on-write chunks, so that clones share whatever neither has
//! changed.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::vec::Drain;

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

    /// The size of its key and value.
    pub fn bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.prefix < other.prefix || self.compare(other.prefix, other.key()).is_lt()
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

fn chunks_of(mut entries: Drain<'_, OverlayEntry>, size: usize) -> Vec<Chunk> {
    (0..entries.len().div_ceil(size))
        .map(|_| Chunk::new(entries.by_ref().take(size).collect()))
        .collect()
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

    /// Takes all entries of `run`, whose keys ascend. Each replaces any that has its key.
    pub fn merge(&mut self, run: &mut Vec<OverlayEntry>) {
        // Going backwards, a chunk's share is always the end of the run.
        while let Some(last) = run.last() {
            let Some(at) =
                self.chunk_of(last.prefix, last.key()).or((!self.0.is_empty()).then_some(0))
            else {
                return self.0.extend(chunks_of(run.drain(..), CHUNK_ENTRIES));
            };
            let is_last = at + 1 == self.0.len();
            let chunk = &mut self.0[at];
            let earlier = run.iter().rposition(|entry| at > 0 && entry.precedes(&chunk.entries[0]));
            let share = run.drain(earlier.map_or(0, |earlier| earlier + 1)..);
            let overflow = chunk.edit(|entries| {
                let mut place = 0;
                for entry in share {
                    place += entries[place..].iter().take_while(|old| old.precedes(&entry)).count();
                    match entries.get_mut(place) {
                        Some(old) if !entry.precedes(old) => *old = entry,
                        _ => entries.insert(place, entry),
                    }
                    place += 1;
                }
                // New receipts always come last, so the last chunk is cut into full ones.
                let size = if is_last { CHUNK_ENTRIES } else { CHUNK_ENTRIES * 3 / 4 };
                let later =
                    (entries.len() > CHUNK_ENTRIES).then(|| chunks_of(entries.drain(size..), size));
                entries.shrink_to(CHUNK_ENTRIES);
                later.unwrap_or_default()
            });
            self.0.splice(at + 1..at + 1, overflow);
        }
    }

    /// The entries of the records after `number`. It shares the chunks that have no others.
    pub fn after(&self, number: u64) -> Self {
        let is_newer = |entry: &&OverlayEntry| entry.number > number;
        let (mut chunks, mut loose) = (Vec::new(), Vec::new());
        for chunk in &self.0 {
            if chunk.entries.iter().all(|entry| is_newer(&entry)) {
                chunks.extend(chunks_of(loose.drain(..), CHUNK_ENTRIES));
                chunks.push(chunk.clone());
            } else {
                loose.extend(chunk.entries.iter().filter(is_newer).cloned());
            }
        }
        chunks.extend(chunks_of(loose.drain(..), CHUNK_ENTRIES));
        Self(chunks)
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
        let prefix = prefix_of(key);
        let Some(chunk) = self.chunk_of(prefix, key) else { return Err((0, 0)) };
        let entries = &self.0[chunk].entries[..];
        let at = partition(entries, |it| it.prefix, prefix, |it| it.compare(prefix, key).is_lt());
        let is_there = entries.get(at).is_some_and(|entry| entry.compare(prefix, key).is_eq());
        if is_there { Ok((chunk, at)) } else { Err((chunk, at)) }
    }

    /// The last chunk that starts at `key` or before it.
    fn chunk_of(&self, prefix: u128, key: &[u8]) -> Option<usize> {
        partition(&self.0, |it| it.prefix, prefix, |it| it.starts_by(prefix, key)).checked_sub(1)
    }
}

/// How many items are before a key with this prefix. The prefixes alone nearly always tell, and are
/// searched without a branch to mispredict.
fn partition<T>(
    items: &[T],
    prefix_of: impl Fn(&T) -> u128,
    prefix: u128,
    is_before: impl Fn(&T) -> bool,
) -> usize {
    let lower = items.partition_point(|item| prefix_of(item) < prefix);
    match items.get(lower) {
        Some(item) if is_before(item) => lower + 1 + items[lower + 1..].partition_point(is_before),
        _ => lower,
    }
}

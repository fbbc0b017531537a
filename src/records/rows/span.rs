//! Half-open ranges of stored keys, and sets of them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use crate::codec::StoredKey;
use crate::codec::key::{END, ESCAPE, read_escaped, write_escaped};
use crate::state::Side;

pub(crate) type Span = Range<StoredKey>;

/// The least key that comes after `key`.
pub(crate) fn after(key: &[u8]) -> StoredKey {
    key.iter().copied().chain([0]).collect()
}

/// All tables share one tree, so a row's stored key starts with its table's name. On the second side an
/// escape comes before the end of the name. No name has that, and it sorts right after the first side.
pub(crate) fn prefix_of(table: &str, side: Side) -> StoredKey {
    let mut prefix = StoredKey::new();
    write_escaped(table.as_bytes(), &mut prefix);
    if side == Side::Second {
        prefix.insert(prefix.len() - 1, ESCAPE);
    }
    prefix
}

/// All keys on one side of a table.
pub(crate) fn of_table(table: &str, side: Side) -> Span {
    starting_with(prefix_of(table, side))
}

/// A stored key without its table's [prefix](prefix_of).
pub(crate) fn past_table(key: &[u8]) -> &[u8] {
    key.iter().position(|&byte| byte == END).map_or(&[], |end| &key[end + 1..])
}

/// The table and the side that a stored key is in.
pub(crate) fn table_of(key: &[u8]) -> Option<(String, Side)> {
    let name = &key[..key.iter().position(|&byte| byte == END)?];
    let read =
        |name: &[u8]| String::from_utf8(read_escaped(&mut &[name, &[END]].concat()[..])?).ok();
    // A name may end in an escaped zero, whose last byte is an escape too.
    match read(name) {
        Some(name) => Some((name, Side::First)),
        None => Some((read(name.strip_suffix(&[ESCAPE])?)?, Side::Second)),
    }
}

/// The keys that start with `start`, which must begin with a table's whole prefix.
pub(crate) fn starting_with(start: StoredKey) -> Span {
    // A table's prefix ends in a zero byte, so there is always a key past it.
    let end = past_prefix(&start).unwrap_or_default();
    start..end
}

/// The least key that comes after all with this start, if any does.
pub(crate) fn past_prefix(start: &[u8]) -> Option<StoredKey> {
    let last = start.iter().rposition(|&byte| byte < u8::MAX)?;
    Some(start[..last].iter().copied().chain([start[last] + 1]).collect())
}

/// A set of keys, as spans that do not touch.
#[derive(Default)]
pub(crate) struct Spans(BTreeMap<StoredKey, StoredKey>);

impl Spans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().map(|(start, end)| start.clone()..end.clone())
    }

    /// The span that contains `key`.
    pub fn around(&self, key: &[u8]) -> Option<Span> {
        let (start, end) = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &end[..]).then(|| start.clone()..end.clone())
    }

    /// The span that starts before `key` and reaches at least up to it.
    pub fn up_to(&self, key: &[u8]) -> Option<Span> {
        let (start, end) = self.0.range::<[u8], _>((Unbounded, Excluded(key))).next_back()?;
        (key <= &end[..]).then(|| start.clone()..end.clone())
    }

    pub fn overlaps(&self, span: &Span) -> bool {
        self.0
            .range::<StoredKey, _>(..&span.end)
            .next_back()
            .is_some_and(|(_, end)| span.start < *end)
    }

    pub fn add(&mut self, Span { mut start, mut end }: Span) {
        if start >= end {
            return;
        }
        // Merge with the span that reaches this one's start, and then with all that start within it
        // or at its end.
        start = self.up_to(&start).map_or(start, |before| before.start);
        while let Some(next) =
            self.0.range::<StoredKey, _>(&start..=&end).next().map(|(next, _)| next.clone())
        {
            end = self.0.remove(&next).unwrap_or_default().max(end);
        }
        self.0.insert(start, end);
    }

    /// Takes one key out of the set, which may split its span in two.
    pub fn remove(&mut self, key: &[u8]) {
        if let Some(span) = self.around(key) {
            self.0.remove(&span.start);
            self.add(span.start..key.into());
            self.add(after(key)..span.end);
        }
    }
}

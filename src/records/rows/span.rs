//! Stretches of stored keys.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use crate::codec::StoredKey;
use crate::codec::key::write_escaped;

pub(crate) type Span = Range<StoredKey>;

/// The least key that comes after `key`.
pub(crate) fn after(key: &[u8]) -> StoredKey {
    key.iter().copied().chain([0]).collect()
}

/// All tables share one tree, so a row's stored key starts with its table's name.
pub(crate) fn prefix_of(table: &str) -> StoredKey {
    let mut prefix = StoredKey::new();
    write_escaped(table.as_bytes(), &mut prefix);
    prefix
}

pub(crate) fn of_table(table: &str) -> Span {
    starting_with(prefix_of(table))
}

/// The keys that have this start, which has a whole table's name in it.
pub(crate) fn starting_with(start: StoredKey) -> Span {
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

    pub fn around(&self, key: &[u8]) -> Option<Span> {
        let (start, end) = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &end[..]).then(|| start.clone()..end.clone())
    }

    /// The span that has the last keys before `key`.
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
        start = self.up_to(&start).map_or(start, |before| before.start);
        while let Some(next) =
            self.0.range::<StoredKey, _>(&start..=&end).next().map(|it| it.0.clone())
        {
            end = self.0.remove(&next).unwrap_or_default().max(end);
        }
        self.0.insert(start, end);
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(span) = self.around(key) {
            self.0.remove(&span.start);
            self.add(span.start..key.into());
            self.add(after(key)..span.end);
        }
    }
}

//! Which of a table's rows a scan takes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use crate::codec::{AsKey, KeyPrefix, SEALED, StoredKey, TableKey};
use crate::records::rows::span;
use crate::records::rows::span::Span;

/// A stretch of a table's keys. Each method narrows it, and takes a key or a borrowed form of one.
///
/// ```
/// use counterfoil::Keys;
///
/// let early: Keys<String> = Keys::all().at_least("a").below("m");
/// let of_one_meter: Keys<(String, u64)> = Keys::prefix(("meter-7",)).above(("meter-7", 100));
/// ```
#[must_use]
pub struct Keys<K> {
    /// The bounds as stored bytes, without the table's prefix. `end` is exclusive.
    start: StoredKey,
    end: Option<StoredKey>,
    key: PhantomData<fn() -> K>,
}

fn stored<K>(key: &impl AsKey<K>) -> StoredKey {
    let mut stored = StoredKey::new();
    key.write(&mut stored, SEALED);
    stored
}

impl<K: TableKey> Keys<K> {
    /// Every key.
    pub fn all() -> Self {
        Self { start: StoredKey::new(), end: None, key: PhantomData }
    }

    /// The keys that start so.
    pub fn prefix(prefix: impl KeyPrefix<K>) -> Self {
        let mut start = StoredKey::new();
        prefix.write_prefix(&mut start, SEALED);
        let end = span::past_prefix(&start);
        Self { start, end, key: PhantomData }
    }

    /// Those from `key` on.
    pub fn at_least(self, key: impl AsKey<K>) -> Self {
        Self { start: self.start.max(stored(&key)), ..self }
    }

    /// Those after `key`.
    pub fn above(self, key: impl AsKey<K>) -> Self {
        Self { start: self.start.max(span::after(&stored(&key))), ..self }
    }

    /// Those before `key`.
    pub fn below(self, key: impl AsKey<K>) -> Self {
        self.ending_at(stored(&key))
    }

    /// Those up to and with `key`.
    pub fn at_most(self, key: impl AsKey<K>) -> Self {
        self.ending_at(span::after(&stored(&key)))
    }

    pub(crate) fn within(keys: impl RangeBounds<K>) -> Self {
        let from = match keys.start_bound() {
            Bound::Included(key) => Self::all().at_least(key),
            Bound::Excluded(key) => Self::all().above(key),
            Bound::Unbounded => Self::all(),
        };
        match keys.end_bound() {
            Bound::Included(key) => from.at_most(key),
            Bound::Excluded(key) => from.below(key),
            Bound::Unbounded => from,
        }
    }

    /// The range of stored keys that these are in `table`.
    pub(crate) fn in_table(&self, table: &crate::raw::Table<'_>) -> Span {
        let Span { start, end } = table.all_keys();
        let stored = |key: &StoredKey| start.iter().chain(key).copied().collect();
        stored(&self.start)..self.end.as_ref().map_or(end, stored)
    }

    fn ending_at(self, end: StoredKey) -> Self {
        Self { end: self.end.into_iter().chain([end]).min(), ..self }
    }
}

impl<K> Clone for Keys<K> {
    fn clone(&self) -> Self {
        Self { start: self.start.clone(), end: self.end.clone(), key: PhantomData }
    }
}

/// Leaves out the bounds, which may be private.
impl<K> fmt::Debug for Keys<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

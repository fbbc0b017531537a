//! Reads the application's rows through the writes that are not committed yet.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;

use super::table::{AsKey, Row, Table, TableKey};
use super::{lost, record};
use crate::state::change::Change;
use crate::state::durable::State;
use crate::state::losses::Losses;
use crate::storage::area::Area;
use crate::storage::gap::key_after;
use crate::storage::key::StoredKey;
use crate::storage::records::Records;
use crate::storage::scan::End;
use crate::storage::tables::Reader;
use crate::types::encoded;
use crate::types::error::{Error, Result};

/// Stored bytes by key, where `None` removes the row.
pub(crate) type Writes = BTreeMap<StoredKey, Option<Vec<u8>>>;

pub(crate) fn add_edits(writes: Writes, change: &mut Change) {
    let mut rows = Records::default();
    for (key, stored) in writes {
        match stored {
            Some(stored) => rows.push(&key, &stored),
            None => {
                change.freed_bytes += key.len() as u64;
                change.edits.remove(Area::Rows, key.into_vec());
            }
        }
    }
    change.edits.put_all(Area::Rows, rows);
}

/// The size of the rows that `writes` replace or remove, as they stand after `earlier` writes.
pub(crate) fn replaced_bytes(state: &State, earlier: &Writes, writes: &Writes) -> Result<usize> {
    let size = |key: &StoredKey| {
        let old = match earlier.get(key) {
            Some(stored) => stored.as_ref().map(Vec::len),
            None => state.read(Area::Rows).get(key, |stored| Ok(stored.len()))?,
        };
        Ok(old.map_or(0, |bytes| key.len() + bytes))
    };
    writes.keys().map(size).sum()
}

type KeyRange = (Bound<StoredKey>, Bound<StoredKey>);

#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    durable: Reader<'a>,
    losses: &'a Losses,
    /// The handler's own writes, then its group's.
    writes: [Option<&'a Writes>; 2],
    /// Where a handler's failure to read is noted, whatever the handler does with the error.
    fault: Option<&'a OnceLock<Error>>,
}

impl<'a> Layers<'a> {
    pub fn durable(state: &'a State) -> Self {
        Self {
            durable: state.read(Area::Rows),
            losses: &state.losses,
            writes: [None, None],
            fault: None,
        }
    }

    pub(crate) fn pending(
        state: &'a State,
        own: &'a Writes,
        group: &'a Writes,
        fault: &'a OnceLock<Error>,
    ) -> Self {
        Self {
            durable: state.read(Area::Rows),
            losses: &state.losses,
            writes: [Some(own), Some(group)],
            fault: Some(fault),
        }
    }

    pub fn row<K: TableKey, V: DeserializeOwned>(
        self,
        table: Table<K, V>,
        key: &impl AsKey<K>,
    ) -> Result<Option<Row<V>>> {
        let key = table.stored_key(key);
        self.noted(match self.layers().find_map(|writes| writes.get(&key)) {
            Some(written) => written.as_ref().map(|stored| decode(&key, stored)).transpose(),
            None => {
                self.durable.get(&key, |stored| decode(&key, stored)).and_then(|row| match row {
                    None if !self.losses.rows.is_empty() => {
                        lost::check(self.losses, &key, &key_after(&key)).map(|()| None)
                    }
                    row => Ok(row),
                })
            }
        })
    }

    pub fn range<K: TableKey, V>(
        self,
        table: Table<K, V>,
        keys: impl RangeBounds<K>,
    ) -> Rows<'a, K, V> {
        Rows { layers: self, table, left: Some(table.stored_range(keys)) }
    }

    /// Takes the row at one end of `keys`, and narrows `keys` past it.
    fn take(self, keys: &mut KeyRange, end: End) -> Result<Option<(StoredKey, Vec<u8>)>> {
        while !is_empty(keys) {
            let written = self.layers().filter_map(|writes| {
                let mut rows = writes.range::<StoredKey, _>((keys.0.as_ref(), keys.1.as_ref()));
                let (key, stored) = if end == End::First { rows.next() } else { rows.next_back() }?;
                Some((key.clone(), stored.clone()))
            });
            let durable = self.durable.end::<StoredKey>((keys.0.as_ref(), keys.1.as_ref()), end)?;
            // Of equal keys `min_by` takes the first, which is the newest layer.
            let nearest = written
                .chain(durable.map(|(key, stored)| (key.into(), Some(stored))))
                .min_by(|a, b| if end == End::First { a.0.cmp(&b.0) } else { b.0.cmp(&a.0) });
            if !self.losses.rows.is_empty() {
                // The keys that are passed over have no row, which must not be because it is lost.
                let (start, past) = lost::half_open(keys);
                match (&nearest, end) {
                    (None, _) => lost::check(self.losses, &start, &past)?,
                    (Some((key, _)), End::First) => lost::check(self.losses, &start, key)?,
                    (Some((key, _)), End::Last) => {
                        lost::check(self.losses, &key_after(key), &past)?
                    }
                }
            }
            let Some((key, stored)) = nearest else { break };
            *(if end == End::First { &mut keys.0 } else { &mut keys.1 }) =
                Bound::Excluded(key.clone());
            if let Some(stored) = stored {
                return Ok(Some((key, stored)));
            }
        }
        Ok(None)
    }

    fn layers(self) -> impl Iterator<Item = &'a Writes> {
        self.writes.into_iter().flatten()
    }

    fn noted<T>(self, read: Result<T>) -> Result<T> {
        match (&read, self.fault) {
            // Asking for the wrong type is the handler's own affair.
            (Ok(_) | Err(Error::Unreadable(_)), _) | (_, None) => {}
            (Err(error), Some(fault)) => drop(fault.set(error.clone())),
        }
        read
    }
}

/// A map panics on a range that ends before it starts.
fn is_empty(keys: &KeyRange) -> bool {
    match keys {
        (Bound::Included(start), Bound::Included(end)) => start > end,
        (
            Bound::Included(start) | Bound::Excluded(start),
            Bound::Included(end) | Bound::Excluded(end),
        ) => start >= end,
        _ => false,
    }
}

fn decode<V: DeserializeOwned>(key: &[u8], stored: &[u8]) -> Result<Row<V>> {
    let (revision, value) = record::decode(key, stored)?;
    Ok(Row { value: encoded::decode(value)?, revision })
}

/// The rows in a range of one table, in the order of their keys. It ends after an error.
#[must_use]
pub struct Rows<'a, K, V> {
    layers: Layers<'a>,
    table: Table<K, V>,
    left: Option<KeyRange>,
}

impl<K: TableKey, V: DeserializeOwned> Rows<'_, K, V> {
    fn take_from(&mut self, end: End) -> Option<Result<(K, Row<V>)>> {
        let record = self.layers.take(self.left.as_mut()?, end).transpose();
        let row = record.map(|record| {
            self.layers.noted(record.and_then(|(key, stored)| {
                let row = decode(&key, &stored)?;
                Ok((self.table.read_key(&key)?, row))
            }))
        });
        if !matches!(row, Some(Ok(_))) {
            self.left = None;
        }
        row
    }
}

impl<K: TableKey, V: DeserializeOwned> Iterator for Rows<'_, K, V> {
    type Item = Result<(K, Row<V>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take_from(End::First)
    }
}

impl<K: TableKey, V: DeserializeOwned> DoubleEndedIterator for Rows<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.take_from(End::Last)
    }
}

impl<K, V> fmt::Debug for Rows<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("table", &self.table).finish_non_exhaustive()
    }
}

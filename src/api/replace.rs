//! Replaces all rows of a typed table.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::Store;
use super::tables::{Table, with_key};
use crate::codec::{AsKey, Encoded, StoredKey, TableKey};
use crate::error::{BoxError, Error, Result};
use crate::raw;

/// The rows that are to [replace](Store::replace_table) a table's. They may come in any order.
pub struct NewRows<'r, 's, K, V> {
    raw: &'r mut raw::NewRows<'s>,
    types: PhantomData<fn(K, V)>,
}

impl<K: TableKey, V: Serialize + DeserializeOwned> NewRows<'_, '_, K, V> {
    /// Sets the value under `key`. Of two rows with one key, the later is kept.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for a row past the limit on one operation's writes; [`Error::Invalid`] for a
    /// value that would not read back; [`Error::Full`]; [`Error::Io`]. The replacement then fails, even
    /// if the error is ignored.
    pub fn put(&mut self, key: impl AsKey<K>, value: &V) -> Result<()> {
        let key = with_key(StoredKey::new(), &key);
        let value = Encoded::round_trip("a row", value, self.raw.most_bytes);
        self.raw.add(value.as_ref().map(|(value, _)| (&key[..], value)).map_err(Error::clone))
    }
}

impl<K, V> fmt::Debug for NewRows<'_, '_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

impl Store {
    /// Replaces all rows of a table with those that `fill` gives, and returns their number.
    ///
    /// The table may have any size. Its new rows are loaded in small commits beside other work, and one
    /// commit switches to them, so a reader sees all of the old table or all of the new. What other
    /// callers write to the table before that commit goes with the old rows.
    ///
    /// `fill` runs once and holds no lock, so it may read a file or the network. The store needs room
    /// for both tables, and its disk for a third copy while the rows are sorted.
    ///
    /// ```
    /// use counterfoil::{Store, Table};
    ///
    /// const BLOCKED: Table<u64, String> = Table::new("blocked-cards");
    ///
    /// let store = Store::open_in_memory()?;
    /// store.replace_table(BLOCKED, |rows| {
    ///     for line in "77 stolen\n12 lost".lines() {
    ///         let (card, why) = line.split_once(' ').ok_or("a line has no reason")?;
    ///         rows.put(card.parse::<u64>()?, &why.to_owned())?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(store.snapshot()?.get(BLOCKED, 12)?.as_deref(), Some("lost"));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write). After [`Error::CommitUncertain`] the table is the old one or the new, and
    /// after any other error it is the old one.
    pub fn replace_table<K: TableKey, V>(
        &self,
        table: Table<K, V>,
        fill: impl FnOnce(&mut NewRows<'_, '_, K, V>) -> Result<(), BoxError>,
    ) -> Result<u64> {
        let mut fill = Some(fill);
        self.0.replace_table(&table.unplaced(), &mut |raw| {
            fill.take().ok_or("it runs once")?(&mut NewRows { raw, types: PhantomData })
        })
    }
}

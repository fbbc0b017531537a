//! Tables whose keys and values have types.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::Keys;
use crate::codec::unknown::{self, UnknownFields, Untraceable};
use crate::codec::{AsKey, Encoded, SEALED, StoredKey, TableKey, encoded};
use crate::error::{BoxError, Error, Result};
use crate::model::{LostRows, Revision, Upgrade};
use crate::raw;
use crate::records::rows::layers::Layers;
use crate::records::rows::span::Span;
use crate::records::rows::{record, span};
use crate::state::Place;
use crate::storage::End;

/// Names a table of the application's state, with keys `K` and values `V`.
///
/// A table exists while it has a row. The store notes the form of its keys, and refuses another; a
/// [`Migration`](crate::Migration) can change it. Values are any type that serde can write and read
/// back, and may grow in the ways that they could in JSON. Names that start with `counterfoil.` are
/// the library's own.
///
/// ```
/// use counterfoil::Table;
///
/// const STOCK: Table<String, u64> = Table::new("stock");
/// const READINGS: Table<(String, i64), f64> = Table::new("readings");
/// ```
pub struct Table<K, V> {
    pub(super) name: &'static str,
    version: u32,
    upgrade: Option<Upgrade<V>>,
    /// The library itself has named it.
    is_reserved: bool,
    key: PhantomData<fn() -> K>,
}

impl<K: TableKey, V> Table<K, V> {
    /// The table with this name, whose rows have version 1.
    #[must_use]
    pub const fn new(name: &'static str) -> Self {
        Self { name, version: 1, upgrade: None, is_reserved: false, key: PhantomData }
    }

    /// Writes rows with this version, and reads older ones through `upgrade`, which is told theirs.
    /// A release that knows only an older version then gets [`Error::Newer`] for those rows, and
    /// cannot overwrite or remove them.
    ///
    /// ```
    /// use counterfoil::Table;
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Wallet { cents: u64, limit: u64 }
    ///
    /// const WALLETS: Table<String, Wallet> =
    ///     Table::new("wallets").version(2, |_, old| Ok(Wallet { cents: old.decode()?, limit: 5000 }));
    /// ```
    #[must_use]
    pub const fn version(
        self,
        version: u32,
        upgrade: fn(u32, &Encoded) -> Result<V, BoxError>,
    ) -> Self {
        Self { version, upgrade: Some(upgrade), ..self }
    }

    #[cfg(feature = "ledger")]
    pub(crate) const fn reserved(name: &'static str) -> Self {
        Self::new(name).renamed(name)
    }

    /// The same rows under a name of the library's own.
    pub(super) const fn renamed(self, name: &'static str) -> Self {
        Self { name, is_reserved: true, ..self }
    }

    /// The same table on bytes.
    pub(super) fn unplaced(self) -> raw::Table<'static> {
        let Self { name, version, is_reserved, .. } = self;
        let mut key_form = StoredKey::new();
        K::write_form(&mut key_form, SEALED);
        raw::Table { name, key_form, version, is_reserved, place: Place::default() }
    }

    /// The table without its types, and with the place that it has in `layers`.
    pub(super) fn raw(self, layers: Layers<'_>) -> raw::Table<'static> {
        layers.locate(self.unplaced())
    }

    /// That, and the stored key of one of its rows.
    pub(super) fn locate(
        self,
        layers: Layers<'_>,
        key: &impl AsKey<K>,
    ) -> (raw::Table<'static>, StoredKey) {
        let raw = self.raw(layers);
        let key = with_key(raw.prefix(), key);
        (raw, key)
    }

    pub(super) fn scan(self, layers: Layers<'_>, keys: Keys<K>) -> Rows<'_, K, V> {
        let raw = self.raw(layers);
        let keys = keys.in_table(&raw);
        Rows { raw: raw::Rows::new(layers, raw, keys), table: self }
    }
}

pub(super) fn with_key<K: TableKey>(mut prefix: StoredKey, key: &impl AsKey<K>) -> StoredKey {
    key.write(&mut prefix, SEALED);
    prefix
}

impl<K: TableKey, V: DeserializeOwned> Table<K, V> {
    pub(super) fn row(self, layers: Layers<'_>, key: &impl AsKey<K>) -> Result<Option<Row<V>>> {
        let (raw, key) = self.locate(layers, key);
        layers.row(&raw, &key, |stored| self.read_row(&raw, &key, stored))
    }

    /// Reads the first row under `keys`, and narrows them past it.
    pub(super) fn take_first(self, layers: Layers<'_>, keys: &mut Span) -> Result<Option<(K, V)>> {
        let raw = self.raw(layers);
        layers.record_fault(layers.check_key_form(&raw).and_then(|()| {
            let Some((key, stored)) = layers.take(keys, End::First)? else { return Ok(None) };
            self.read_entry(&raw, &key, &stored).map(|(key, row)| Some((key, row.value)))
        }))
    }

    /// Decodes a row together with its key.
    fn read_entry(self, raw: &raw::Table<'_>, key: &[u8], stored: &[u8]) -> Result<(K, Row<V>)> {
        let mut rest = span::past_table(key);
        // A stored key is the table's name followed by the key, with nothing left over.
        let typed = K::read(&mut rest, SEALED);
        let typed = typed.filter(|_| rest.is_empty()).ok_or_else(|| raw.foreign_key(key))?;
        Ok((typed, self.read_row(raw, key, stored)?))
    }

    fn read_row(self, raw: &raw::Table<'_>, key: &[u8], stored: &[u8]) -> Result<Row<V>> {
        let record::Stored { revision, version, value } = raw.open_row(key, stored)?;
        let value = match self.upgrade.filter(|_| version < self.version) {
            Some(upgrade) => {
                upgrade(version, &Encoded(value.into())).map_err(|error| error.to_string())
            }
            None => encoded::read(value),
        };
        let value =
            value.map_err(|why| Error::Unreadable(format!("{}: {why}", raw.describe(key))))?;
        Ok(Row { value, revision })
    }
}

impl<K: TableKey, V: Serialize + DeserializeOwned> Table<K, V> {
    /// Adds to `value` the fields that the row under `key` has and a `V` lacks. A row of an older
    /// version has none, so raising the version is how a field is dropped.
    pub(super) fn with_unknown_fields(
        self,
        layers: Layers<'_>,
        key: &[u8],
        value: Encoded,
    ) -> Result<Encoded> {
        if !unknown::may_have_fields(value.as_bytes()) {
            return Ok(value);
        }
        // Writing over a damaged record is allowed, and how it is mended.
        let find = |stored: &[u8]| {
            let row = record::decode(key, stored).ok().filter(|row| row.version == self.version);
            Ok(row.and_then(|row| UnknownFields::<V>::of(row.value)))
        };
        let Some(unknown) = layers.get(key, find)?.flatten() else { return Ok(value) };
        unknown.carry_into(value).map_err(|Untraceable(field)| {
            Error::Newer(format!(
                "{} has the unknown field {field:?} in an element of a list, which this write both changes and moves; to drop that field, raise the table's version",
                self.unplaced().describe(key)
            ))
        })
    }
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Table<K, V> {}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}

/// A value with the revision that last wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<V> {
    /// The value.
    pub value: V,
    /// The revision of the operation that last wrote the row.
    pub revision: Revision,
}

/// The rows in a range of one table, in the order of their keys.
///
/// It goes on past a row of another type or a newer version, and ends after any other error.
#[must_use]
pub struct Rows<'a, K, V> {
    raw: raw::Rows<'a>,
    table: Table<K, V>,
}

impl<K: TableKey, V: DeserializeOwned> Iterator for Rows<'_, K, V> {
    type Item = Result<(K, Row<V>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.raw.take_from(End::First, |raw, key, stored| self.table.read_entry(raw, key, stored))
    }
}

impl<K: TableKey, V: DeserializeOwned> DoubleEndedIterator for Rows<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.raw.take_from(End::Last, |raw, key, stored| self.table.read_entry(raw, key, stored))
    }
}

impl<K, V> fmt::Debug for Rows<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

impl LostRows {
    /// Whether the row under `key` lies in the range.
    pub fn contains<K: TableKey, V>(&self, table: Table<K, V>, key: impl AsKey<K>) -> bool {
        self.to_span().contains(&with_key(self.prefix_of(table.name), &key))
    }

    /// Whether any row of `table` may lie in the range.
    #[must_use]
    pub fn touches<K: TableKey, V>(&self, table: Table<K, V>) -> bool {
        let keys = span::starting_with(self.prefix_of(table.name));
        self.start[..] < keys.end[..] && self.to_span().reaches_past(&keys.start)
    }
}

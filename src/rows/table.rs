//! Typed tables.

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::key::{AsKey, SEALED, TableKey};
use super::parts;
use super::{record, span};
use crate::storage::key::{StoredKey, read_escaped};
use crate::types::encoded::{self, Encoded};
use crate::types::error::{BoxError, Error, Result};
use crate::types::receipt::{Revision, Upgrade};

/// A longer key is cut short in a message.
const SHOWN_CHARACTERS: usize = 100;

/// Names a table of the application's state, with keys `K` and values `V`.
///
/// A table exists while it has a row. The store notes the form of its keys, and refuses another; a
/// [`Migration`](crate::Migration) can change it. Values are any type that serde can write and read back, and may grow
/// in the ways that they could in JSON. Names that start with `counterfoil.` are the library's own.
///
/// ```
/// use counterfoil::Table;
///
/// const STOCK: Table<String, u64> = Table::new("stock");
/// const READINGS: Table<(String, i64), f64> = Table::new("readings");
/// ```
pub struct Table<K, V> {
    pub(crate) name: &'static str,
    pub(crate) version: u32,
    upgrade: Option<Upgrade<V>>,
    /// The library itself has named it.
    pub(crate) is_reserved: bool,
    key: PhantomData<fn() -> K>,
}

impl<K: TableKey, V> Table<K, V> {
    /// The table with this name, whose rows have version 1.
    #[must_use]
    pub const fn new(name: &'static str) -> Self {
        Self { name, version: 1, upgrade: None, is_reserved: false, key: PhantomData }
    }

    /// Writes rows with this version, and reads older ones through `upgrade`, which is told theirs. A release
    /// that knows only an older version then gets [`Error::Newer`] for those rows, and cannot overwrite or remove them.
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

    pub(crate) const fn reserved(name: &'static str) -> Self {
        Self::new(name).renamed(name)
    }

    /// The same rows under a name of the library's own.
    pub(crate) const fn renamed(self, name: &'static str) -> Self {
        Self { name, is_reserved: true, ..self }
    }

    pub(crate) fn stored_key(self, key: &impl AsKey<K>) -> StoredKey {
        let mut stored = span::prefix_of(self.name);
        key.write(&mut stored, SEALED);
        stored
    }

    pub(crate) fn key_form(self) -> StoredKey {
        let mut form = StoredKey::new();
        K::write_form(&mut form, SEALED);
        form
    }

    pub(crate) fn read_key(self, stored: &[u8]) -> Result<K> {
        let mut rest = stored;
        let key = read_escaped(&mut rest).and_then(|_name| K::read(&mut rest, SEALED));
        key.filter(|_| rest.is_empty()).ok_or_else(|| {
            Error::Unreadable(format!("{} has a key of another type", self.describe(stored)))
        })
    }

    /// Fails if a newer release has written the row.
    pub(crate) fn check_version(self, key: &[u8], version: u32) -> Result<()> {
        if version > self.version {
            return Err(Error::Newer(format!(
                "{} has version {version}, not {}",
                self.describe(key),
                self.version
            )));
        }
        Ok(())
    }

    pub(crate) fn read_row(self, key: &[u8], stored: &[u8]) -> Result<Row<V>>
    where
        V: DeserializeOwned,
    {
        let record::Stored { revision, version, value } = record::decode(key, stored)?;
        self.check_version(key, version)?;
        let value = match self.upgrade.filter(|_| version < self.version) {
            Some(upgrade) => {
                upgrade(version, &Encoded(value.into())).map_err(|error| error.to_string())
            }
            None => encoded::read(value),
        };
        let value =
            value.map_err(|why| Error::Unreadable(format!("{}: {why}", self.describe(key))))?;
        Ok(Row { value, revision })
    }

    pub(crate) fn describe(self, mut stored: &[u8]) -> String {
        read_escaped(&mut stored);
        let key = parts::show(&String::from_utf8_lossy(&self.key_form()), stored);
        format!(
            "the row {} of table {:?}",
            String::from_iter(key.chars().take(SHOWN_CHARACTERS)),
            self.name
        )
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

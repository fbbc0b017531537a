//! How a handler changes rows.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::transaction::Transaction;
use crate::rows::key::{AsKey, TableKey};
use crate::rows::keys::Keys;
use crate::rows::record::{self, Stored};
use crate::rows::span::{self, Span};
use crate::rows::table::Table;
use crate::state::schema::{Schema, Shape};
use crate::storage::key::StoredKey;
use crate::storage::scan::End;
use crate::sync::lock;
use crate::types::encoded::Encoded;
use crate::types::error::{BoxError, Error, Result};

const RESERVED: &str = "counterfoil.";

impl Transaction<'_> {
    /// Sets the value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past the limit on one operation's writes; [`Error::Invalid`] if the
    /// value would not read back, or the table's name is reserved; [`Error::Unreadable`] if the table has another form
    /// of key; [`Error::Newer`] if a newer release has written the row.
    pub fn put<K: TableKey, V: Serialize + DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        key: impl AsKey<K>,
        value: &V,
    ) -> Result<()> {
        let key = table.stored_key(&key);
        let stored = self.check_change(table, || key.clone()..span::after(&key)).and_then(|()| {
            let (value, _) = Encoded::round_trip("a row", value, self.limits.write_bytes)?;
            self.note_shape(table)?;
            let row = Stored {
                revision: self.revision(),
                version: table.version,
                value: value.as_bytes(),
            };
            Ok(Some(record::encode(&key, row)))
        });
        self.write(key, stored)
    }

    /// Removes the row under `key`, if there is one.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    pub fn remove<K: TableKey, V>(&mut self, table: Table<K, V>, key: impl AsKey<K>) -> Result<()> {
        let key = table.stored_key(&key);
        let checked = self.check_change(table, || key.clone()..span::after(&key));
        self.write(key, checked.map(|()| None))
    }

    /// Removes all rows under `keys`. However many they are, it counts as one small write.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    pub fn remove_range<K: TableKey, V>(
        &mut self,
        table: Table<K, V>,
        keys: Keys<K>,
    ) -> Result<()> {
        let keys = keys.in_table(table.name);
        let checked = self.check_change(table, || keys.clone());
        self.charge(checked.map(|()| keys.start.len() + keys.end.len()))?;
        self.written.rows.clear(keys);
        Ok(())
    }

    /// Calls `visit` for each row under `keys`, in order, and lets it write. A row that it adds further on is
    /// visited too.
    ///
    /// ```
    /// # use counterfoil::{Keys, Store, Table};
    /// const STOCK: Table<String, u32> = Table::new("stock");
    ///
    /// # let store = Store::open_in_memory()?;
    /// store.write(|tx| {
    ///     tx.each_row(STOCK, Keys::prefix("lamp-"), |tx, item, count| Ok(tx.put(STOCK, item, &(count / 2))?))
    /// })?;
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The first of `visit`'s, or of [`get`](Self::get)'s.
    pub fn each_row<K: TableKey, V: DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        keys: Keys<K>,
        mut visit: impl FnMut(&mut Self, K, V) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let mut left = keys.in_table(table.name);
        while let Some((key, value)) = self.take_first(table, &mut left)? {
            visit(self, key, value)?;
        }
        Ok(())
    }

    /// Reads the first row under `keys`, and narrows them past it.
    pub(super) fn take_first<K: TableKey, V: DeserializeOwned>(
        &self,
        table: Table<K, V>,
        keys: &mut Span,
    ) -> Result<Option<(K, V)>> {
        let layers = self.layers();
        layers.noted(layers.check_key_form(table).and_then(|()| {
            let Some((key, stored)) = layers.take(keys, End::First)? else { return Ok(None) };
            Ok(Some((table.read_key(&key)?, table.read_row(&key, &stored)?.value)))
        }))
    }

    pub(super) fn write(&mut self, key: StoredKey, stored: Result<Option<Vec<u8>>>) -> Result<()> {
        let bytes = |stored: &Option<Vec<u8>>| key.len() + stored.as_ref().map_or(0, Vec::len);
        self.charge(stored.as_ref().map(bytes).map_err(Clone::clone))?;
        if matches!(stored, Ok(Some(_))) {
            lock(&self.notes.empty).remove(&key);
        }
        self.written.rows.rows.insert(key, stored?);
        Ok(())
    }

    pub(crate) fn schema_mut(&mut self) -> &mut Schema {
        let schema = self.schema().clone();
        Arc::make_mut(self.written.schema.insert(schema))
    }

    /// Checks that this release may change the rows under `keys`.
    fn check_change<K: TableKey, V>(
        &self,
        table: Table<K, V>,
        keys: impl FnOnce() -> Span,
    ) -> Result<()> {
        if !table.is_reserved {
            check_name(table.name)?;
        }
        self.layers().check_key_form(table)?;
        if self
            .schema()
            .tables
            .get(table.name)
            .is_some_and(|shape| shape.row_version > table.version)
        {
            let mut keys = keys();
            while let Some((key, stored)) = self.layers().find(&mut keys, End::First)? {
                table.check_version(&key, record::decode(&key, &stored)?.version)?;
            }
        }
        Ok(())
    }

    fn note_shape<K: TableKey, V>(&mut self, table: Table<K, V>) -> Result<()> {
        let (form, noted) = (table.key_form(), self.schema().tables.get(table.name));

        if table.is_reserved
            || noted.is_some_and(|it| {
                it.key_form.as_bytes() == &form[..] && it.row_version >= table.version
            })
        {
            return Ok(());
        }
        let shape = Shape {
            key_form: String::from_utf8_lossy(&form).into_owned(),
            row_version: table.version.max(1),
        };
        self.schema_mut().tables.insert(table.name.to_owned(), shape);
        Ok(())
    }
}

pub(super) fn check_name(table: &str) -> Result<()> {
    if table.starts_with(RESERVED) {
        return Err(Error::invalid(
            "table",
            format_args!("{table:?} starts with {RESERVED:?}, which is the library's own"),
        ));
    }
    Ok(())
}

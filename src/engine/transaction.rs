//! What a handler sees.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rows::{Layers, Rows, Writes};
use crate::format::row;
use crate::storage::tables::Tables;
use crate::values::encoded::Encoded;
use crate::values::error::{BoxError, Error, Result};
use crate::values::limits::{self, Limits};
use crate::values::outcome::Outcome;
use crate::values::receipt::Revision;
use crate::values::table::{AsKey, Row, StoredKey, Table, TableKey};
use crate::values::time::Timestamp;

/// What a handler returns. An error stores nothing, so the retry runs afresh; a refusal that a
/// retry should get too is an [`Outcome::Rejected`].
pub type Decision<T> = Result<Outcome<T>, BoxError>;

/// A handler's access to the application's tables.
///
/// It sees its own writes and those of every earlier operation. Its writes are buffered, and
/// commit with the receipt if the operation is accepted.
///
/// If a read meets damage or an I/O error, or a write fails, the operation fails with that
/// error even if the handler goes on, so that no receipt rests on a wrong picture of the state.
pub struct Transaction<'a> {
    tables: &'a Tables,
    group: &'a Writes,
    limits: &'a Limits,
    revision: Revision,
    now: Timestamp,
    writes: Writes,
    written_bytes: usize,
    fault: OnceLock<Error>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        tables: &'a Tables,
        group: &'a Writes,
        limits: &'a Limits,
        revision: Revision,
        now: Timestamp,
    ) -> Self {
        Self {
            tables,
            group,
            limits,
            revision,
            now,
            writes: Writes::new(),
            written_bytes: 0,
            fault: OnceLock::new(),
        }
    }

    /// The value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if the stored value is not a `V`; [`Error::Damaged`] or
    /// [`Error::Io`].
    pub fn get<K: TableKey, V: DeserializeOwned>(
        &self,
        table: Table<K, V>,
        key: impl AsKey<K>,
    ) -> Result<Option<V>> {
        Ok(self.row(table, key)?.map(|row| row.value))
    }

    /// The value under `key`, with the revision that last wrote it.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn row<K: TableKey, V: DeserializeOwned>(
        &self,
        table: Table<K, V>,
        key: impl AsKey<K>,
    ) -> Result<Option<Row<V>>> {
        self.layers().row(table, &key)
    }

    /// The rows whose keys lie in `keys`, in order, from either end.
    pub fn range<K: TableKey, V>(
        &self,
        table: Table<K, V>,
        keys: impl RangeBounds<K>,
    ) -> Rows<'_, K, V> {
        self.layers().range(table, keys)
    }

    /// Sets the value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past the limit on one operation's writes; [`Error::Invalid`] if the
    /// value would not read back.
    pub fn put<K: TableKey, V: Serialize + DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        key: impl AsKey<K>,
        value: &V,
    ) -> Result<()> {
        let key = table.stored_key(&key);
        let encoded = Encoded::round_trip::<V>("a row", value, self.limits.write_bytes);
        let stored =
            encoded.map(|(value, _)| Some(row::encode(&key, self.revision, value.as_bytes())));
        self.write(key, stored)
    }

    /// Removes the row under `key`, if there is one.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past the limit on one operation's writes.
    pub fn remove<K: TableKey, V>(&mut self, table: Table<K, V>, key: impl AsKey<K>) -> Result<()> {
        self.write(table.stored_key(&key), Ok(None))
    }

    /// The revision that the operation takes if it is accepted.
    #[must_use]
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The time that its receipt will record.
    #[must_use]
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The writes and their size, unless a read or a write has failed.
    pub(super) fn finish(self) -> Result<(Writes, usize)> {
        self.fault.into_inner().map_or(Ok((self.writes, self.written_bytes)), Err)
    }

    fn write(&mut self, key: StoredKey, stored: Result<Option<Vec<u8>>>) -> Result<()> {
        let written = stored.and_then(|stored| {
            let bytes = key.len() + stored.as_ref().map_or(0, Vec::len);
            self.written_bytes = self.written_bytes.saturating_add(bytes);
            limits::check(
                "what one operation writes",
                self.written_bytes,
                self.limits.write_bytes,
                "bytes",
            )?;
            self.writes.insert(key, stored);
            Ok(())
        });
        written.inspect_err(|error| drop(self.fault.set(error.clone())))
    }

    fn layers(&self) -> Layers<'_> {
        Layers::pending(self.tables, &self.writes, self.group, &self.fault)
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("revision", &self.revision).finish_non_exhaustive()
    }
}

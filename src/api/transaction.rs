//! What a typed handler sees, and how it is run on bytes.

use std::fmt;
use std::ops::RangeBounds;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::Keys;
use super::tables::{Row, Rows, Table};
#[cfg(doc)]
use crate::Error;
use crate::clock::Timestamp;
use crate::codec::{AsKey, Encoded, TableKey};
use crate::error::{BoxError, Result};
use crate::model::{Outcome, Revision};
use crate::raw;
use crate::records::outbox::effect::EffectId;

/// What a handler returns. An error stores nothing, so the retry runs afresh; to give a retry the
/// same answer, return an [`Outcome::Rejected`].
pub type Decision<T> = Result<Outcome<T>, BoxError>;

/// A handler's access to the application's tables and to the outbox.
///
/// It sees its own writes and those of every earlier operation. Its writes are buffered, and
/// commit with the receipt if the operation is accepted.
///
/// If a read meets damage or an I/O error, or a write fails, the operation fails with that
/// error even if the handler goes on, so that no receipt rests on a wrong picture of the state.
///
/// ```
/// use counterfoil::{Operation, OperationId, Outcome, Store, Table};
///
/// const STOCK: Table<String, u32> = Table::new("stock");
///
/// let store = Store::open_in_memory()?;
/// let operation = Operation::new(OperationId::new("shop", "a")?, "take", "lamp");
/// let reply = store.execute(operation, |tx| {
///     let Some(left) = tx.get(STOCK, "lamp")?.unwrap_or(0).checked_sub(1) else {
///         return Ok(Outcome::rejected("out-of-stock", "lamp")?);
///     };
///     tx.put(STOCK, "lamp", &left)?;
///     Ok(Outcome::Accepted(left))
/// })?;
/// assert!(matches!(reply.outcome(), Outcome::Rejected(_)));
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct Transaction<'a>(pub(super) raw::Transaction<'a>);

impl Transaction<'_> {
    /// The value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if the stored value is not a `V`, or the table has another form of
    /// key; [`Error::Newer`]; [`Error::Damaged`] or [`Error::Io`].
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
        table.row(self.0.layers(), &key)
    }

    /// The rows whose keys lie in `keys`, in order, from either end.
    pub fn range<K: TableKey, V>(
        &self,
        table: Table<K, V>,
        keys: impl RangeBounds<K>,
    ) -> Rows<'_, K, V> {
        self.scan(table, Keys::within(keys))
    }

    /// As [`range`](Self::range), by a prefix or with borrowed bounds.
    pub fn scan<K: TableKey, V>(&self, table: Table<K, V>, keys: Keys<K>) -> Rows<'_, K, V> {
        table.scan(self.0.layers(), keys)
    }

    /// Sets the value under `key`. If the row there has this table's version, the fields of it that a
    /// `V` lacks are kept, since another release of the application may need them.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past the limit on one operation's writes; [`Error::Invalid`] if the
    /// value would not read back, or the table's name is reserved; [`Error::Unreadable`] if the
    /// table has another form of key; [`Error::Newer`] if a newer release has written the row.
    pub fn put<K: TableKey, V: Serialize + DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        key: impl AsKey<K>,
        value: &V,
    ) -> Result<()> {
        let (value, _) =
            self.0.must(Encoded::round_trip("a row", value, self.0.limits.write_bytes))?;
        let (raw, key) = table.locate(self.0.layers(), &key);
        let value = self.0.must(table.with_unknown_fields(self.0.layers(), &key, value))?;
        self.0.set(&raw, key, Some(&value))
    }

    /// Removes the row under `key`, if there is one.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    pub fn remove<K: TableKey, V>(&mut self, table: Table<K, V>, key: impl AsKey<K>) -> Result<()> {
        let (raw, key) = table.locate(self.0.layers(), &key);
        self.0.set(&raw, key, None)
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
        let raw = table.raw(self.0.layers());
        self.0.clear(&raw, keys.in_table(&raw))
    }

    /// Calls `visit` for each row under `keys`, in order, and lets it write. A row that it adds
    /// further on is visited too.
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
        let mut left = keys.in_table(&table.raw(self.0.layers()));
        while let Some((key, value)) = table.take_first(self.0.layers(), &mut left)? {
            visit(self, key, value)?;
        }
        Ok(())
    }

    /// Adds an effect to the outbox, to commit with the receipt if the operation is accepted.
    /// A [`Relay`](crate::Relay) then delivers it at least once, after the earlier effects of its
    /// `lane` and without waiting for any other lane.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a blank lane, or where no receipt will be written;
    /// [`Error::TooLarge`] for one of more than 1,024 bytes, or past the limit on one operation's
    /// writes.
    pub fn emit(&mut self, lane: &str, body: impl Into<Vec<u8>>) -> Result<EffectId> {
        self.0.emit(lane, body.into())
    }

    /// The revision that the operation takes if it is accepted.
    #[must_use]
    pub fn revision(&self) -> Revision {
        self.0.revision()
    }

    /// The time that its receipt will record: the wall clock, however wrong.
    #[must_use]
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// The store's [best date](crate::ClockReport::date). After a boot in 1970 it goes on from the
    /// last good one.
    #[must_use]
    pub fn date(&self) -> Timestamp {
        self.0.date()
    }

    #[cfg(feature = "ledger")]
    pub(crate) fn limits(&self) -> &crate::Limits {
        self.0.limits
    }

    /// The value under `key`, as it is stored.
    #[cfg(feature = "ledger")]
    pub(crate) fn stored<K: TableKey, V>(
        &self,
        table: Table<K, V>,
        key: impl AsKey<K>,
    ) -> Result<Option<Encoded>> {
        let (raw, key) = table.locate(self.0.layers(), &key);
        self.0
            .layers()
            .row(&raw, &key, |stored| Ok(Encoded(raw.open_row(&key, stored)?.value.into())))
    }

    /// Encodes an outcome, and leaves in `first` the result as it reads back from those bytes. The
    /// first answer is made from that, so it equals every replay.
    pub(super) fn encode<T: Serialize + DeserializeOwned>(
        &self,
        outcome: Outcome<T>,
        first: &mut Option<T>,
    ) -> Result<Outcome<Encoded>> {
        Ok(match outcome {
            Outcome::Accepted(result) => {
                let (stored, read) = self.0.must(Encoded::round_trip(
                    "the result",
                    &result,
                    self.0.limits.result_bytes,
                ))?;
                *first = Some(read);
                Outcome::Accepted(stored)
            }
            Outcome::Rejected(rejection) => Outcome::Rejected(rejection),
            Outcome::NeedsReview(review) => Outcome::NeedsReview(review),
        })
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Wraps a typed `FnOnce` handler as the `FnMut` on bytes that the engine takes. The engine calls
/// it once at most.
pub(super) fn once<A>(
    handler: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
) -> impl FnMut(&mut raw::Transaction<'_>) -> Result<A, BoxError> {
    let mut handler = Some(handler);
    move |tx| handler.take().ok_or("a handler runs once")?(&mut Transaction(tx.reborrow()))
}

/// As [`once`], for a handler that decides an operation. See [`Transaction::encode`] for `first`.
pub(super) fn deciding<T: Serialize + DeserializeOwned>(
    handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    first: &mut Option<T>,
) -> impl FnMut(&mut raw::Transaction<'_>) -> Decision<Encoded> {
    once(move |tx| handler(tx).and_then(|outcome| Ok(tx.encode(outcome, first)?)))
}

/// As [`deciding`], for a handler that may leave the decision to a claim.
pub(super) fn reserving<T: Serialize + DeserializeOwned>(
    handler: impl FnOnce(&mut Transaction<'_>) -> Result<Option<Outcome<T>>, BoxError>,
    first: &mut Option<T>,
) -> impl FnMut(&mut raw::Transaction<'_>) -> Result<Option<Outcome<Encoded>>, BoxError> {
    once(move |tx| Ok(handler(tx)?.map(|outcome| tx.encode(outcome, first)).transpose()?))
}

/// As [`once`], for a write without an id. What it returns is left in `value`.
pub(super) fn writing<A>(
    write: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
    value: &mut Option<A>,
) -> impl FnMut(&mut raw::Transaction<'_>) -> Result<(), BoxError> {
    once(move |tx| write(tx).map(|returned| *value = Some(returned)))
}

/// What a write has returned, once it has committed.
pub(super) fn returned<A>(value: Option<A>) -> A {
    value.unwrap_or_else(|| unreachable!("a write that has committed has run"))
}

//! Typed reads of current state, and reads of history.

use std::fmt;
use std::ops::{RangeBounds, RangeInclusive};

use serde::de::DeserializeOwned;

use super::keys::Keys;
use super::tables::{Row, Rows, Table};
use crate::clock::Timestamp;
use crate::codec::{AsKey, TableKey};
use crate::error::Result;
use crate::model::{Epoch, Revision};
use crate::raw;
use crate::records::receipts::history::{Cursor, HistoryPage, HistoryQuery, ScopeInfo};
use crate::records::rows::table::UntypedRow;
use crate::records::rows::untyped::TableInfo;

/// The store as one durable commit left it. It never changes and never holds up a commit.
///
/// It does keep the pages that it can see from being reused, so drop it when you are done. Once the
/// store is closed or has recovered from a failure, its reads may fail with
/// [`Error::Closed`](crate::Error::Closed).
///
/// ```
/// use counterfoil::{Operation, OperationId, Outcome, Store, Table};
///
/// const STOCK: Table<String, u32> = Table::new("stock");
///
/// let store = Store::open_in_memory()?;
/// let before = store.snapshot()?;
/// let operation = Operation::new(OperationId::new("shop", "a")?, "count", 7);
/// store.execute(operation, |tx| Ok(Outcome::Accepted(tx.put(STOCK, "lamp", &7)?)))?;
/// assert_eq!(before.get(STOCK, "lamp")?, None);
/// assert_eq!(store.snapshot()?.get(STOCK, "lamp")?, Some(7));
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone)]
pub struct Snapshot(pub(super) raw::Snapshot);

impl Snapshot {
    /// The value under `key`.
    ///
    /// # Errors
    ///
    /// [`Unreadable`](crate::Error::Unreadable) if the stored value is not a `V`;
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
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

    /// The revision of the last accepted operation or other write that the snapshot shows.
    #[must_use]
    pub fn revision(&self) -> Revision {
        self.0.revision()
    }

    /// The epoch within which that revision counts.
    #[must_use]
    pub fn epoch(&self) -> Epoch {
        self.0.epoch()
    }

    /// The issue times at which a dated key with no record is expired.
    #[must_use]
    pub fn horizon(&self) -> Vec<RangeInclusive<Timestamp>> {
        self.0.horizon()
    }

    /// The tables that have rows, by name. It reads every row.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn tables(&self) -> Result<Vec<TableInfo>> {
        self.0.tables()
    }

    /// The rows of any table, in the order of their keys, for a tool that does not know its types.
    /// It ends after an error.
    ///
    /// `prefix` has the first parts of their keys as text: numbers in decimal, bytes in hex, and
    /// times in milliseconds since 1970. Its last part may be only the start of a string or of
    /// bytes.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) if the table's keys cannot start so;
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), as an item.
    pub fn untyped_rows(
        &self,
        table: &str,
        prefix: &[&str],
    ) -> Result<impl Iterator<Item = Result<UntypedRow>> + Send + use<'_>> {
        self.0.untyped_rows(table, prefix)
    }

    /// The version of the last [`Migration`](crate::Migration) that is done, or 0.
    #[must_use]
    pub fn schema_version(&self) -> u32 {
        self.0.schema_version()
    }

    /// Up to `limit` (at least one) of a scope's receipts, in the order recorded.
    ///
    /// A page does bounded work, so among many other scopes it may be empty. Go on from its
    /// cursor until it is the last.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) for a blank or overlong scope;
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn history(&self, scope: &str, from: Cursor, limit: usize) -> Result<HistoryPage> {
        self.0.history(scope, from, limit)
    }

    /// As [`history`](Self::history), for the receipts that `query` asks for. The first page is
    /// `from` no cursor: the default one is the oldest end, before which a search from the newest
    /// finds nothing.
    ///
    /// It reads only the part of the log that lies between the query's times, wherever the
    /// clock has been.
    ///
    /// ```
    /// use counterfoil::{HistoryQuery, Store, Verdict};
    ///
    /// let store = Store::open_in_memory()?;
    /// let snapshot = store.snapshot()?;
    /// let query = HistoryQuery::new().verdict(Verdict::Rejected).newest_first();
    /// let mut page = snapshot.search(&query, None, 100)?;
    /// while page.receipts.is_empty() && !page.is_last {
    ///     page = snapshot.search(&query, Some(page.next), 100)?;
    /// }
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`history`](Self::history).
    pub fn search(
        &self,
        query: &HistoryQuery,
        from: Option<Cursor>,
        limit: usize,
    ) -> Result<HistoryPage> {
        self.0.search(query, from, limit)
    }

    /// The scopes that have receipts, by name. It reads every receipt.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn scopes(&self) -> Result<Vec<ScopeInfo>> {
        self.0.scopes()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

//! What a handler sees.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::group::{Group, Written};
use crate::outbox::effect::{Effect, EffectId, check_lane};
use crate::rows::layers::{Layers, Rows};
use crate::rows::table::{AsKey, Row, Table, TableKey};
use crate::state::durable::State;
use crate::storage::key::StoredKey;
use crate::time::now::Now;
use crate::time::timestamp::Timestamp;
use crate::types::encoded::Encoded;
use crate::types::error::{BoxError, Error, Result};
use crate::types::id::OperationId;
use crate::types::limits::{self, Limits};
use crate::types::outcome::Outcome;
use crate::types::receipt::Revision;

/// The keys and frames of an effect and of its pin.
const EFFECT_OVERHEAD_BYTES: usize = 64;

/// What a handler returns. An error stores nothing, so the retry runs afresh; a refusal that a
/// retry should get too is an [`Outcome::Rejected`].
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
pub struct Transaction<'a> {
    state: &'a State,
    group: &'a Group,
    limits: &'a Limits,
    operation: &'a OperationId,
    revision: Revision,
    now: Now,
    written: Written,
    fault: OnceLock<Error>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        state: &'a State,
        group: &'a Group,
        limits: &'a Limits,
        operation: &'a OperationId,
        now: Now,
    ) -> Self {
        let (written, fault) = Default::default();
        let revision = group.head.revision.next();
        Self { state, group, limits, operation, revision, now, written, fault }
    }

    /// For writes that no receipt goes with.
    #[cfg(feature = "ledger")]
    pub(super) fn taking_no_revision(self) -> Self {
        Self { revision: self.group.head.revision, ..self }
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
        let stored = encoded.map(|(value, _)| {
            Some(crate::rows::record::encode(&key, self.revision, value.as_bytes()))
        });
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

    /// Adds an effect to the outbox, to commit with the receipt if the operation is accepted.
    /// A [`Relay`](crate::Relay) then delivers it at least once, after the earlier effects of its
    /// `lane` and without waiting for any other lane.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a blank lane; [`Error::TooLarge`] for one of more than 1,024 bytes,
    /// or past the limit on one operation's writes.
    pub fn emit(&mut self, lane: &str, body: impl Into<Vec<u8>>) -> Result<EffectId> {
        let (body, operation) = (body.into(), self.operation.clone());
        let names = 2 * lane.len() + operation.scope().len() + operation.key().len();
        self.charge(check_lane(lane).map(|()| body.len() + names + EFFECT_OVERHEAD_BYTES))?;
        let position = self.written.effects.len() as u32;
        let id = EffectId::derive(&self.state.header.store_id, &operation, position);
        self.written.effects.push(Effect {
            id,
            lane: lane.to_owned(),
            order: (self.group.head.next, position),
            operation,
            recorded_at: self.now.wall,
            body,
            parked: None,
            is_lost: false,
        });
        Ok(id)
    }

    /// The revision that the operation takes if it is accepted.
    #[must_use]
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The time that its receipt will record: the wall clock, however wrong.
    #[must_use]
    pub fn now(&self) -> Timestamp {
        self.now.wall
    }

    /// The store's [best date](crate::ClockReport::date). After a boot in 1970 it goes on from the last good one.
    #[must_use]
    pub fn date(&self) -> Timestamp {
        self.now.date
    }

    /// What was written, unless a read or a write has failed.
    pub(super) fn finish(self) -> Result<Written> {
        self.fault.into_inner().map_or(Ok(self.written), Err)
    }

    fn write(&mut self, key: StoredKey, stored: Result<Option<Vec<u8>>>) -> Result<()> {
        let bytes = |stored: &Option<Vec<u8>>| key.len() + stored.as_ref().map_or(0, Vec::len);
        self.charge(stored.as_ref().map(bytes).map_err(Clone::clone))?;
        self.written.rows.insert(key, stored?);
        Ok(())
    }

    /// Counts a write against the limit. One that fails, there or before, fails the operation.
    fn charge(&mut self, bytes: Result<usize>) -> Result<()> {
        let charged = bytes.and_then(|bytes| {
            self.written.bytes = self.written.bytes.saturating_add(bytes);
            let limit = self.limits.write_bytes;
            limits::check("what one operation writes", self.written.bytes, limit, "bytes")
        });
        charged.inspect_err(|error| drop(self.fault.set(error.clone())))
    }

    fn layers(&self) -> Layers<'_> {
        Layers::pending(self.state, &self.written.rows, &self.group.rows, &self.fault)
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("revision", &self.revision).finish_non_exhaustive()
    }
}

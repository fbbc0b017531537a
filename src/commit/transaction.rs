//! What a handler sees.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::group::{Group, Written};
use crate::outbox::effect::{Effect, EffectId, check_lane};
use crate::rows::key::{AsKey, TableKey};
use crate::rows::keys::Keys;
use crate::rows::layers::{Layers, Notes};
use crate::rows::scan::Rows;
use crate::rows::table::{Row, Table};
use crate::state::durable::State;
use crate::state::schema::Schema;
use crate::sync::lock;
use crate::time::now::Now;
use crate::time::timestamp::Timestamp;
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
    pub(super) limits: &'a Limits,
    /// There is none for a write without an id.
    operation: Option<&'a OperationId>,
    revision: Revision,
    now: Now,
    pub(crate) written: Written,
    pub(super) notes: Notes,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        state: &'a State,
        group: &'a Group,
        limits: &'a Limits,
        (operation, revision): (Option<&'a OperationId>, Revision),
        now: Now,
    ) -> Self {
        let (written, notes) = Default::default();
        Self { state, group, limits, operation, revision, now, written, notes }
    }

    /// The value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if the stored value is not a `V`, or the table has another form of key; [`Error::Newer`]; [`Error::Damaged`] or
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
        self.scan(table, Keys::within(keys))
    }

    /// As [`range`](Self::range), by a prefix or with borrowed bounds.
    pub fn scan<K: TableKey, V>(&self, table: Table<K, V>, keys: Keys<K>) -> Rows<'_, K, V> {
        Rows::new(self.layers(), table, keys.in_table(table.name))
    }

    /// Adds an effect to the outbox, to commit with the receipt if the operation is accepted.
    /// A [`Relay`](crate::Relay) then delivers it at least once, after the earlier effects of its
    /// `lane` and without waiting for any other lane.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a blank lane, or where no receipt will be written; [`Error::TooLarge`] for one of more than 1,024 bytes,
    /// or past the limit on one operation's writes.
    pub fn emit(&mut self, lane: &str, body: impl Into<Vec<u8>>) -> Result<EffectId> {
        let operation = self.layers().noted(self.operation.cloned().ok_or_else(no_effects))?;
        let body = body.into();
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
            failures: None,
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
        let Self { mut written, notes, group, .. } = self;
        if !written.rows.is_empty() {
            written.rows.clear_passed(&lock(&notes.empty), &group.rows);
        }
        notes.fault.into_inner().map_or(Ok(written), Err)
    }

    /// Counts a write against the limit. One that fails, there or before, fails the operation.
    pub(super) fn charge(&mut self, bytes: Result<usize>) -> Result<()> {
        let charged = bytes.and_then(|bytes| {
            self.written.bytes = self.written.bytes.saturating_add(bytes);
            let limit = self.limits.write_bytes;
            limits::check("what one operation writes", self.written.bytes, limit, "bytes")
        });
        charged.inspect_err(|error| drop(self.notes.fault.set(error.clone())))
    }

    pub(super) fn schema(&self) -> &Arc<Schema> {
        self.written.schema.as_ref().unwrap_or(self.group.schema(self.state))
    }

    pub(super) fn layers(&self) -> Layers<'_> {
        Layers::pending(
            self.state,
            self.schema(),
            [&self.written.rows, &self.group.rows],
            &self.notes,
        )
    }
}

pub(crate) fn no_effects() -> Error {
    Error::invalid("effect", "only an accepted operation can emit one")
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("revision", &self.revision).finish_non_exhaustive()
    }
}

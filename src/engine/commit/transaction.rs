//! What a handler sees. It reads a snapshot through the group's buffers, and writes into a buffer
//! of its own.

use std::fmt;
use std::sync::Arc;

use super::group::{Group, Written};
use crate::clock::{Now, Timestamp};
use crate::codec::{Encoded, KeyPart, StoredKey};
use crate::error::{BoxError, Error, Result};
use crate::limits;
use crate::limits::Limits;
use crate::model::{Intent, Outcome, Revision};
use crate::records::claims::claim::{Claim, Settlement};
use crate::records::outbox::effect::{Effect, EffectId, check_lane};
use crate::records::rows::layers::{Layers, ReadNotes};
use crate::records::rows::scan::Rows;
use crate::records::rows::span::Span;
use crate::records::rows::table::{Keys, Row, Table};
use crate::records::rows::{record, span};
use crate::state::{Place, Schema, Shape, State};
use crate::storage::End;
use crate::sync::lock;

/// About what an effect takes beyond its body and names: the keys and frames of its record and of
/// its pin.
const EFFECT_OVERHEAD_BYTES: usize = 64;

/// About the memory that a handler's write takes beyond its bytes: its place in a map, and its
/// allocations.
const WRITE_OVERHEAD_BYTES: usize = 128;

/// Tables whose names start with this are the library's own.
const RESERVED: &str = "counterfoil.";

/// Decides an operation. The store calls it once at most. An error stores nothing, so a retry runs
/// it afresh.
pub type Handler<'h> =
    &'h mut dyn FnMut(&mut Transaction<'_>) -> Result<Outcome<Encoded>, BoxError>;
/// Runs as a claim begins. It either decides the operation at once, or returns `None` to have its
/// writes commit with the claim.
pub type Reserve<'h> =
    &'h mut dyn FnMut(&mut Transaction<'_>) -> Result<Option<Outcome<Encoded>>, BoxError>;
/// Says what became of a claim whose outcome is unknown, or leaves it with `None`.
pub type Settle<'h> = &'h mut dyn FnMut(
    &Claim,
    &mut Transaction<'_>,
) -> Result<Option<Settlement<Encoded>>, BoxError>;
/// Changes rows without deciding anything.
pub type Write<'h> = &'h mut dyn FnMut(&mut Transaction<'_>) -> Result<(), BoxError>;

/// A handler's access to the application's tables and to the outbox, on bytes. The rules of the typed
/// [`Transaction`](crate::Transaction) hold here too, and so do its errors.
pub struct Transaction<'a> {
    state: &'a State,
    group: &'a Group,
    pub(crate) limits: &'a Limits,
    /// There is none for a write without an id.
    operation: Option<&'a Intent>,
    revision: Revision,
    now: Now,
    pub(crate) written: &'a mut Written,
    /// What reads, which take `&self`, have to record: the first failure, and the ranges that scans
    /// found empty.
    notes: &'a ReadNotes,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        state: &'a State,
        group: &'a Group,
        limits: &'a Limits,
        (operation, revision): (Option<&'a Intent>, Revision),
        now: Now,
        written: &'a mut Written,
        notes: &'a ReadNotes,
    ) -> Self {
        Self { state, group, limits, operation, revision, now, written, notes }
    }

    /// The same transaction for a shorter time, which is what the typed one wraps.
    pub(crate) fn reborrow(&mut self) -> Transaction<'_> {
        Transaction { written: &mut *self.written, ..*self }
    }

    /// The row under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the key does not have the table's form; and as
    /// [`get`](crate::Transaction::get).
    pub fn get(&self, table: &Table<'_>, key: &[KeyPart]) -> Result<Option<Row>> {
        self.layers().untyped_row(table, key)
    }

    /// The rows under `keys`, in order, from either end.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the keys do not have the table's form.
    pub fn scan<'s>(&'s self, table: &Table<'s>, keys: Keys<'_>) -> Result<Rows<'s>> {
        Rows::untyped(self.layers(), table, keys)
    }

    /// Sets the value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the key does not have the table's form; and as
    /// [`put`](crate::Transaction::put).
    pub fn put(&mut self, table: &Table<'_>, key: &[KeyPart], value: &Encoded) -> Result<()> {
        let table = &self.must(self.layers().resolve(table, key))?;
        self.set(table, self.must(table.stored_key(key))?, Some(value))
    }

    /// Removes the row under `key`, if there is one.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    pub fn remove(&mut self, table: &Table<'_>, key: &[KeyPart]) -> Result<()> {
        let table = &self.must(self.layers().resolve(table, key))?;
        self.set(table, self.must(table.stored_key(key))?, None)
    }

    /// Removes all rows under `keys`. However many they are, it counts as one small write.
    ///
    /// # Errors
    ///
    /// As [`put`](Self::put).
    pub fn remove_range(&mut self, table: &Table<'_>, keys: Keys<'_>) -> Result<()> {
        let table = &self.must(self.layers().resolve(table, keys.longest()))?;
        self.clear(table, self.must(table.span(keys))?)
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
    pub fn emit(&mut self, lane: &str, body: Vec<u8>) -> Result<EffectId> {
        let intent = self.must(self.operation.ok_or_else(no_effects))?;
        let operation = intent.id.clone();

        let names = 2 * lane.len() + operation.scope().len() + operation.key().len();
        self.must(check_lane(lane))?;
        self.charge(body.len() + names + EFFECT_OVERHEAD_BYTES)?;
        let position = self.written.effects.len() as u32;
        let in_lane = self.written.lane_counts.entry(lane.to_owned()).or_default();
        let id = EffectId::derive(&self.state.header.store_id, intent, lane, *in_lane);
        *in_lane += 1;
        self.written.effects.push(Effect {
            id,
            lane: lane.to_owned(),
            // `head.next` is the position in the log that this operation's receipt will take.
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

    /// The store's [best date](crate::ClockReport::date). After a boot in 1970 it goes on from the
    /// last good one.
    #[must_use]
    pub fn date(&self) -> Timestamp {
        self.now.date
    }

    /// Passes `step` on, and records its error as the transaction's. The operation then fails even
    /// if the handler ignores the error.
    pub(crate) fn must<T>(&self, step: Result<T>) -> Result<T> {
        step.inspect_err(|error| drop(self.notes.fault.set(error.clone())))
    }

    /// Writes the row under a stored key, or removes it.
    pub(crate) fn set(
        &mut self,
        table: &Table<'_>,
        key: StoredKey,
        value: Option<&Encoded>,
    ) -> Result<()> {
        // Nearly every write is to a table whose shape is noted just as the writer has it.
        let is_as_noted = self.schema().tables.get(table.name).is_some_and(|shape| {
            shape.key_form.as_bytes() == &table.key_form[..] && shape.row_version == table.version
        });
        if !is_as_noted || table.name.starts_with(RESERVED) {
            self.must(self.check_change(table, || key.clone()..span::after(&key)))?;
        }
        let stored = value.map(|value| {
            if !is_as_noted {
                self.note_shape(table);
            }
            let row = record::Stored {
                revision: self.revision,
                version: table.version,
                value: value.as_bytes(),
            };
            record::encode(&key, row)
        });
        self.write(key, stored)
    }

    /// Removes a range of stored keys. Only its bounds count against the limit on writes.
    pub(crate) fn clear(&mut self, table: &Table<'_>, keys: Span) -> Result<()> {
        self.must(self.check_change(table, || keys.clone()))?;
        self.charge(keys.start.len() + keys.end.len())?;
        self.written.rows.clear(keys);
        Ok(())
    }

    /// Checks that all of a table's rows may be replaced by this release's, and returns its place.
    pub(crate) fn prepare_to_replace(&mut self, table: &Table<'_>) -> Result<Place> {
        let table = &self.layers().locate(table.clone());
        self.must(self.check_change(table, || table.all_keys()))?;
        self.note_shape(table);
        Ok(table.place)
    }

    /// All stored keys of the table with this name.
    pub(crate) fn keys_of(&self, table: &str) -> Span {
        span::of_table(table, self.schema().tables.place(table).side)
    }

    /// Writes a record as it is, with no check of its table.
    pub(crate) fn write(&mut self, key: StoredKey, stored: Option<Vec<u8>>) -> Result<()> {
        self.charge(key.len() + stored.as_ref().map_or(0, Vec::len))?;
        // A scan may have found this place empty, and would otherwise pass over the new row.
        if stored.is_some() {
            lock(&self.notes.empty).remove(&key);
        }
        self.written.rows.rows.insert(key, stored);
        Ok(())
    }

    /// Counts a write against the limit.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        let Written { bytes: all_bytes, count, .. } = &mut *self.written;
        (*all_bytes, *count) = (all_bytes.saturating_add(bytes), count.saturating_add(1));
        let memory = all_bytes.saturating_add(count.saturating_mul(WRITE_OVERHEAD_BYTES));
        let limit = self.limits.write_bytes;
        self.must(limits::check("what one operation writes", memory, limit, "bytes"))
    }

    /// Checks that this release of the application may change the rows under `keys`.
    fn check_change(&self, table: &Table<'_>, keys: impl FnOnce() -> Span) -> Result<()> {
        if !table.is_reserved {
            check_table_name(table.name)?;
        }
        self.layers().check_key_form(table)?;
        // The old rows have to be read only if the table has ever had one of a newer version.
        if self
            .schema()
            .tables
            .get(table.name)
            .is_some_and(|shape| shape.row_version > table.version)
        {
            let mut keys = keys();
            while let Some((key, stored)) = self.layers().find(&mut keys, End::First)? {
                // This fails with `Newer` for a row that this release must not overwrite.
                table.open_row(&key, &stored)?;
            }
        }
        Ok(())
    }

    /// Records the form of the table's keys and the highest version of its rows, unless the schema
    /// has them already.
    fn note_shape(&mut self, table: &Table<'_>) {
        let is_noted = |shape: &Shape| {
            shape.key_form.as_bytes() == &table.key_form[..] && shape.row_version >= table.version
        };
        if !table.is_reserved && !self.schema().tables.get(table.name).is_some_and(is_noted) {
            let shape =
                Shape { key_form: table.key_form().to_owned(), row_version: table.version.max(1) };
            self.schema_mut().tables.set(table.name, Some(shape));
        }
    }

    /// The transaction's own copy of the schema, which reaches the group only with its writes.
    pub(crate) fn schema_mut(&mut self) -> &mut Schema {
        let schema = self.schema().clone();
        Arc::make_mut(self.written.schema.insert(schema))
    }

    pub(crate) fn schema(&self) -> &Arc<Schema> {
        self.written.schema.as_ref().unwrap_or(self.group.schema(self.state))
    }

    /// Reads go through this transaction's writes, then the group's, and then the staged state.
    pub(crate) fn layers(&self) -> Layers<'_> {
        Layers::pending(
            self.state,
            self.schema(),
            [&self.written.rows, &self.group.rows],
            self.notes,
        )
    }
}

/// Refuses a name that is reserved for the library.
pub(crate) fn check_table_name(table: &str) -> Result<()> {
    if table.starts_with(RESERVED) {
        return Err(Error::invalid(
            "table",
            format_args!("{table:?} starts with {RESERVED:?}, which is the library's own"),
        ));
    }
    Ok(())
}

pub(crate) fn no_effects() -> Error {
    Error::invalid("effect", "only a handler that decides an operation can emit one")
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("revision", &self.revision).finish_non_exhaustive()
    }
}

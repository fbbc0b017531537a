//! Reading and writing rows, in a transaction or a snapshot.

use std::ops::Bound;
use std::sync::Arc;

use counterfoil::KeyPart;
use counterfoil::raw::{self, Keys, Row, Rows};

use crate::error::{Failure, Result, call, cf_code, goes_on};
use crate::key::cf_key;
use crate::memory::{Backing, Out, Place, assert_shareable};
use crate::pointers::{Context, Lent, Text, required};
use crate::store::StoreHandle;
use crate::transaction::{Running, Settings, Tx};
use crate::value::cf_value;

/// A row of a table.
#[repr(C)]
pub struct cf_row {
    /// Its value.
    value: cf_value,
    /// The revision that last wrote it.
    revision: u64,
    /// The version that it was written with. See cf_table.
    version: u32,
}

/// Some of a table's rows. Where NULL is passed for a range, it means all of them.
#[repr(C)]
pub struct cf_range {
    /// Only keys that start with these parts. Each must match whole, except that a string or bytes as the
    /// key's last part need only start so.
    prefix: cf_key,
    /// Only keys from this one on. It may have just the first parts of a key.
    start: cf_key,
    /// Only keys before this one, likewise.
    stop: cf_key,
    /// Scans from the last row to the first.
    reverse: bool,
}

/// Is given each row of a scan in turn, with its key. It returns CF_OK to go on, or CF_STOP.
pub type cf_row_visitor =
    Option<extern "C-unwind" fn(key: cf_key, row: &cf_row, context: Context) -> cf_code>;

/// Gives a table's next new row and returns CF_OK, or returns CF_STOP when there is none. The key and the
/// value must last until it is called again.
pub type cf_row_source = Option<
    extern "C-unwind" fn(key: &mut cf_key, value: &mut cf_value, context: Context) -> cf_code,
>;

impl cf_row {
    fn new(row: &Row, backing: &mut Backing) -> Self {
        let value = cf_value::new(&row.value, backing);
        Self { value, revision: row.revision.get(), version: row.version }
    }

    fn give(row: Option<Row>, out: Out<Self>) -> Result {
        row.map_or(Ok(()), |row| out.build(|backing| Ok(Self::new(&row, backing))))
    }
}

/// A row after the parts of its key.
type Entry = (Vec<KeyPart>, Row);

/// What is left of a scan. It borrows nothing, so a visitor may write, and may change its own arguments.
struct Cursor {
    table: String,
    prefix: Vec<KeyPart>,
    start: Bound<Vec<KeyPart>>,
    end: Bound<Vec<KeyPart>>,
    is_reverse: bool,
}

impl Cursor {
    fn new(table: &Text, range: Option<&cf_range>) -> Result<Self> {
        let parts = |key: fn(&cf_range) -> &cf_key| {
            Ok::<_, Failure>(
                range.map(|range| key(range).parts()).transpose()?.unwrap_or_default().into_vec(),
            )
        };
        let bound = |parts: Vec<_>, bound: fn(_) -> _| match parts.is_empty() {
            true => Bound::Unbounded,
            false => bound(parts),
        };
        Ok(Self {
            table: table.get("table")?.to_owned(),
            prefix: parts(|range| &range.prefix)?,
            start: bound(parts(|range| &range.start)?, Bound::Included),
            end: bound(parts(|range| &range.stop)?, Bound::Excluded),
            is_reverse: range.is_some_and(|range| range.reverse),
        })
    }

    fn keys(&self) -> Keys<'_> {
        let (start, end) = (self.start.as_ref().map(Vec::as_slice), self.end.as_ref());
        Keys { prefix: &self.prefix, start, end: end.map(Vec::as_slice) }
    }

    fn first(&self, mut rows: Rows<'_>) -> Result<Option<Entry>> {
        Ok(if self.is_reverse { rows.next_back() } else { rows.next() }.transpose()?)
    }

    /// Shows `visit` each row that `first` finds.
    fn scan(
        mut self,
        first: impl Fn(&Self) -> Result<Option<Entry>>,
        visit: cf_row_visitor,
        context: Context,
    ) -> Result {
        let visit = required("visitor", visit)?;
        while let Some((key, row)) = first(&self)? {
            let backing = &mut Backing::default();
            if !goes_on(visit(cf_key::new(&key, backing)?, &cf_row::new(&row, backing), context))? {
                break;
            }
            let passed = if self.is_reverse { &mut self.end } else { &mut self.start };
            *passed = Bound::Excluded(key);
        }
        Ok(())
    }
}

/// Gives the row under `key`, or NULL if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn cf_get(tx: Tx, table: Text, key: cf_key, row: Place<cf_row>) -> cf_code {
    let out = Out::new("row", row);
    call(|| {
        tx.with(|Running { tx, settings, .. }| {
            cf_row::give(tx.get(&settings.tables.find(table.get("table")?)?, &key.parts()?)?, out?)
        })
    })
}

/// Sets the value under `key`. A table exists while it has a row.
#[unsafe(no_mangle)]
pub extern "C" fn cf_put(tx: Tx, table: Text, key: cf_key, value: cf_value) -> cf_code {
    call(|| {
        tx.with(|Running { tx, settings, .. }| {
            let value = value.encode("value", settings.limits.write_bytes)?;
            Ok(tx.put(&settings.tables.find(table.get("table")?)?, &key.parts()?, &value)?)
        })
    })
}

/// Removes the row under `key`, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn cf_remove(tx: Tx, table: Text, key: cf_key) -> cf_code {
    call(|| {
        tx.with(|Running { tx, settings, .. }| {
            Ok(tx.remove(&settings.tables.find(table.get("table")?)?, &key.parts()?)?)
        })
    })
}

/// Removes all rows in `range`, which here may not be NULL. However many they are, it is one small write.
#[unsafe(no_mangle)]
pub extern "C" fn cf_remove_range(tx: Tx, table: Text, range: Option<&cf_range>) -> cf_code {
    call(|| {
        tx.with(|Running { tx, settings, .. }| {
            let cursor = Cursor::new(&table, Some(required("range", range)?))?;
            Ok(tx.remove_range(&settings.tables.find(&cursor.table)?, cursor.keys())?)
        })
    })
}

/// Shows `visit` the rows in `range`, in the order of their keys. It may use the transaction, and a row that
/// it adds further on is visited too.
#[unsafe(no_mangle)]
pub extern "C" fn cf_scan(
    tx: Tx,
    table: Text,
    range: Lent<cf_range>,
    visit: cf_row_visitor,
    context: Context,
) -> cf_code {
    let first = |cursor: &Cursor| {
        tx.with(|Running { tx, settings, .. }| {
            cursor.first(tx.scan(&settings.tables.find(&cursor.table)?, cursor.keys())?)
        })
    };
    call(|| {
        let cursor = Cursor::new(&table, range.copy().as_ref());
        let scanned = cursor.and_then(|cursor| cursor.scan(first, visit, context));
        tx.with(|_| scanned)
    })
}

/// The tables as one commit left them. It never waits for a writer. Free it soon, since the space that it
/// sees cannot be reused.
#[derive(Clone)]
pub struct cf_snapshot(raw::Snapshot, Arc<Settings>);

const _: () = assert_shareable::<cf_snapshot>();

/// What C has as a `cf_snapshot *`.
#[repr(transparent)]
pub struct SnapshotHandle(*const cf_snapshot);

impl SnapshotHandle {
    /// The call gets a clone, so that the snapshot outlives a visitor that frees it.
    fn get(self) -> Result<cf_snapshot> {
        // SAFETY: By the header's rules it is NULL, or a snapshot from `cf_take_snapshot` that has not been
        // freed. The reference is gone before any callback runs.
        required("snapshot", unsafe { self.0.as_ref() }).cloned()
    }
}

/// Takes a snapshot of all that has been committed.
#[unsafe(no_mangle)]
pub extern "C" fn cf_take_snapshot(store: StoreHandle, snapshot: Place<cf_snapshot>) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("snapshot", snapshot)?, store.get()?);
        out.give(cf_snapshot(open.raw().snapshot()?, open.settings.clone()), ());
        Ok(())
    })
}

/// As cf_get(), in a snapshot.
#[unsafe(no_mangle)]
pub extern "C" fn cf_snapshot_get(
    snapshot: SnapshotHandle,
    table: Text,
    key: cf_key,
    row: Place<cf_row>,
) -> cf_code {
    call(|| {
        let (out, cf_snapshot(snapshot, settings)) = (Out::new("row", row)?, snapshot.get()?);
        cf_row::give(snapshot.get(&settings.tables.find(table.get("table")?)?, &key.parts()?)?, out)
    })
}

/// As cf_scan(), in a snapshot. The visitor may call the store.
#[unsafe(no_mangle)]
pub extern "C" fn cf_snapshot_scan(
    snapshot: SnapshotHandle,
    table: Text,
    range: Lent<cf_range>,
    visit: cf_row_visitor,
    context: Context,
) -> cf_code {
    call(|| {
        let cf_snapshot(snapshot, settings) = snapshot.get()?;
        let first = |cursor: &Cursor| {
            cursor.first(snapshot.scan(&settings.tables.find(&cursor.table)?, cursor.keys())?)
        };
        Cursor::new(&table, range.copy().as_ref())?.scan(first, visit, context)
    })
}

/// Replaces all rows of a table with those that `next` gives, in any order and any number. Other work goes
/// on meanwhile, and sees the old rows until one commit switches to the new ones.
#[unsafe(no_mangle)]
pub extern "C" fn cf_replace_table(
    store: StoreHandle,
    table: Text,
    next: cf_row_source,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, next) = (store.get()?, required("source", next)?);
        let name = table.get("table")?.to_owned();
        open.raw().replace_table(&open.settings.tables.find(&name)?, &mut |rows| {
            loop {
                let (mut key, mut value) = (cf_key::NONE, cf_value::NOTHING);
                if !goes_on(next(&mut key, &mut value, context))? {
                    return Ok(());
                }
                let value = value.encode("value", open.settings.limits.write_bytes)?;
                rows.put(&key.parts()?, &value)?;
            }
        })?;
        Ok(())
    })
}

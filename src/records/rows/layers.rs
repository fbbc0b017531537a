//! Reads the application's rows through the writes that are not committed yet.

use std::sync::{Mutex, OnceLock};

use super::span::{Span, Spans};
use super::table::{Row, Table};
use super::writes::Writes;
use super::{lost, span};
use crate::codec::{KeyPart, StoredKey, key_parts};
use crate::error::{Error, Result};
use crate::state::{Schema, State};
use crate::storage::{End, TableId};
use crate::sync::lock;

/// What a handler's reads and writes record for its transaction to act on when it ends.
#[derive(Default)]
pub(crate) struct ReadNotes {
    /// The first failure to read or write. It fails the operation even if the handler ignores it.
    pub fault: OnceLock<Error>,
    /// The first read of a row that a newer release has written. The handler may go on after it.
    pub newer: OnceLock<Error>,
    /// The spans in which scans have found only removed rows, so that later scans can skip them.
    pub empty: Mutex<Spans>,
}

/// A view of the rows: uncommitted writes, newest first, over one stored state.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    state: &'a State,
    schema: &'a Schema,
    /// The handler's own writes, then its group's.
    writes: [Option<&'a Writes>; 2],
    notes: Option<&'a ReadNotes>,
}

impl<'a> Layers<'a> {
    /// A view of the committed rows alone.
    pub fn durable(state: &'a State) -> Self {
        Self { state, schema: &state.manifest.schema, writes: [None, None], notes: None }
    }

    /// A handler's view, which includes its own writes and its group's.
    pub fn pending(
        state: &'a State,
        schema: &'a Schema,
        writes: [&'a Writes; 2],
        notes: &'a ReadNotes,
    ) -> Self {
        Self { state, schema, writes: writes.map(Some), notes: Some(notes) }
    }

    /// The table with its place, which all of its stored keys depend on.
    pub fn locate<'t>(self, table: Table<'t>) -> Table<'t> {
        Table { place: self.schema.tables.place(table.name), ..table }
    }

    /// As [`locate`](Self::locate), and gives a form to a table that was named without one: the noted form,
    /// or else that of `key`.
    #[inline]
    pub fn resolve<'t>(self, table: &Table<'t>, key: &[KeyPart]) -> Result<Table<'t>> {
        let mut table = self.locate(table.clone());
        if !table.key_form.is_empty() {
            return Ok(table);
        }
        table.key_form = match self.schema.tables.get(table.name) {
            Some(shape) => shape.key_form.as_bytes().into(),
            None if self.record_fault(self.find(&mut table.all_keys(), End::First))?.is_none() => {
                key_parts::form_of(key).as_bytes().into()
            }
            // Its stored keys may read equally well in several forms, so none is guessed.
            None => {
                let reason = format!("{:?} has no noted form of key, so give its form", table.name);
                return Err(Error::invalid("table", reason));
            }
        };
        Ok(table)
    }

    /// Gives what `read` makes of the stored row under `key`. It fails if damage may have taken that row.
    pub fn row<T>(
        self,
        table: &Table<'_>,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        self.record_fault(self.check_key_form(table).and_then(|()| {
            let row = self.get(key, read)?;
            // An absent row may be a lost one, unless a pending write has removed it anyway.
            if row.is_none() && !self.state.losses.rows.is_empty() {
                self.check_not_lost(key, &span::after(key))?;
            }
            Ok(row)
        }))
    }

    /// As [`row`](Self::row), by the parts of its key.
    pub fn untyped_row(self, table: &Table<'_>, key: &[KeyPart]) -> Result<Option<Row>> {
        let table = &self.resolve(table, key)?;
        let key = table.stored_key(key)?;
        self.row(table, &key, |stored| table.read_row(&key, stored))
    }

    /// Reads from the newest layer that has `key`. A row that damage may have taken counts as
    /// absent.
    pub fn get<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        match self.layers().find_map(|writes| writes.get(key)) {
            Some(written) => written.map(read).transpose(),
            None => self.state.read(TableId::Rows).get(key, read),
        }
    }

    /// Fails if the table has rows under keys of another form.
    pub fn check_key_form(self, table: &Table<'_>) -> Result<()> {
        let (noted, form) = (self.schema.tables.get(table.name), &table.key_form);
        if table.is_reserved || noted.is_some_and(|shape| shape.key_form.as_bytes() == &form[..]) {
            return Ok(());
        }
        // A table with no noted form, as in a converted store, is refused only if neither its first
        // nor its last key can be read in this form. One whose noted form differs is refused if it
        // has any row, so an empty table may change its form.
        for end in [End::First, End::Last] {
            match self.find(&mut table.all_keys(), end)? {
                Some((key, _)) if noted.is_some() || table.read_key(&key).is_none() => {}
                _ => return Ok(()),
            }
        }
        let noted = noted
            .map_or("another form".to_owned(), |shape| format!("the form {:?}", shape.key_form));
        Err(Error::Unreadable(format!(
            "table {:?} has keys of {noted}, not \"{}\"",
            table.name,
            form.escape_ascii()
        )))
    }

    /// Returns the row at one end of `keys`, and narrows `keys` past it. It fails if damage may
    /// have taken a row that would have come first.
    pub fn take(self, keys: &mut Span, end: End) -> Result<Option<(StoredKey, Vec<u8>)>> {
        if self.state.losses.rows.is_empty() {
            return self.record_fault(self.find(keys, end));
        }
        let before = keys.clone();
        self.record_fault(self.find(keys, end).and_then(|found| {
            // The keys that were passed over have no row. Check that this is not because of a loss.
            let Span { start, end } = passed(before, found.as_ref().map(|(key, _)| key), end);
            self.check_not_lost(&start, &end).map(|()| found)
        }))
    }

    /// As [`take`](Self::take), but a row that damage may have taken counts as absent.
    pub fn find(self, keys: &mut Span, end: End) -> Result<Option<(StoredKey, Vec<u8>)>> {
        let mut empty = self.notes.map(|notes| lock(&notes.empty));
        let (mut first_passed, mut found) = (None, None);
        while found.is_none() && !keys.is_empty() {
            // Each round finds a row, or skips either a span known to be empty or one removed row.
            let known = |empty: &Spans| {
                if end == End::First { empty.around(&keys.start) } else { empty.up_to(&keys.end) }
            };
            let passing = match empty.as_deref().and_then(known) {
                Some(known) => known,
                None => match self.nearest(keys, end)? {
                    None => break,
                    Some((key, Some(stored))) => {
                        narrow(keys, key.clone()..span::after(&key), end);
                        found = Some((key, stored));
                        break;
                    }
                    Some((key, None)) => {
                        // A pending write has removed this row. Skip the whole empty span, if it is
                        // in one.
                        let removed = || key.clone()..span::after(&key);
                        empty
                            .as_deref()
                            .and_then(|empty| empty.around(&key))
                            .unwrap_or_else(removed)
                    }
                },
            };
            first_passed.get_or_insert_with(|| keys.clone());
            narrow(keys, passing, end);
        }
        // Remember what was skipped. Otherwise a handler that takes and removes the first row again
        // and again would pass all earlier removals each time.
        if let Some((empty, before)) = empty.as_mut().zip(first_passed) {
            let span = passed(before, found.as_ref().map(|(key, _)| key), end);
            // Such a span may later be cleared as a whole, which would hide a loss within it.
            if self.check_not_lost(&span.start, &span.end).is_ok() {
                empty.add(span);
            }
        }
        Ok(found)
    }

    /// The first key from one end that any layer has, with the newest layer's row there, or `None`
    /// if that layer has removed it.
    fn nearest(self, keys: &Span, end: End) -> Result<Option<(StoredKey, Option<Vec<u8>>)>> {
        let (mut keys, mut nearest) = (keys.clone(), None);
        // Go from the newest layer to the oldest. The last depth is the stored state.
        for depth in 0..=self.layers().count() {
            let mut left = keys.clone();
            while !left.is_empty() {
                let found = match self.layers().nth(depth) {
                    Some(writes) => end
                        .take(&mut writes.rows.range(left.clone()))
                        .map(|(key, stored)| (key.clone(), stored.clone())),
                    None => self
                        .state
                        .read(TableId::Rows)
                        .end(&left.start[..]..&left.end[..], end)?
                        .map(|(key, stored)| (key.into(), Some(stored))),
                };
                let Some((key, stored)) = found else { break };
                // A span that a newer layer has cleared hides this key, so go on from past that
                // span.
                if let Some(cleared) =
                    self.layers().take(depth).find_map(|newer| newer.cleared.around(&key))
                {
                    narrow(&mut left, cleared, end);
                    continue;
                }
                // An older layer counts only if it has a nearer key.
                keys = passed(keys, Some(&key), end);
                nearest = Some((key, stored));
                break;
            }
        }
        Ok(nearest)
    }

    /// Passes on the result of a read, and records a failure as the handler's
    /// [fault](ReadNotes::fault).
    pub fn record_fault<T>(self, read: Result<T>) -> Result<T> {
        match (&read, self.notes) {
            // A wrong type or version is not a failure of the store, so the handler may go on.
            (Ok(_) | Err(Error::Unreadable(_)), _) | (_, None) => {}
            (Err(error @ Error::Newer(_)), Some(notes)) => drop(notes.newer.set(error.clone())),
            (Err(error), Some(notes)) => drop(notes.fault.set(error.clone())),
        }
        read
    }

    fn check_not_lost(self, start: &[u8], end: &[u8]) -> Result<()> {
        lost::check(&self.state.losses, self.layers(), start, end)
    }

    fn layers(self) -> impl Iterator<Item = &'a Writes> + Clone {
        self.writes.into_iter().flatten()
    }
}

/// Moves one end of `keys` past `span`.
fn narrow(keys: &mut Span, span: Span, end: End) {
    match end {
        End::First => keys.start = span.end,
        End::Last => keys.end = span.start,
    }
}

/// The keys that a scan from one end passes before it meets `found`.
fn passed(keys: Span, found: Option<&StoredKey>, end: End) -> Span {
    match (found, end) {
        (None, _) => keys,
        (Some(key), End::First) => keys.start..key.clone(),
        (Some(key), End::Last) => span::after(key)..keys.end,
    }
}

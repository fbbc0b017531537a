//! The rows of a scan.

use std::fmt;

use super::layers::Layers;
use super::span::Span;
use super::table::{Keys, Row, Table};
use crate::codec::KeyPart;
use crate::error::{Error, Result};
use crate::storage::End;

/// The rows in a range of one table, each after the parts of its key, in the order of their keys.
///
/// It goes on past a row of another form or a newer version, and ends after any other error.
#[must_use]
pub struct Rows<'a> {
    layers: Layers<'a>,
    table: Table<'a>,
    /// The keys that the scan has yet to pass.
    left: Span,
    /// Whether the table's form of key has been checked, which the first step does.
    is_checked: bool,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(layers: Layers<'a>, table: Table<'a>, keys: Span) -> Self {
        Self { layers, table, left: keys, is_checked: false }
    }

    pub(crate) fn untyped(layers: Layers<'a>, table: &Table<'a>, keys: Keys<'_>) -> Result<Self> {
        let table = layers.resolve(table, keys.longest())?;
        table.span(keys).map(|keys| Self::new(layers, table, keys))
    }

    /// Takes the row at one end, and gives what `read` makes of its stored key and value.
    pub(crate) fn take_from<T>(
        &mut self,
        end: End,
        read: impl FnOnce(&Table<'_>, &[u8], &[u8]) -> Result<T>,
    ) -> Option<Result<T>> {
        let is_checked = std::mem::replace(&mut self.is_checked, true);
        let checked = if is_checked { Ok(()) } else { self.layers.check_key_form(&self.table) };
        let record = checked.and_then(|()| self.layers.take(&mut self.left, end)).transpose()?;
        // After a failed read the same row would come again, so the scan could never end.
        let is_stuck = record.is_err();
        let row = record.and_then(|(key, stored)| read(&self.table, &key, &stored));
        if is_stuck || matches!(row, Err(Error::Damaged(_))) {
            self.left = Span::default();
        }
        Some(self.layers.record_fault(row))
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<(Vec<KeyPart>, Row)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take_from(End::First, |table, key, stored| table.read_entry(key, stored))
    }
}

impl DoubleEndedIterator for Rows<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.take_from(End::Last, |table, key, stored| table.read_entry(key, stored))
    }
}

impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("table", &self.table).finish_non_exhaustive()
    }
}

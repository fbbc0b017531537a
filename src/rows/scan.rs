//! The rows of a scan.

use std::fmt;

use serde::de::DeserializeOwned;

use super::key::TableKey;
use super::layers::Layers;
use super::span::Span;
use super::table::{Row, Table};
use crate::storage::scan::End;
use crate::types::error::{Error, Result};

/// The rows in a range of one table, in the order of their keys.
///
/// It goes on past a row of another type or a newer version, and ends after any other error.
#[must_use]
pub struct Rows<'a, K, V> {
    layers: Layers<'a>,
    table: Table<K, V>,
    left: Span,
    is_checked: bool,
}

impl<'a, K, V> Rows<'a, K, V> {
    pub(crate) fn new(layers: Layers<'a>, table: Table<K, V>, keys: Span) -> Self {
        Self { layers, table, left: keys, is_checked: false }
    }
}

impl<K: TableKey, V: DeserializeOwned> Rows<'_, K, V> {
    fn take_from(&mut self, end: End) -> Option<Result<(K, Row<V>)>> {
        let Self { layers, table, .. } = *self;
        let is_checked = std::mem::replace(&mut self.is_checked, true);
        let checked = if is_checked { Ok(()) } else { layers.check_key_form(table) };
        let record = checked.and_then(|()| layers.take(&mut self.left, end)).transpose()?;
        let is_stuck = record.is_err();
        let row = record
            .and_then(|(key, stored)| Ok((table.read_key(&key)?, table.read_row(&key, &stored)?)));
        if is_stuck || matches!(row, Err(Error::Damaged(_))) {
            self.left = Span::default();
        }
        Some(layers.noted(row))
    }
}

impl<K: TableKey, V: DeserializeOwned> Iterator for Rows<'_, K, V> {
    type Item = Result<(K, Row<V>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take_from(End::First)
    }
}

impl<K: TableKey, V: DeserializeOwned> DoubleEndedIterator for Rows<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.take_from(End::Last)
    }
}

impl<K, V> fmt::Debug for Rows<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("table", &self.table).finish_non_exhaustive()
    }
}

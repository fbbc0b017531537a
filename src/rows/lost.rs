//! The ranges of rows that damage has taken.

use std::fmt;
use std::ops::Bound;

use super::table::{AsKey, Table, TableKey};
use crate::kind::repairing::Repairing;
use crate::state::losses::Losses;
use crate::storage::gap::{KeySpan, key_after};
use crate::storage::key::{END, StoredKey};
use crate::types::error::{Error, Result};
use crate::types::repair::LostRows;

pub(crate) fn add(repair: &mut Repairing<'_>, spans: Vec<KeySpan>) {
    repair.report.lost_rows.extend(spans.iter().map(LostRows::from));
    repair.losses.add_rows(spans);
}

/// Fails if a row that is not there may have been lost from `start` on, and before `end`.
pub(super) fn check(losses: &Losses, start: &[u8], end: &[u8]) -> Result<()> {
    match losses.rows_from(start).filter(|span| start < end && &span.start[..] < end) {
        Some(span) => Err(Error::damaged(format_args!("{} are lost", LostRows::from(span)))),
        None => Ok(()),
    }
}

impl From<&KeySpan> for LostRows {
    fn from(span: &KeySpan) -> Self {
        Self { start: span.start.clone(), end: span.end.clone() }
    }
}

impl LostRows {
    /// Whether the row under `key` lies in the range.
    pub fn contains<K: TableKey, V>(&self, table: Table<K, V>, key: impl AsKey<K>) -> bool {
        self.to_span().contains(&table.stored_key(&key))
    }

    /// Whether any row of `table` may lie in the range.
    #[must_use]
    pub fn touches<K: TableKey, V>(&self, table: Table<K, V>) -> bool {
        let (start, end) = half_open(&table.stored_range(..));
        self.start < end && self.to_span().reaches_past(&start)
    }

    pub(crate) fn to_span(&self) -> KeySpan {
        KeySpan { start: self.start.clone(), end: self.end.clone() }
    }
}

/// The first key of a range within one table, and the first after it.
pub(super) fn half_open((start, end): &(Bound<StoredKey>, Bound<StoredKey>)) -> (Vec<u8>, Vec<u8>) {
    let key = |bound: &Bound<StoredKey>, is_after: bool| match bound {
        Bound::Included(key) | Bound::Excluded(key) if is_after => key_after(key),
        Bound::Included(key) | Bound::Excluded(key) => key.to_vec(),
        Bound::Unbounded => Vec::new(),
    };
    (key(start, matches!(start, Bound::Excluded(_))), key(end, matches!(end, Bound::Included(_))))
}

/// Names the table and the bytes of the key at each end, with all but printable ASCII escaped.
impl fmt::Display for LostRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |stored: &[u8]| {
            let (table, key) =
                stored.split_at(stored.iter().position(|&it| it == END).unwrap_or(stored.len()));
            let key = key.get(1..key.len().min(81)).unwrap_or_default();
            let key = &key[..key.iter().rposition(|&it| it != END).map_or(0, |last| last + 1)];
            format!("\"{}\" in \"{}\"", key.escape_ascii(), table.escape_ascii())
        };
        let start = if self.start.is_empty() { "the first".to_owned() } else { show(&self.start) };
        write!(
            f,
            "the rows from {start} to {}",
            self.end.as_deref().map_or("the last".to_owned(), show)
        )
    }
}

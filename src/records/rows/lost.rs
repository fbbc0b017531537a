//! The ranges of rows that damage has taken.

use std::fmt;

use crate::codec::key::END;
use crate::error::{Error, Result};
use crate::model::LostRows;
use crate::records::repair::RepairContext;
use crate::state::Losses;
use crate::storage::KeySpan;

/// Records ranges of rows as lost, in the report and in the store.
pub(crate) fn add(repair: &mut RepairContext<'_>, spans: Vec<KeySpan>) {
    repair.report.lost_rows.extend(spans.iter().map(LostRows::from));
    repair.losses.add_rows(spans);
}

/// Fails if any key from `start` up to, but not including, `end` is in a range of lost rows.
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
    pub(crate) fn to_span(&self) -> KeySpan {
        KeySpan { start: self.start.clone(), end: self.end.clone() }
    }
}

/// Names the table and the bytes of the key at each end, with all but printable ASCII escaped.
impl fmt::Display for LostRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |stored: &[u8]| {
            let (table, key) = stored
                .split_at(stored.iter().position(|&byte| byte == END).unwrap_or(stored.len()));
            // Skip the byte that ends the table's name, show 80 bytes at most, and trim
            // terminators.
            let key = key.get(1..key.len().min(81)).unwrap_or_default();
            let key = &key[..key.iter().rposition(|&byte| byte != END).map_or(0, |last| last + 1)];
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

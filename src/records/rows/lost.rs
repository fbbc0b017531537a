//! The ranges of rows that damage has taken.

use std::fmt;

use super::span;
use super::span::Span;
use super::writes::Writes;
use crate::codec::StoredKey;
use crate::codec::key::{END, ESCAPE};
use crate::error::{Error, Result};
use crate::model::LostRows;
use crate::records::repair::RepairContext;
use crate::state::{Losses, Schema, Side};
use crate::storage::{Edits, KeySpan};

/// Each change rewrites all ranges, so past this many a removal no longer splits one. Its keys then
/// go on reading as lost.
const MAX_SPLIT_RANGES: usize = 256;

/// Records ranges of rows as lost, in the report and in the store.
pub(crate) fn add(repair: &mut RepairContext<'_>, spans: Vec<KeySpan>) {
    repair
        .report
        .lost_rows
        .extend(spans.iter().map(|span| LostRows::new(span, &repair.manifest.schema)));
    repair.losses.add_rows(spans);
}

/// Fails if any key from `start` up to, but not including, `end` is in a range of lost rows, and
/// not among those that the `pending` writes remove anyway.
pub(super) fn check<'a>(
    losses: &Losses,
    pending: impl Iterator<Item = &'a Writes> + Clone,
    start: &[u8],
    end: &[u8],
) -> Result<()> {
    let mut start = StoredKey::from(start);
    while let Some(lost) =
        losses.rows_from(&start).filter(|it| &start[..] < end && &it.start[..] < end)
    {
        let first = Ord::max(&lost.start[..], &start[..]);
        let past_removal = |writes: &Writes| {
            let cleared = writes.cleared.around(first).map(|cleared| cleared.end);
            cleared.or_else(|| writes.get(first).map(|_| span::after(first)))
        };
        let damaged =
            || Error::damaged(format_args!("{} are lost", LostRows::new(lost, &Schema::default())));
        start = pending.clone().find_map(past_removal).ok_or_else(damaged)?;
    }
    Ok(())
}

/// Adds the edits that take removed rows out of the lost ones, since they are now known to be absent.
pub(crate) fn forget_removed(losses: &Losses, writes: &Writes, edits: &mut Edits) {
    if losses.rows.is_empty() {
        return;
    }
    let mut left = losses.clone();
    let singles = writes.rows.iter().filter(|(_, stored)| stored.is_none());
    let singles = singles.map(|(key, _)| key.clone()..span::after(key));
    for Span { start, end } in writes.cleared.iter().chain(singles) {
        let splits = |lost: &KeySpan| lost.start[..] < start[..] && lost.reaches_past(&end);
        if left.rows.len() < MAX_SPLIT_RANGES || !left.rows_from(&start).is_some_and(splits) {
            left.remove_rows(&start, &end);
        }
    }
    if left != *losses {
        left.add_edits(edits);
    }
}

impl LostRows {
    pub(crate) fn new(span: &KeySpan, schema: &Schema) -> Self {
        let moved = schema.tables.places().filter(|(_, place)| place.side == Side::Second);
        let on_second_side = moved.map(|(name, _)| name.to_owned()).collect();
        Self { start: span.start.clone(), end: span.end.clone(), on_second_side }
    }

    /// What the stored keys of a table's rows start with.
    pub(crate) fn prefix_of(&self, table: &str) -> StoredKey {
        let is_moved = self.on_second_side.iter().any(|name| name == table);
        span::prefix_of(table, if is_moved { Side::Second } else { Side::First })
    }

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
            let table = table.strip_suffix(&[ESCAPE]).unwrap_or(table);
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

//! What a handler or a group has done to the rows, before that is committed.

use std::collections::BTreeMap;

use super::span::{Span, Spans};
use crate::codec::StoredKey;
use crate::error::Result;
use crate::state::State;
use crate::storage::{Edits, Records, Scan, TableId};

/// Fewer removals than this cost a later scan less than a cleared span costs the journal.
const REMOVALS_WORTH_A_SPAN: usize = 8;
/// Counting the bytes of a cleared span stops here, which is enough to show that it frees space.
const MOST_COUNTED_BYTES: usize = 16 << 20;

/// One layer of uncommitted writes: single rows over cleared spans.
#[derive(Default)]
pub(crate) struct Writes {
    /// Stored bytes by key, where `None` removes the row. They are newer than any cleared span.
    pub rows: BTreeMap<StoredKey, Option<Vec<u8>>>,
    pub cleared: Spans,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.cleared.is_empty()
    }

    /// `None` if an older layer has the answer, and `Some(None)` if the row has been removed.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.rows.get(key).map(Option::as_deref).or_else(|| self.cleared.around(key).map(|_| None))
    }

    /// Removes every row in `span`.
    pub fn clear(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        // Entries in `rows` count as newer than any cleared span, so the earlier ones have to go.
        while let Some(key) = self.rows.range(span.clone()).next().map(|(key, _)| key.clone()) {
            self.rows.remove(&key);
        }
        self.cleared.add(span);
    }

    /// Turns the spans that scans have found `empty` into cleared spans, where they hold many
    /// removals or overlap a span that `earlier` has cleared. Later scans then skip each in one
    /// step.
    pub fn clear_passed(&mut self, empty: &Spans, earlier: &Self) {
        for span in empty.iter() {
            let removals = self.rows.range(span.clone()).chain(earlier.rows.range(span.clone()));
            if earlier.cleared.overlaps(&span)
                || removals.take(REMOVALS_WORTH_A_SPAN).count() == REMOVALS_WORTH_A_SPAN
            {
                self.clear(span);
            }
        }
    }

    /// Applies a newer layer on top of this one.
    pub fn extend(&mut self, later: Self) {
        // Its spans go first, since its rows are newer than they are.
        later.cleared.iter().for_each(|span| self.clear(span));
        self.rows.extend(later.rows);
    }

    /// The size of the rows that these replace or remove, as they stand after `earlier` writes.
    pub fn replaced_bytes(&self, state: &State, earlier: &Self) -> Result<usize> {
        let mut bytes = 0;
        // Keys within a cleared span are left to the second loop, so that none is counted twice.
        for key in self.rows.keys().filter(|key| self.cleared.around(key).is_none()) {
            let old = match earlier.get(key) {
                Some(stored) => stored.map(<[u8]>::len),
                None => state.read(TableId::Rows).get(key, |stored| Ok(stored.len()))?,
            };
            bytes += old.map_or(0, |bytes| key.len() + bytes);
        }
        for span in self.cleared.iter() {
            state.read(TableId::Rows).scan(span, |key, stored| {
                bytes += if earlier.get(key) == Some(None) { 0 } else { key.len() + stored.len() };
                Ok(if bytes < MOST_COUNTED_BYTES { Scan::Continue } else { Scan::Stop })
            })?;
        }
        Ok(bytes)
    }

    pub fn add_edits(self, edits: &mut Edits) {
        // Edits apply in order, so the spans are cleared before the newer rows are written.
        for Span { start, end } in self.cleared.iter() {
            // The size of the removed rows is not known here. Their keys stand in for it.
            edits.freed_bytes += start.len() as u64;
            edits.clear(TableId::Rows, start.into_vec()..end.into_vec());
        }
        let bytes =
            self.rows.iter().map(|(key, stored)| key.len() + stored.as_ref().map_or(0, Vec::len));
        let mut rows = Records::with_capacity(self.rows.len(), bytes.sum());
        for (key, stored) in self.rows {
            match stored {
                Some(stored) => rows.push(&key, &stored),
                None => {
                    edits.freed_bytes += key.len() as u64;
                    edits.remove(TableId::Rows, key.into_vec());
                }
            }
        }
        edits.put_all(TableId::Rows, rows);
    }
}

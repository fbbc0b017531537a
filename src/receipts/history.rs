//! Pages through one scope's receipts.

use std::fmt::Debug;
use std::hash::Hash;

use super::log::Log;
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::scan::Scan;
use crate::types::error::Result;
use crate::types::receipt::Receipt;

/// There is no index by scope, so these bound the work of one page.
const MAX_SCANNED_RECEIPTS: usize = 8192;
const MAX_SCANNED_BYTES: usize = 4 << 20;

/// A place in the history. It stays good across sweeps and restarts, and converts to and from a
/// number so that it can be stored or sent. The default is the start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor(u64);

impl From<u64> for Cursor {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Cursor> for u64 {
    fn from(cursor: Cursor) -> Self {
        cursor.0
    }
}

/// Some of a scope's receipts, oldest first.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryPage {
    /// The receipts. There may be none even though more follow.
    pub receipts: Vec<Receipt>,
    /// Where the next page starts. At the end, it is where new receipts will appear.
    pub next: Cursor,
    /// Whether the page reached the end of the snapshot.
    pub is_last: bool,
    /// How many receipts that damage has taken would have been among these, whatever their scope.
    pub lost: u64,
}

pub(crate) fn history(
    state: &State,
    scope: &str,
    from: Cursor,
    limit: usize,
) -> Result<HistoryPage> {
    let end = state.head.next;
    let mut page =
        HistoryPage { receipts: Vec::new(), next: Cursor(end.0), is_last: true, lost: 0 };
    let (mut scanned, mut bytes) = (0, 0);
    Log(state).scan(Seq(from.0).min(end)..end, |entry| {
        if page.receipts.len() >= limit.max(1)
            || scanned == MAX_SCANNED_RECEIPTS
            || bytes >= MAX_SCANNED_BYTES
        {
            (page.next, page.is_last) = (Cursor(entry.seq.0), false);
            return Ok(Scan::Stop);
        }
        (scanned, bytes) = (scanned + 1, bytes + entry.encoded_bytes());
        if entry.lost().is_some() {
            page.lost += 1;
            return Ok(Scan::Continue);
        }
        let receipt = entry.decode()?;
        if receipt.intent.scope == scope {
            page.receipts.push(receipt.to_receipt(entry.seq)?);
        }
        Ok(Scan::Continue)
    })?;
    Ok(page)
}

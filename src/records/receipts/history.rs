//! Reads of the history: paging through the receipts that a query asks for, and listing the scopes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::log::{Log, LogEntry};
use super::record::ReceiptRef;
use super::rewinds::ClockRewinds;
use crate::clock::Timestamp;
use crate::error::Result;
use crate::model::id::check_name;
use crate::model::{Receipt, Verdict};
use crate::state::{Seq, State};
use crate::storage::{End, Scan};

/// There is no index by scope or kind, so these bound the work of one page.
const MAX_SCANNED_RECEIPTS: usize = 8192;
const MAX_SCANNED_BYTES: usize = 4 << 20;

/// Which receipts to [search](crate::Snapshot::search) for. By default all of them, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct HistoryQuery {
    scope: Option<String>,
    kind: Option<String>,
    verdict: Option<Verdict>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    newest_first: bool,
}

impl HistoryQuery {
    /// All receipts, oldest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those in this scope.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Only those of this kind.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    /// Only those with this outcome.
    pub fn verdict(self, verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..self }
    }

    /// Only those that were [recorded](Receipt::recorded_at) at this time or later.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only those that were recorded at this time or earlier.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Starts at the end of the history, and goes back.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self }
    }

    fn admits(&self, receipt: &ReceiptRef<'_>) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope == receipt.intent.scope)
            && self.kind.as_ref().is_none_or(|kind| kind == receipt.intent.kind)
            && self.verdict.is_none_or(|verdict| verdict == receipt.verdict())
            && self.since.is_none_or(|since| since <= receipt.recorded_at())
            && self.until.is_none_or(|until| receipt.recorded_at() <= until)
    }

    /// The parts of `span` that may hold a receipt from the times asked for, in the order of the search.
    fn spans<'a>(
        &'a self,
        state: &'a State,
        span: Range<Seq>,
    ) -> Result<impl Iterator<Item = Result<Range<Seq>>> + 'a> {
        let has_times = self.since.or(self.until).is_some();
        // A query with no times needs no rewinds, and takes the log as one stretch.
        let rewinds = if has_times { ClockRewinds::load(state)? } else { ClockRewinds::default() };
        let mut stretches = Vec::from_iter(rewinds.stretches(span.end));
        if self.newest_first {
            stretches.reverse();
        }
        Ok(stretches.into_iter().map(move |(stretch, is_in_order)| {
            let Range { mut start, mut end } = stretch.start.max(span.start)..stretch.end;
            // Bisect only where the times ascend. Any other stretch is scanned whole. Lost receipts
            // at either edge stay in the span, so that the page counts them.
            if let Some(since) = self.since.filter(|_| is_in_order) {
                start = bisect(state, start..end, |time| time < since)?.start;
            }
            if let Some(until) = self.until.filter(|_| is_in_order) {
                end = bisect(state, start..end, |time| time <= until)?.end;
            }
            Ok(start..end)
        }))
    }
}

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

/// Some receipts, in the order that was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryPage {
    /// The receipts. There may be none even though more follow.
    pub receipts: Vec<Receipt>,
    /// Where the next page starts. Going forward, at the end it is where new receipts will appear.
    pub next: Cursor,
    /// Whether the page reached the end of the snapshot.
    pub is_last: bool,
    /// How many receipts that damage has taken would have been among these, whatever their scope.
    pub lost: u64,
}

/// Reads one page, from the cursor or else from the end at which the query starts.
pub(crate) fn search(
    state: &State,
    query: &HistoryQuery,
    from: Option<Cursor>,
    limit: usize,
) -> Result<HistoryPage> {
    query.scope.iter().try_for_each(|scope| check_name("scope", scope))?;
    query.kind.iter().try_for_each(|kind| check_name("kind", kind))?;
    let (end, from) = (state.head.next, from.map(|cursor| Seq(cursor.0).min(state.head.next)));
    let (span, last) = match query.newest_first {
        true => (Seq(0)..from.unwrap_or(end), Seq(0)),
        false => (from.unwrap_or(Seq(0))..end, end),
    };
    let mut page =
        HistoryPage { receipts: Vec::new(), next: Cursor(last.0), is_last: true, lost: 0 };
    let (mut scanned, mut bytes) = (0, 0);
    for span in query.spans(state, span)? {
        let start = if query.newest_first { End::Last } else { End::First };
        Log(state).scan_from(span?, start, |entry| {
            // Test the limits only once another entry is in hand, so that a page which ends exactly
            // at the end of the history is reported as the last.
            if page.receipts.len() >= limit.max(1)
                || scanned == MAX_SCANNED_RECEIPTS
                || bytes >= MAX_SCANNED_BYTES
            {
                // A cursor lies between receipts. Going back, it is the end of a half-open range.
                let next = if query.newest_first { entry.seq.next() } else { entry.seq };
                (page.next, page.is_last) = (Cursor(next.0), false);
                return Ok(Scan::Stop);
            }
            (scanned, bytes) = (scanned + 1, bytes + entry.encoded_bytes());
            match read(entry)? {
                Some(receipt) if query.admits(&receipt) => {
                    page.receipts.push(receipt.to_receipt(entry.seq)?)
                }
                Some(_) => {}
                None => page.lost += 1,
            }
            Ok(Scan::Continue)
        })?;
        if !page.is_last {
            break;
        }
    }
    Ok(page)
}

/// Decodes an entry, or gives `None` for a receipt that damage has taken.
fn read(entry: LogEntry<'_>) -> Result<Option<ReceiptRef<'_>>> {
    entry.lost().is_none().then(|| entry.decode()).transpose()
}

/// Finds where the times in `span` stop being `early`. All receipts before the answer's start are early, none from its
/// end on is, and between the two there are only lost ones.
fn bisect(
    state: &State,
    span: Range<Seq>,
    early: impl Fn(Timestamp) -> bool,
) -> Result<Range<Seq>> {
    let (mut low, mut high, mut first_late) = (span.start, span.end, span.end);
    while low < high {
        let (middle, mut probe) = (Seq(low.0.midpoint(high.0)), None);
        // The log has holes where receipts were retired, so probe the next one that has a time.
        Log(state).scan(middle..high, |entry| {
            probe = read(entry)?.map(|receipt| (entry.seq, early(receipt.recorded_at())));
            Ok(if probe.is_some() { Scan::Stop } else { Scan::Continue })
        })?;
        match probe {
            Some((seq, true)) => low = seq.next(),
            Some((seq, false)) => (high, first_late) = (middle, seq),
            None => high = middle,
        }
    }
    Ok(low..first_late)
}

/// One scope, and its receipts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScopeInfo {
    /// Its name.
    pub name: String,
    /// How many receipts it has.
    pub receipts: u64,
    /// When the oldest of them was recorded.
    pub first_at: Timestamp,
    /// When the newest was.
    pub last_at: Timestamp,
}

/// Lists the scopes that have receipts. It reads the whole log.
pub(crate) fn scopes(state: &State) -> Result<Vec<ScopeInfo>> {
    let mut scopes = BTreeMap::<String, (u64, Timestamp, Timestamp)>::new();
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        if entry.lost().is_none() {
            let receipt = entry.decode()?;
            let (scope, at) = (receipt.intent.scope, receipt.recorded_at());
            match scopes.get_mut(scope) {
                Some((count, _, last_at)) => (*count, *last_at) = (*count + 1, at),
                None => _ = scopes.insert(scope.to_owned(), (1, at, at)),
            }
        }
        Ok(Scan::Continue)
    })?;
    let info =
        |(name, (receipts, first_at, last_at))| ScopeInfo { name, receipts, first_at, last_at };
    Ok(scopes.into_iter().map(info).collect())
}

//! The `history` and `scopes` commands.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use counterfoil::raw::{Snapshot, Store};
use counterfoil::{Cursor, HistoryQuery, Timestamp, Verdict};
use serde_json::json;

use crate::get::ReceiptView;
use crate::session::{Ending, SPOOL_BYTES, Session, remark};
use crate::text;
use crate::time_input::{self, Edge};

pub const EXAMPLES: &str = "\
Examples:
  counterfoil history shop.db --since 14:00 --until 15:00
  counterfoil history shop.db shop-1 --status rejected --newest-first --limit 10
  counterfoil history shop.db --since '2h ago' --kind adjust

A time is 2026-03-01T14:00:00Z, '2026-03-01 14:00', 2026-03-01, 14:00, 2pm, 'yesterday 14:00', now
or '2h ago'. Without an offset it is this machine's local time. Times are printed in UTC.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's file
    store: PathBuf,
    /// Only this scope's receipts
    scope: Option<String>,
    /// Only those recorded at this time or later
    #[arg(long, alias = "from", value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Only those recorded at this time or earlier; a date takes in its whole day
    #[arg(long, alias = "to", value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Only those of this kind
    #[arg(long)]
    kind: Option<String>,
    /// Only those with this outcome; for mismatches and expired retries, see `refusals`
    #[arg(long, alias = "outcome", ignore_case = true)]
    status: Option<Outcome>,
    /// Start with the latest
    #[arg(long)]
    newest_first: bool,
    /// Stop after this many receipts
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Also show the details and stored HTTP responses, which may hold personal data
    #[arg(long)]
    detail: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Outcome {
    Accepted,
    Rejected,
    NeedsReview,
}

impl Arguments {
    fn times(&self) -> Result<[Option<Timestamp>; 2]> {
        let now = jiff::ZonedDateTime::now();
        let since = self.since.as_ref().map(|text| {
            time_input::parse(text, Edge::Start, &now).with_context(|| format!("--since {text:?}"))
        });
        let since = since.transpose()?;
        let until = self.until.as_ref().map(|text| {
            time_input::parse_end(text, since, &now).with_context(|| format!("--until {text:?}"))
        });
        let times = [since, until.transpose()?];
        if let [Some(since), Some(until)] = times {
            ensure!(since <= until, "--since is after --until: {}", text::span(&(since..=until)));
        }
        Ok(times)
    }

    fn query(&self, [since, until]: [Option<Timestamp>; 2]) -> HistoryQuery {
        let verdict = self.status.map(|status| match status {
            Outcome::Accepted => Verdict::Accepted,
            Outcome::Rejected => Verdict::Rejected,
            Outcome::NeedsReview => Verdict::NeedsReview,
        });
        let mut query = self.scope.iter().fold(HistoryQuery::new(), HistoryQuery::scope);
        query = self.kind.iter().fold(query, HistoryQuery::kind);
        query = verdict.into_iter().fold(query, HistoryQuery::verdict);
        query = since.into_iter().fold(query, HistoryQuery::since);
        query = until.into_iter().fold(query, HistoryQuery::until);
        if self.newest_first { query.newest_first() } else { query }
    }

    /// One line of the table. Receipts are printed as they are read, so the columns have fixed
    /// widths.
    fn line(&self, [time, revision, status, kind, scope, key, rest]: [&str; 7]) -> String {
        let scope = if self.scope.is_some() { String::new() } else { format!("{scope:12}  ") };
        text::escaped(&format!(
            "{time:24}  {revision:>8}  {status:12}  {kind:12}  {scope}{key:16}  {rest}"
        ))
    }

    fn print(&self, session: &mut Session, receipt: &ReceiptView) -> Result<()> {
        if session.json {
            return session.print_json(receipt);
        }
        let revision = receipt.revision.map_or("-".to_owned(), |revision| revision.to_string());
        let detail = receipt.detail_text().map(|detail| format!("  {detail}")).unwrap_or_default();
        let rest = format!("{}{detail}", receipt.result);
        let line = self.line([
            &receipt.recorded_at,
            &revision,
            &receipt.status,
            &receipt.kind,
            &receipt.scope,
            &receipt.key,
            &rest,
        ]);
        Ok(writeln!(session.out(), "{line}")?)
    }
}

pub fn run(session: &mut Session, arguments: &Arguments) -> Result<Ending> {
    let times = arguments.times()?;
    let (query, limit) = (arguments.query(times), arguments.limit.unwrap_or(usize::MAX));
    let open = |session: &Session| {
        let store = session.open_to_read(&arguments.store)?;
        store.snapshot().map(|snapshot| (snapshot, store))
    };
    let mut opened = open(session)?;
    // A cursor past the end is clamped, which gives the current end of the log. The listing stops
    // there, since beside a busy daemon each reopening would find more.
    let end = opened.0.search(&HistoryQuery::new(), Some(u64::MAX.into()), 1)?.next;
    if !session.json {
        let names = ["RECORDED AT", "REVISION", "STATUS", "KIND", "SCOPE", "KEY", "RESULT"];
        writeln!(session.out(), "{}", arguments.line(names))?;
    }
    let (mut cursor, mut listed, mut lost) = (None, 0, 0);
    while listed < limit {
        // Flush before the buffer spills to a file. The store is closed meanwhile, so that a pager
        // does not hold a snapshot open, and the cursor carries on in the next snapshot.
        if session.waiting_bytes()? > SPOOL_BYTES / 2 {
            drop(opened);
            session.show()?;
            opened = open(session)?;
        }
        let page = opened.0.search(&query, cursor, (limit - listed).min(1000))?;
        for receipt in &page.receipts {
            arguments.print(session, &ReceiptView::new(receipt, arguments.detail))?;
        }
        (cursor, listed, lost) = (Some(page.next), listed + page.receipts.len(), lost + page.lost);
        if page.is_last || page.next >= end {
            break;
        }
    }
    if lost > 0 {
        remark(format_args!("damage has taken {lost} receipts that may have been among these"));
    }
    let ((snapshot, store), [since, until]) = (opened, times);
    let range = || {
        let [since, until] = [(since, "the start"), (until, "the end")]
            .map(|(time, or)| time.map_or(or.into(), text::time));
        format!("from {since} to {until}")
    };
    let has_times = since.or(until).is_some();
    match &arguments.scope {
        Some(scope) if listed == 0 && !has_receipts(&snapshot, scope)? => {
            // In `--since 2026-03-01 14:00` without quotes, `14:00` is parsed as the scope.
            let is_time =
                time_input::parse(scope, Edge::Start, &jiff::ZonedDateTime::now()).is_ok();
            ensure!(
                !(has_times && is_time),
                "{scope:?} was taken for a scope; put a time with spaces in quotes"
            );
            remark(format_args!(
                "there is no scope {scope:?} with any receipt; `counterfoil scopes` lists them"
            ));
        }
        _ if listed == 0 && limit > 0 => remark(format_args!("no receipt matches {}", range())),
        _ if has_times => remark(format_args!("searched {}", range())),
        _ => {}
    }
    if has_times || listed == 0 {
        remark_on_sweeps(&store, since)?;
    }
    Ok(Ending::Done)
}

/// Warns if the range reaches back past the shortest retention window. Such a list may look
/// complete when it is not, since pinned receipts outlast the others.
fn remark_on_sweeps(store: &Store, since: Option<Timestamp>) -> Result<()> {
    let (policy, now) = (store.policy()?, store.clock()?.wall.unix_millis());
    let window =
        policy.rules().map(|(.., keep)| keep.window()).fold(policy.keep().window(), Duration::min);
    let age = since
        .map_or(u128::MAX, |since| now.saturating_sub(since.unix_millis()).try_into().unwrap_or(0));
    if window != Duration::MAX && age > window.as_millis() {
        remark(format_args!("receipts older than {} may have been swept", text::age(window)));
    }
    Ok(())
}

fn has_receipts(snapshot: &Snapshot, scope: &str) -> Result<bool> {
    let mut page = snapshot.history(scope, Cursor::default(), 1)?;
    // A page reads a bounded number of receipts, so an empty one does not mean that there are none.
    while page.receipts.is_empty() && !page.is_last {
        page = snapshot.history(scope, page.next, 1)?;
    }
    Ok(!page.receipts.is_empty())
}

pub fn scopes(session: &mut Session, store: &Path) -> Result<Ending> {
    let scopes = session.open_to_read(store).and_then(|store| store.snapshot()?.scopes())?;
    let lines = scopes.iter().map(|scope| {
        let (first_at, last_at) = (text::time(scope.first_at), text::time(scope.last_at));
        json!({ "scope": scope.name, "receipts": scope.receipts, "first_at": first_at, "last_at": last_at })
    });
    session.print_list(
        &["scope", "receipts", "first_at", "last_at"],
        lines,
        "the store has no receipts",
    )
}

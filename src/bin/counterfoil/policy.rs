//! The `policy` command.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use counterfoil::raw::control::{PolicyChange, Request};
use counterfoil::{Policy, Verdict};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::text;

pub const EXAMPLES: &str = "\
Examples:
  counterfoil policy shop.db
  counterfoil policy shop.db --keep-full 1d --keep-compact 90d
  counterfoil policy shop.db --kind heartbeat --keep-compact 10m
  counterfoil policy shop.db --dated-keys --disk-budget 1GiB";

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's file
    store: PathBuf,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(group = clap::ArgGroup::new("selector").multiple(true))]
#[command(group = clap::ArgGroup::new("rule").multiple(true))]
struct Change {
    /// Keep a receipt's detail until it is this old, such as 7d or forever; raises the other age to match
    #[arg(long, value_name = "AGE", value_parser = parse_age, group = "rule")]
    keep_full: Option<Duration>,
    /// Replay a receipt until it is this old, such as 30d or forever; lowers the other age to match
    #[arg(long, alias = "window", value_name = "AGE", value_parser = parse_age, group = "rule")]
    keep_compact: Option<Duration>,
    /// Set those ages for this kind alone
    #[arg(long, group = "selector", requires = "rule")]
    kind: Option<String>,
    /// Set those ages for this outcome alone
    #[arg(long, group = "selector", requires = "rule", value_parser = verdicts())]
    outcome: Option<Verdict>,
    /// Remove the rule for --kind and --outcome
    #[arg(long, group = "rule", requires = "selector", conflicts_with_all = ["keep_full", "keep_compact"])]
    remove_rule: bool,
    /// Read the time in keys that are UUIDv7, so that they can be forgotten; this is for good
    #[arg(long)]
    dated_keys: bool,
    /// Refuse new work under any other key
    #[arg(long, value_name = "BOOL")]
    require_dated_keys: Option<bool>,
    /// Refuse new work once the store holds this much, such as 1GiB or none
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    disk_budget: Option<Budget>,
    /// Drop no detail unless the application's archive takes it
    #[arg(long, value_name = "BOOL")]
    require_archive: Option<bool>,
    /// Forget dated keys only under a date that somebody has vouched for
    #[arg(long, value_name = "BOOL")]
    require_vouched_date: Option<bool>,
    /// Let a claim expire once its outcome has been unknown for this long, such as 7d or forever
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    keep_unknown: Option<Duration>,
    /// UNSAFE: keep no tombstones, so that a retry after the window is applied a second time
    #[arg(long, value_name = "BOOL")]
    late_retries_run_again: Option<bool>,
}

/// A value of `--disk-budget`. It has its own type, so that `none` differs from an absent flag.
#[derive(Clone, Copy, PartialEq)]
struct Budget(Option<u64>);

fn parse_age(text: &str) -> Result<Duration, humantime::DurationError> {
    if text == "forever" { Ok(Duration::MAX) } else { humantime::parse_duration(text) }
}

fn parse_budget(text: &str) -> Result<Budget, String> {
    Ok(Budget(if text == "none" { None } else { Some(text.parse::<ByteSize>()?.as_u64()) }))
}

fn verdicts() -> impl TypedValueParser<Value = Verdict> {
    PossibleValuesParser::new(["accepted", "rejected", "needs-review"]).map(|name| {
        match name.as_str() {
            "accepted" => Verdict::Accepted,
            "rejected" => Verdict::Rejected,
            _ => Verdict::NeedsReview,
        }
    })
}

impl Change {
    fn request(&self) -> Request {
        let mut change = PolicyChange::default();
        (change.keep_full, change.keep_compact) = (self.keep_full, self.keep_compact);
        (change.kind, change.verdict) = (self.kind.clone(), self.outcome);
        change.remove_rule = self.remove_rule;
        (change.dated_keys, change.require_dated_keys) = (self.dated_keys, self.require_dated_keys);
        change.disk_budget = self.disk_budget.map(|budget| budget.0);
        change.require_archive = self.require_archive;
        change.require_vouched_date = self.require_vouched_date;
        change.keep_unknown = self.keep_unknown;
        change.late_retries_run_again = self.late_retries_run_again;
        Request::Policy(change)
    }
}

pub fn run(session: &mut Session, Arguments { store, change }: &Arguments) -> Result<Ending> {
    let show = |session: &mut Session, policy: Policy| {
        if session.json { session.print_json(&as_json(&policy)) } else { print(session, &policy) }
            .map(|()| Ending::Done)
    };
    if *change == Change::default() {
        let policy = session.open_to_read(store)?.policy()?;
        return show(session, policy);
    }
    session.change(store, &change.request(), |session, _, read| show(session, read()?.policy()?))
}

fn dated_keys(policy: &Policy) -> String {
    format!("{:?}", policy.dated_keys()).to_lowercase()
}

/// The policy as JSON, in which an age of `null` means forever.
pub fn as_json(policy: &Policy) -> Value {
    let seconds = |age: Duration| (age != Duration::MAX).then_some(age.as_secs_f64());
    let rules = policy.rules().map(|(kind, outcome, keep)| {
        json!({
            "kind": kind,
            "outcome": outcome.map(|outcome| outcome.to_string()),
            "keep_full_seconds": seconds(keep.full()),
            "keep_compact_seconds": seconds(keep.window()),
        })
    });
    let mut json = json!({
        "keep_full_seconds": seconds(policy.keep().full()),
        "keep_compact_seconds": seconds(policy.keep().window()),
        "rules": rules.collect::<Value>(),
        "dated_keys": dated_keys(policy),
        "disk_budget": policy.disk_budget(),
        "require_archive": policy.archive_required(),
        "late_retries_run_again": policy.late_retries_run_again(),
    });
    if policy.vouched_date_required() {
        json["require_vouched_date"] = true.into();
    }
    if let Some(age) = policy.unknown_outcomes_expire_after() {
        json["keep_unknown_seconds"] = seconds(age).into();
    }
    json
}

fn print(session: &mut Session, policy: &Policy) -> Result<()> {
    let rules = policy.rules().chain([(None, None, policy.keep())]).map(|(kind, outcome, keep)| {
        let outcome = outcome.map_or("(any)".to_owned(), |outcome| outcome.to_string());
        [
            kind.unwrap_or("(any)").to_owned(),
            outcome,
            text::age(keep.full()),
            text::age(keep.window()),
        ]
    });
    session.print_table(
        [["KIND", "OUTCOME", "KEEP FULL", "KEEP COMPACT"].map(String::from)]
            .into_iter()
            .chain(rules),
    )?;
    writeln!(session.out())?;
    let late_retries = if policy.late_retries_run_again() {
        "RUN AGAIN if their key is opaque"
    } else {
        "are expired"
    };
    session.print_fields([
        ("dated keys", dated_keys(policy)),
        ("late retries", late_retries.to_owned()),
        ("archive", if policy.archive_required() { "required" } else { "not required" }.to_owned()),
        (
            "vouched date",
            if policy.vouched_date_required() { "required" } else { "not required" }.to_owned(),
        ),
        (
            "keep unknown",
            text::age(policy.unknown_outcomes_expire_after().unwrap_or(Duration::MAX)),
        ),
        ("disk budget", policy.disk_budget().map_or("none".to_owned(), text::size)),
    ])
}

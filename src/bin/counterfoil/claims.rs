//! The `claims` command.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use counterfoil::raw::control::{self, Answer, Claims, Request};
use counterfoil::{Claim, Encoded};
use serde_json::{Value, json};

use crate::refusals::RefusalsOfId;
use crate::session::{Ending, Session, remark, unexpected};
use crate::text;

/// The kind of the HTTP layer's operations. The tool can be built without that layer.
pub const HTTP_KIND: &str = "counterfoil.http";

pub const EXAMPLES: &str = r#"Examples:
  counterfoil claims shop.db list --detail
  counterfoil claims shop.db settle shop-1 refund-7 --nothing-happened
  counterfoil claims shop.db settle shop-1 refund-7 --accepted '{"status": 201}'
  counterfoil claims shop.db settle-all --kind counterfoil.http --expired"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's file
    store: PathBuf,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open claims [the default]
    List {
        /// Also show their details, which may hold personal data
        #[arg(long)]
        detail: bool,
    },
    /// Record what became of a claim whose outcome is unknown; this is for good
    Settle {
        /// The operation's scope
        scope: String,
        /// The operation's key
        key: String,
        #[command(flatten)]
        finding: Finding,
    },
    /// Record the same for every claim whose outcome is unknown, except those that have reserved state
    SettleAll {
        /// Only in this scope
        #[arg(long)]
        scope: Option<String>,
        /// Only of this kind
        #[arg(long)]
        kind: Option<String>,
        #[command(flatten)]
        finding: Finding,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Finding {
    /// The work was not done, so a retry may run
    #[arg(long)]
    nothing_happened: bool,
    /// The work was done; retries get this result, which must fit the application's type. No table changes
    #[arg(long, value_name = "JSON", value_parser = |text: &str| text.parse::<Value>(), allow_negative_numbers = true)]
    accepted: Option<Value>,
    /// The work was refused; retries are rejected under this rule
    #[arg(long, value_name = "RULE")]
    rejected: Option<String>,
    /// Nobody will find out; retries are told that the id has expired
    #[arg(long)]
    expired: bool,
}

impl Finding {
    fn request(&self, claims: Claims) -> Result<(Request, control::Finding)> {
        let finding = match (&self.accepted, &self.rejected) {
            (Some(result), _) => {
                control::Finding::Accepted(Encoded::from_value(result)?.as_bytes().to_vec())
            }
            (_, Some(rule)) => control::Finding::Rejected(rule.clone()),
            _ if self.expired => control::Finding::Expired,
            _ => control::Finding::NothingHappened,
        };
        // The HTTP layer could not replay any other outcome. The tool knows no other kind's type of result.
        let status = self.accepted.as_ref().and_then(|result| result["status"].as_u64());
        let unsuited = (self.is_decided() && !matches!(status, Some(200..600))).then(|| {
            let why = r#"this is an HTTP request, so give its response: --accepted '{"status": 201, "body": "..."}'"#;
            (HTTP_KIND.to_owned(), why.to_owned())
        });
        Ok((Request::Settle { claims, finding: finding.clone(), unsuited }, finding))
    }

    fn is_decided(&self) -> bool {
        self.accepted.is_some() || self.rejected.is_some()
    }
}

pub fn run(session: &mut Session, Arguments { store, action }: &Arguments) -> Result<Ending> {
    match action {
        Some(Action::Settle { scope, key, finding }) => {
            settle(session, store, Claims::One { scope: scope.clone(), key: key.clone() }, finding)
        }
        Some(Action::SettleAll { scope, kind, finding }) => settle(
            session,
            store,
            Claims::All { scope: scope.clone(), kind: kind.clone() },
            finding,
        ),
        listing => {
            let with_detail = matches!(listing, Some(Action::List { detail: true }));
            list(session, store, with_detail).map(|()| Ending::Done)
        }
    }
}

fn settle(session: &mut Session, store: &Path, claims: Claims, given: &Finding) -> Result<Ending> {
    let is_one = matches!(claims, Claims::One { .. });
    let (request, finding) = given.request(claims)?;
    session.change(store, &request, |session, answer, read| {
        let Answer::Settled { settled, failed, failures } = answer else {
            return Err(unexpected(answer));
        };
        if given.is_decided() {
            remark("no handler ran, so the application's tables are as they were");
        }
        let mut json = json!({ "settled": finding.to_string() });
        if is_one {
            return session.summarise(&json, format_args!("settled: {finding}")).map(|()| Ending::Done);
        }
        let left = read()?.claims()?.count();
        (json["claims"], json["left"]) = (json!(settled), json!(left));
        if *failed > 0 {
            let failure = |(scope, key, why): &(String, String, String)| json!({ "scope": scope, "key": key, "why": why });
            (json["failed"], json["failures"]) = (json!(failed), failures.iter().map(failure).collect());
        }
        for (scope, key, why) in failures {
            remark(format_args!("{key:?} in {scope:?} is not settled: {why}"));
        }
        session.summarise(&json, format_args!("settled {settled} as {finding}; {left} left"))?;
        Ok(if *failed == 0 { Ending::Done } else { Ending::Finding })
    })
}

fn list(session: &mut Session, store: &Path, with_detail: bool) -> Result<()> {
    let (store, mut count) = (session.open_to_read(store)?, 0);
    for claim in store.claims()? {
        if count > 0 && !session.json {
            writeln!(session.out())?;
        }
        print(session, &claim?, with_detail, &RefusalsOfId::default())?;
        count += 1;
    }
    if count == 0 && !session.json {
        writeln!(session.out(), "no open claims")?;
    }
    Ok(())
}

pub fn print(
    session: &mut Session,
    claim: &Claim,
    with_detail: bool,
    refusals: &RefusalsOfId,
) -> Result<()> {
    let (scope, key) = (claim.id().scope(), claim.id().key());
    let status = if claim.is_processing() { "processing" } else { "outcome-unknown" };
    let (begun_at, token) = (text::time(claim.begun_at()), claim.token().to_string());
    let detail = claim.detail().filter(|_| with_detail).map(text::value);
    let mut shown = json!({
        "scope": scope,
        "key": key,
        "status": status,
        "kind": claim.kind(),
        "begun_at": begun_at,
        "token": token,
        "result_version": claim.result_version(),
    });
    detail.iter().for_each(|detail| shown["detail"] = detail.clone());
    let fields = [
        ("operation", format!("{key} in {scope}")),
        ("status", status.to_owned()),
        ("kind", claim.kind().to_owned()),
        ("begun at", begun_at),
        ("token", token),
        ("result version", claim.result_version().to_string()),
    ];
    refusals.print_with(
        session,
        &shown,
        fields.into_iter().chain(detail.map(|detail| ("detail", detail.to_string()))),
    )
}

//! `claims`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use counterfoil::{Claim, OperationId, Outcome, ResultType, Status};
use serde_json::{Value, json};

use crate::session::Session;
use crate::{Ending, NotFound, text};

pub const EXAMPLES: &str = r#"Examples:
  counterfoil claims shop.db list --detail
  counterfoil claims shop.db settle shop-1 refund-7 --nothing-happened
  counterfoil claims shop.db settle shop-1 refund-7 --accepted '{"status": 201}'"#;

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
}

pub fn run(session: &mut Session, Arguments { store, action }: &Arguments) -> Result<Ending> {
    let Some(Action::Settle { scope, key, finding }) = action else {
        let with_detail = matches!(action, Some(Action::List { detail: true }));
        let (store, mut count) = (session.open_to_read(store)?, 0);
        for claim in store.claims()? {
            if count > 0 && !session.json {
                writeln!(session.out())?;
            }
            print(session, &claim?, with_detail)?;
            count += 1;
        }
        if count == 0 && !session.json {
            writeln!(session.out(), "no open claims")?;
        }
        return Ok(Ending::Done);
    };
    let (id, store) = (OperationId::new(scope, key)?, session.open_to_write(store)?);
    let Status::OutcomeUnknown(claim) = store.status(&id)? else {
        bail!(NotFound(format!("{key:?} in {scope:?} has no claim whose outcome is unknown")));
    };
    ensure!(
        !claim.has_reserved(),
        "this claim has reserved state, which only the application can spend or return"
    );
    let outcome = match (&finding.accepted, &finding.rejected) {
        (Some(result), _) => Some(Outcome::Accepted(result.clone())),
        (_, Some(rule)) => Some(Outcome::rejected(rule, ())?),
        (None, None) => None,
    };
    let settled = outcome.as_ref().map_or("nothing-happened".into(), |it| it.verdict().to_string());
    if let Some(outcome) = outcome {
        let status = outcome.accepted().and_then(|result| result["status"].as_u64());
        ensure!(
            claim.kind() != "counterfoil.http" || matches!(status, Some(200..600)),
            r#"this is an HTTP request, so give its response: --accepted '{{"status": 201, "body": "..."}}'"#
        );
        store.settle(&claim, ResultType::new(claim.result_version()), |_| Ok(outcome))?;
        let _nowhere_to_warn = writeln!(
            std::io::stderr(),
            "counterfoil: no handler ran, so the application's tables are as they were"
        );
    } else {
        store.settle_nothing_happened(&claim)?;
    }
    store.close()?;
    session.summarise(&json!({ "settled": settled }), format_args!("settled: {settled}"))?;
    Ok(Ending::Done)
}

pub fn print(session: &mut Session, claim: &Claim, with_detail: bool) -> Result<()> {
    let (scope, key) = (claim.id().scope(), claim.id().key());
    let status = if claim.is_processing() { "processing" } else { "outcome-unknown" };
    let (begun_at, token) = (text::time(claim.begun_at()), claim.token().to_string());
    let detail = claim.detail().filter(|_| with_detail).map(text::value);
    if session.json {
        let mut shown = json!({
            "scope": scope,
            "key": key,
            "status": status,
            "kind": claim.kind(),
            "begun_at": begun_at,
            "token": token,
            "result_version": claim.result_version(),
        });
        detail.into_iter().for_each(|detail| shown["detail"] = detail);
        return session.print_json(&shown);
    }
    let fields = [
        ("operation", format!("{key} in {scope}")),
        ("status", status.to_owned()),
        ("kind", claim.kind().to_owned()),
        ("begun at", begun_at),
        ("token", token),
        ("result version", claim.result_version().to_string()),
    ];
    session.print_fields(fields.into_iter().chain(detail.map(|it| ("detail", it.to_string()))))
}

//! The `claims` command.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use counterfoil::raw::Store;
use counterfoil::{Claim, Encoded, OperationId, Outcome, Settlement, Status};
use serde_json::{Value, json};

use crate::refusals::RefusalsOfId;
use crate::session::{Ending, NotFound, Session};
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
    fn name(&self) -> &'static str {
        match self {
            Self { accepted: Some(_), .. } => "accepted",
            Self { rejected: Some(_), .. } => "rejected",
            Self { expired: true, .. } => "expired",
            _ => "nothing-happened",
        }
    }

    /// The outcome to record, or `None` for `--nothing-happened` and `--expired`.
    fn outcome(&self) -> Result<Option<Outcome<Encoded>>> {
        let rejection =
            self.rejected.as_ref().map(|rule| Outcome::rejected(rule, ())).transpose()?;
        let result = self.accepted.as_ref().map(Encoded::from_value).transpose()?;
        Ok(result.map(Outcome::Accepted).or(rejection))
    }

    /// Refuses an outcome that the HTTP layer could not replay. The tool knows no other kind's type
    /// of result.
    fn ensure_fits(&self, claim: &Claim) -> Result<()> {
        let status = self.accepted.as_ref().and_then(|result| result["status"].as_u64());
        ensure!(
            claim.kind() != HTTP_KIND
                || self.outcome()?.is_none()
                || matches!(status, Some(200..600)),
            r#"this is an HTTP request, so give its response: --accepted '{{"status": 201, "body": "..."}}'"#
        );
        Ok(())
    }

    /// Settles the wanted claims, each with the result version that it was begun with, and counts
    /// them.
    fn record(&self, store: &Store, is_wanted: impl Fn(&Claim) -> bool) -> Result<u64> {
        // Check them all first. Settling cannot be undone, and may take several commits.
        for claim in store.claims()? {
            let claim = claim?;
            if is_wanted(&claim) {
                self.ensure_fits(&claim)?;
            }
        }
        let undecided =
            if self.expired { Settlement::Expired } else { Settlement::NothingHappened };
        let settlement = self.outcome()?.map_or(undecided, Settlement::Decided);
        let count = store
            .settle_all(None, &mut |claim, _| Ok(is_wanted(claim).then(|| settlement.clone())))?;
        if self.outcome()?.is_some() {
            let _nowhere_to_warn = writeln!(
                std::io::stderr(),
                "counterfoil: no handler ran, so the application's tables are as they were"
            );
        }
        Ok(count)
    }
}

pub fn run(session: &mut Session, Arguments { store, action }: &Arguments) -> Result<Ending> {
    match action {
        Some(Action::Settle { scope, key, finding }) => {
            let (id, store) = (OperationId::new(scope, key)?, session.open_to_write(store)?);
            let Status::OutcomeUnknown(claim) = store.status(&id)? else {
                bail!(NotFound(format!(
                    "{key:?} in {scope:?} has no claim whose outcome is unknown"
                )));
            };
            ensure!(
                !claim.has_reserved(),
                "this claim has reserved state, which only the application can spend or return"
            );
            finding
                .record(&store, |claim| (claim.id().scope(), claim.id().key()) == (scope, key))?;
            store.close()?;
            let settled = finding.name();
            session
                .summarise(&json!({ "settled": settled }), format_args!("settled: {settled}"))?;
        }
        Some(Action::SettleAll { scope, kind, finding }) => {
            let store = session.open_to_write(store)?;
            let count = finding.record(&store, |claim| {
                let fits = |filter: &Option<String>, name| {
                    filter.as_deref().is_none_or(|wanted| wanted == name)
                };
                !claim.has_reserved() && fits(scope, claim.id().scope()) && fits(kind, claim.kind())
            })?;
            let (left, settled) = (store.claims()?.count(), finding.name());
            store.close()?;
            session.summarise(
                &json!({ "settled": settled, "claims": count, "left": left }),
                format_args!("settled {count} as {settled}; {left} left"),
            )?;
        }
        listing => list(session, store, matches!(listing, Some(Action::List { detail: true })))?,
    }
    Ok(Ending::Done)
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

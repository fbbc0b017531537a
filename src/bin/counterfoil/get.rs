//! The `get` command, and the form in which it and `history` print a receipt.

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use counterfoil::raw::Store;
use counterfoil::{Evidence, OperationId, Outcome, Receipt, Status};
use serde::Serialize;
use serde_json::{Value, json};

use crate::refusals::RefusalsOfId;
use crate::session::{Ending, Session};
use crate::{claims, text};

#[derive(clap::Args)]
pub struct Get {
    /// The store's file
    pub store: PathBuf,
    /// The operation's scope
    pub scope: String,
    /// The operation's key
    pub key: String,
    /// Also show the detail and a stored HTTP response, which may hold personal data
    #[arg(long)]
    pub detail: bool,
}

/// The keys of all links are listed, but only so many of their receipts are shown.
const MAX_FOLLOWED: usize = 100;

/// A receipt as it is printed. The field names are those of the JSON output.
#[derive(Serialize)]
pub struct ReceiptView {
    pub scope: String,
    pub key: String,
    pub status: String,
    pub kind: String,
    pub revision: Option<u64>,
    pub result: Value,
    pub recorded_at: String,
    issued_at: Option<String>,
    epoch: String,
    stage: &'static str,
    payload_version: u32,
    result_version: u32,
    fingerprint: String,
    resolves: Option<String>,
    corrects: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<Value>,
    #[serde(flatten)]
    links: Option<Links>,
    /// The operations that resolve or correct this one, and those that correct them in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    linked: Vec<ReceiptView>,
}

/// The keys of the later operations that refer to a receipt.
#[derive(Serialize)]
struct Links {
    resolved_by: Option<String>,
    corrected_by: Vec<String>,
}

impl ReceiptView {
    pub fn new(receipt: &Receipt, with_detail: bool) -> Self {
        // A response's body and headers are whatever the service sent, secrets too.
        let shown = |stored| match text::value(stored) {
            response if receipt.kind() == claims::HTTP_KIND && !with_detail => {
                json!({ "status": response["status"] })
            }
            value => value,
        };
        Self {
            scope: receipt.id().scope().to_owned(),
            key: receipt.id().key().to_owned(),
            status: receipt.outcome().verdict().to_string(),
            kind: receipt.kind().to_owned(),
            revision: receipt.revision().map(|revision| revision.get()),
            result: match receipt.outcome() {
                Outcome::Accepted(result) => shown(result),
                Outcome::Rejected(rejection) => {
                    json!({ "rule": rejection.rule(), "help": shown(rejection.help()) })
                }
                Outcome::NeedsReview(review) => {
                    json!({ "base": text::value(review.base()), "between": text::value(review.between()), "resolutions": review.resolutions() })
                }
            },
            recorded_at: text::time(receipt.recorded_at()),
            issued_at: receipt.issued_at().map(text::time),
            epoch: receipt.epoch().to_string(),
            stage: if receipt.is_compact() { "compact" } else { "full" },
            payload_version: receipt.payload_version(),
            result_version: receipt.result_version(),
            fingerprint: receipt.fingerprint().to_string(),
            resolves: receipt.resolves().map(str::to_owned),
            corrects: receipt.corrects().map(str::to_owned),
            detail: with_detail.then(|| receipt.detail().map_or(Value::Null, text::value)),
            links: None,
            linked: Vec::new(),
        }
    }

    fn with_links(
        Evidence { receipt, resolved_by, corrected_by, .. }: Evidence,
        with_detail: bool,
    ) -> Self {
        Self {
            links: Some(Links { resolved_by, corrected_by }),
            ..Self::new(&receipt, with_detail)
        }
    }

    fn linked_keys(&self) -> impl Iterator<Item = String> {
        self.links
            .iter()
            .flat_map(|links| links.resolved_by.iter().chain(&links.corrected_by))
            .cloned()
    }

    /// The detail as people would read it: a string without JSON's quotes around it.
    pub fn detail_text(&self) -> Option<String> {
        self.detail
            .as_ref()
            .filter(|detail| !detail.is_null())
            .map(|detail| detail.as_str().map_or_else(|| detail.to_string(), str::to_owned))
    }

    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let links = self.links.as_ref();
        let open_review = (self.status == "needs-review").then(|| "nothing yet".to_owned());
        let fields = [
            ("operation", Some(format!("{} in {}", self.key, self.scope))),
            ("status", Some(self.status.clone())),
            ("kind", Some(self.kind.clone())),
            ("revision", self.revision.map(|revision| revision.to_string())),
            ("result", Some(self.result.to_string())),
            ("recorded at", Some(self.recorded_at.clone())),
            ("issued at", self.issued_at.clone()),
            ("epoch", Some(self.epoch.clone())),
            ("stage", Some(self.stage.to_owned())),
            (
                "versions",
                Some(format!("payload {}, result {}", self.payload_version, self.result_version)),
            ),
            ("fingerprint", Some(self.fingerprint.clone())),
            ("resolves", self.resolves.clone()),
            ("corrects", self.corrects.clone()),
            ("resolved by", links.and_then(|links| links.resolved_by.clone()).or(open_review)),
            (
                "corrected by",
                links.map(|links| links.corrected_by.join(", ")).filter(|keys| !keys.is_empty()),
            ),
            ("detail", self.detail_text()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

pub fn run(session: &mut Session, Get { store, scope, key, detail }: &Get) -> Result<Ending> {
    let id = OperationId::new(scope, key)?;
    let store = session.open_to_read(store)?;
    let refusals = RefusalsOfId::find(&store, &id);
    let (status, meaning, since) = match store.status(&id)? {
        Status::Recorded(evidence) => {
            let mut shown = ReceiptView::with_links(*evidence, *detail);
            shown.linked = follow(&store, &shown, *detail)?;
            return print(session, &shown, &refusals).map(|()| Ending::Done);
        }
        // An open claim has no receipt yet, so it is a finding.
        Status::Processing(claim) | Status::OutcomeUnknown(claim) => {
            return claims::print(session, &claim, *detail, &refusals).map(|()| Ending::Finding);
        }
        Status::NotSeen { since: None, .. } => {
            ("not-seen", "this store has never committed it".to_owned(), None)
        }
        Status::NotSeen { since: Some(since), .. } => {
            let since = text::time(since);
            (
                "not-seen",
                format!("not committed after {since}; keys up to then were forgotten"),
                Some(since),
            )
        }
        _ => (
            "expired",
            "too old for the store to tell; it may have been applied, and will not run".to_owned(),
            None,
        ),
    };
    refusals.print_with(
        session,
        &json!({ "scope": scope, "key": key, "status": status, "since": since }),
        [("operation", format!("{key} in {scope}")), ("status", format!("{status}: {meaning}"))],
    )?;
    Ok(Ending::Finding)
}

/// Reads the receipts that resolve or correct `from`, and theirs in turn, breadth first.
fn follow(store: &Store, from: &ReceiptView, with_detail: bool) -> Result<Vec<ReceiptView>> {
    let (mut followed, mut seen) = (Vec::new(), HashSet::new());
    let mut keys: VecDeque<_> = from.linked_keys().collect();
    while let Some(key) = keys.pop_front().filter(|_| followed.len() < MAX_FOLLOWED) {
        if seen.insert(key.clone())
            && let Status::Recorded(evidence) =
                store.status(&OperationId::new(&from.scope, key)?)?
        {
            let shown = ReceiptView::with_links(*evidence, with_detail);
            keys.extend(shown.linked_keys());
            followed.push(shown);
        }
    }
    Ok(followed)
}

fn print(session: &mut Session, shown: &ReceiptView, refusals: &RefusalsOfId) -> Result<()> {
    refusals.print_with(session, shown, shown.fields())?;
    if session.json {
        return Ok(());
    }
    shown.linked.iter().try_for_each(|linked| {
        writeln!(session.out())?;
        session.print_fields(linked.fields())
    })
}

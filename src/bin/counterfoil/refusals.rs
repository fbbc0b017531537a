//! The `refusals` command, and the refused retries that `get` shows.

use std::path::Path;

use anyhow::Result;
use counterfoil::raw::Store;
use counterfoil::{OperationId, RefusedRetry};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::text;

pub fn list(session: &mut Session, store: &Path, scope: Option<&str>) -> Result<Ending> {
    let mut refusals = session.open_to_read(store)?.refusals();
    refusals.retain(|retry| scope.is_none_or(|scope| scope == retry.id.scope()));
    session.print_list(
        &["last_at", "status", "count", "scope", "key", "kind", "differs"],
        refusals.iter().map(to_json),
        "no refusals are on record. A daemon keeps them only under Options::explain_refusals, and saves \
         them only with its next commit or as it closes",
    )
}

/// The refused retries of one id, if the store has any on record.
#[derive(Default)]
pub struct RefusalsOfId(Option<RefusedRetry>);

impl RefusalsOfId {
    pub fn find(store: &Store, id: &OperationId) -> Self {
        Self(store.refusals().into_iter().find(|retry| retry.id == *id))
    }

    /// Prints `rest` as JSON, or `fields` as a table, followed by the id's refusals.
    pub fn print_with<'a>(
        &self,
        session: &mut Session,
        rest: &impl serde::Serialize,
        fields: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Both<'a, T> {
            #[serde(flatten)]
            rest: &'a T,
            #[serde(skip_serializing_if = "Option::is_none")]
            refused: Option<Value>,
        }
        if session.json {
            return session.print_json(&Both { rest, refused: self.0.as_ref().map(to_json) });
        }
        let refused = self.0.iter().flat_map(|retry| {
            let (first, last) = (text::time(retry.first_at), text::time(retry.last_at));
            let when = match retry.count {
                1 => format!("once, at {last}"),
                count => format!("{count} times, from {first} to {last}"),
            };
            let differs =
                (!retry.differs.is_empty()).then(|| ("differs", differs(retry).join(", ")));
            [("refused", format!("{}: {when}", retry.refused_as))].into_iter().chain(differs)
        });
        session.print_fields(fields.into_iter().chain(refused))
    }
}

fn differs(retry: &RefusedRetry) -> Vec<String> {
    retry.differs.iter().map(ToString::to_string).collect()
}

fn to_json(retry: &RefusedRetry) -> Value {
    json!({
        "scope": retry.id.scope(),
        "key": retry.id.key(),
        "status": retry.refused_as.to_string(),
        "kind": retry.kind,
        "differs": differs(retry),
        "count": retry.count,
        "first_at": text::time(retry.first_at),
        "last_at": text::time(retry.last_at),
    })
}

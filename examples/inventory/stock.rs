//! The business rules. This is all that an application has to write.

use counterfoil::{BoxError, Decision, OperationId, Outcome, Table, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Quantities by scope and item.
pub const STOCK: Table<(String, String), u64> = Table::new("stock");

pub const MAX_QUANTITY: u64 = i64::MAX as u64;

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Change {
    Adjust { delta: i128 },
    Count { quantity: u64, base_revision: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Level {
    pub quantity: u64,
}

impl Change {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Adjust { .. } => "adjust",
            Self::Count { .. } => "count",
        }
    }

    pub fn apply(self, tx: &mut Transaction<'_>, scope: &str, item: &str) -> Decision<Level> {
        let row = tx.row(STOCK, (scope, item))?;
        let (have, revision) = row.map_or((0, 0), |row| (row.value, row.revision.get()));
        let quantity = match self {
            Self::Adjust { delta } => match u64::try_from(delta.saturating_add(have.into())) {
                Ok(quantity) if quantity <= MAX_QUANTITY => quantity,
                _ => {
                    let rule = if delta < 0 { "insufficient-stock" } else { "overflow" };
                    return Ok(Outcome::rejected(rule, Level { quantity: have })?);
                }
            },
            Self::Count { quantity, base_revision } if base_revision == revision => quantity,
            Self::Count { base_revision, .. } => {
                let base = json!({ "revision": base_revision });
                let between = json!({ "revision": revision, "quantity": have });
                return Ok(Outcome::needs_review(base, between, &["count", "adjust"])?);
            }
        };
        tx.put(STOCK, (scope, item), &quantity)?;
        Ok(Outcome::Accepted(Level { quantity }))
    }
}

/// Queues the news of an accepted change, in a lane for its scope and item.
pub fn announce(
    tx: &mut Transaction<'_>,
    id: &OperationId,
    item: &str,
    change: Change,
    level: &Level,
) -> Result<(), BoxError> {
    let news = json!({
        "scope": id.scope(),
        "id": id.key(),
        "kind": change.kind(),
        "item": item,
        "delta": if let Change::Adjust { delta } = change { Some(i64::try_from(delta)?) } else { None },
        "quantity": level.quantity,
        "revision": tx.revision().get(),
    });
    // Escaped, so that the scope "a/b" and the item "b/c" cannot share a lane.
    let scope = id.scope().replace('%', "%25").replace('/', "%2F");
    tx.emit(&format!("{scope}/{item}"), news.to_string())?;
    Ok(())
}

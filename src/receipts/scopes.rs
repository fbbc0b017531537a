//! The scopes that a store has receipts for.

use std::collections::BTreeMap;

use super::log::Log;
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::scan::Scan;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;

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

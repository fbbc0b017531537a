//! The `changes` command.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::session::{Ending, Session};
use crate::text;

pub fn list(session: &mut Session, path: &Path) -> Result<Ending> {
    let changes = session.open_to_read(path)?.changes()?.into_iter().rev().map(|change| {
        json!({
            "number": change.number,
            "asked_at": text::time(change.asked_at),
            "user_id": change.user_id,
            "user": Some(change.user_name).filter(|name| !name.is_empty()),
            "request": change.request,
            "outcome": change.outcome.unwrap_or_else(|| "under way, or cut short".to_owned()),
        })
    });
    let columns = ["number", "asked_at", "user_id", "user", "request", "outcome"];
    session.print_list(&columns, changes, "nobody has asked for a change")
}

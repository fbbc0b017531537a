//! The `salvage` and `accept-loss` commands.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use counterfoil::raw::control::{Answer, Request};
use counterfoil::{Error, FileProblem, LostIds, OperationId, Repair, UntracedIds};
use serde_json::{Value, json};

use crate::session::{Ending, Session, unexpected};
use crate::text;
use crate::transfer::overwrite;

#[derive(clap::Args)]
pub struct Arguments {
    /// The damaged store
    store: PathBuf,
    /// The store to write
    to: PathBuf,
    /// Go on even if some ids are lost without trace, so that their retries run again
    #[arg(long)]
    accept_lost_ids: bool,
    /// Replace TO if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(
    session: &mut Session,
    Arguments { store, to, accept_lost_ids, force }: &Arguments,
) -> Result<Ending> {
    let lost_ids = if *accept_lost_ids { LostIds::Accept } else { LostIds::Refuse };
    let repair = match session.options().salvage(store, to, overwrite(*force), lost_ids) {
        Err(Error::UnusableFile { reason: FileProblem::LostIds(ids), .. }) => {
            // A script needs the count of ids to decide, so it gets that although the command
            // fails.
            if session.json {
                session.print_json(
                    &json!({ "salvaged": false, "untraced_ids": untraced_as_json(ids) }),
                )?;
            }
            bail!(
                "{}. Nothing was written; to go on, give --accept-lost-ids",
                untraced_as_text(ids)
            );
        }
        salvaged => salvaged?,
    };
    if session.json {
        session.print_json(&as_json(&repair))?;
    } else {
        let outcome = match repair.new_epoch {
            Some(epoch) => format!("{to:?} is ready, in the new epoch {epoch}"),
            None => format!("{to:?} is ready, and nothing was lost"),
        };
        session.print_fields(as_fields(&repair).into_iter().chain([("salvaged:", outcome)]))?;
    }
    Ok(Ending::Done)
}

pub fn accept_loss(session: &mut Session, path: &Path) -> Result<Ending> {
    session.change(path, &Request::AcceptLoss, |session, answer, _| print_accepted(session, answer))
}

fn print_accepted(session: &mut Session, answer: &Answer) -> Result<Ending> {
    let Answer::LossAccepted { untraced_ids: ids, row_ranges: ranges, effects } = *answer else {
        return Err(unexpected(answer));
    };
    let parts = [
        ids.map(untraced_as_text),
        (ranges > 0).then(|| format!("{ranges} ranges of lost rows now read as absent")),
        (effects > 0).then(|| format!("{effects} effects without a body are dropped")),
    ];
    let sentence = match Vec::from_iter(parts.into_iter().flatten()).join("; ") {
        parts if parts.is_empty() => "there is no loss to accept".to_owned(),
        parts => format!("accepted: {parts}"),
    };
    let json = json!({ "untraced_ids": ids.map(untraced_as_json), "row_ranges": ranges, "effects": effects });
    session.summarise(&json, sentence).map(|()| Ending::Done)
}

fn untraced_as_text(ids: UntracedIds) -> String {
    let since = ids
        .since
        .map_or("at any time".to_owned(), |since| format!("from {} on", text::time(since)));
    format!("{ids}, recorded {since}, and a retry of one would run again")
}

fn untraced_as_json(ids: UntracedIds) -> Value {
    json!({ "count": ids.count, "since": ids.since.map(text::time) })
}

fn as_fields(repair: &Repair) -> Vec<(&'static str, String)> {
    let name = |id: &OperationId| format!("{:?} in {:?}", id.key(), id.scope());
    let mut fields =
        Vec::from_iter(repair.damage.iter().map(|damage| ("damaged:", damage.clone())));
    let receipts = repair.lost_receipts;
    fields.extend(
        (receipts > 0).then(|| ("lost:", format!("{receipts} receipts, whose ids are expired"))),
    );
    fields.extend(repair.untraced_ids.map(|ids| ("lost:", untraced_as_text(ids))));
    fields.extend(repair.lost_rows.iter().map(|rows| ("lost:", rows.to_string())));
    fields.extend(repair.lost_effects.iter().map(|effect| {
        let from = effect.operation.as_ref().map_or("an unknown operation".to_owned(), name);
        ("lost:", format!("an effect of {from}, in the lane {:?}", effect.lane))
    }));
    fields.extend(
        repair
            .lost_claims
            .iter()
            .map(|id| ("lost:", format!("the claim of {}, or its detail", name(id)))),
    );
    fields
}

fn as_json(repair: &Repair) -> Value {
    let id = |id: &OperationId| json!({ "scope": id.scope(), "key": id.key() });
    let effects = repair.lost_effects.iter();
    json!({
        "salvaged": true,
        "new_epoch": repair.new_epoch.map(|epoch| epoch.to_string()),
        "damage": repair.damage,
        "lost_receipts": repair.lost_receipts,
        "untraced_ids": repair.untraced_ids.map(untraced_as_json),
        "lost_rows": Vec::from_iter(repair.lost_rows.iter().map(ToString::to_string)),
        "lost_effects": Vec::from_iter(effects.map(|effect| json!({ "lane": effect.lane, "operation": effect.operation.as_ref().map(id) }))),
        "lost_claims": Vec::from_iter(repair.lost_claims.iter().map(id)),
    })
}

//! The `ledger` command.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use counterfoil::ledger::{Handover, Standing, Warning};
use counterfoil::{Access, Compaction, OperationId};
use serde_json::{Map, json};

use super::books::{self, Books, Line};
use crate::output::write_line;
use crate::request::{Request, Source};
use crate::stock::Change;

#[derive(clap::Args)]
pub struct Arguments {
    /// The ledger
    ledger: PathBuf,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    /// Only this scope; a change needs it if the ledger has several
    #[arg(long)]
    scope: Option<String>,
    /// List what is pending, unknown, in review or waiting for a person, and why
    #[arg(long, group = "action")]
    unresolved: bool,
    /// Print those operations as lines that `queue` and `apply` read
    #[arg(long, group = "action")]
    export: bool,
    /// Show an item's confirmed quantity, and that with pending work on top
    #[arg(long, group = "action")]
    item: Option<String>,
    /// Queue held work again under the same id, without the dependencies that have failed
    #[arg(long, value_name = "ID", groups = ["action", "change"])]
    retry: Option<String>,
    /// Issue held work anew, under a new id
    #[arg(long, value_name = "ID", groups = ["action", "change"])]
    reissue: Option<String>,
    /// Close open work that has been dealt with in some other way, or is no longer wanted
    #[arg(long, value_name = "ID", groups = ["action", "change"])]
    dismiss: Option<String>,
    /// Remove all of the scope's work
    #[arg(long, groups = ["action", "change"], requires = "scope")]
    erase: bool,
    /// Go ahead in spite of a warning
    #[arg(long, requires = "change")]
    force: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let key =
        arguments.retry.as_ref().or(arguments.reissue.as_ref()).or(arguments.dismiss.as_ref());
    let changes = key.is_some() || arguments.erase;
    let (store, books) =
        books::open(&arguments.ledger, if changes { Access::Existing } else { Access::ReadOnly })?;
    let mut scopes = books.scopes()?;
    if let Some(scope) = &arguments.scope {
        ensure!(scopes.contains(scope), "the ledger has no scope {scope:?}");
        scopes = vec![scope.clone()];
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if changes {
        let [scope] = &scopes[..] else { bail!("say which scope is meant, with --scope") };
        let id = key.map(|key| OperationId::new(scope, key)).transpose()?;
        if let Err(warning) = change(&books, arguments, scope, id, &mut out)? {
            let _nowhere_to_report =
                writeln!(io::stderr(), "{warning}\nNothing was done. Give --force to go ahead.");
            return Ok(ExitCode::FAILURE);
        }
        if arguments.erase {
            store.compact(Compaction::Rewrite)?;
        }
        store.close()?;
    } else if let Some(item) = &arguments.item {
        scopes.iter().try_for_each(|scope| show_item(&books, scope, item, &mut out))?;
    } else if arguments.unresolved || arguments.export {
        scopes.iter().try_for_each(|scope| list(&books, scope, arguments.export, &mut out))?;
    } else {
        count(&books, &scopes, arguments.json, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn change(
    books: &Books,
    arguments: &Arguments,
    scope: &str,
    id: Option<OperationId>,
    out: &mut impl Write,
) -> Result<Result<(), String>> {
    if let Some(id) = id.as_ref().filter(|_| arguments.dismiss.is_some() && !arguments.force)
        && let Some(entry) = books
            .entry(id)?
            .filter(|it| matches!(it.standing, Standing::Pending | Standing::Unknown))
    {
        return Ok(Err(format!(
            "{:?} is {}, and would never be sent again",
            id.key(),
            entry.standing
        )));
    }
    let mut act = |seen: Option<&Warning>| {
        anyhow::Ok(match &id {
            None => books.erase(scope, seen)?,
            Some(id) if arguments.retry.is_some() => Ok(books.retry(id)?),
            Some(id) if arguments.dismiss.is_some() => Ok(books.dismiss(id)?),
            Some(id) => match books.reissue(id, seen)? {
                Ok(new) => Ok(write_line(
                    out,
                    &json!({ "scope": scope, "id": new.key(), "status": "queued" }),
                )?),
                Err(warning) => Err(warning),
            },
        })
    };
    let ended = match act(None)? {
        Err(warning) if arguments.force => {
            let _nowhere_to_report = writeln!(io::stderr(), "{warning}");
            act(Some(&warning))?
        }
        ended => ended,
    };
    Ok(ended.map_err(|warning| warning.to_string()))
}

fn count(books: &Books, scopes: &[String], as_json: bool, out: &mut impl Write) -> Result<()> {
    let handovers =
        scopes.iter().map(|scope| books.handover(scope)).collect::<Result<Vec<_>, _>>()?;
    let sum = |count: fn(&Handover) -> u64| handovers.iter().map(count).sum::<u64>();
    let counts = [
        ("accepted", sum(|it| it.accepted)),
        ("rejected", sum(|it| it.rejected)),
        ("pending", sum(|it| it.pending)),
        ("unknown", sum(|it| it.unknown)),
        ("review", sum(|it| it.in_review)),
        ("near_boundary", sum(|it| it.near_boundary)),
        ("held", sum(|it| it.held)),
    ];
    if as_json {
        return Ok(write_line(
            out,
            &Map::from_iter(counts.map(|(name, count)| (name.into(), count.into()))),
        )?);
    }
    Ok(counts
        .iter()
        .try_for_each(|(name, count)| writeln!(out, "{:14} {count}", name.replace('_', " ")))?)
}

fn list(books: &Books, scope: &str, is_export: bool, out: &mut impl Write) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Listed<'a> {
        standing: String,
        held: Option<String>,
        #[serde(flatten)]
        line: Line<'a>,
    }
    for entry in books.unresolved(scope)? {
        let entry = entry?;
        let mut line = Line::new(&entry.id, &entry.payload, &entry.after)?;
        if is_export {
            line.attempted_at = (entry.standing == Standing::Unknown).then_some("unknown");
            write_line(out, &line)?;
        } else {
            let held = entry.hold.as_ref().map(ToString::to_string);
            write_line(out, &Listed { standing: entry.standing.to_string(), held, line })?;
        }
    }
    Ok(())
}

fn show_item(books: &Books, scope: &str, item: &str, out: &mut impl Write) -> Result<()> {
    let (view, any) = (books.view(scope, item)?, OperationId::new(scope, "any")?);
    let (confirmed, revision) =
        view.confirmed.map_or((0, 0), |it| (it.state.quantity, it.revision.get()));
    let mut expected = confirmed;
    for members in &view.pending {
        expected = match Request::parse(members.as_bytes(), Source::Single(&any))
            .map_err(|it| it.error)?
            .change
        {
            // One that the server would reject changes nothing.
            Change::Adjust { delta } => {
                delta.saturating_add(expected.into()).try_into().unwrap_or(expected)
            }
            Change::Count { quantity, .. } => quantity,
        };
    }
    let shown = json!({ "scope": scope, "item": item, "quantity": confirmed, "revision": revision, "with_pending": expected });
    Ok(write_line(out, &shown)?)
}

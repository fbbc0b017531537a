//! The `outbox` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use counterfoil::Effect;
use counterfoil::raw::Store;
use serde_json::json;

use crate::session::{Ending, NotFound, Session};
use crate::text;

pub const EXAMPLES: &str = "\
Examples:
  counterfoil outbox shop.db list --parked
  counterfoil outbox shop.db retry --all
  counterfoil outbox shop.db drop 6f1c2e0a-41d7-8b53-9c1e-0d5a7be24f90";

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's file
    store: PathBuf,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List effects by lane, in the order of delivery [the default]
    List(List),
    /// Let parked effects be delivered again
    Retry {
        /// Their ids
        #[arg(required_unless_present = "all")]
        effects: Vec<String>,
        /// Every parked effect
        #[arg(long, conflicts_with = "effects")]
        all: bool,
    },
    /// Give up effects for good, so that their lanes go on
    Drop {
        /// Their ids
        #[arg(required = true)]
        effects: Vec<String>,
    },
}

#[derive(clap::Args, Default)]
struct List {
    /// Only those that are parked
    #[arg(long)]
    parked: bool,
    /// Also show their bodies, which may hold personal data
    #[arg(long)]
    detail: bool,
}

pub fn run(session: &mut Session, Arguments { store, action }: &Arguments) -> Result<Ending> {
    let (ids, drops) = match action {
        None => return list(session, &session.open_to_read(store)?, &List::default()),
        Some(Action::List(which)) => return list(session, &session.open_to_read(store)?, which),
        Some(Action::Retry { effects, .. }) => (effects, false),
        Some(Action::Drop { effects }) => (effects, true),
    };
    let store = session.open_to_write(store)?;
    let mut effects = if drops { named(&store, ids)? } else { parked(&store, ids)? };
    // An effect whose body was lost to damage cannot be retried. `--all` skips it, so that it does
    // not stop the others.
    effects.retain(|effect| !(ids.is_empty() && effect.is_lost()));
    let done = if drops {
        // Dropping an effect is confirming it without a delivery.
        store.confirm_effects(&effects).map(|()| "dropped")
    } else {
        effects.iter().try_for_each(|effect| store.retry_effect(effect)).map(|()| "retried")
    }?;
    store.close()?;
    let count = effects.len();
    session.summarise(&json!({ done: count }), format_args!("effects {done}: {count}"))?;
    Ok(Ending::Done)
}

fn has_id(effect: &Effect, id: &str) -> bool {
    effect.id().to_string().eq_ignore_ascii_case(id)
}

fn ensure_all_found(effects: &[Effect], ids: &[String], what: &str) -> Result<()> {
    for id in ids {
        ensure!(
            effects.iter().any(|effect| has_id(effect, id)),
            NotFound(format!("no {what} has the id {id:?}"))
        );
    }
    Ok(())
}

/// The effects with these ids. It reads the whole outbox, and fails if any id is missing.
fn named(store: &Store, ids: &[String]) -> Result<Vec<Effect>> {
    let mut effects = Vec::new();
    for first in store.lanes()? {
        for effect in store.effects(first?.lane())? {
            effects.extend(Some(effect?).filter(|effect| ids.iter().any(|id| has_id(effect, id))));
        }
    }
    ensure_all_found(&effects, ids, "effect").map(|()| effects)
}

/// The parked effects with these ids, or all of them if there are no ids.
fn parked(store: &Store, ids: &[String]) -> Result<Vec<Effect>> {
    let is_named = |effect: &Effect| ids.is_empty() || ids.iter().any(|id| has_id(effect, id));
    let is_wanted = |effect: &Effect| effect.parked().is_some() && is_named(effect);
    // Only the first effect of a lane can be parked. Errors pass the filter, so that they are
    // reported.
    let effects = store.lanes()?.filter(|first| first.as_ref().map_or(true, is_wanted));
    let effects = effects.collect::<counterfoil::Result<Vec<_>>>()?;
    ensure_all_found(&effects, ids, "parked effect").map(|()| effects)
}

/// Lists effects. They are printed as they are read, so the columns have fixed widths.
fn list(session: &mut Session, store: &Store, which: &List) -> Result<Ending> {
    if !session.json {
        print_row(session, ["EFFECT", "RECORDED AT", "LANE", "KEY", "STATE"])?;
    }
    for first in store.lanes()? {
        let first = first?;
        if !which.parked {
            store
                .effects(first.lane())?
                .try_for_each(|effect| print(session, &effect?, which.detail))?;
        } else if first.parked().is_some() {
            print(session, &first, which.detail)?;
        }
    }
    Ok(Ending::Done)
}

fn print(session: &mut Session, effect: &Effect, with_body: bool) -> Result<()> {
    let (id, recorded_at) = (effect.id().to_string(), text::time(effect.recorded_at()));
    let body = with_body.then(|| text::bytes(effect.body()));
    if session.json {
        let mut shown = json!({
            "id": id,
            "lane": effect.lane(),
            "scope": effect.operation().scope(),
            "key": effect.operation().key(),
            "recorded_at": recorded_at,
            "bytes": effect.body().len(),
            "parked": effect.parked(),
            "attempts": effect.attempts(),
            "last_error": effect.last_error(),
        });
        body.into_iter().for_each(|body| shown["body"] = body);
        return session.print_json(&shown);
    }
    let state = match (effect.parked(), effect.last_error()) {
        (Some(reason), _) => format!("parked: {reason}"),
        (None, Some(error)) => {
            format!("waiting, attempts: {}, last error: {error}", effect.attempts())
        }
        (None, None) => "waiting".to_owned(),
    };
    let rest = body
        .as_ref()
        .and_then(|body| body.as_str())
        .map_or(state.clone(), |body| format!("{state}  {body}"));
    print_row(session, [&id, &recorded_at, effect.lane(), effect.operation().key(), &rest])
}

fn print_row(session: &mut Session, [id, time, lane, key, rest]: [&str; 5]) -> Result<()> {
    let row = text::escaped(&format!("{id:36}  {time:24}  {lane:20}  {key:16}  {rest}"));
    Ok(writeln!(session.out(), "{row}")?)
}

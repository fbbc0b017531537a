//! The `outbox` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use counterfoil::raw::Store;
use counterfoil::raw::control::{Answer, Request};
use counterfoil::{Effect, EffectId};
use serde_json::json;

use crate::session::{Ending, NotFound, Session, unexpected};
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
    /// Only those with these ids
    #[arg(conflicts_with = "parked")]
    effects: Vec<String>,
    /// Only those that are parked
    #[arg(long)]
    parked: bool,
    /// Also show their bodies, which may hold personal data
    #[arg(long)]
    detail: bool,
}

pub fn run(session: &mut Session, Arguments { store, action }: &Arguments) -> Result<Ending> {
    let (request, done) = match action {
        None => return list(session, &session.open_to_read(store)?, &List::default()),
        Some(Action::List(which)) => return list(session, &session.open_to_read(store)?, which),
        Some(Action::Retry { all: true, .. }) => (Request::RetryAllEffects, "retried"),
        Some(Action::Retry { effects, .. }) => (Request::RetryEffects(parse(effects)?), "retried"),
        Some(Action::Drop { effects }) => (Request::DropEffects(parse(effects)?), "dropped"),
    };
    session.change(store, &request, |session, answer, _| {
        let Answer::Effects(count) = answer else { return Err(unexpected(answer)) };
        session.summarise(&json!({ done: count }), format_args!("effects {done}: {count}"))?;
        Ok(Ending::Done)
    })
}

fn parse(ids: &[String]) -> Result<Vec<EffectId>, NotFound> {
    ids.iter().map(|id| id.parse().map_err(|_| no_effect(id))).collect()
}

fn no_effect(id: &str) -> NotFound {
    NotFound(format!("no effect has the id {id:?}"))
}

/// Lists effects. They are printed as they are read, so the columns have fixed widths.
fn list(session: &mut Session, store: &Store, which: &List) -> Result<Ending> {
    let ids = parse(&which.effects)?;
    let found = store.find_effects(&ids)?;
    let named = ids.iter().zip(&which.effects);
    let named = named.map(|(id, given)| found.get(id).cloned().ok_or_else(|| no_effect(given)));
    let named = named.collect::<Result<Vec<_>, _>>()?;
    if !session.json {
        print_row(session, ["EFFECT", "RECORDED AT", "LANE", "KEY", "STATE"])?;
    }
    let mut show = |effect: counterfoil::Result<Effect>| print(session, &effect?, which.detail);
    if !named.is_empty() {
        named.into_iter().map(Ok).try_for_each(show)?;
    } else if which.parked {
        store.parked_effects()?.try_for_each(show)?;
    } else {
        store
            .lanes()?
            .try_for_each(|first| store.effects(first?.lane())?.try_for_each(&mut show))?;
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

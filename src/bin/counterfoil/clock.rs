//! The `clock` command, and the clock's part of `stats`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use counterfoil::raw::control::Request;
use counterfoil::{ClockReport, DateDoubt, Timestamp};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::text;

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's file
    store: PathBuf,
    /// Tell the store that this machine's clock is right
    #[arg(long)]
    vouch: bool,
    /// Also let new work run under the dates that a fast clock has blocked; needs --force
    #[arg(long, requires = "vouch")]
    lift: bool,
    /// Lift them although keys that the fast clock dated may then run again
    #[arg(long, requires = "lift")]
    force: bool,
}

pub fn run(
    session: &mut Session,
    Arguments { store, vouch, lift, force }: &Arguments,
) -> Result<Ending> {
    if !vouch {
        let clock = session.open_to_read(store)?.clock()?;
        return print(session, &clock);
    }
    // Check before vouching, so that a refused call changes nothing.
    if *lift && !force {
        let blocked = session.open_to_read(store)?.clock()?.blocked_dates;
        ensure!(
            blocked.is_empty(),
            "the store has forgotten or lost keys that were dated {}. Once those dates are lifted, a retry of \
             such a key runs again. Nothing was changed; to go on, give --force",
            Vec::from_iter(blocked.iter().map(text::span)).join(" and ")
        );
    }
    session.change(store, &Request::Vouch { lift: *force }, |session, _, read| {
        print(session, &read()?.clock()?)
    })
}

fn print(session: &mut Session, clock: &ClockReport) -> Result<Ending> {
    if session.json {
        session.print_json(&as_json(clock))?
    } else {
        session.print_fields(as_fields(clock))?
    }
    Ok(Ending::Done)
}

pub fn span_as_json(span: &RangeInclusive<Timestamp>) -> Value {
    json!({ "from": text::time(*span.start()), "to": text::time(*span.end()) })
}

pub fn as_json(clock: &ClockReport) -> Value {
    json!({
        "wall": text::time(clock.wall),
        "store_time": text::time(clock.store_time),
        "lag_seconds": clock.lag.as_secs(),
        "jumps": clock.jumps,
        "last_jump": clock.last_jump.map(|(from, to)| span_as_json(&(from..=to))),
        "date": text::time(clock.date),
        "doubt": clock.doubt.map(|doubt| doubt.to_string()),
        "vouched": clock.is_vouched,
        "blocked_dates": clock.blocked_dates.iter().map(span_as_json).collect::<Value>(),
    })
}

pub fn as_fields(clock: &ClockReport) -> Vec<(&'static str, String)> {
    let blocked = clock.blocked_dates.iter().map(|dates| {
        (
            "blocked",
            format!(
                "new work will not run from {}; see `counterfoil clock --help`",
                text::span(dates)
            ),
        )
    });
    [("clock", describe_time(clock)), ("date", describe_date(clock))]
        .into_iter()
        .chain(blocked)
        .collect()
}

fn describe_date(clock: &ClockReport) -> String {
    let (date, vouch) =
        (text::time(clock.date), "if it is right, run `counterfoil clock STORE --vouch`");
    match clock.doubt {
        None if clock.is_vouched => format!("{date}, vouched for"),
        None => date,
        Some(DateDoubt::NotSet) => format!("{date}, in doubt: the wall clock is not set"),
        Some(DateDoubt::JumpedAhead) => {
            format!("{date}, in doubt: the wall clock has jumped ahead; {vouch}")
        }
        Some(DateDoubt::JumpedBack) => {
            format!(
                "{date}, in doubt: the wall clock has gone back to {}; {vouch}",
                text::time(clock.wall)
            )
        }
        Some(_) => format!("{date}, in doubt: nobody has vouched for the wall clock; {vouch}"),
    }
}

fn describe_time(clock: &ClockReport) -> String {
    let whole_seconds = |age: Duration| text::age(Duration::from_secs(age.as_secs()));
    let offset = match (clock.lag.as_secs(), clock.store_time.since(clock.wall)) {
        (1.., _) => {
            format!("the store's time is {} behind the wall clock", whole_seconds(clock.lag))
        }
        (_, lead) if lead.as_secs() > 0 => {
            format!("the store's time is {} ahead of the wall clock", whole_seconds(lead))
        }
        _ => "the store's time agrees with the wall clock".to_owned(),
    };
    clock.last_jump.map_or(format!("{offset}; no jumps"), |(from, to)| {
        format!(
            "{offset}; jumps: {}, the last from {} to {}",
            clock.jumps,
            text::time(from),
            text::time(to)
        )
    })
}

//! The `sync` command.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use counterfoil::ledger::{Stop, SyncOptions};
use counterfoil::{Access, Backoff};

use super::books;
use super::transport::Http;

#[derive(clap::Args)]
pub struct Arguments {
    /// The ledger
    ledger: PathBuf,
    /// Where `inventory serve` listens, such as http://127.0.0.1:8080
    #[arg(long, value_name = "URL")]
    server: String,
    /// The bearer token
    #[arg(long, value_name = "SECRET")]
    token: String,
    /// Give up after this many attempts in a row that settle nothing
    #[arg(long, value_name = "COUNT", default_value_t = 8)]
    attempts: u32,
    /// Begin no request after this time
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    deadline: Duration,
    /// Wait this long for one answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut transport = Http::new(&arguments.server, &arguments.token, arguments.timeout)?;
    let (store, books) = books::open(&arguments.ledger, Access::Existing)?;
    let mut options = SyncOptions::default();
    (options.attempts, options.deadline) = (arguments.attempts, arguments.deadline);
    options.backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    let synced = books.sync(&mut transport, &options)?;
    let handover = synced.scope.as_ref().map(|scope| books.handover(scope)).transpose()?;
    let mut open_scopes = Vec::new();
    for scope in books.scopes()? {
        let it = books.handover(&scope)?;
        open_scopes.extend((it.pending + it.unknown > 0).then_some(scope));
    }
    store.close()?;

    let mut summary =
        Vec::from_iter(synced.stopped.as_ref().map(|stop| format!("stopped: {stop}")));
    if let (Some(scope), Some(it)) = (&synced.scope, handover) {
        summary.push(format!(
            "{scope:?}: {} accepted, {} rejected, {} in review, {} pending, {} unknown",
            it.accepted, it.rejected, it.in_review, it.pending, it.unknown
        ));
        summary.extend((it.held > 0).then(|| {
            format!("waiting for a person: {}; see `inventory ledger --unresolved`", it.held)
        }));
    }
    summary.extend(
        synced
            .retry_after
            .map(|wait| format!("the server asks for a pause of {} s", wait.as_secs())),
    );
    // A server that could not be reached has not said whose the token is.
    let (ours, others): (Vec<_>, Vec<_>) =
        open_scopes.iter().partition(|&scope| synced.scope.as_ref().is_none_or(|it| it == scope));
    summary.extend(
        (!others.is_empty()).then(|| format!("other scopes with work to send: {}", others.len())),
    );
    let _nowhere_to_report = writeln!(io::stderr(), "{}", summary.join("\n"));
    let is_done = ours.is_empty() && !matches!(synced.stopped, Some(Stop::Unauthorized(_)));
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

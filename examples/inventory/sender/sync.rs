//! The `sync` command.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use counterfoil::ledger::{Handover, Stop, SyncOptions};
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
    let has_work = |it: &Handover| it.pending + it.unknown > 0;
    let mut others_with_work = 0;
    for scope in books.scopes()?.iter().filter(|&it| Some(it) != synced.scope.as_ref()) {
        others_with_work += usize::from(has_work(&books.handover(scope)?));
    }
    store.close()?;

    let mut summary =
        Vec::from_iter(synced.stopped.as_ref().map(|stop| format!("stopped: {stop}")));
    summary
        .extend(synced.failing.as_ref().map(|key| format!("fails even when sent alone: {key:?}")));
    if let (Some(scope), Some(it)) = (&synced.scope, &handover) {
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
    if handover.is_some() && others_with_work > 0 {
        summary.push(format!("other scopes with work to send: {others_with_work}"));
    }
    let _nowhere_to_report = writeln!(io::stderr(), "{}", summary.join("\n"));
    // A server that could not be reached has not said whose the token is, so any work may be its.
    let is_work_left = handover.as_ref().map_or(others_with_work > 0, has_work);
    let is_done = !is_work_left && !matches!(synced.stopped, Some(Stop::Unauthorized(_)));
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

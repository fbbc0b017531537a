//! The `serve` command. `openapi.json` describes its routes.

mod connections;
mod failure;
mod form;
mod forward;
mod metrics;
mod routes;
#[cfg(feature = "testing")]
mod simulation;
mod tokens;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use counterfoil::Limits;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::forward::Target;
use self::tokens::Tokens;
use crate::request::Extras;
use crate::retention;

#[derive(clap::Args)]
#[command(override_usage = "inventory serve <STORE> --token <SECRET=SCOPE>... [OPTIONS]")]
pub struct Arguments {
    /// The store, which is created if it is missing
    store: PathBuf,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,
    /// A bearer token and the scope that it selects; may be repeated
    #[arg(long = "token", value_name = "SECRET=SCOPE", required = true, num_args = 1..)]
    tokens: Vec<String>,
    /// Deliver an effect for each accepted operation to http(s)://... or nats://HOST[/SUBJECT]
    #[arg(long, value_name = "URL")]
    forward: Option<String>,
    /// Have a mismatch say what differs, and keep a record of refusals
    #[arg(long)]
    explain: bool,
    /// Answer 503 on further connections
    #[arg(long, value_name = "COUNT", default_value_t = 900)]
    max_connections: u16,
    /// Answer 503 while this many operations wait for the disk
    #[arg(long, value_name = "COUNT", default_value_t = Limits::default().queued_operations)]
    max_waiting: usize,
    /// Keep the store on a simulated disk in memory, whose syncs fail while the file STORE exists
    #[cfg_attr(feature = "testing", arg(long))]
    #[cfg_attr(not(feature = "testing"), arg(skip))]
    simulated_disk: bool,
    #[command(flatten)]
    retention: retention::Flags,
}

/// Tells each part of the server that it is time to stop.
#[derive(Clone)]
struct Stop(watch::Sender<bool>);

impl Stop {
    fn now(&self) {
        self.0.send_replace(true);
    }

    async fn wait(self) {
        drop(self.0.subscribe().wait_for(|&stops| stops).await);
    }
}

#[tokio::main]
pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    // All that can be wrong with the call comes first, so that a wrong one creates no store.
    let tokens = Tokens::parse(&arguments.tokens)?;
    let target =
        arguments.forward.as_deref().map(Target::parse).transpose().context("--forward")?;
    let mut limits = Limits::default();
    limits.queued_operations = arguments.max_waiting;
    let options = arguments.retention.options()?.limits(limits).explain_refusals(arguments.explain);
    let listener = TcpListener::bind(&arguments.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {:?}", arguments.listen))?;
    let signal = signal()?;

    let store = match arguments.simulated_disk {
        #[cfg(feature = "testing")]
        true => simulation::open(&options, arguments.store)?,
        _ => options.open(&arguments.store)?,
    };
    let app = routes::app(
        &store,
        tokens,
        Extras { forwards: target.is_some(), explains: arguments.explain },
    );
    let stop = Stop(watch::Sender::new(false));
    let _nobody_listens = writeln!(io::stdout(), "listening on http://{}", listener.local_addr()?);
    let forwarding = async {
        let Some(target) = target else { return Ok(()) };
        target.deliver(&store, stop.clone()).await.inspect_err(|_| stop.now())
    };
    let watching = async {
        tokio::select! {
            () = signal => {}
            () = stop.clone().wait() => {}
        }
        stop.now();
    };
    let serving = connections::accept(listener, app, arguments.max_connections, &stop);
    let (forwarded, (), ()) = tokio::join!(forwarding, watching, serving);
    store.close()?;
    forwarded.context("the relay has ended")?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(unix)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

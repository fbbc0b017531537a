//! Inspects, sweeps, backs up and moves a Counterfoil store. It knows no application's types.

mod arguments;
mod changes;
mod claims;
mod clock;
mod get;
mod health;
mod history;
mod maintenance;
mod outbox;
mod policy;
mod refusals;
mod salvage;
mod session;
mod stats;
mod tables;
mod text;
mod time_input;
mod transfer;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use counterfoil::{Error, FileProblem};

use crate::arguments::{Arguments, Command};
use crate::session::{Ending, NotFound, Session};

/// An error's message with those of its causes. One of the library's has its own causes in it.
fn with_causes(error: &anyhow::Error) -> String {
    let last = error.chain().position(|cause| cause.is::<counterfoil::Error>());
    let causes = error.chain().take(last.map_or(usize::MAX, |last| last + 1));
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

fn main() -> ExitCode {
    // With SIGXFSZ caught, a write past the limit on a file's size fails with an error instead of
    // killing the process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());

    let Arguments { json, command } = Arguments::parse();
    match run(command, Session::new(json)) {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::Finding) => ExitCode::FAILURE,
        // A reader such as `head` has seen all that it wants, which is no failure.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = text::escaped(&with_causes(&error));
            let _nowhere_to_report =
                writeln!(io::stderr(), "counterfoil: {message}{}", advice(&error));
            // The status is 1 for a finding, and 2 for a wrong call or an unusable store.
            ExitCode::from(if error.is::<NotFound>() { 1 } else { 2 })
        }
    }
}

fn run(command: Command, mut session: Session) -> Result<Ending> {
    let session = &mut session;
    let ending = match command {
        Command::Health { store } => health::run(session, &store),
        Command::Changes { store } => changes::list(session, &store),
        Command::Stats { store } => stats::run(session, &store),
        Command::Get(arguments) => get::run(session, &arguments),
        Command::Refusals { store, scope } => refusals::list(session, &store, scope.as_deref()),
        Command::History(arguments) => history::run(session, &arguments),
        Command::Scopes { store } => history::scopes(session, &store),
        Command::Tables { store } => tables::tables(session, &store),
        Command::Rows(arguments) => tables::rows(session, &arguments),
        Command::Verify { store } => maintenance::verify(session, &store),
        Command::Policy(arguments) => policy::run(session, &arguments),
        Command::Sweep { store, dry_run, trust_clock } => {
            maintenance::sweep(session, &store, dry_run, trust_clock)
        }
        Command::Clock(arguments) => clock::run(session, &arguments),
        Command::Compact { store, in_place } => maintenance::compact(session, &store, in_place),
        Command::Upgrade { store } => transfer::upgrade(session, &store),
        Command::Outbox(arguments) => outbox::run(session, &arguments),
        Command::Claims(arguments) => claims::run(session, &arguments),
        Command::Backup { store, to, force } => transfer::backup(session, &store, &to, force),
        Command::Restore { from, store, force } => transfer::restore(session, &from, &store, force),
        Command::AcceptLoss { store } => salvage::accept_loss(session, &store),
        Command::Salvage(arguments) => salvage::run(session, &arguments),
        Command::Export { store, output, force } => {
            transfer::export(session, &store, output.as_deref(), force)
        }
        Command::Import(arguments) => transfer::import(session, &arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "counterfoil", &mut script);
            session.out().write_all(&script)?;
            Ok(Ending::Done)
        }
    };
    // The command has closed its store, so its output can go out. That includes what it printed
    // before an error.
    session.show()?;
    ending
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let io = match error.downcast_ref() {
        Some(Error::Io(io)) => Some(&**io),
        _ => error.downcast_ref(),
    };
    io.is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe)
}

/// What the operator can do about an error, as a line to add to its message.
fn advice(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref() {
        Some(Error::UnusableFile { reason: FileProblem::Locked, .. }) => {
            "\nStop the program that has it open, and try again. A command that only reads or changes the \
             store also works beside it, unless it is still starting, is an earlier release, or has turned \
             its control socket off."
        }
        Some(Error::UnusableFile { reason: FileProblem::Exists, .. }) => {
            "\nChoose another name, or give --force to replace it."
        }
        Some(Error::UnusableFile { reason: FileProblem::Damaged(_), .. } | Error::Damaged(_)) => {
            "\n`counterfoil verify` names the damage, and `counterfoil salvage` makes a sound store of the rest."
        }
        _ => "",
    }
}

//! A small edge daemon that keeps stock levels, on Counterfoil's public API alone.
//! `docs/http.md` describes its lines and answers.

mod answer;
mod apply;
mod input;
mod output;
mod request;
mod retention;
#[cfg(feature = "http")]
mod sender;
#[cfg(feature = "http")]
mod server;
mod stock;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use counterfoil::{Access, Options};

use crate::output::{with_causes, write_line};
use crate::request::Extras;

/// Keeps stock levels. An operation that is sent twice is applied once.
#[derive(Parser)]
#[command(name = "inventory", version)]
enum Command {
    /// Apply operations from JSON Lines, and print one answer for each
    ///
    /// Exit status: 0; 1 if a line was invalid or the store was full; 2 if the store or the file
    /// could not be used.
    Apply {
        /// The store, which is created if it is missing
        store: PathBuf,
        /// The operations, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        retention: retention::Flags,
        /// Queue an effect for each accepted operation, for `serve --forward` to deliver
        #[arg(long, value_name = "URL", help_heading = None)]
        forward: Option<String>,
        /// Have a mismatch say what differs, and keep a record of refusals
        #[arg(long, help_heading = None)]
        explain: bool,
    },
    /// Print each item's quantity and revision
    Show {
        /// The store
        store: PathBuf,
    },
    /// Take operations over HTTP, and deliver their effects
    #[cfg(feature = "http")]
    Serve(server::Arguments),
    #[cfg(feature = "http")]
    #[command(flatten)]
    Sender(sender::Command),
}

fn main() -> ExitCode {
    // With the signal caught, a limit on the file's size is an error and not a kill.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    let done = match Command::parse() {
        Command::Apply { store, file, retention, forward, explain } => {
            let extras = Extras { forwards: forward.is_some(), explains: explain };
            retention.options().and_then(|options| apply::run(options, &store, &file, extras))
        }
        Command::Show { store } => show(&store),
        #[cfg(feature = "http")]
        Command::Serve(arguments) => server::run(arguments),
        #[cfg(feature = "http")]
        Command::Sender(command) => command.run(),
    };
    done.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let _nowhere_to_report = writeln!(io::stderr(), "inventory: {}", with_causes(&error));
        ExitCode::from(2)
    })
}

fn show(store: &Path) -> anyhow::Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Level {
        scope: String,
        item: String,
        quantity: u64,
        revision: u64,
    }

    let store = Options::new().access(Access::ReadOnly).open(store)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for row in store.snapshot()?.range(stock::STOCK, ..) {
        let ((scope, item), row) = row?;
        write_line(
            &mut out,
            &Level { scope, item, quantity: row.value, revision: row.revision.get() },
        )?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

//! The sending side: the `queue`, `sync` and `ledger` commands.

mod books;
mod queue;
mod report;
mod sync;
mod transport;

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record operations for a server, and print the id of each; one without an id gets one
    ///
    /// Exit status: 0; 1 if a line was not recorded; 2 if the ledger or the file could not be used.
    Queue {
        /// The ledger, which is created if it is missing
        ledger: PathBuf,
        /// The operations, or - for standard input
        file: PathBuf,
    },
    /// Deliver the recorded operations of the token's scope
    ///
    /// Exit status: 0 once none of them is pending or unknown; 1 otherwise; 2 if the ledger could
    /// not be used.
    Sync(sync::Arguments),
    /// Count what became of the recorded operations, or deal with those that wait for a person
    Ledger(report::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Queue { ledger, file } => queue::run(&ledger, &file),
            Self::Sync(arguments) => sync::run(&arguments),
            Self::Ledger(arguments) => report::run(&arguments),
        }
    }
}

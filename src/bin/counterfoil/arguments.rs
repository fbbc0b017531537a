//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::get::Get;
use crate::transfer::Import;
use crate::{claims, clock, health, history, outbox, policy, salvage, tables};

const EXAMPLES: &str = "\
Examples:
  counterfoil health shop.db                 Does anything wait for a person?
  counterfoil get shop.db shop-1 sale-1      Did this operation happen?
  counterfoil refusals shop.db               Why was a retry refused?
  counterfoil rows shop.db stock             What is in that table?
  counterfoil history shop.db --since 14:00 --until 15:00
  counterfoil stats shop.db                  What takes the space?
  counterfoil policy shop.db --keep-compact 90d
  counterfoil backup shop.db monday.db
  counterfoil export shop.db | ssh new-device counterfoil import shop.db -

A command that changes a store is carried out by the program that has it open, if there is one.

Exit status: 0; 1 for a finding (damage, a concern, not found); 2 for a wrong call or an unusable store.";

/// Inspect, sweep, back up and move a Counterfoil store
#[derive(Parser)]
#[command(name = "counterfoil", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say whether the store is well, what waits for a person, and the command for each
    #[command(after_help = health::EXAMPLES)]
    Health {
        /// The store's file
        store: PathBuf,
    },
    /// List the changes that have been made with this tool, with who asked and when
    Changes {
        /// The store's file
        store: PathBuf,
    },
    /// Show what the store holds, what a sweep would free, and the state of its clock
    Stats {
        /// The store's file
        store: PathBuf,
    },
    /// Show one operation's receipt, with its resolution, its corrections and its refused retries
    Get(Get),
    /// List the latest mismatches and expired retries, and what differed
    Refusals {
        /// The store's file
        store: PathBuf,
        /// Only this scope's
        scope: Option<String>,
    },
    /// List receipts, by scope, time, kind or outcome
    #[command(after_help = history::EXAMPLES)]
    History(history::Arguments),
    /// List the scopes that have receipts
    Scopes {
        /// The store's file
        store: PathBuf,
    },
    /// List the tables, with their sizes and forms of key
    Tables {
        /// The store's file
        store: PathBuf,
    },
    /// List a table's rows, which may hold personal data
    #[command(after_help = tables::EXAMPLES)]
    Rows(tables::Rows),
    /// Check every page and record, and name what is damaged
    Verify {
        /// The store's file
        store: PathBuf,
    },
    /// Show the retention policy, or change it
    #[command(after_help = policy::EXAMPLES)]
    Policy(policy::Arguments),
    /// Apply the retention policy to everything that is due
    Sweep {
        /// The store's file
        store: PathBuf,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
        /// Measure ages on the wall clock, from the times recorded, instead of the store's own time
        #[arg(long)]
        trust_clock: bool,
    },
    /// Show what the store makes of the date; vouch for it, or lift dates that a fast clock has blocked
    Clock(clock::Arguments),
    /// Shrink the file, by rewriting it without anything that sweeps have dropped
    Compact {
        /// The store's file
        store: PathBuf,
        /// Move pages within the file instead: needs little room, but dropped bytes may linger
        #[arg(long)]
        in_place: bool,
    },
    /// Convert the store to the current format, which older releases refuse
    Upgrade {
        /// The store's file
        store: PathBuf,
    },
    /// List the effects that wait to be delivered; retry or drop parked ones
    #[command(after_help = outbox::EXAMPLES)]
    Outbox(outbox::Arguments),
    /// List the open claims; settle one whose outcome is unknown
    #[command(after_help = claims::EXAMPLES)]
    Claims(claims::Arguments),
    /// Copy one snapshot of the store to a new file
    Backup {
        /// The store's file
        store: PathBuf,
        /// The backup to write
        to: PathBuf,
        /// Replace TO if it exists
        #[arg(long)]
        force: bool,
    },
    /// Make a store from a backup, under a new epoch
    Restore {
        /// The backup
        from: PathBuf,
        /// The store to write
        store: PathBuf,
        /// Replace STORE if it exists
        #[arg(long)]
        force: bool,
    },
    /// Accept what damage has taken for good, so that the store refuses nothing because of it
    ///
    /// Lost rows then read as absent, and lost effects are dropped. A retry of an id that is lost
    /// without trace runs again, unless its key has a date.
    AcceptLoss {
        /// The store's file
        store: PathBuf,
    },
    /// Make a sound store of all that can be read in a damaged one, which stays as it is
    Salvage(salvage::Arguments),
    /// Write the whole store as JSON Lines
    Export {
        /// The store's file
        store: PathBuf,
        /// Write to this file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Replace FILE if it exists
        #[arg(long, requires = "output")]
        force: bool,
    },
    /// Make a store from an export, under a new epoch
    Import(Import),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

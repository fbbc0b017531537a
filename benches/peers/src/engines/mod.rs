//! The engines, behind one interface.

mod bound;
mod by_hand;
mod ceiling;
mod counterfoil;
mod fjall;
mod lmdb;
mod redb;
mod sqlite;

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::by_hand::ByHand;
use self::counterfoil::Counterfoil;
use crate::job::{Op, Scenario};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Name {
    Counterfoil,
    Redb,
    Sqlite,
    Lmdb,
    Fjall,
    /// The job in memory, and one synced record for each commit
    Bound,
    /// A bare write and sync, and none of the job
    Ceiling,
}

impl Name {
    pub const ALL: [Self; 7] = [
        Self::Counterfoil,
        Self::Redb,
        Self::Sqlite,
        Self::Lmdb,
        Self::Fjall,
        Self::Bound,
        Self::Ceiling,
    ];

    /// How many operations a sample of grouped commits has: enough for several checkpoints or
    /// flushes. Counterfoil seals its index once in 32,768, and each sample pays its share.
    pub fn sample_operations(self) -> u64 {
        match self {
            Self::Counterfoil | Self::Fjall | Self::Bound | Self::Ceiling => 6 * 32_768,
            Self::Redb | Self::Sqlite | Self::Lmdb => 32_768,
        }
    }

    /// How many batches of 64 bring an empty log to its next checkpoint.
    pub fn batches_to_fill_log(self) -> u64 {
        match self {
            Self::Counterfoil => 172,
            Self::Sqlite => 22,
            Self::Fjall => 800,
            Self::Redb | Self::Lmdb | Self::Bound | Self::Ceiling => 1,
        }
    }

    pub fn open(
        self,
        directory: &Path,
        scenario: Scenario,
        applied: u64,
    ) -> Result<Box<dyn Engine>> {
        Ok(match self {
            Self::Counterfoil => Box::new(Counterfoil::open(directory, scenario, applied)?),
            Self::Redb => ByHand::boxed(redb::Redb::open(directory)?, scenario, applied),
            Self::Sqlite => ByHand::boxed(sqlite::Sqlite::open(directory)?, scenario, applied),
            Self::Lmdb => ByHand::boxed(lmdb::Lmdb::open(directory)?, scenario, applied),
            Self::Fjall => ByHand::boxed(fjall::Fjall::open(directory)?, scenario, applied),
            Self::Bound => Box::new(bound::Bound::open(directory, scenario, applied)?),
            Self::Ceiling => Box::new(ceiling::Ceiling::open(directory)?),
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Executes one new operation, from any thread.
pub type Execute<'a> = &'a (dyn Fn(&Op) -> Result<()> + Sync);
/// The seconds that each call has taken. A histogram for each of many callers would outweigh some stores.
pub type Calls = Vec<f32>;
/// Runs many callers to their end, and returns each one's timings.
pub type Callers<'a> = &'a dyn Fn(Execute<'_>) -> Vec<Result<Calls>>;

pub trait Engine: Sync {
    /// Claims and applies each operation in one synced commit, and counts the replays.
    fn execute_batch(&self, ops: &[Op]) -> Result<u64>;

    /// Says whether the retry got its receipt.
    fn replay(&self, op: &Op) -> Result<bool>;

    /// Says whether the operation's receipt is gone.
    fn has_expired(&self, op: &Op) -> Result<bool> {
        Ok(!self.replay(op)?)
    }

    /// Executes an operation that emits an effect, and confirms that in a second commit.
    fn execute_with_effect(&self, _: &Op) -> Result<()> {
        bail!("this engine has no outbox")
    }

    /// The state, if the engine keeps any.
    fn quantities(&self) -> Result<Option<Vec<u64>>>;

    /// Loads operations in bulk. It is not measured.
    fn fill(&self, ops: Vec<Op>) -> Result<()> {
        ops.chunks(10_000).try_for_each(|ops| self.execute_batch(ops).map(drop))
    }

    fn execute(&self, op: &Op) -> Result<()> {
        ensure!(self.execute_batch(std::slice::from_ref(op))? == 0, "a new operation was replayed");
        Ok(())
    }

    fn with_callers(&self, callers: Callers<'_>) -> Vec<Result<Calls>> {
        callers(&|op| self.execute(op))
    }
}

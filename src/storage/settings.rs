//! How a file is opened and written.

use super::edits::Edits;
use super::packed::Packer;
use super::tables::Tables;
use crate::error::Result;
use crate::memory::Memory;
use crate::task::Runner;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub memory: Memory,
    /// Check every page against redb's checksums when opening.
    pub check_pages: bool,
    /// The size of a new file's journal. If it is not set, a copy gets a journal of its source's
    /// size.
    pub journal_bytes: Option<u64>,
    /// Where checkpoints run.
    pub runner: Runner,
    pub packer: Packer,
    /// There is none while a repair or a copy has the records in disorder.
    pub derive: Option<Derive>,
    /// Stands in for a new store's random values, so that a simulation repeats exactly.
    pub seed: Option<u64>,
    /// The number of the journal's last durable record, when a running store opens its file again.
    pub answered: Option<u64>,
}

/// Plans the next edits to the records that follow from others, or none if there is nothing to do.
/// Checkpoints write those straight to redb, so they cost the journal and the callers nothing.
pub(crate) type Derive = fn(&Tables, Pace) -> Result<Edits>;

/// How much of the work on derived records is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// What is in proportion to a checkpoint of this size.
    Share { journal_bytes: usize },
    /// A large step, but only if the work has fallen far behind.
    CatchUp,
    /// A large step, if there is any work.
    Finish,
}

impl Settings {
    pub fn new(packer: Packer) -> Self {
        Self {
            memory: Memory::default(),
            check_pages: false,
            journal_bytes: None,
            runner: Runner::Thread,
            seed: None,
            answered: None,
            packer,
            derive: None,
        }
    }
}

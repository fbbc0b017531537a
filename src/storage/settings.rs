//! How a file is opened and written.

use super::packed::Packer;
use crate::task::Runner;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    /// The size of the caches of pages, together.
    pub cache_bytes: usize,
    /// Check every page against redb's checksums when opening.
    pub check_pages: bool,
    /// The size of a new file's journal. If it is not set, a copy gets a journal of its source's
    /// size.
    pub journal_bytes: Option<u64>,
    /// Where checkpoints run.
    pub runner: Runner,
    pub packer: Packer,
    /// Stands in for a new store's random values, so that a simulation repeats exactly.
    pub seed: Option<u64>,
    /// The number of the journal's last durable record, when a running store opens its file again.
    pub answered: Option<u64>,
}

impl Settings {
    pub fn new(packer: Packer) -> Self {
        Self {
            cache_bytes: 32 << 20,
            check_pages: false,
            journal_bytes: None,
            runner: Runner::Thread,
            seed: None,
            answered: None,
            packer,
        }
    }
}

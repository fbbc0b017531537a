//! How a file is opened and written.

use super::packed::Packer;
use crate::task::Runner;

/// How a commit reaches the disk. In every mode it is durable before anything is answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommitMode {
    /// One sync. Recovery tells a torn commit by its checksums, so if the last commit before a
    /// crash is damaged later on, the store goes back by that one whole commit. A store with a
    /// journal [reports](crate::Recovery) that.
    #[default]
    OnePhase,
    /// Two syncs. A commit that was answered is never mistaken for a torn one.
    TwoPhase,
    /// As `TwoPhase`, and opening after a crash need not read the whole file. With a journal that
    /// holds in every mode; without one, each commit also saves the map of free pages.
    QuickRecovery,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub cache_bytes: usize,
    pub commit_mode: CommitMode,
    /// Unless this is set, readers are admitted where that costs a commit nothing.
    pub shared_readers: Option<bool>,
    /// Check every page against redb's checksums when opening.
    pub check_pages: bool,
    /// For a new file. Unless this is set, a copy gets a journal of its source's size.
    pub journal_bytes: Option<u64>,
    pub runner: Runner,
    pub packer: Packer,
}

impl Settings {
    pub fn new(packer: Packer) -> Self {
        Self {
            cache_bytes: 32 << 20,
            commit_mode: CommitMode::default(),
            shared_readers: None,
            check_pages: false,
            journal_bytes: None,
            runner: Runner::Thread,
            packer,
        }
    }

    pub fn admits_readers(self, has_journal: bool) -> bool {
        // redb can lock a range of a file only on these systems.
        let can_share = cfg!(any(target_os = "linux", target_vendor = "apple", windows));
        self.shared_readers.unwrap_or(has_journal && can_share)
    }
}

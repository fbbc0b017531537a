//! The kinds of file that every fault is tried on.

use counterfoil::{CommitMode, Format, Options};

pub const BLOCK: usize = 4096;
/// The smallest ring, which laps every few commits.
pub const RING_BLOCKS: usize = 8;
/// The ring follows the two copies of the superblock.
pub const RING_START: usize = 2 * BLOCK;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    Journal,
    Format1,
    NoJournal,
}

impl Layout {
    pub const ALL: [Self; 3] = [Self::Journal, Self::Format1, Self::NoJournal];

    pub fn of_seed(seed: u64) -> Self {
        [Self::Journal, Self::Format1, Self::Journal, Self::NoJournal, Self::Journal]
            [seed as usize % 5]
    }

    pub fn options(self) -> Options {
        match self {
            Self::Format1 => Options::new().format(Format::V1),
            Self::Journal => Options::new(),
            Self::NoJournal => return Options::new().journal_bytes(0),
        }
        .journal_bytes((RING_BLOCKS * BLOCK) as u64)
    }

    pub fn one_phase(self) -> Setup {
        (self, CommitMode::OnePhase)
    }
}

pub type Setup = (Layout, CommitMode);

pub const JOURNAL: Setup = (Layout::Journal, CommitMode::OnePhase);
pub const FORMAT_1: Setup = (Layout::Format1, CommitMode::OnePhase);

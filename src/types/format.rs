//! The versions of the stored format.

use std::fmt;

use super::error::{Error, Result};

/// The format of a store's file. A store keeps its format until it is
/// [upgraded](crate::Options::upgrade), so that firmware can be rolled back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A plain redb file with one transaction for each commit. Every release opens it.
    V1 = 1,
    /// Has a journal, so a commit is one small write. The first release refuses it.
    #[default]
    V2 = 2,
}

impl Format {
    /// The number that the file and the docs use.
    #[must_use]
    pub fn version(self) -> u32 {
        self as u32
    }

    /// The format with this number, if this release knows it.
    #[must_use]
    pub fn from_version(version: u32) -> Option<Self> {
        [Self::V1, Self::V2].into_iter().find(|format| format.version() == version)
    }

    /// Refuses in format 1 what the first release would go wrong with.
    pub(crate) fn ensure_2(self, what: &str) -> Result<()> {
        match self {
            Self::V1 => Err(Error::invalid(
                "format",
                format_args!("format 1 cannot hold {what}; upgrade the store first"),
            )),
            Self::V2 => Ok(()),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version().fmt(f)
    }
}

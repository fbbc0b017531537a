//! Positions in the log of receipts.

use std::fmt;

use crate::error::{Error, Result};

/// A receipt's position in the log: 0, 1, 2 and so on, without gaps and never reused.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    bincode::Encode,
    bincode::Decode,
)]
pub(crate) struct Seq(pub u64);

impl Seq {
    /// Segments store a position in 48 bits.
    pub const LIMIT: Self = Self(1 << 48);

    pub fn key(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }

    pub fn from_key(key: &[u8]) -> Result<Self> {
        let seq = key.try_into().ok().map(u64::from_be_bytes).map(Self);
        seq.filter(|&seq| seq < Self::LIMIT)
            .ok_or_else(|| Error::damaged("a key is not a position in the log"))
    }

    pub fn plus(self, count: usize) -> Self {
        Self(self.0.saturating_add(count as u64))
    }

    pub fn next(self) -> Self {
        self.plus(1)
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

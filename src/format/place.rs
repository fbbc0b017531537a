//! Where things are stored: the areas of the file, and positions in the log.

use std::fmt;

use crate::types::error::{Error, Result};

/// One redb table, of bytes to bytes. The number goes into the checksum of each of its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Area {
    Meta = 0,
    Log = 1,
    Segments = 2,
    Retired = 3,
    Links = 4,
    Pins = 5,
    Rows = 6,
    Outbox = 7,
    Claims = 8,
}

impl Area {
    pub const ALL: [Self; 9] = [
        Self::Meta,
        Self::Log,
        Self::Segments,
        Self::Retired,
        Self::Links,
        Self::Pins,
        Self::Rows,
        Self::Outbox,
        Self::Claims,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "counterfoil",
            Self::Log => "log",
            Self::Segments => "directories",
            Self::Retired => "retired",
            Self::Links => "links",
            Self::Pins => "pins",
            Self::Rows => "rows",
            Self::Outbox => "outbox",
            Self::Claims => "claims",
        }
    }
}

/// A key and the value stored under it.
pub(crate) type Record = (Vec<u8>, Vec<u8>);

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

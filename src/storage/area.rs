//! The areas of the file. Each kind of record owns one or more.

use std::fmt::Debug;

/// One redb table, of bytes to bytes. The number goes into the checksum of each of its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Area {
    Meta = 0,
    Log = 1,
    Segments = 2,
    Marks = 3,
    Links = 4,
    Pins = 5,
    Rows = 6,
    Outbox = 7,
    Claims = 8,
    /// A second trace of the ids in the tail.
    TailIds = 9,
    /// A second trace of each claim.
    ClaimCopies = 10,
    Losses = 11,
    Gaps = 12,
    Refusals = 13,
}

impl Area {
    pub const ALL: [Self; 14] = [
        Self::Meta,
        Self::Log,
        Self::Segments,
        Self::Marks,
        Self::Links,
        Self::Pins,
        Self::Rows,
        Self::Outbox,
        Self::Claims,
        Self::TailIds,
        Self::ClaimCopies,
        Self::Losses,
        Self::Gaps,
        Self::Refusals,
    ];

    /// Whether its table is made only when it gets a record.
    pub fn is_optional(self) -> bool {
        self > Self::Claims
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "counterfoil",
            Self::Log => "log",
            Self::Segments => "directories",
            Self::Marks => "retired",
            Self::Links => "links",
            Self::Pins => "pins",
            Self::Rows => "rows",
            Self::Outbox => "outbox",
            Self::Claims => "claims",
            Self::TailIds => "counterfoil.tail",
            Self::ClaimCopies => "counterfoil.claims",
            Self::Losses => "counterfoil.losses",
            Self::Gaps => "counterfoil.gaps",
            Self::Refusals => "counterfoil.refusals",
        }
    }
}

/// A key and the value stored under it.
pub(crate) type Record = (Vec<u8>, Vec<u8>);

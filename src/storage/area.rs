//! The areas of the file. Each kind of record owns one or more.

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
}

impl Area {
    pub const ALL: [Self; 9] = [
        Self::Meta,
        Self::Log,
        Self::Segments,
        Self::Marks,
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
            Self::Marks => "retired",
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

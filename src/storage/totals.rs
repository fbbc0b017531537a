//! Running totals that each checkpoint stores in redb, so that statistics need no scan.

use bincode::{Decode, Encode};

use super::edits::Edits;
use super::frame;
use super::frame::SMALL;
use super::table::{Record, TableId};
use crate::error::Result;

pub(super) const TOTALS_KEY: &[u8] = b"totals";

/// A number of records, and the bytes of their keys and values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn of(key: &[u8], value: &[u8]) -> Self {
        Self { count: 1, bytes: (key.len() + value.len()) as u64 }
    }
}

/// The records of the log, and the compact ones among them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LogTally {
    pub all: Tally,
    pub compact: Tally,
}

impl LogTally {
    pub fn of(value: &[u8], is_compact: bool) -> Self {
        let all = Tally::of(&0_u64.to_be_bytes(), value);
        Self { all, compact: if is_compact { all } else { Tally::default() } }
    }
}

/// A running total. It saturates, because the size of a damaged record cannot be subtracted
/// exactly.
pub(crate) trait Total: Copy {
    fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64);

    fn add(&mut self, other: Self) {
        self.combine(other, u64::saturating_add);
    }

    fn subtract(&mut self, other: Self) {
        self.combine(other, u64::saturating_sub);
    }
}

impl Total for Tally {
    fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.count = operation(self.count, other.count);
        self.bytes = operation(self.bytes, other.bytes);
    }
}

impl Total for LogTally {
    fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.all.combine(other.all, operation);
        self.compact.combine(other.compact, operation);
    }
}

/// The stored record of totals. It covers what is in redb, and not what is only in the journal.
#[derive(Debug, Clone, Copy, Default, Encode, Decode)]
pub(crate) struct Totals {
    pub log: LogTally,
    pub rows: Tally,
}

/// The number of receipts in the log, if these records of a meta table have the totals.
pub(crate) fn receipts_in(meta: &[Record]) -> Option<u64> {
    let (_, value) = meta.iter().find(|(key, _)| key == TOTALS_KEY)?;
    Totals::decode(value).ok().map(|totals| totals.log.all.count)
}

impl Totals {
    pub fn to_edits(self) -> Edits {
        let (mut edits, value) =
            (Edits::default(), frame::seal_encoded(TableId::Meta, TOTALS_KEY, 40, &self));
        edits.put(TableId::Meta, (TOTALS_KEY.to_vec(), value));
        edits
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        frame::open_decoded::<_, SMALL>(TableId::Meta, TOTALS_KEY, value)
    }
}

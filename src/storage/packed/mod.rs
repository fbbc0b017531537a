//! How the log is kept in redb: in compressed blocks that fill its pages.
//!
//! Nothing above `storage` sees a block. Edits and reads name single records, and
//! only what is written to redb is packed.

pub(crate) mod block;
pub(crate) mod read;
pub(crate) mod write;

use std::ops::RangeInclusive;

use super::table::{Records, TableId};
use super::totals::{LogTally, Total as _};

/// The table that is packed. Its keys are positions in eight big-endian bytes.
pub(super) const PACKED_TABLE: TableId = TableId::Log;

/// A position, and the value stored there.
pub(crate) type Numbered<'a> = (u64, &'a [u8]);

/// The functions that know a receipt's fields, supplied by the layer above. They write each receipt
/// as a short **row** that holds only how it differs from the one before.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packer {
    /// Writes rows from the first record on, until they exceed a limit in bytes or the records end.
    pub pack: fn(&[Numbered<'_>], usize) -> PackedRows,
    /// Given rows and the position of the first, appends the records in a range of positions to a
    /// list. Returns `None` if the rows are malformed.
    pub unpack: fn(&[u8], u64, RangeInclusive<u64>, &mut Records) -> Option<()>,
    /// Whether a record is a compact receipt.
    pub is_compact: fn(Numbered<'_>) -> bool,
}

/// The rows of one block before compression. They can be cut after any row.
#[derive(Default)]
pub(crate) struct PackedRows {
    pub bytes: Vec<u8>,
    /// Where each row ends.
    pub ends: Vec<usize>,
    /// What the records add up to at the end of each row.
    pub tallies: Vec<LogTally>,
}

impl PackedRows {
    /// Ends the row of the record with this value.
    pub fn end_row(&mut self, value: &[u8], is_compact: bool) {
        let mut tally = self.tallies.last().copied().unwrap_or_default();
        tally.add(LogTally::of(value, is_compact));
        self.ends.push(self.bytes.len());
        self.tallies.push(tally);
    }
}

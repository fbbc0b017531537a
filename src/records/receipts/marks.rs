//! Marks for receipts that have left the log while the index still points at them.
//!
//! Rewriting a segment for each retired receipt would write at random places. So a sweep
//! leaves marks in the order of the log, and folds many into their segment at once. A position
//! with neither a receipt nor a mark is damage.

use std::ops::Range;

use bincode::{Decode, Encode};

use crate::clock::StoreTime;
use crate::error::Result;
use crate::state::{IdHash, Seq, State};
use crate::storage::{Record, SMALL, TableId, frame};

/// The positions in one block, chosen so that a block of tombstones fills one page.
pub(crate) const BLOCK: u64 = 256;

/// What is left of a retired receipt. The order of the cases is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Fate {
    /// Its retries are expired.
    Tombstone,
    /// A dated key that the horizon could not cover yet.
    DatedTombstone { issued: i64, recorded: StoreTime },
    /// The index no longer answers for the id. The mark only explains why its position is empty.
    Forgotten,
}

/// A retired receipt's position, the hash of its id, and its fate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    pub seq: Seq,
    pub hash: IdHash,
    pub fate: Fate,
}

/// The first position in the block of `seq`, which is the block's key.
pub(crate) fn block_of(seq: Seq) -> Seq {
    Seq(seq.0 - seq.0 % BLOCK)
}

/// Encodes marks that all lie in `block`, in order.
pub(crate) fn encode(block: Seq, marks: &[Mark]) -> Record {
    let stored = marks.iter().map(|mark| ((mark.seq.0 % BLOCK) as u8, mark.hash, mark.fate));
    let stored: Vec<_> = stored.collect();
    // A plain mark takes 14 bytes: its offset, its hash and its fate.
    let value = frame::seal_encoded(TableId::Marks, &block.key(), marks.len() * 14 + 3, &stored);
    (block.key().to_vec(), value)
}

pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<Vec<Mark>> {
    let stored: Vec<(u8, IdHash, Fate)> =
        frame::open_decoded::<_, SMALL>(TableId::Marks, key, value)?;
    let block = Seq::from_key(key)?;
    if block != block_of(block) || !stored.is_sorted_by(|a, b| a.0 < b.0) {
        return Err(frame::malformed(TableId::Marks, key));
    }
    let mark =
        |(offset, hash, fate): (u8, _, _)| Mark { seq: block.plus(offset.into()), hash, fate };
    Ok(stored.into_iter().map(mark).collect())
}

/// Every mark in the block that starts at `block`.
pub(crate) fn in_block(state: &State, block: Seq) -> Result<Vec<Mark>> {
    let key = block.key();
    Ok(state.read(TableId::Marks).get(&key, |value| decode(&key, value))?.unwrap_or_default())
}

/// The marks in `span`, in order.
pub(crate) fn in_span(state: &State, span: Range<Seq>) -> Result<Vec<Mark>> {
    let mut marks = Vec::new();
    // The block that holds the start of the span has an earlier key, and may hold earlier marks.
    let keys = block_of(span.start).key()..span.end.key();
    state.read(TableId::Marks).each(keys, |key, value| {
        marks.extend(decode(key, value)?.into_iter().filter(|mark| span.contains(&mark.seq)));
        Ok(())
    })?;
    Ok(marks)
}

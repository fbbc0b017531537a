//! One commit as the ring holds it, and what can be read back of one.

use std::sync::Arc;

use super::position::Position;

/// A record, and where it goes.
#[derive(Clone)]
pub(in crate::storage) struct Record {
    pub at: Position,
    /// The encoded edits, encrypted.
    pub bytes: Arc<[u8]>,
    pub checksum: u64,
    pub blocks: u32,
    /// The `bytes` of the record before it, if this one carries their second copy.
    pub repeated: Option<Arc<[u8]>>,
}

impl Record {
    pub fn number(&self) -> u64 {
        self.at.number + 1
    }

    /// The encoded edits that the record holds.
    pub fn edits(&self) -> Arc<[u8]> {
        self.at.apply_key(&self.bytes)
    }

    pub fn end(&self) -> Position {
        let blocks = self.at.blocks + u64::from(self.blocks);
        Position { checksum: self.checksum, blocks, ..self.at.skip() }
    }

    /// An empty record changes nothing. It proves that the one before it was durable.
    pub fn is_marker(&self) -> bool {
        self.bytes.is_empty()
    }

    /// What the next record has to repeat. A record of several blocks survives the loss of one by
    /// itself.
    pub fn to_repeat(&self) -> Option<Arc<[u8]>> {
        (self.blocks == 1).then(|| self.bytes.clone())
    }
}

/// What the ring holds of one write of a record.
#[derive(Default)]
pub(super) struct Trace {
    pub number: u64,
    pub blocks: u32,
    /// The record, or as much of its start as can be read.
    pub bytes: Vec<u8>,
    /// The record's checksum, if all of the write can be read.
    pub checksum: Option<u64>,
    /// The checksum and the bytes of the record before it, if this one repeats that.
    pub repeated: Option<(u64, Vec<u8>)>,
}

/// What a ring holds after some record.
pub(super) struct Contents {
    /// In the order of their numbers. A dropped commit and its replacement share one.
    pub traces: Vec<Trace>,
    /// The state of each block.
    pub slots: Vec<SlotState>,
}

/// What one block of the ring holds.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotState {
    /// How many of its sectors are damaged.
    pub damaged: u32,
    /// The highest number of a record that has a part in it.
    pub highest: u64,
}

impl Contents {
    pub fn traces_of(&self, number: u64) -> &[Trace] {
        let start = self.traces.partition_point(|trace| trace.number < number);
        &self.traces[start..self.traces.partition_point(|trace| trace.number <= number)]
    }
}

//! A place between two records of the journal.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::block::{Label, blocks_for};
use crate::storage::area::Area;
use crate::storage::edits::Edits;
use crate::storage::frame;
use crate::storage::frame::SMALL;
use crate::storage::layout::RingShape;
use crate::storage::snapshot::BtreeSnapshot;
use crate::types::error::Result;

const KEY: &[u8] = b"journal";
/// No store gets this far, and below it no count overflows and each record has a byte to lock.
const MOST: u64 = 1 << 56;

/// Each checkpoint stores in redb the position that it has reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(in crate::storage) struct Position {
    /// The number of the record before it. Records count from 1.
    pub number: u64,
    /// That record's checksum.
    pub checksum: u64,
    /// The blocks written so far, over all laps of the ring.
    pub blocks: u64,
}

impl Position {
    pub fn load(snapshot: &BtreeSnapshot) -> Result<Self> {
        let decode = |value: &[u8]| frame::open_decoded::<Self, SMALL>(Area::Meta, KEY, value);
        match snapshot.get(Area::Meta, KEY, decode)? {
            Some(position) if position.number.max(position.blocks) < MOST => Ok(position),
            Some(_) => Err(frame::malformed(Area::Meta, KEY)),
            None => Err(frame::damage(Area::Meta, KEY, "is missing")),
        }
    }

    pub fn to_edits(self) -> Edits {
        let mut edits = Edits::default();
        edits.put(Area::Meta, (KEY.to_vec(), frame::seal_encoded(Area::Meta, KEY, 32, &self)));
        edits
    }

    /// The label of `record`, if it is written here.
    pub(super) fn label(self, record: &[u8]) -> Label {
        let checksum = xxh3_64_with_seed(record, self.checksum);
        Label { number: self.number + 1, checksum, length: record.len() as u32 }
    }

    pub(super) fn after(self, label: Label) -> Self {
        let blocks = self.blocks + u64::from(blocks_for(label.length as usize));
        Self { number: label.number, checksum: label.checksum, blocks }
    }

    /// Where the block at `index` of the next record lies.
    pub(super) fn slot(self, index: u32, ring: RingShape) -> u32 {
        ((self.blocks + u64::from(index)) % u64::from(ring.blocks)) as u32
    }
}

//! A place between two records of the journal, and its stored form.

use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::cipher::RecordKey;
use crate::error::Result;
use crate::storage::edits::Edits;
use crate::storage::frame;
use crate::storage::redb::snapshot::BtreeSnapshot;
use crate::storage::superblock::RingShape;
use crate::storage::table::TableId;

/// The key in the meta table of the last checkpoint's [`Position`].
const KEY: &[u8] = b"journal";

/// A bound on a stored position that no real store reaches. Below it no count overflows, and each
/// record number has a signal byte to lock.
const POSITION_LIMIT: u64 = 1 << 56;

/// A place between two records. Each checkpoint stores in redb the position that it has reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Position {
    /// The number of the record before it. Records count from 1.
    pub number: u64,
    /// That record's checksum.
    pub checksum: u64,
    /// The blocks written so far, over all laps of the ring.
    pub blocks: u64,
    /// The key of the next record. Without one, the ring is still as format 2 laid it out.
    pub key: Option<RecordKey>,
}

impl Position {
    pub fn load(snapshot: &BtreeSnapshot) -> Result<Self> {
        let stored = snapshot.get(TableId::Meta, KEY, Self::decode)?;
        stored.ok_or_else(|| frame::damage(TableId::Meta, KEY, "is missing"))
    }

    /// The positions in loose pages, which earlier checkpoints have stored.
    pub fn found(snapshot: &BtreeSnapshot) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        snapshot.each_found(TableId::Meta, &mut |key, value| {
            found.extend((key == KEY).then(|| Self::decode(value).ok()).flatten());
            Ok(())
        })?;
        Ok(found)
    }

    fn decode(value: &[u8]) -> Result<Self> {
        let ((number, checksum, blocks), key) =
            frame::open_extended::<(u64, u64, u64), _>(TableId::Meta, KEY, value)?;
        let position =
            (number.max(blocks) < POSITION_LIMIT).then_some(Self { number, checksum, blocks, key });
        position.ok_or_else(|| frame::malformed(TableId::Meta, KEY))
    }

    pub fn to_edits(self) -> Edits {
        let (mut edits, place) = (Edits::default(), (self.number, self.checksum, self.blocks));
        let value = match self.key {
            Some(key) => frame::seal_encoded(TableId::Meta, KEY, 64, &(place, key)),
            None => frame::seal_encoded(TableId::Meta, KEY, 32, &place),
        };
        edits.put(TableId::Meta, (KEY.to_vec(), value));
        edits
    }

    pub fn is_format_2(self) -> bool {
        self.key.is_none()
    }

    /// Uses up a record's number and its key, but no block.
    pub(super) fn skip(self) -> Self {
        Self { number: self.number + 1, key: self.key.map(RecordKey::next), ..self }
    }

    /// Encrypts the record that is written here, or decrypts it or its start.
    pub(super) fn apply_key(self, record: &[u8]) -> Arc<[u8]> {
        let mut bytes = Arc::<[u8]>::from(record);
        self.key
            .zip(Arc::get_mut(&mut bytes))
            .into_iter()
            .for_each(|(key, bytes)| key.apply(bytes));
        bytes
    }

    /// The checksum of `record`, if it is written here. It covers its predecessor's, which chains
    /// the records together.
    pub(super) fn checksum_of(self, record: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.checksum, record)
    }

    /// Where the block at `index` of the next record lies.
    pub(super) fn slot(self, index: u32, ring: RingShape) -> u32 {
        ((self.blocks + u64::from(index)) % u64::from(ring.slots())) as u32
    }
}

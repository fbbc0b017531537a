//! The record that makes a redb file a store. It never changes.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::id_hash::IdHash;
use crate::storage::area::{Area, Record};
use crate::storage::frame::{self, SMALL};
use crate::storage::layout::{Blueprint, DEFAULT_JOURNAL_BYTES};
use crate::types::error::{Error, Refusal, Result};
use crate::types::format::Format;
use crate::types::id::OperationId;

pub(crate) const KEY: &[u8] = b"header";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub format: Format,
    pub store_id: [u8; 16],
    /// Keys the hash of ids, so that nobody can choose ids that collide.
    pub salt: [u8; 16],
    /// The most entries in one segment.
    pub segment_entries: u32,
}

impl Header {
    pub const DEFAULT_SEGMENT_ENTRIES: u32 = 32_768;

    pub fn new(
        format: Format,
        store_id: [u8; 16],
        salt: [u8; 16],
        segment_entries: u32,
    ) -> Result<Self> {
        if !(1..=Self::DEFAULT_SEGMENT_ENTRIES).contains(&segment_entries) {
            return Err(Error::invalid("directory size", "it must be 1 to 32768 entries"));
        }
        Ok(Self { format, store_id, salt, segment_entries })
    }

    /// Every format starts with its version in four big-endian bytes, in a frame of version 1.
    pub fn encode(&self) -> Record {
        let Self { format, store_id, salt, segment_entries } = *self;
        let stored = (format.version().to_be_bytes(), store_id, salt, segment_entries);
        (KEY.to_vec(), frame::seal_encoded(Area::Meta, KEY, 48, &stored))
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let malformed = || frame::malformed(Area::Meta, KEY);
        let version = frame::open(Area::Meta, KEY, value)?.first_chunk().copied();
        let version = version.map(u32::from_be_bytes).filter(|&it| it > 0).ok_or_else(malformed)?;
        let format = Format::from_version(version);
        let format = format.ok_or(Error::refused(Refusal::NewerFormat(version)))?;
        let (_, store_id, salt, segment_entries): ([u8; 4], _, _, _) =
            frame::open_decoded::<_, SMALL>(Area::Meta, KEY, value)?;
        Self::new(format, store_id, salt, segment_entries).map_err(|_| malformed())
    }

    /// The layout of a new file for this store, with the default journal unless one is given.
    pub fn blueprint(&self, journal_bytes: Option<u64>) -> Result<Blueprint> {
        Blueprint::new(self.format, journal_bytes.unwrap_or(DEFAULT_JOURNAL_BYTES), self.encode().1)
    }

    pub fn capacity(&self) -> usize {
        self.segment_entries as usize
    }

    pub fn hash(&self, id: &OperationId) -> IdHash {
        self.hash_parts(id.scope(), id.key())
    }

    pub fn hash_parts(&self, scope: &str, key: &str) -> IdHash {
        let mut hasher = SipHasher24::new_with_key(&self.salt);
        hasher.write(&[scope.len() as u8]);
        hasher.write(scope.as_bytes());
        hasher.write(key.as_bytes());
        let [hash @ .., _, _, _, _] = hasher.finish128().as_bytes();
        IdHash(hash)
    }
}

//! The record that makes a redb file a store. It never changes.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::id_hash::IdHash;
use crate::storage::area::{Area, Record};
use crate::storage::frame::{self, SMALL};
use crate::types::error::{Error, Refusal, Result};
use crate::types::id::OperationId;

pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const KEY: &[u8] = b"header";

#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct Header {
    /// Every format starts with these four bytes, big-endian, in a frame of version 1.
    version: [u8; 4],
    pub store_id: [u8; 16],
    /// Keys the hash of ids, so that nobody can choose ids that collide.
    pub salt: [u8; 16],
    /// The most entries in one segment.
    pub segment_entries: u32,
}

impl Header {
    pub const DEFAULT_SEGMENT_ENTRIES: u32 = 32_768;

    pub fn new(store_id: [u8; 16], salt: [u8; 16], segment_entries: u32) -> Result<Self> {
        if !(1..=Self::DEFAULT_SEGMENT_ENTRIES).contains(&segment_entries) {
            return Err(Error::invalid("directory size", "it must be 1 to 32768 entries"));
        }
        Ok(Self { version: FORMAT_VERSION.to_be_bytes(), store_id, salt, segment_entries })
    }

    pub fn encode(&self) -> Record {
        (KEY.to_vec(), frame::seal_encoded(Area::Meta, KEY, 48, self))
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let version = frame::open(Area::Meta, KEY, value)?.first_chunk().copied();
        match version.map(u32::from_be_bytes) {
            Some(FORMAT_VERSION) => {
                let Self { store_id, salt, segment_entries, .. } =
                    frame::open_decoded::<_, SMALL>(Area::Meta, KEY, value)?;
                Self::new(store_id, salt, segment_entries)
                    .map_err(|_| frame::malformed(Area::Meta, KEY))
            }
            Some(newer) if newer > FORMAT_VERSION => {
                Err(Error::refused(Refusal::NewerFormat(newer)))
            }
            _ => Err(frame::malformed(Area::Meta, KEY)),
        }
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

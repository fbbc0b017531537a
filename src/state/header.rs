//! The record that makes a redb file a store. It never changes.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::id_hash::IdHash;
use crate::storage::area::{Area, Record};
use crate::storage::frame;
use crate::storage::frame::SMALL;
use crate::storage::layout::FORMAT_VERSION;
use crate::types::error::{Error, Refusal, Result};
use crate::types::id::OperationId;

pub(crate) const KEY: &[u8] = b"header";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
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
        Ok(Self { store_id, salt, segment_entries })
    }

    /// Every format starts with its version in four big-endian bytes, in a frame of version 1.
    pub fn encode(&self) -> Record {
        let Self { store_id, salt, segment_entries } = *self;
        let stored = (FORMAT_VERSION.to_be_bytes(), store_id, salt, segment_entries);
        (KEY.to_vec(), frame::seal_encoded(Area::Meta, KEY, 48, &stored))
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        match Self::decode_any(value)? {
            (FORMAT_VERSION, header) => Ok(header),
            _ => Err(frame::malformed(Area::Meta, KEY)),
        }
    }

    /// Reads the header of this format or an older one, and returns that version too.
    pub fn decode_any(value: &[u8]) -> Result<(u32, Self)> {
        let malformed = || frame::malformed(Area::Meta, KEY);
        // The version is read alone, since a newer format may have anything after it.
        let version = frame::open(Area::Meta, KEY, value)?.first_chunk().copied();
        let version = version.map(u32::from_be_bytes).filter(|&it| it > 0).ok_or_else(malformed)?;
        if version > FORMAT_VERSION {
            return Err(Error::refused(Refusal::NewerFormat(version)));
        }
        let (_, store_id, salt, segment_entries): ([u8; 4], _, _, _) =
            frame::open_decoded::<_, SMALL>(Area::Meta, KEY, value)?;
        Ok((version, Self::new(store_id, salt, segment_entries).map_err(|_| malformed())?))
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

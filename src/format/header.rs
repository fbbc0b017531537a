//! The record that makes a redb file a store. It never changes.

use std::hash::{BuildHasherDefault, Hash, Hasher};

use siphasher::sip128::{Hasher128, SipHasher24};

use super::frame::{self, SMALL};
use super::place::{Area, Record};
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

/// 96 bits of the salted hash of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct IdHash(pub [u8; 12]);

impl IdHash {
    pub fn as_number(self) -> u128 {
        let mut wide = [0; 16];
        wide[4..].copy_from_slice(&self.0);
        u128::from_be_bytes(wide)
    }
}

/// The order of the bytes, without a call to `memcmp` for each comparison.
impl Ord for IdHash {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.as_number().cmp(&other.as_number())
    }
}

impl PartialOrd for IdHash {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for IdHash {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.as_number() as u64);
    }
}

/// For maps keyed by [`IdHash`], which is random already.
pub(crate) type Prehashed = BuildHasherDefault<Identity>;

#[derive(Default)]
pub(crate) struct Identity(u64);

impl Hasher for Identity {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

//! The hash under which an id is indexed.

use std::fmt::Debug;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// 96 bits of the salted hash of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct IdHash(pub [u8; 12]);

impl IdHash {
    pub const MIN: Self = Self([0; 12]);
    pub const MAX: Self = Self([u8::MAX; 12]);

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

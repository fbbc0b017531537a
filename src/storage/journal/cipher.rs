//! Encrypts the journal's records, so that erasing one takes no write to the ring.
//!
//! A record holds details and rows, and its blocks keep them until the ring comes round again, which
//! on a quiet device takes months. Overwriting them would double a lone caller's writes. So each
//! record has a key of its own, from which the next one's follows but not the reverse. The file holds
//! only the key of the first record after the last checkpoint, and the older keys are erased with
//! redb's free pages.
//!
//! This hides nothing that the store still holds, since the current key is in the same file.

use std::fmt;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};

use crate::error::Result;
use crate::model::id::random;

/// The key of one record.
#[derive(Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(in crate::storage) struct RecordKey([u8; 32]);

impl RecordKey {
    /// The key of a journal's first record. It is random unless a simulation has given a seed.
    pub fn first(seed: Option<u64>) -> Result<Self> {
        let seeded = |seed: u64| Ok(std::array::from_fn(|at| seed.to_le_bytes()[at % 8]));
        seed.map_or_else(random, seeded).map(Self)
    }

    /// The key of the record after this one's.
    pub fn next(self) -> Self {
        let mut next = [0; 32];
        self.stream(1).apply_keystream(&mut next);
        Self(next)
    }

    /// Encrypts a record, or decrypts it or its start.
    pub fn apply(self, record: &mut [u8]) {
        self.stream(0).apply_keystream(record);
    }

    fn stream(self, nonce: u8) -> ChaCha20 {
        ChaCha20::new(&self.0.into(), &[nonce; 12].into())
    }
}

impl fmt::Debug for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RecordKey")
    }
}

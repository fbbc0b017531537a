//! The signs of damage: the alarms that readers raise, the gaps that mending leaves, and the
//! correction of single flipped bits.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bincode::{Decode, Encode};

use super::frame;
use super::frame::LARGE;
use super::table::{KeySpan, Record, TableId};
use crate::error::Result;

/// The longest input that is searched for a flipped bit. The search is quadratic in the length, and
/// takes some milliseconds for 4 KiB.
const MAX_SEARCHED_BYTES: usize = 16 << 10;

/// Flags by which any thread that reads the file tells the writer that it needs attention.
#[derive(Debug, Default)]
pub(crate) struct Alarms {
    /// A page or a record is damaged, and no repair has dealt with it.
    pub damage: Alarm,
    /// An I/O call has failed. redb refuses every later one until the database is reopened.
    pub failure: Alarm,
}

#[derive(Debug, Default)]
pub(crate) struct Alarm(AtomicBool);

impl Alarm {
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A range of keys that a table has lost. Mending stores these in [`TableId::Gaps`], where they
/// stay until the records have been repaired too.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Gap {
    pub(super) table: u8,
    pub keys: KeySpan,
    /// The lost page was a branch, so the leaves under it may still be in the file.
    pub is_branch: bool,
    /// redb's count of the whole table's records before the damage was mended.
    pub noted_records: u64,
}

impl Gap {
    pub fn new(table: TableId, keys: KeySpan, noted_records: u64) -> Self {
        Self { table: table as u8, keys, is_branch: false, noted_records }
    }

    pub fn is_in(&self, table: TableId) -> bool {
        self.table == table as u8
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.table == other.table && self.keys.covers(&other.keys)
    }

    pub fn to_record(&self, number: u64) -> Record {
        let key = number.to_be_bytes();
        (key.to_vec(), frame::seal_encoded(TableId::Gaps, &key, 64, self))
    }

    pub fn from_record(key: &[u8], value: &[u8]) -> Result<Self> {
        frame::open_decoded::<_, LARGE>(TableId::Gaps, key, value)
    }
}

/// Looks for one bit whose flip makes `bytes` sound, flips it, and says whether it found one. The
/// checksum behind `is_sound` must have 60 bits or more, so that other damage is not mistaken for a
/// flipped bit.
pub(super) fn correct_flipped_bit(bytes: &mut [u8], is_sound: impl Fn(&[u8]) -> bool) -> bool {
    // All zeros is a hole or a lost write, and not worth the search.
    if bytes.len() > MAX_SEARCHED_BYTES || bytes.iter().all(|&byte| byte == 0) {
        return false;
    }
    (0..bytes.len() * 8).any(|bit| {
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_found = is_sound(bytes);
        // Flip the bit back unless it was the one.
        bytes[bit / 8] ^= u8::from(!is_found) << (bit % 8);
        is_found
    })
}

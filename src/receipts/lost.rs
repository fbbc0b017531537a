//! What stands in the log for a receipt that damage has taken.

use std::fmt::Debug;

use bincode::{Decode, Encode};

use crate::state::id_hash::IdHash;
use crate::state::seq::Seq;
use crate::storage::area::{Area, Record};
use crate::storage::frame::{self, SMALL};
use crate::time::timestamp::StoreTime;

/// No receipt starts with this byte.
const TAG: u8 = 0xff;

/// It keeps its id from running, and ages into a tombstone as the receipt would have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LostReceipt {
    pub hash: IdHash,
    /// The receipt was no younger than this.
    pub recorded_by: StoreTime,
    /// A salvage has given it up, so its retries are expired already.
    pub is_expired: bool,
}

impl LostReceipt {
    pub fn encode(self, seq: Seq) -> Record {
        (seq.key().to_vec(), frame::seal_encoded(Area::Log, &seq.key(), 24, &(TAG, self)))
    }

    pub fn decode(seq: Seq, value: &[u8]) -> Option<Self> {
        value.get(1).filter(|&&tag| tag == TAG)?;
        let (_, lost): (u8, Self) =
            frame::open_decoded::<_, SMALL>(Area::Log, &seq.key(), value).ok()?;
        Some(lost)
    }
}

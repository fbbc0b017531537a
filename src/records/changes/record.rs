//! One change that an operator has asked for, under its number.

use bincode::{Decode, Encode};

use crate::clock::{StoreTime, Timestamp};
use crate::error::Result;
use crate::state::State;
use crate::storage::{ALL, Edits, End, SMALL, Scan, TableId, frame};

/// How many changes are kept.
const KEPT: u64 = 1000;

/// A change that somebody has asked for through the `counterfoil` tool.
///
/// It is recorded before it is carried out, and again afterwards.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Change {
    /// Its place among the store's changes, from 1.
    pub number: u64,
    /// What the wall clock read when it was asked for.
    pub asked_at: Timestamp,
    /// The user id of the process that asked, as the system has told the store. It is known on Linux.
    pub user_id: Option<u32>,
    /// The name that this process gave for its user, which nothing has checked.
    pub user_name: String,
    /// What was asked for, much as on the command line. It may have a key, but never a result.
    pub request: String,
    /// What came of it. It is `None` while it is under way, or if a crash has cut it short.
    pub outcome: Option<String>,
    pub(crate) repeat: Repeat,
}

/// What tells a repeat of the request from a new one, and answers it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Repeat {
    pub digest: [u8; 16],
    pub store_time: StoreTime,
    /// How many fencing tokens had been issued. A later claim is not one that the request meant.
    pub tokens: u64,
    pub stage: Stage,
}

/// The order of the cases is part of the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Stage {
    /// It may be done in part.
    Begun,
    /// It is done, with this answer, which may not have reached whoever asked.
    Answered(Vec<u8>),
    /// The answer has been shown, so the same request would be a new one.
    Shown,
}

/// Stores a change, and drops those that are too many.
pub(crate) fn add_edits(change: &Change, edits: &mut Edits) {
    if let Some(dropped) = change.number.checked_sub(KEPT).filter(|&dropped| dropped > 0) {
        edits.clear(TableId::Changes, vec![0]..(dropped + 1).to_be_bytes().to_vec());
    }
    let key = change.number.to_be_bytes();
    edits.put(
        TableId::Changes,
        (key.to_vec(), frame::seal_encoded(TableId::Changes, &key, 200, change)),
    );
}

pub(super) fn decode(key: &[u8], value: &[u8]) -> Result<Change> {
    let change: Change = frame::open_decoded::<_, SMALL>(TableId::Changes, key, value)?;
    let is_in_place = key == change.number.to_be_bytes();
    is_in_place.then_some(change).ok_or_else(|| frame::malformed(TableId::Changes, key))
}

/// Up to `most` changes, the newest first.
pub(crate) fn latest(state: &State, most: usize) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    state.read(TableId::Changes).scan_from(ALL, End::Last, |key, value| {
        changes.push(decode(key, value)?);
        Ok(if changes.len() < most { Scan::Continue } else { Scan::Stop })
    })?;
    Ok(changes)
}

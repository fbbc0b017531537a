//! Pins, which tell a sweep to keep a receipt, or to come back to one.

use std::ops::Range;

use super::links;
use super::log::Log;
use crate::error::Result;
use crate::model::Verdict;
use crate::state::{Seq, State};
use crate::storage::{Edits, End, Record, TableId, frame};

/// The reason for a pin. It is the first byte of the pin's key, and the receipt's position follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pin {
    /// The receipt is an open review, so it must stay.
    Review = 0,
    /// The receipt is no longer pinned, but a sweep passed it while it was, and must come back.
    Revisit = 1,
    /// The receipt has an effect in the outbox, which owns the rest of the key and the value.
    Effect = 2,
}

impl Pin {
    pub fn key(self, seq: Seq) -> Vec<u8> {
        [&[self as u8], &seq.key()[..]].concat()
    }

    /// The keys of all pins with this reason.
    pub fn keys(self) -> Range<Vec<u8>> {
        vec![self as u8]..vec![self as u8 + 1]
    }

    pub fn encode(self, seq: Seq) -> Record {
        let key = self.key(seq);
        let value = frame::seal(TableId::Pins, &key, &[]);
        (key, value)
    }

    pub fn decode(key: &[u8], value: &[u8]) -> Result<(Self, Seq)> {
        match (key, frame::open(TableId::Pins, key, value)?) {
            ([0, seq @ ..], []) => Ok((Self::Review, Seq::from_key(seq)?)),
            ([1, seq @ ..], []) => Ok((Self::Revisit, Seq::from_key(seq)?)),
            // An effect's pin ends in the effect's number, which takes four bytes.
            ([2, seq @ .., _, _, _, _], _) => Ok((Self::Effect, Seq::from_key(seq)?)),
            _ => Err(frame::malformed(TableId::Pins, key)),
        }
    }
}

/// Whether a sweep has to leave the receipt at `seq` as it is.
pub(crate) fn is_pinned(state: &State, seq: Seq, verdict: Verdict) -> Result<bool> {
    let pins = state.read(TableId::Pins);
    if pins.is_surely_empty()? && verdict != Verdict::NeedsReview {
        return Ok(false);
    }
    // A receipt of any verdict may have effects, if it ended a reservation.
    let effects = Pin::Effect.key(seq)..Pin::Effect.key(seq.next());
    Ok(pins.end(effects, End::First)?.is_some()
        || (verdict == Verdict::NeedsReview && review_is_open(state, seq)?))
}

/// Removes the pin under `key` from the receipt at `seq`. If a sweep has passed that receipt, it
/// is asked to come back.
pub(crate) fn unpin(state: &State, seq: Seq, key: Vec<u8>, edits: &mut Edits) {
    edits.remove(TableId::Pins, key);
    // Cursors only move forward, so without this the receipt would never age any further.
    if state.manifest.cursors.iter().any(|cursor| cursor.next > seq) {
        edits.put(TableId::Pins, Pin::Revisit.encode(seq));
    }
}

/// Whether the review at `seq` is unresolved. A review has either a pin or the link that resolved
/// it. Both are read, so that losing one record shows as damage and not as the other answer.
pub(crate) fn review_is_open(state: &State, seq: Seq) -> Result<bool> {
    let key = Pin::Review.key(seq);
    let pinned = state.read(TableId::Pins).get(&key, |value| Pin::decode(&key, value))?.is_some();
    if pinned == links::to(state, seq)?.iter().any(|link| link.resolves) {
        return Err(Log::damage(seq, "is a review that is neither open nor resolved"));
    }
    Ok(pinned)
}

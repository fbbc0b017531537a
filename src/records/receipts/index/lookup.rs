//! The part of the index that is in memory, and the search that starts there.

use super::page::Slot;
use super::segments::{Segment, Segments};
use super::stored;
use super::tail::Tail;
use crate::error::Result;
use crate::model::Receipt;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::state::{IdHash, SegmentId, Seq, State};

/// What is left of an id that has had a receipt.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and a box would cost every replay"
)]
pub(crate) enum Recorded {
    Receipt(Seq, Receipt),
    Tombstone,
}

/// What a commit does to the index.
#[derive(Default)]
pub(crate) struct IndexChange {
    pub appended: Vec<IdHash>,
    pub marked: Vec<Mark>,
    pub dropped: Vec<SegmentId>,
    /// A new segment, with its filter.
    pub written: Option<(Segment, Vec<u8>)>,
}

impl IndexChange {
    pub fn only_appends(&self) -> bool {
        self.marked.is_empty() && self.dropped.is_empty() && self.written.is_none()
    }
}

/// The tail and the summaries and filters of all segments.
pub(crate) struct Index {
    pub tail: Tail,
    pub segments: Segments,
}

impl Index {
    pub fn load(state: &State) -> Result<Self> {
        Ok(Self { tail: Tail::load(state)?, segments: Segments::load(state)? })
    }

    /// Finds the receipt or the tombstone of an id, whose hash is `hash`. An id has at most one
    /// entry that is not forgotten, so the segments may be searched in any order.
    pub fn find(
        &self,
        state: &State,
        scope: &str,
        key: &str,
        hash: IdHash,
    ) -> Result<Option<Recorded>> {
        // The tail may be one group ahead of `state`, so a position past the head is ignored. If
        // that group's id is also earlier in the tail, it was forgotten there, or it could not have
        // run.
        if let Some(seq) = self.tail.find(hash).filter(|&seq| seq < state.head.next) {
            return follow(state, seq, scope, key, hash);
        }
        let mut is_shadowed = false;
        for segment in self.segments.candidates(hash) {
            // A shadow has only a filter, whose hit may be false. It decides only if no segment has
            // the id.
            if segment.summary.is_shadow() {
                is_shadowed |=
                    stored::shadowed(state, segment.id, &segment.summary)?.contains(&hash);
                continue;
            }
            let Some(page) = segment.summary.page_of(hash) else { continue };
            // A receipt or a mark with this id proves the entry right, which spares the page's
            // checksum. An error is dropped here, since the unchecked entry may be what is wrong.
            // Once the page has been checked, the match below follows the entry again and reports
            // it.
            let mut replayed = None;
            let is_confirmed = |slot| {
                let Slot::Log(seq) = slot else { return false };
                replayed = follow(state, seq, scope, key, hash).ok().flatten();
                replayed.is_some()
            };
            match stored::find(state, segment.id, page, hash, is_confirmed)? {
                _ if replayed.is_some() => return Ok(replayed),
                Some(Slot::Log(seq)) => match follow(state, seq, scope, key, hash)? {
                    // The id was forgotten here. It may have run again, and so be in another
                    // segment.
                    None => {}
                    found => return Ok(found),
                },
                Some(Slot::Tombstone | Slot::DatedTombstone(_)) => {
                    return Ok(Some(Recorded::Tombstone));
                }
                None => {}
            }
        }
        Ok(is_shadowed.then_some(Recorded::Tombstone))
    }

    /// Follows a commit, after which the segments cover the log up to `sealed`.
    pub fn apply(&mut self, change: IndexChange, sealed: Seq) {
        // Append first and advance last: the commit may also mark or seal positions in the tail.
        change.appended.into_iter().for_each(|hash| self.tail.push(hash));
        for mark in &change.marked {
            if mark.seq < sealed {
                self.segments.note_mark(mark.seq);
            } else {
                self.tail.note(mark);
            }
        }
        change.dropped.into_iter().for_each(|id| self.segments.remove(id));
        if let Some((segment, filter)) = change.written {
            self.segments.insert(segment, &filter);
        }
        self.tail.advance(sealed);
    }
}

/// Follows an index entry into the log, where the id's own receipt or mark has to be. Gives `None`
/// if the mark says that the id is forgotten.
fn follow(
    state: &State,
    seq: Seq,
    scope: &str,
    key: &str,
    hash: IdHash,
) -> Result<Option<Recorded>> {
    let found = Log(state).read(seq, |entry| {
        if entry.lost().is_some_and(|lost| lost.is_expired && lost.hash == hash) {
            return Ok(Recorded::Tombstone);
        }
        // A lost receipt that is not expired fails here as damage, so its id does not run again.
        let receipt = entry.to_receipt()?;
        let is_named = (receipt.id().scope(), receipt.id().key()) == (scope, key);
        Log::ensure(is_named, seq, "is not the one that the index names")?;
        Ok(Recorded::Receipt(seq, receipt))
    })?;
    if found.is_some() {
        return Ok(found);
    }
    // The receipt has left the log. With no mark either, this is damage and never a miss.
    let marks = marks::in_block(state, marks::block_of(seq))?;
    match marks.iter().find(|mark| (mark.seq, mark.hash) == (seq, hash)).map(|mark| mark.fate) {
        Some(Fate::Tombstone | Fate::DatedTombstone { .. }) => Ok(Some(Recorded::Tombstone)),
        Some(Fate::Forgotten) => Ok(None),
        None => Err(Log::damage(seq, "is missing")),
    }
}

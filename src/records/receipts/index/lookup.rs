//! The part of the index that is in memory, and the search that starts there.

use super::page::Slot;
use super::router::runs::{Lead, Router};
use super::screen::Screen;
use super::stored;
use super::tail::Tail;
use crate::error::{Error, Result};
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
    /// A new segment, with the prefixes of its hashes.
    pub written: Option<(SegmentId, Vec<u32>)>,
}

impl IndexChange {
    pub fn only_appends(&self) -> bool {
        self.marked.is_empty() && self.dropped.is_empty() && self.written.is_none()
    }
}

/// The tail, the screen, and which segments there are.
pub(crate) struct Index {
    pub tail: Tail,
    pub screen: Option<Screen>,
    /// The manifest's segments, in the order of their ids.
    live: Vec<SegmentId>,
}

/// The id that a search is for.
#[derive(Clone, Copy)]
struct Sought<'a> {
    scope: &'a str,
    key: &'a str,
    hash: IdHash,
}

impl Index {
    pub fn load(state: &State) -> Result<Self> {
        let mut live = state.manifest.segments.clone();
        live.sort_unstable();
        Ok(Self { tail: Tail::load(state)?, screen: None, live })
    }

    pub fn segments(&self) -> &[SegmentId] {
        &self.live
    }

    pub fn has_segments(&self) -> bool {
        !self.live.is_empty()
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
        let id = Sought { scope, key, hash };
        // The tail may be one group ahead of `state`, so a position past the head is ignored. If
        // that group's id is also earlier in the tail, it was forgotten there, or it could not have
        // run.
        if let Some(seq) = self.tail.find(hash).filter(|&seq| seq < state.head.next) {
            return follow(state, seq, id);
        }
        if self.live.is_empty() {
            return Ok(None);
        }
        // The segments that the screen covers have been ruled out, if it is still here after this.
        let screen = self.screen.as_ref().filter(|screen| !screen.may_have(hash.prefix()));
        let router = Router::of(&state.tables);
        let routed = router.and_then(|router| {
            let end = screen.map_or(router.end, |screen| screen.start);
            let follow = |lead| self.follow_lead(state, lead, id).transpose();
            Ok((router.find_map(&state.tables, hash.prefix(), end, follow)?, router))
        });
        match routed {
            Ok((Some(found), _)) => found.map(Some),
            Ok((None, router)) => {
                let unrouted = self.live.iter().rev().take_while(|&&id| id >= router.end);
                let unrouted = unrouted.filter(|&&id| screen.is_none_or(|it| !it.covers(id)));
                search(
                    state,
                    unrouted.chain(router.shadows.iter().filter(|id| self.is_live(id))),
                    id,
                )
            }
            // The segments have all that the router does, so its damage costs only time.
            Err(Error::Damaged(_)) => {
                state.tables.alarms().damage.raise();
                search(state, &self.live, id)
            }
            Err(error) => Err(error),
        }
    }

    fn follow_lead(&self, state: &State, lead: Lead, id: Sought<'_>) -> Result<Option<Recorded>> {
        if !self.is_live(&lead.segment) {
            return Ok(None);
        }
        // A receipt or a mark with this id proves the lead right, which spares the segment's pages.
        // An error is dropped, since the lead may be another id's. If it is not, the segment has the
        // same position, and the error comes again.
        match lead.position.and_then(|seq| follow(state, seq, id).ok().flatten()) {
            Some(found) => Ok(Some(found)),
            None => search(state, [&lead.segment], id),
        }
    }

    fn is_live(&self, segment: &SegmentId) -> bool {
        self.live.binary_search(segment).is_ok()
    }

    /// Follows a commit, after which the segments cover the log up to `sealed`.
    pub fn apply(&mut self, change: IndexChange, sealed: Seq) {
        // Append first and advance last: the commit may also mark or seal positions in the tail.
        change.appended.into_iter().for_each(|hash| self.tail.push(hash));
        change
            .marked
            .iter()
            .filter(|mark| mark.seq >= sealed)
            .for_each(|mark| self.tail.note(mark));
        if !change.dropped.is_empty() {
            self.live.retain(|id| !change.dropped.contains(id));
        }
        if let Some((id, prefixes)) = change.written {
            debug_assert!(self.live.last() < Some(&id), "a new segment has the highest id");
            self.live.push(id);
            if let Some(screen) = &mut self.screen {
                prefixes.into_iter().for_each(|prefix| screen.add(prefix));
            }
        }
        self.tail.advance(sealed);
    }
}

/// Searches the pages of some segments.
fn search<'a>(
    state: &State,
    segments: impl IntoIterator<Item = &'a SegmentId>,
    id: Sought<'_>,
) -> Result<Option<Recorded>> {
    let mut is_shadowed = false;
    for &segment in segments {
        let summary = stored::summary(state, segment)?;
        // A shadow has only a filter, whose hit may be false. It decides only if no segment has the id.
        if summary.is_shadow() {
            is_shadowed |= stored::is_shadowed(state, segment, &summary, id.hash)?;
            continue;
        }
        let Some(page) = summary.page_of(id.hash) else { continue };
        match stored::find(state, segment, page, id.hash)? {
            Some(Slot::Log(seq)) => match follow(state, seq, id)? {
                // The id was forgotten here. It may have run again, and so be in another segment.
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

/// Follows an index entry into the log, where the id's own receipt or mark has to be. Gives `None`
/// if the mark says that the id is forgotten.
fn follow(
    state: &State,
    seq: Seq,
    Sought { scope, key, hash }: Sought<'_>,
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

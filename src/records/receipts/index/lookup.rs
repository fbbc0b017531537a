//! The part of the index that is in memory, and the search that starts there.

use std::cell::Cell;
use std::hint::black_box;

use super::page::Slot;
use super::recent::Recent;
use super::router::runs::{Lead, Router};
use super::screen::Screen;
use super::stored;
use super::tail::Tail;
use crate::error::{Error, Result};
use crate::model::Receipt;
use crate::records::receipts::log::{Log, LogEntry};
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::state::{IdHash, SegmentId, Seq, State};
use crate::storage::Records;

/// What is left of an id that has had a receipt.
pub(crate) enum Recorded {
    Receipt(Seq, Box<Receipt>),
    Tombstone,
}

/// What a commit does to the index.
#[derive(Default)]
pub(crate) struct IndexChange {
    pub appended: Vec<IdHash>,
    /// The receipts of those ids, once the journal has a copy.
    pub receipts: Option<Records>,
    pub marked: Vec<Mark>,
    /// The end of the positions that a sweep has changed.
    pub swept: Seq,
    pub dropped: Vec<SegmentId>,
    /// A new segment, with the prefix and the position of each id. A tombstone has [`Seq::LIMIT`].
    pub written: Option<(SegmentId, Vec<(u32, Seq)>)>,
}

impl IndexChange {
    pub fn only_appends(&self) -> bool {
        self.swept == Seq(0)
            && self.marked.is_empty()
            && self.dropped.is_empty()
            && self.written.is_none()
    }
}

/// The tail, the screen, and which segments there are.
pub(crate) struct Index {
    pub tail: Tail,
    pub screen: Option<Screen>,
    recent: Recent,
    /// The manifest's segments, in the order of their ids.
    live: Vec<SegmentId>,
}

/// The id that a search is for.
#[derive(Clone, Copy)]
struct Sought<'a> {
    scope: &'a str,
    key: &'a str,
    hash: IdHash,
    /// Set if it may be one of the tombstones that damage has taken. Such a hit may be false, so it
    /// decides only if the id is found nowhere.
    is_shadowed: &'a Cell<bool>,
}

impl Index {
    pub fn load(state: &State) -> Result<Self> {
        let mut live = state.manifest.segments.clone();
        live.sort_unstable();
        let recent = Recent::new(state.tables.memory().recent());
        Ok(Self { tail: Tail::load(state)?, screen: None, recent, live })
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
        let is_shadowed = &Cell::new(false);
        let found = self.find_entry(state, Sought { scope, key, hash, is_shadowed })?;
        Ok(found.or(is_shadowed.get().then_some(Recorded::Tombstone)))
    }

    fn find_entry(&self, state: &State, id: Sought<'_>) -> Result<Option<Recorded>> {
        let hash = id.hash;
        // The tail may be one group ahead of `state`, so a position past the head is ignored. If
        // that group's id is also earlier in the tail, it was forgotten there, or it could not have
        // run.
        if let Some(seq) = self.tail.find(hash).filter(|&seq| seq < state.head.next) {
            return self.follow(state, seq, id);
        }
        if self.live.is_empty() {
            return Ok(None);
        }
        // The segments that the screen covers have been ruled out, if it is still here after this.
        let screen = self.screen.as_ref().filter(|screen| !screen.may_have(hash.prefix()));
        if screen.is_none()
            && let Some(Ok(found)) = self
                .recent
                .guess(hash)
                .and_then(|seq| self.recent.get(seq, |entry| confirm(entry, id)))
        {
            return Ok(Some(found));
        }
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
        match lead.position.and_then(|seq| self.follow(state, seq, id).ok().flatten()) {
            Some(found) => Ok(Some(found)),
            None => search(state, [&lead.segment], id),
        }
    }

    /// As [`follow`], through the newest receipts.
    fn follow(&self, state: &State, seq: Seq, id: Sought<'_>) -> Result<Option<Recorded>> {
        match self.recent.get(seq, |entry| confirm(entry, id)) {
            Some(confirmed) => confirmed.map(Some),
            None => follow(state, seq, id).inspect(|_| {
                // A neighbour that cannot be read fails only its own retries.
                let _raises_its_alarm = self.recent.fill_around(state, seq);
            }),
        }
    }

    fn is_live(&self, segment: &SegmentId) -> bool {
        self.live.binary_search(segment).is_ok()
    }

    /// Brings what [`find`](Self::find) will first look at into the processor's cache. The misses of many
    /// such calls in a row overlap.
    pub fn prefetch(&self, hash: IdHash) {
        black_box((
            self.tail.find(hash),
            self.screen.as_ref().map(|it| it.may_have(hash.prefix())),
        ));
    }

    /// Follows a commit, after which the segments cover the log up to `sealed`.
    pub fn apply(&mut self, change: IndexChange, sealed: Seq) {
        // Append first and advance last: the commit may also mark or seal positions in the tail.
        change.receipts.into_iter().for_each(|it| self.recent.push(self.tail.span().end, it));
        self.recent.advance(change.swept);
        change.appended.into_iter().for_each(|hash| self.tail.push(hash));
        change
            .marked
            .iter()
            .filter(|mark| mark.seq >= sealed)
            .for_each(|mark| self.tail.note(mark));
        if !change.dropped.is_empty() {
            self.live.retain(|id| !change.dropped.contains(id));
        }
        if let Some((id, ids)) = change.written {
            debug_assert!(self.live.last() < Some(&id), "a new segment has the highest id");
            self.live.push(id);
            if let Some(screen) = &mut self.screen {
                ids.iter().for_each(|&(prefix, _)| screen.add(prefix));
            }
            if sealed != self.tail.span().start {
                self.recent.note_sealed(ids);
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
    for &segment in segments {
        let summary = stored::summary(state, segment)?;
        let slot = (!summary.is_shadow()).then(|| stored::find(state, segment, &summary, id.hash));
        match slot.transpose()?.flatten() {
            Some(Slot::Log(seq)) => match follow(state, seq, id)? {
                // The id was forgotten here. It may have run again, and so be in another segment.
                None => {}
                found => return Ok(found),
            },
            Some(Slot::Tombstone | Slot::DatedTombstone(_)) => {
                return Ok(Some(Recorded::Tombstone));
            }
            None if stored::is_shadowed(state, segment, &summary, id.hash)? => {
                id.is_shadowed.set(true)
            }
            None => {}
        }
    }
    Ok(None)
}

/// Follows an index entry into the log, where the id's own receipt or mark has to be. Gives `None`
/// if the mark says that the id is forgotten.
fn follow(state: &State, seq: Seq, id: Sought<'_>) -> Result<Option<Recorded>> {
    let found = match Log(state).get_packed(seq)? {
        Some(receipt) => Some(confirm_receipt(seq, receipt, id)?),
        None => Log(state).read(seq, |entry| confirm(entry, id))?,
    };
    if found.is_some() {
        return Ok(found);
    }
    // The receipt has left the log. With no mark either, this is damage and never a miss.
    let marks = marks::in_block(state, marks::block_of(seq))?;
    match marks.iter().find(|mark| (mark.seq, mark.hash) == (seq, id.hash)).map(|mark| mark.fate) {
        Some(Fate::Tombstone | Fate::DatedTombstone { .. }) => Ok(Some(Recorded::Tombstone)),
        Some(Fate::Forgotten) => Ok(None),
        None => Err(Log::damage(seq, "is missing")),
    }
}

/// Fails unless an entry of the log is this id's.
fn confirm(entry: LogEntry<'_>, id: Sought<'_>) -> Result<Recorded> {
    if entry.lost().is_some_and(|lost| lost.is_expired && lost.hash == id.hash) {
        return Ok(Recorded::Tombstone);
    }
    // A lost receipt that is not expired fails here as damage, so its id does not run again.
    confirm_receipt(entry.seq, Box::new(entry.to_receipt()?), id)
}

fn confirm_receipt(seq: Seq, receipt: Box<Receipt>, id: Sought<'_>) -> Result<Recorded> {
    let is_named = (receipt.id().scope(), receipt.id().key()) == (id.scope, id.key);
    Log::ensure(is_named, seq, "is not the one that the index names")?;
    Ok(Recorded::Receipt(seq, receipt))
}

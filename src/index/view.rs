//! A durable state together with its index.

use std::collections::HashSet;

use super::change::IndexChange;
use super::segments::Segments;
use super::tail::Tail;
use crate::format::claim;
use crate::format::retired::{self, Fate};
use crate::format::segment::Slot;
use crate::state::durable::State;
use crate::state::id_hash::{IdHash, Prehashed};
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::types::claim::Claim;
use crate::types::error::Result;
use crate::types::receipt::Receipt;

/// What the store holds for an id.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and a box would cost every replay"
)]
pub(crate) enum Found {
    Receipt(Seq, Receipt),
    Claim(Box<Claim>),
    Tombstone,
    Nothing,
}

impl Found {
    pub fn of_claim(claim: Option<Claim>) -> Self {
        claim.filter(Claim::is_open).map_or(Self::Nothing, |claim| Self::Claim(Box::new(claim)))
    }
}

pub(crate) struct Index {
    pub tail: Tail,
    pub segments: Segments,
    /// The ids that have the record of a claim, so that a lost one cannot pass for "not seen".
    pub claims: HashSet<IdHash, Prehashed>,
}

impl Index {
    pub fn load(state: &State) -> Result<Self> {
        let mut claims = HashSet::default();
        state.each_record(Area::Claims, |key, value| {
            claims.insert(claim::decode(key, value)?.0);
            Ok(())
        })?;
        Ok(Self { tail: Tail::load(state)?, segments: Segments::load(state)?, claims })
    }

    pub fn apply(&mut self, change: IndexChange, sealed: Seq) {
        change.appended.into_iter().for_each(|hash| self.tail.push(hash));
        for (hash, is_claimed) in change.claims {
            let _changed =
                if is_claimed { self.claims.insert(hash) } else { self.claims.remove(&hash) };
        }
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

pub(crate) struct View {
    pub state: State,
    pub index: Index,
}

impl View {
    /// An id has at most one entry that is not forgotten, so the order of the search is free.
    pub fn find(&self, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        if self.index.claims.contains(&hash) {
            return self.claim(hash).map(Found::of_claim);
        }
        if let Some(seq) = self.index.tail.find(hash) {
            return self.at(seq, scope, key, hash);
        }
        for segment in self.index.segments.candidates(hash) {
            let Some(page) = segment.summary.page_of(hash) else { continue };
            match self.state.page(segment.id, page, |page| page.find(hash))? {
                Some(Slot::Log(seq)) => match self.at(seq, scope, key, hash)? {
                    Found::Nothing => {}
                    found => return Ok(found),
                },
                Some(Slot::Tombstone | Slot::DatedTombstone(_)) => return Ok(Found::Tombstone),
                None => {}
            }
        }
        Ok(Found::Nothing)
    }

    /// The record of an id's claim, open or not.
    pub fn claim(&self, hash: IdHash) -> Result<Option<Claim>> {
        let decode = |value: &[u8]| Ok(claim::decode(&hash.0, value)?.1);
        let read = || self.state.read(Area::Claims).require(&hash.0, decode);
        self.index.claims.contains(&hash).then(read).transpose()
    }

    /// Follows the index into the log, where the id's own receipt or mark has to be.
    fn at(&self, seq: Seq, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        if let Some(receipt) = self.state.receipt(seq)? {
            if (receipt.id.scope(), receipt.id.key()) != (scope, key) {
                return Err(frame::damage(
                    Area::Log,
                    &seq.key(),
                    "is not the one that the index names",
                ));
            }
            return Ok(Found::Receipt(seq, receipt));
        }
        let marks = self.state.block(retired::block_of(seq))?;
        match marks.iter().find(|mark| (mark.seq, mark.hash) == (seq, hash)).map(|mark| mark.fate) {
            Some(Fate::Tombstone | Fate::DatedTombstone { .. }) => Ok(Found::Tombstone),
            Some(Fate::Forgotten) => Ok(Found::Nothing),
            None => Err(frame::damage(Area::Log, &seq.key(), "is missing")),
        }
    }
}

//! The ids of the receipts that no segment holds yet.

use std::collections::HashMap;
use std::ops::Range;

use crate::error::Result;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::state::{IdHash, Prehashed, Seq, State};

/// The ids at the positions after the last segment. It is rebuilt from the log and its marks at
/// every open.
pub(crate) struct Tail {
    start: Seq,
    /// The hash at each position from `start`.
    hashes: Vec<IdHash>,
    /// An id that was forgotten and ran again is here twice; the map has the later one.
    offsets: HashMap<IdHash, u32, Prehashed>,
    /// The marks of dated keys that are waiting for the horizon.
    waiting: Vec<Mark>,
}

impl Tail {
    pub fn load(state: &State) -> Result<Self> {
        let span = state.tail_span();
        let mut tail = Self {
            start: span.start,
            hashes: Vec::new(),
            offsets: HashMap::default(),
            waiting: Vec::new(),
        };
        let marks = marks::in_span(state, span.clone())?;
        marks.iter().for_each(|mark| tail.note(mark));

        let mut marks = marks.into_iter().peekable();
        // Each position has a receipt or a mark. Before each receipt, take the marks that precede
        // it.
        let mut catch_up_to = |tail: &mut Self, seq: Seq| {
            while let Some(mark) = marks.next_if(|mark| mark.seq == tail.end() && mark.seq < seq) {
                tail.push(mark.hash);
            }
            // A position with neither is an id that would run again, so refuse to go on.
            if tail.end() == seq {
                return Ok(());
            }
            Err(Log::damage(tail.end(), "is missing"))
        };
        Log(state).each_id(span.clone(), |seq, hash| {
            catch_up_to(&mut tail, seq).map(|()| tail.push(hash))
        })?;
        catch_up_to(&mut tail, span.end)?;
        Ok(tail)
    }

    pub fn find(&self, hash: IdHash) -> Option<Seq> {
        self.offsets.get(&hash).map(|&offset| self.start.plus(offset as usize))
    }

    pub fn push(&mut self, hash: IdHash) {
        self.offsets.insert(hash, self.hashes.len() as u32);
        self.hashes.push(hash);
    }

    /// Remembers a mark in the tail, if it is that of a dated tombstone.
    pub fn note(&mut self, mark: &Mark) {
        if matches!(mark.fate, Fate::DatedTombstone { .. }) {
            self.waiting.push(*mark);
        }
    }

    /// Lets go of everything before `sealed`, which a segment now holds.
    pub fn advance(&mut self, sealed: Seq) {
        if sealed == self.start {
            return;
        }
        self.hashes.drain(..(sealed.0 - self.start.0) as usize);
        self.start = sealed;
        // Offsets count from `start`, so all of them change. For an id that is here twice, the
        // later position is inserted last and wins.
        self.offsets.clear();
        self.offsets.extend(self.hashes.iter().copied().zip(0..));
        self.waiting.retain(|mark| mark.seq >= sealed);
    }

    pub fn hashes(&self) -> &[IdHash] {
        &self.hashes
    }

    pub fn waiting(&self) -> &[Mark] {
        &self.waiting
    }

    pub fn span(&self) -> Range<Seq> {
        self.start..self.end()
    }

    fn end(&self) -> Seq {
        self.start.plus(self.hashes.len())
    }
}

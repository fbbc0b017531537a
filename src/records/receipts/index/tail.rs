//! The ids of the receipts that no segment holds yet.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use super::tail_ids;
use crate::error::Result;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::marks::{Fate, Mark};
use crate::state::{IdHash, Prehashed, Seq, State};
use crate::storage::{ALL, TableId};

/// The ids at the positions after the last segment.
pub(crate) struct Tail {
    start: Seq,
    /// The hash at each position from `start`.
    hashes: Vec<IdHash>,
    /// The low 32 bits of each id's position. An id that was forgotten and ran again is in the tail
    /// twice, and the map has the later one.
    positions: HashMap<IdHash, u32, Prehashed>,
    /// The marks of dated keys that are waiting for the horizon.
    waiting: Vec<Mark>,
}

impl Tail {
    /// Reads the ids from their second traces, which take a fifth of the pages that their receipts do.
    pub fn load(state: &State) -> Result<Self> {
        let (span, (mut tail, _)) = (state.tail_span(), Self::with_marks(state)?);
        state.read(TableId::TailIds).each(ALL, |key, value| {
            let (start, hashes) = tail_ids::decode(key, value)?;
            for (seq, hash) in (start.0..).map(Seq).zip(hashes) {
                if seq == tail.end() && seq < span.end {
                    tail.push(hash);
                }
            }
            Ok(())
        })?;
        // A position that is missing here is an id that would run again.
        if tail.end() == span.end {
            Ok(tail)
        } else {
            Err(Log::damage(tail.end(), "has lost the second trace of its id"))
        }
    }

    /// An empty tail that knows the marks in its span, and those marks.
    fn with_marks(state: &State) -> Result<(Self, Vec<Mark>)> {
        let span = state.tail_span();
        // Growing step by step would cost an open more than the ids themselves do.
        let ids = (span.end.0 - span.start.0).min(state.header.capacity() as u64) as usize;
        let mut tail = Self {
            start: span.start,
            hashes: Vec::with_capacity(ids),
            positions: HashMap::with_capacity_and_hasher(ids, Prehashed::default()),
            waiting: Vec::new(),
        };
        let marks = marks::in_span(state, span)?;
        marks.iter().for_each(|mark| tail.note(mark));
        Ok((tail, marks))
    }

    /// Reads the ids from the log and its marks.
    pub fn from_log(state: &State) -> Result<Self> {
        let (span, (mut tail, marks)) = (state.tail_span(), Self::with_marks(state)?);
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
        self.positions
            .get(&hash)
            .map(|low| self.start.plus(low.wrapping_sub(self.start.0 as u32) as usize))
    }

    pub fn push(&mut self, hash: IdHash) {
        self.positions.insert(hash, self.end().0 as u32);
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
        let count = (sealed.0 - self.start.0) as usize;

        // This takes the time of the sealed ids or of those that are left, whichever are fewer.
        if self.hashes.len() < 2 * count {
            self.hashes.drain(..count);
            self.positions.clear();
            self.positions
                .extend(self.hashes.iter().copied().zip((sealed.0..).map(|at| at as u32)));
        } else {
            for (hash, position) in self.hashes.drain(..count).zip(self.start.0..) {
                if let Entry::Occupied(latest) = self.positions.entry(hash)
                    && *latest.get() == position as u32
                {
                    latest.remove();
                }
            }
        }
        self.start = sealed;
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

//! The newest receipts, in memory. Most retries are of these, and then touch no page.

use std::collections::VecDeque;
use std::sync::RwLock;

use crate::error::Result;
use crate::records::receipts::log::{Log, LogEntry};
use crate::state::{IdHash, Seq, State};
use crate::storage::{Records, Scan};
use crate::sync::{read, write};

/// After an open, a replay among this many of the newest receipts brings its neighbours in too.
const NEWEST: usize = 16_384;
/// It reads this many of them, unless they are larger than these bytes.
const NEIGHBOURS: u64 = 64;
const NEIGHBOURS_BYTES: usize = 16 << 10;

/// As many of the newest receipts as the budget allows.
pub(crate) struct Recent {
    held: RwLock<Held>,
    most_bytes: usize,
    /// A sweep may have changed the receipts before this.
    start: Seq,
    /// The prefixes and positions of the ids that have last left the tail, in order.
    sealed: Vec<(u32, Seq)>,
}

#[derive(Default)]
struct Held {
    /// Runs of consecutive receipts in the order of the log, each with its first position. Most are
    /// the very buffers that groups have encoded their receipts into.
    runs: VecDeque<(Seq, Records)>,
    bytes: usize,
}

impl Held {
    /// How many runs start at `seq` or before it.
    fn up_to(&self, seq: Seq) -> usize {
        self.runs.partition_point(|&(first, _)| first <= seq)
    }

    fn end_of(&self, run: usize) -> Option<Seq> {
        self.runs.get(run).map(|(first, receipts)| first.plus(receipts.len()))
    }

    fn insert(&mut self, first: Seq, receipts: Records) {
        self.bytes += receipts.memory();
        self.runs.insert(self.up_to(first), (first, receipts));
    }

    fn pop(&mut self) {
        self.bytes -= self.runs.pop_front().map_or(0, |(_, receipts)| receipts.memory());
    }
}

impl Recent {
    pub fn new(most_bytes: usize) -> Self {
        Self { held: RwLock::default(), most_bytes, start: Seq(0), sealed: Vec::new() }
    }

    pub fn push(&mut self, first: Seq, receipts: Records) {
        let mut held = write(&self.held);
        held.insert(first, receipts);
        while held.bytes > self.most_bytes {
            held.pop();
        }
    }

    /// Forgets the receipts before `start`.
    pub fn advance(&mut self, start: Seq) {
        self.start = self.start.max(start);
        let mut held = write(&self.held);
        while held.end_of(0).is_some_and(|end| end <= self.start) {
            held.pop();
        }
    }

    /// Passes the entry at `seq` to `look`, if it is here.
    pub fn get<T>(&self, seq: Seq, look: impl FnOnce(LogEntry<'_>) -> T) -> Option<T> {
        let held = read(&self.held);
        let (first, receipts) =
            &held.runs[held.up_to(seq).checked_sub(1).filter(|_| seq >= self.start)?];
        let at = usize::try_from(seq.0 - first.0).ok().filter(|&at| at < receipts.len())?;
        Some(look(LogEntry::at(seq, receipts.get(at).1)))
    }

    /// Reads the receipts around `seq`, if they are among the newest and there is room.
    pub fn fill_around(&self, state: &State, seq: Seq) -> Result<()> {
        let has_room = |held: &Held| held.bytes + 2 * NEIGHBOURS_BYTES <= self.most_bytes;
        if seq < self.start || seq.plus(NEWEST) < state.head.next || !has_room(&read(&self.held)) {
            return Ok(());
        }
        let (mut held, aligned) = (write(&self.held), Seq(seq.0 - seq.0 % NEIGHBOURS));
        let after = held.up_to(seq);
        let first = after.checked_sub(1).and_then(|run| held.end_of(run)).max(Some(self.start));
        let first = first.map_or(aligned, |first| first.max(aligned));
        let end = held.runs.get(after).map_or(state.head.next, |&(next, _)| next);
        let mut receipts = Records::default();
        Log(state).scan(first..end.min(aligned.plus(NEIGHBOURS as usize)), |entry| {
            let fits = receipts.bytes() + entry.encoded_bytes() <= NEIGHBOURS_BYTES;
            if !fits || entry.seq != first.plus(receipts.len()) {
                return Ok(Scan::Stop);
            }
            receipts.push(&[], entry.stored());
            Ok(Scan::Continue)
        })?;
        if !receipts.is_empty() {
            receipts.shrink_to_fit();
            held.insert(first, receipts);
        }
        Ok(())
    }

    /// Takes over from the tail those of a new segment's `ids` whose receipts are here.
    pub fn note_sealed(&mut self, mut ids: Vec<(u32, Seq)>) {
        let oldest = read(&self.held).runs.front().map_or(Seq::LIMIT, |&(first, _)| first);
        ids.retain(|&(_, seq)| (oldest..Seq::LIMIT).contains(&seq));
        ids.shrink_to_fit();
        self.sealed = ids;
    }

    /// The position of a receipt that has just left the tail, and is probably the one of this id.
    pub fn guess(&self, hash: IdHash) -> Option<Seq> {
        let at = self.sealed.binary_search_by_key(&hash.prefix(), |&(prefix, _)| prefix).ok()?;
        Some(self.sealed[at].1)
    }
}

//! The newest receipts, in memory. Most retries are of these, and then touch no page.

use std::collections::VecDeque;

use crate::records::receipts::log::LogEntry;
use crate::state::{IdHash, Seq};
use crate::storage::Records;

/// The buffers that the latest groups encoded their receipts into, as far as the budget allows.
pub(crate) struct Recent {
    /// Each with the position of its first receipt, in the order of the log.
    groups: VecDeque<(Seq, Records)>,
    bytes: usize,
    most_bytes: usize,
    /// A sweep may have changed the receipts before this.
    start: Seq,
    /// The prefixes and positions of the ids that have last left the tail, in order.
    sealed: Vec<(u32, Seq)>,
}

impl Recent {
    pub fn new(most_bytes: usize) -> Self {
        Self { groups: VecDeque::new(), bytes: 0, most_bytes, start: Seq(0), sealed: Vec::new() }
    }

    pub fn push(&mut self, first: Seq, receipts: Records) {
        self.bytes += receipts.memory();
        self.groups.push_back((first, receipts));
        while self.bytes > self.most_bytes {
            self.pop();
        }
    }

    /// Forgets the receipts before `start`.
    pub fn advance(&mut self, start: Seq) {
        self.start = self.start.max(start);
        while self.groups.front().is_some_and(|(first, all)| first.plus(all.len()) <= self.start) {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.groups.pop_front().map_or(0, |(_, receipts)| receipts.memory());
    }

    pub fn get(&self, seq: Seq) -> Option<LogEntry<'_>> {
        let after = self.groups.partition_point(|&(first, _)| first <= seq);
        let (first, receipts) = &self.groups[after.checked_sub(1).filter(|_| seq >= self.start)?];
        let at = usize::try_from(seq.0 - first.0).ok().filter(|&at| at < receipts.len())?;
        Some(LogEntry::at(seq, receipts.get(at).1))
    }

    /// Takes over from the tail those of a new segment's `ids` whose receipts are here.
    pub fn note_sealed(&mut self, mut ids: Vec<(u32, Seq)>) {
        let oldest = self.groups.front().map_or(Seq::LIMIT, |&(first, _)| first);
        ids.retain(|&(_, seq)| (oldest..Seq::LIMIT).contains(&seq));
        ids.shrink_to_fit();
        self.sealed = ids;
    }

    /// A receipt that has left the tail, and is probably the one of this id.
    pub fn guess(&self, hash: IdHash) -> Option<LogEntry<'_>> {
        let at = self.sealed.binary_search_by_key(&hash.prefix(), |&(prefix, _)| prefix).ok()?;
        self.get(self.sealed[at].1)
    }
}

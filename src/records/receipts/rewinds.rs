//! The places in the log where the wall clock went back. Between two of them, receipts are in the order of the
//! times recorded, so a search by time can bisect.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::log::Log;
use crate::clock::Timestamp;
use crate::error::Result;
use crate::state::{Seq, State};
use crate::storage::{Edits, SMALL, Scan, TableId, frame};

/// The record's key in the store's own table, which is part of the stored format.
const KEY: &[u8] = b"setbacks";
/// Beyond this many, the oldest is dropped and a search scans the receipts before it.
const MAX_REWINDS: usize = 256;

/// The positions at which the wall clock went back.
#[derive(Default, Encode, Decode)]
pub(crate) struct ClockRewinds {
    /// The rewinds before this have been dropped, so those receipts may be in any order.
    known_from: Seq,
    /// The receipts that were recorded at an earlier time than the one before, ascending.
    at: Vec<Seq>,
}

impl ClockRewinds {
    /// For a log whose rewinds nobody has noted.
    pub const UNKNOWN: Self = Self { known_from: Seq::LIMIT, at: Vec::new() };

    pub fn load(state: &State) -> Result<Self> {
        let decode = |value: &[u8]| {
            let read: Self = frame::open_decoded::<_, SMALL>(TableId::Meta, KEY, value)?;
            let is_sorted = [&read.known_from].into_iter().chain(&read.at).is_sorted();
            is_sorted.then_some(read).ok_or_else(|| frame::malformed(TableId::Meta, KEY))
        };
        Ok(state.read(TableId::Meta).get(KEY, decode)?.unwrap_or_default())
    }

    /// Works them out from the whole log.
    pub fn find(state: &State) -> Result<Self> {
        let mut finder = RewindFinder::default();
        Log(state).scan(Seq(0)..Seq::LIMIT, |entry| {
            // An entry that cannot be decoded has no time, so it cannot be out of order.
            if let Ok(receipt) = entry.decode() {
                finder.push(entry.seq, receipt.recorded_at());
            }
            Ok(Scan::Continue)
        })?;
        Ok(finder.found)
    }

    pub fn covers_whole_log(&self) -> bool {
        self.known_from == Seq(0)
    }

    /// Stores them in place of whatever the file has.
    pub fn add_edits(&self, edits: &mut Edits) {
        // No record means that the whole log is in order.
        if self.at.is_empty() && self.covers_whole_log() {
            edits.remove(TableId::Meta, KEY.to_vec());
        } else {
            edits.put(
                TableId::Meta,
                (KEY.to_vec(), frame::seal_encoded(TableId::Meta, KEY, 64, self)),
            );
        }
    }

    /// Whether a search may rely on the receipt at `later` being recorded no earlier than the one at `earlier`.
    pub fn has_in_order(&self, earlier: Seq, later: Seq) -> bool {
        self.known_from <= earlier && !self.at.iter().any(|&at| earlier < at && at <= later)
    }

    /// Cuts the log up to `end` into stretches, and says of each whether it is in order.
    pub fn stretches(&self, end: Seq) -> impl DoubleEndedIterator<Item = (Range<Seq>, bool)> {
        let edges =
            [Seq(0), self.known_from].into_iter().chain(self.at.iter().copied()).chain([end]);
        let edges = Vec::from_iter(edges.map(|edge| edge.min(end)));
        // Only the first stretch, before `known_from`, may be out of order. It may be empty.
        (1..edges.len()).map(move |at| (edges[at - 1]..edges[at], at > 1))
    }

    fn push(&mut self, seq: Seq) {
        self.at.push(seq);
        if self.at.len() > MAX_REWINDS {
            self.known_from = self.at.remove(0);
        }
    }
}

/// Follows the times of receipts, in the order of the log.
#[derive(Default)]
pub(crate) struct RewindFinder {
    pub found: ClockRewinds,
    /// The first receipt, whose time is yet to be compared with that of the log's last.
    first: Option<(Seq, Timestamp)>,
    pub last: Option<Timestamp>,
}

impl RewindFinder {
    pub fn push(&mut self, seq: Seq, recorded_at: Timestamp) {
        self.first.get_or_insert((seq, recorded_at));
        if self.last.replace(recorded_at) > Some(recorded_at) {
            self.found.push(seq);
        }
    }

    /// Notes where the clock went back, in the commit that adds these receipts to `before`.
    pub fn add_edits_after(&self, before: &State, edits: &mut Edits) {
        let Some((first, time)) = self.first else { return };
        // The clock may also have gone back between the previous commit and this one.
        let at_first = (before.last_recorded_at > Some(time)).then_some(first);
        if at_first.is_none() && self.found.at.is_empty() {
            return;
        }
        // A record that cannot be read must not fail the commit. Replace it with one that claims no
        // order for earlier receipts.
        let unknown = |_| ClockRewinds { known_from: first, at: Vec::new() };
        let mut all = ClockRewinds::load(before).unwrap_or_else(unknown);
        at_first.iter().chain(&self.found.at).for_each(|&seq| all.push(seq));
        // This commit alone may have had more rewinds than are kept.
        all.known_from = all.known_from.max(self.found.known_from);
        all.add_edits(edits);
    }
}

//! The rows and ids that damage has permanently destroyed. The store records them so that it never
//! mistakes a lost record for one that did not exist.

use std::time::Duration;

use bincode::{Decode, Encode};

use super::header::IdHash;
use crate::clock::timestamp::millis;
use crate::clock::{CLIENTS_AHEAD_BY, Timestamp};
use crate::error::{Error, Result, UntracedIds};
use crate::model::{Issue, Loss};
use crate::storage::{ALL, Edits, KeySpan, LARGE, TableId, Tables, frame};

// The first byte of a key in the losses table.
const ROWS: u8 = 0;
const UNTRACED_IDS: u8 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    /// The key ranges in which an absent row may have been lost. They ascend and do not touch.
    pub rows: Vec<KeySpan>,
    /// The ranges of hashes in which an unknown id may have been lost.
    pub untraced_ids: Vec<UntracedRange>,
}

/// Ids that are lost without trace: neither a receipt nor an index entry is left of them.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct UntracedRange {
    /// How many there are, or 0 if that is unknown.
    pub count: u64,
    pub hashes: KeySpan,
    /// The times between which they were recorded, in Unix milliseconds.
    pub since: Option<i64>,
    pub until: i64,
    /// An operator has accepted that these ids may run again.
    pub is_accepted: bool,
}

impl UntracedRange {
    pub fn new(count: u64, since: Option<Timestamp>, until: Timestamp) -> Self {
        let (since, until) = (since.map(Timestamp::unix_millis), until.unix_millis());
        Self { count, hashes: KeySpan::default(), since, until, is_accepted: false }
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.since.map(Timestamp::from_unix_millis)
    }
}

impl Losses {
    pub fn load(tables: &Tables) -> Result<Self> {
        let mut losses = Self::default();
        tables.read(TableId::Losses).each(ALL, |key, value| losses.add_record(key, value))?;
        Ok(losses)
    }

    /// Decodes one record of the losses table, and adds it.
    pub fn add_record(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key.first() {
            Some(&ROWS) => {
                self.rows.push(frame::open_decoded::<_, LARGE>(TableId::Losses, key, value)?)
            }
            _ => self.untraced_ids.push(frame::open_decoded::<_, LARGE>(
                TableId::Losses,
                key,
                value,
            )?),
        }
        Ok(())
    }

    /// Adds the edits that replace the stored losses with these.
    pub fn add_edits(&self, edits: &mut Edits) {
        fn put(edits: &mut Edits, kind: u8, number: u32, loss: &impl Encode) {
            let key = [&[kind], &number.to_be_bytes()[..]].concat();
            let value = frame::seal_encoded(TableId::Losses, &key, 64, loss);
            edits.put(TableId::Losses, (key, value));
        }
        edits.clear(TableId::Losses, vec![ROWS]..vec![UNTRACED_IDS + 1]);
        self.rows.iter().zip(0..).for_each(|(rows, number)| put(edits, ROWS, number, rows));
        self.untraced_ids
            .iter()
            .zip(0..)
            .for_each(|(doubt, number)| put(edits, UNTRACED_IDS, number, doubt));
    }

    /// Adds ranges of lost rows, merging those that overlap or touch.
    pub fn add_rows(&mut self, lost: impl IntoIterator<Item = KeySpan>) {
        self.rows.extend(lost);
        self.rows.sort_by(|a, b| a.start.cmp(&b.start));
        self.rows.dedup_by(|next, span| {
            let touches = span.end.as_ref().is_none_or(|end| next.start <= *end);
            if touches {
                // `None` is an unbounded end, so it wins over any other.
                span.end = span.end.take().zip(next.end.take()).map(|(a, b)| a.max(b));
            }
            touches
        });
    }

    /// Takes the keys from `start` up to `end` out of the lost rows.
    pub fn remove_rows(&mut self, start: &[u8], end: &[u8]) {
        let first = self.rows.partition_point(|span| !span.reaches_past(start));
        let past = self.rows.partition_point(|span| &span.start[..] < end);
        if first >= past {
            return;
        }
        let before = KeySpan { start: self.rows[first].start.clone(), end: Some(start.to_vec()) };
        let after = KeySpan { start: end.to_vec(), end: self.rows[past - 1].end.clone() };
        let left = [before, after].into_iter().filter(|span| span.reaches_past(&span.start));
        self.rows.splice(first..past, left);
    }

    /// The earliest date with which a key is sure not to be one of those that are lost, if any are.
    pub fn runs_keys_from(&self) -> Option<Timestamp> {
        let from = |doubt: &UntracedRange| {
            let margin = if doubt.is_accepted { 0 } else { millis(CLIENTS_AHEAD_BY) };
            Timestamp::from_unix_millis(doubt.until.saturating_add(margin + 1))
        };
        self.untraced_ids.iter().map(from).max()
    }

    /// The losses that still make the store refuse work.
    pub fn unaccepted(&self) -> Option<Loss> {
        let doubts = self.untraced_ids.iter().filter(|doubt| !doubt.is_accepted);
        let untraced_ids = doubts
            .map(|doubt| UntracedIds { count: doubt.count, since: doubt.since() })
            .reduce(|a, b| UntracedIds {
                count: a.count.saturating_add(b.count),
                since: a.since.min(b.since),
            });
        let runs_keys_from = untraced_ids.and(self.runs_keys_from());
        (untraced_ids.is_some() || !self.rows.is_empty()).then_some(Loss {
            untraced_ids,
            runs_keys_from,
            row_ranges: self.rows.len(),
        })
    }

    /// The first range of lost rows that includes any key at or after `start`.
    pub fn rows_from(&self, start: &[u8]) -> Option<&KeySpan> {
        self.rows.get(self.rows.partition_point(|span| !span.reaches_past(start)))
    }

    /// Fails if an id that has no record may be one of those that are lost.
    pub fn check_unseen(&self, hash: IdHash, issue: Issue) -> Result<()> {
        for doubt in self.untraced_ids.iter().filter(|doubt| doubt.hashes.contains(&hash.0)) {
            // How long after the last lost id this key was issued, or zero if it was not later.
            // Only a date in the key counts, because a retry cannot change it.
            let later_by = match issue {
                Issue::Dated(issued) => {
                    Some(issued.since(Timestamp::from_unix_millis(doubt.until)))
                }
                Issue::Stated(_) | Issue::Unknown => None,
            };
            // A lost id may have come from a client whose clock was ahead, so a key is certainly
            // new only if it is later by more than that margin.
            if !doubt.is_accepted && later_by.is_none_or(|later_by| later_by <= CLIENTS_AHEAD_BY) {
                return Err(Error::damaged(
                    "some ids are lost without trace, and this may be one of them",
                ));
            }
            // Once the loss is accepted, undated keys may run again. A dated key from before the
            // loss is still refused.
            if later_by == Some(Duration::ZERO) {
                return Err(Error::Expired);
            }
        }
        Ok(())
    }
}

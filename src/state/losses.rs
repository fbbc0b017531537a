//! What damage has taken for good. The store remembers it, so that it never passes for absent.

use std::fmt::Debug;
use std::time::Duration;

use bincode::{Decode, Encode};

use super::header::IdHash;
use crate::clock::{CLIENTS_AHEAD_BY, Timestamp};
use crate::error::{Error, Result};
use crate::model::Issue;
use crate::storage::{ALL, Edits, KeySpan, LARGE, TableId, Tables, frame};

const ROWS: u8 = 0;
const DOUBT: u8 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    /// Where a row that is not there may have been. They ascend and do not touch.
    pub rows: Vec<KeySpan>,
    pub doubts: Vec<UntracedRange>,
}

/// Ids that are lost without trace.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct UntracedRange {
    pub count: u64,
    pub hashes: KeySpan,
    /// When they were recorded.
    pub since: Option<i64>,
    pub until: i64,
    /// Somebody has agreed that they may run again.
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

    pub fn add_record(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key.first() {
            Some(&ROWS) => {
                self.rows.push(frame::open_decoded::<_, LARGE>(TableId::Losses, key, value)?)
            }
            _ => self.doubts.push(frame::open_decoded::<_, LARGE>(TableId::Losses, key, value)?),
        }
        Ok(())
    }

    /// Replaces what is stored.
    pub fn add_edits(&self, edits: &mut Edits) {
        fn put(edits: &mut Edits, kind: u8, number: u32, loss: &impl Encode) {
            let key = [&[kind], &number.to_be_bytes()[..]].concat();
            let value = frame::seal_encoded(TableId::Losses, &key, 64, loss);
            edits.put(TableId::Losses, (key, value));
        }
        edits.clear(TableId::Losses, vec![ROWS]..vec![DOUBT + 1]);
        self.rows.iter().zip(0..).for_each(|(rows, number)| put(edits, ROWS, number, rows));
        self.doubts.iter().zip(0..).for_each(|(doubt, number)| put(edits, DOUBT, number, doubt));
    }

    pub fn add_rows(&mut self, lost: impl IntoIterator<Item = KeySpan>) {
        self.rows.extend(lost);
        self.rows.sort_by(|a, b| a.start.cmp(&b.start));
        self.rows.dedup_by(|next, span| {
            let touches = span.end.as_ref().is_none_or(|end| next.start <= *end);
            if touches {
                span.end = span.end.take().zip(next.end.take()).map(|(a, b)| a.max(b));
            }
            touches
        });
    }

    /// The first range of lost rows that has a key from `start` on.
    pub fn rows_from(&self, start: &[u8]) -> Option<&KeySpan> {
        self.rows.get(self.rows.partition_point(|span| !span.reaches_past(start)))
    }

    /// Fails if an id that has no record may be one of those that are lost.
    pub fn check_unseen(&self, hash: IdHash, issue: Issue) -> Result<()> {
        for doubt in self.doubts.iter().filter(|doubt| doubt.hashes.contains(&hash.0)) {
            let later_by = match issue {
                Issue::Dated(issued) => {
                    Some(issued.since(Timestamp::from_unix_millis(doubt.until)))
                }
                Issue::Stated(_) | Issue::Unknown => None,
            };
            if !doubt.is_accepted && later_by.is_none_or(|it| it <= CLIENTS_AHEAD_BY) {
                return Err(Error::damaged(
                    "some ids are lost without trace, and this may be one of them",
                ));
            }
            if later_by == Some(Duration::ZERO) {
                return Err(Error::Expired);
            }
        }
        Ok(())
    }
}

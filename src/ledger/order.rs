//! Keeps each subject's intents in the order of their recording.
//!
//! An entry is sent only when every earlier one of its subject has its answer, or is ahead of it in
//! the same batch. In that case it names the one before it as a dependency, since a server may fail one
//! operation of a batch and go on to the next.
//!
//! An entry that depends on one that was recorded later **steps out** of the line until that has gone.

use std::collections::{HashMap, HashSet};

use super::records::{LOST_BY_SUBJECT, QUEUE_BY_SUBJECT, Record};
use super::scope_rows::ScopeRows;
use crate::error::Result;

/// What one pass through the queue knows of the subjects' lines.
#[derive(Default)]
pub(super) struct Lines {
    /// The serial numbers of the entries that have stepped out.
    out: HashSet<u64>,
    /// For a subject that has such entries, a serial number before which all of its queued entries
    /// have stepped out. It spares reading them again for each later one.
    starts: HashMap<String, u64>,
    /// For each subject that the batch has met, its last key in the batch, or `None` if an entry of
    /// it has been left behind.
    in_batch: HashMap<String, Option<String>>,
}

/// Whether the earlier work on an entry's subject lets it be sent.
pub(super) enum Turn {
    First,
    /// It follows the entry with this key in the batch.
    After(String),
    /// An earlier entry is still queued.
    Behind,
    /// The server has lost the earlier entry with this key.
    BehindLost(String),
}

impl Lines {
    pub fn start_batch(&mut self) {
        self.in_batch.clear();
    }

    pub fn add_to_batch(&mut self, record: &Record, key: &str) {
        self.in_batch.insert(record.subject.clone(), Some(key.to_owned()));
    }

    pub fn leave_behind(&mut self, record: &Record) {
        self.in_batch.insert(record.subject.clone(), None);
    }

    pub fn step_out(&mut self, record: &Record) {
        self.out.insert(record.serial);
    }

    pub fn has_stepped_out(&self, serial: u64) -> bool {
        self.out.contains(&serial)
    }

    /// Puts an entry back into its line if it had stepped out, and says where it stands there.
    pub fn turn_of(&mut self, record: &Record, rows: &ScopeRows<'_, '_>) -> Result<Turn> {
        let Record { subject, serial, .. } = record;
        if let (true, Some(start)) = (self.out.remove(serial), self.starts.get_mut(subject)) {
            *start = (*start).min(*serial);
        }
        let earlier = |start| {
            (rows.scope.to_owned(), subject.clone(), start)
                ..(rows.scope.to_owned(), subject.clone(), *serial)
        };
        if let Some((_, lost)) = rows.tx.range(LOST_BY_SUBJECT, earlier(0)).next().transpose()? {
            return Ok(Turn::BehindLost(lost.value));
        }
        if let Some(last) = self.in_batch.get(subject) {
            return Ok(last.clone().map_or(Turn::Behind, Turn::After));
        }
        let start = self.starts.get(subject).copied().unwrap_or(0);
        for row in rows.tx.range(QUEUE_BY_SUBJECT, earlier(start.min(*serial))) {
            let ((.., earlier), _) = row?;
            if !self.has_stepped_out(earlier) {
                return Ok(Turn::Behind);
            }
            self.starts.insert(subject.clone(), earlier + 1);
        }
        Ok(Turn::First)
    }
}

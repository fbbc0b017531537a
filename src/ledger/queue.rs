//! Picks the next batch from the queue.

use std::collections::{BTreeSet, HashSet, VecDeque};

use serde::de::DeserializeOwned;

use super::books::{Books, required};
use super::records::{Closed, Held, QUEUE, Record};
use super::transport::Outgoing;
use crate::error::{Error, Result};
use crate::model::OperationId;

const BATCH_BYTES: u64 = 1 << 20;
/// One commit looks at this many entries beyond those that it sends.
const MAX_PASSED_OVER: usize = 1024;
/// Past this, what waits for a dependency is left for the next pass.
const MAX_WAITING: usize = 1 << 18;

/// One walk through the queue, in the order of recording. What waits for a later entry follows that.
#[derive(Default)]
pub(super) struct Pass {
    next_serial: u64,
    /// The serial numbers of dependencies, each with that of an entry that waits for it.
    waiting: BTreeSet<(u64, u64)>,
    /// These come before the rest of the queue.
    woken: VecDeque<u64>,
    last_batch: Vec<u64>,
    pub is_over: bool,
    pub deferred: u64,
    pub held: u64,
    /// Nothing else could be sent, so whatever still waits for queued work waits in a circle.
    breaks_circles: bool,
}

impl Pass {
    pub fn new(breaks_circles: bool) -> Self {
        Self { breaks_circles, ..Self::default() }
    }

    pub fn repeat_last_batch(&mut self) {
        self.last_batch.drain(..).rev().for_each(|serial| self.woken.push_front(serial));
    }

    fn defer(&mut self, serial: u64, dependency: u64) {
        self.deferred += 1;
        if self.waiting.len() < MAX_WAITING {
            self.waiting.insert((dependency, serial));
        }
    }

    /// Moves past an entry that is sent or held.
    fn wake_after(&mut self, serial: u64) {
        while let Some(&pair) = self.waiting.range((serial, 0)..=(serial, u64::MAX)).next() {
            self.waiting.remove(&pair);
            self.woken.push_back(pair.1);
            self.deferred -= 1;
        }
    }
}

/// Which suspects an attempt sends: all of them until one fails, and then the next in turn, so that none waits for good.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspects {
    Alone,
    /// One has got through, so the fault was the server's.
    InBatches,
    NextInTurn,
    Skipped,
}

pub(super) struct Batch<P> {
    pub operations: Vec<Outgoing<P>>,
    /// The serial number of its only operation, if that is sent alone as a suspect.
    pub suspect: Option<u64>,
}

enum Readiness {
    /// With the dependencies that the server has to check.
    Ready(Vec<String>),
    /// The dependency with this key and serial number is queued, and is not in the batch.
    Deferred(String, u64),
    Blocked(String),
}

impl Books<'_, '_> {
    /// Counts the entries that it returns as sent and unanswered.
    pub fn take_batch<P: DeserializeOwned>(
        &mut self,
        pass: &mut Pass,
        limit: usize,
        suspects: Suspects,
    ) -> Result<Batch<P>> {
        let (mut batch, mut in_batch, mut bytes) =
            (Batch { operations: Vec::new(), suspect: None }, HashSet::new(), 0);
        pass.last_batch.clear();
        for _ in 0..limit.saturating_add(MAX_PASSED_OVER) {
            if in_batch.len() >= limit || batch.suspect.is_some() {
                break;
            }
            let Some(key) = self.next_queued(pass)? else {
                pass.is_over = in_batch.is_empty();
                break;
            };
            let mut record = required(self.get(&key))?;
            let goes_alone = record.is_suspect() && suspects != Suspects::InBatches;
            let has_turn = match suspects {
                Suspects::NextInTurn => record.serial > self.account.probed_to,
                _ => suspects != Suspects::Skipped,
            };
            if goes_alone && !has_turn {
                continue;
            }
            match self.readiness(&record, &in_batch)? {
                Readiness::Ready(_)
                    if !in_batch.is_empty()
                        && (goes_alone || bytes + record.payload_bytes > BATCH_BYTES) =>
                {
                    pass.woken.push_front(record.serial);
                    break;
                }
                Readiness::Ready(after) => match self.payload(&key) {
                    Ok(payload) => {
                        record.unanswered = record.unanswered.saturating_add(1);
                        let id = record.stating_time(OperationId::new(self.scope, &key)?);
                        batch.operations.push(Outgoing { id, after, payload });
                        batch.suspect = goes_alone.then_some(record.serial);
                        bytes += record.payload_bytes;
                        in_batch.insert(key.clone());
                        pass.last_batch.push(record.serial);
                    }
                    Err(Error::Unreadable(reason)) => {
                        pass.held += 1;
                        record.hold =
                            Some(Held::Invalid(format!("its payload cannot be read: {reason}")));
                    }
                    Err(error) => return Err(error),
                },
                Readiness::Deferred(_, dependency) if !pass.breaks_circles => {
                    pass.defer(record.serial, dependency);
                    continue;
                }
                Readiness::Deferred(by, _) | Readiness::Blocked(by) => {
                    pass.held += 1;
                    record.hold = Some(Held::Blocked(by));
                }
            }
            pass.wake_after(record.serial);
            self.save(&key, &record, true)?;
        }
        Ok(batch)
    }

    fn next_queued(&self, pass: &mut Pass) -> Result<Option<String>> {
        while let Some(serial) = pass.woken.pop_front() {
            if let Some(key) = self.tx.get(QUEUE, (self.scope, serial))? {
                return Ok(Some(key));
            }
        }
        let serials = (self.scope.to_owned(), pass.next_serial)..=(self.scope.to_owned(), u64::MAX);
        let Some(((_, serial), row)) = self.tx.range(QUEUE, serials).next().transpose()? else {
            return Ok(None);
        };
        pass.next_serial = serial + 1;
        Ok(Some(row.value))
    }

    fn readiness(&self, record: &Record, in_batch: &HashSet<String>) -> Result<Readiness> {
        let (mut after, mut deferred) = (Vec::new(), None);
        for key in &record.after {
            match self.latest_issue(key)? {
                (_, Some(it)) if it.is_accepted() => {}
                (key, Some(it)) if !it.is_queued() => return Ok(Readiness::Blocked(key)),
                (key, Some(it)) if !in_batch.contains(&key) => {
                    deferred = Some(Readiness::Deferred(key, it.serial))
                }
                (key, _) => after.push(key),
            }
        }
        Ok(deferred.unwrap_or(Readiness::Ready(after)))
    }

    /// The entry that stands for `key` now, which is another if it was issued anew.
    pub fn latest_issue(&self, key: &str) -> Result<(String, Option<Record>)> {
        let (mut key, mut serial) = (key.to_owned(), 0);
        loop {
            match self.get(&key)? {
                // A new issue is always recorded later, so this ends whatever the rows hold.
                Some(Record { closed: Some(Closed::ReissuedAs(next)), serial: at, .. })
                    if at > serial =>
                {
                    (key, serial) = (next, at);
                }
                record => return Ok((key, record)),
            }
        }
    }
}

//! Picks the next batch from the queue.

use std::collections::{BTreeSet, HashSet, VecDeque};

use serde::de::DeserializeOwned;

use super::records::{Closed, Held, QUEUE, Record};
use super::scope_rows::{ScopeRows, required};
use super::transport::Outgoing;
use crate::error::{Error, Result};
use crate::model::OperationId;

/// The most bytes of payloads in a batch, unless it has only one operation.
const BATCH_BYTES: u64 = 1 << 20;
/// Picking a batch reads at most this many entries beyond its limit, to keep the commit short.
const MAX_PASSED_OVER: usize = 1024;
/// Bounds `Pass::waiting`. An entry that does not fit is left for the next pass.
const MAX_WAITING: usize = 1 << 18;

/// One walk through the queue, in the order of recording. An entry whose dependency is still queued
/// is set aside, and is visited again right after that dependency.
#[derive(Default)]
pub(super) struct Pass {
    next_serial: u64,
    /// Pairs of serial numbers: a dependency, and an entry that waits for it.
    waiting: BTreeSet<(u64, u64)>,
    /// Entries to visit before the walk continues.
    woken: VecDeque<u64>,
    last_batch: Vec<u64>,
    pub is_over: bool,
    /// How many entries are set aside.
    pub deferred: u64,
    /// How many entries the pass has put on hold that the sync has yet to count.
    pub held: u64,
    /// Set when the last pass settled nothing and nothing failed. Entries that still wait for
    /// queued work are then in a dependency cycle, or behind one, and are held as blocked.
    breaks_cycles: bool,
}

impl Pass {
    pub fn new(breaks_cycles: bool) -> Self {
        Self { breaks_cycles, ..Self::default() }
    }

    /// Puts the entries of the last batch back at the front, in their order.
    pub fn repeat_last_batch(&mut self) {
        self.last_batch.drain(..).rev().for_each(|serial| self.woken.push_front(serial));
    }

    fn defer(&mut self, serial: u64, dependency: u64) {
        self.deferred += 1;
        if self.waiting.len() < MAX_WAITING {
            self.waiting.insert((dependency, serial));
        }
    }

    /// Wakes the entries that wait for `serial`, which has just been put in a batch or on hold.
    fn wake_after(&mut self, serial: u64) {
        while let Some(&pair) = self.waiting.range((serial, 0)..=(serial, u64::MAX)).next() {
            self.waiting.remove(&pair);
            self.woken.push_back(pair.1);
            self.deferred -= 1;
        }
    }
}

/// How an attempt treats suspects, the entries that keep failing in batches of their own. An
/// attempt spends at most two failures on them, and rotates through them so that none starves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspects {
    /// Each is sent in a batch of its own. An attempt starts with this.
    Alone,
    /// A suspect got through, so the fault was the server's, and the rest are batched as usual.
    InBatches,
    /// A suspect has failed. Only those after `Account::probed_to` are still tried.
    NextInTurn,
    /// No more are sent in this attempt.
    Skipped,
}

pub(super) struct Batch<P> {
    pub operations: Vec<Outgoing<P>>,
    /// The serial number of its only operation, if that is sent alone as a suspect.
    pub suspect: Option<u64>,
}

/// Whether an entry's dependencies let it be sent.
enum Readiness {
    /// It can be sent, with the keys of the dependencies that the server has to check.
    Ready(Vec<String>),
    /// The dependency with this key and serial number is queued, and is not in the batch.
    Deferred(String, u64),
    /// The dependency with this key is held, or has ended without being accepted.
    Blocked(String),
}

impl ScopeRows<'_, '_> {
    /// Picks the next batch, and holds the entries that cannot be sent. The batch may be empty
    /// although the pass is not over.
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
                // The pass ends only on an empty batch, since this one may have to be repeated.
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
                    // The entry does not fit or must go alone, so it starts the next batch.
                    pass.woken.push_front(record.serial);
                    break;
                }
                Readiness::Ready(after) => match self.payload(&key) {
                    Ok(payload) => {
                        // This is committed before the batch is sent, so a crash leaves the entry
                        // unknown and not pending.
                        record.unanswered = record.unanswered.saturating_add(1);
                        let id = record.with_issue_time(OperationId::new(self.scope, &key)?);
                        batch.operations.push(Outgoing { id, after, payload });
                        batch.suspect = goes_alone.then_some(record.serial);
                        bytes += record.payload_bytes;
                        in_batch.insert(key.clone());
                        pass.last_batch.push(record.serial);
                    }
                    // Hold this entry alone, so that it does not stop the rest of the queue.
                    Err(Error::Unreadable(reason)) => {
                        pass.held += 1;
                        record.hold =
                            Some(Held::Invalid(format!("its payload cannot be read: {reason}")));
                    }
                    Err(error) => return Err(error),
                },
                Readiness::Deferred(_, dependency) if !pass.breaks_cycles => {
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
            // A woken entry may have left the queue since it was set aside.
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
                (_, Some(entry)) if entry.is_accepted() => {}
                (key, Some(entry)) if !entry.is_queued() => return Ok(Readiness::Blocked(key)),
                // Keep looking, since a later dependency may block the entry outright.
                (key, Some(entry)) if !in_batch.contains(&key) => {
                    deferred = Some(Readiness::Deferred(key, entry.serial))
                }
                // It is earlier in this batch, or the ledger does not know it. The server decides.
                (key, _) => after.push(key),
            }
        }
        Ok(deferred.unwrap_or(Readiness::Ready(after)))
    }

    /// Follows reissues from `key` to the entry that currently stands for it.
    pub fn latest_issue(&self, key: &str) -> Result<(String, Option<Record>)> {
        let (mut key, mut serial) = (key.to_owned(), 0);
        loop {
            match self.get(&key)? {
                // A reissue always has a higher serial number. Requiring that ends the loop even if
                // the rows form a cycle.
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

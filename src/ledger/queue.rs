//! Picks the next batch from the queue.

use std::collections::{BTreeSet, HashSet, VecDeque};

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::order::{Lines, Turn};
use super::records::{Closed, Held, QUEUE, Record, states};
use super::scope_rows::{ScopeRows, required};
use super::transport::{Answer, Outgoing};
use crate::error::{Error, Result};
use crate::model::{OperationId, key};

/// The most bytes of payloads in a batch, unless it has only one operation.
const BATCH_BYTES: u64 = 1 << 20;
/// Picking a batch reads at most this many entries beyond its limit, to keep the commit short.
const MAX_PASSED_OVER: usize = 1024;
/// The most [`Added::Accepted`] of one entry, so that they do not make it too large for the server.
const MAX_ACCEPTED: usize = 64;
/// Bounds `Pass::waiting`. An entry that does not fit is left for the next pass.
const MAX_WAITING: usize = 1 << 18;

/// One walk through the queue, in the order of recording. An entry whose dependency comes later
/// is set aside, and is visited again right after that dependency. One that has to wait for anything
/// else is left behind for the next pass.
#[derive(Default)]
pub(super) struct Pass {
    next_serial: u64,
    /// Pairs of serial numbers: a dependency, and an entry that waits for it.
    waiting: BTreeSet<(u64, u64)>,
    /// Entries to visit before the walk continues.
    woken: VecDeque<u64>,
    last_batch: Vec<u64>,
    lines: Lines,
    /// The most operations in a batch, while servers' refusals keep cutting batches short.
    limit: Option<usize>,
    pub is_over: bool,
    /// Set once the server has held an entry back for an [`Added::Accepted`], which it may have swept.
    pub omits_accepted: bool,
    pub has_left_any_behind: bool,
    /// The key of the first entry that waits for a person or for another release, and why.
    pub stuck: Option<(String, String)>,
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

    /// Puts these entries of the last batch back at the front, by their places in it. The server has
    /// held each back for the entry before it in its line.
    pub fn repeat(&mut self, places: &[usize]) {
        // One rejection holds back the rest of its line, so a long line with many of them would be
        // sent over and over in whole batches.
        self.limit = match places.len() {
            0 => self.limit.and_then(|limit| limit.checked_mul(2)),
            repeated => Some(2 * (self.last_batch.len() - repeated).max(1)),
        };
        places.iter().rev().for_each(|&at| self.woken.push_front(self.last_batch[at]));
    }

    fn defer(&mut self, record: &Record, dependency: u64) {
        self.deferred += 1;
        if self.waiting.len() < MAX_WAITING {
            self.waiting.insert((dependency, record.serial));
        }
        self.lines.step_out(record);
    }

    fn leave_behind(&mut self, record: &Record) {
        self.has_left_any_behind = true;
        self.lines.leave_behind(record);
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
    /// For each operation, the dependencies that the ledger has added to those of its intent.
    pub added: Vec<Vec<Added>>,
    /// The serial number of its only operation, if that is sent alone as a suspect.
    pub suspect: Option<u64>,
}

/// A dependency that only keeps an operation from running too soon. Its failure is no reason to
/// hold the operation.
pub(super) enum Added {
    /// The entry before it in its subject's line.
    Predecessor(String),
    /// The receipt that shows that the server has not gone back.
    Witness(String),
    /// Accepted work that it follows. A request can arrive after the server has gone back and a person
    /// has retried the witness, and then the witness does not prove that this work is there.
    Accepted(String),
}

impl Added {
    /// The dependency among `added` that the server has held an operation back for, if any.
    pub fn behind<'a>(added: &'a [Self], answer: &Answer) -> Option<&'a Self> {
        let Answer::NotAttempted(by, _) = answer else { return None };
        added.iter().find(|added| key::same(by, added.key()))
    }

    /// Appends its key to the dependencies `after`, and returns false if they already have it.
    fn join(&self, after: &mut Vec<String>) -> bool {
        let is_new = after.iter().all(|key| key != self.key());
        if is_new {
            after.push(self.key().to_owned());
        }
        is_new
    }

    fn key(&self) -> &str {
        let (Self::Predecessor(key) | Self::Witness(key) | Self::Accepted(key)) = self;
        key
    }
}

/// Whether an entry's dependencies let it be sent.
enum Readiness {
    /// It can be sent. The server has to check the dependencies in `after`. It has accepted those in
    /// `accepted`, and should still know them.
    Ready { after: Vec<String>, accepted: Vec<String> },
    /// The dependency with this key and serial number is queued, and is not in the batch.
    Deferred(String, u64),
    /// The dependency with this key is held, or has ended without being accepted.
    Blocked(String),
}

impl ScopeRows<'_, '_> {
    /// Picks the next batch, and holds the entries that cannot be sent. The batch may be empty
    /// although the pass is not over.
    pub fn take_batch<P: Serialize + DeserializeOwned + Sync>(
        &mut self,
        pass: &mut Pass,
        limit: usize,
        suspects: Suspects,
        witness: Option<&str>,
    ) -> Result<Batch<P>> {
        let mut batch = Batch { operations: Vec::new(), added: Vec::new(), suspect: None };
        let (mut in_batch, mut bytes) = (HashSet::new(), 0);
        let limit = pass.limit.map_or(limit, |lower| lower.min(limit));
        pass.last_batch.clear();
        pass.lines.start_batch();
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
            let predecessor = match pass.lines.turn_of(&record, self)? {
                Turn::First if has_turn || !goes_alone => None,
                Turn::After(before) if has_turn || !goes_alone => Some(Added::Predecessor(before)),
                turn => {
                    if let Turn::BehindLost(lost) = turn {
                        pass.stuck.get_or_insert((
                            lost,
                            "the server has lost it, and a person has to retry or dismiss it"
                                .to_owned(),
                        ));
                    }
                    pass.leave_behind(&record);
                    continue;
                }
            };
            match self.readiness(&record, &in_batch)? {
                Readiness::Ready { .. }
                    if !in_batch.is_empty()
                        && (goes_alone || bytes + record.payload_bytes > BATCH_BYTES) =>
                {
                    // The entry does not fit or must go alone, so it starts the next batch.
                    pass.woken.push_front(record.serial);
                    break;
                }
                Readiness::Ready { mut after, accepted } => match self.whole_payload(&key, &record)
                {
                    Ok(payload) => {
                        // A predecessor cannot stand in for the witness, since the server replays an
                        // operation without looking at its dependencies.
                        let mut added =
                            Vec::from_iter(witness.map(|key| Added::Witness(key.to_owned())));
                        if witness.is_some() && !pass.omits_accepted {
                            let source = match predecessor {
                                None => self.accepted_source(&record.subject)?,
                                Some(_) => None,
                            };
                            let latest = source.into_iter().chain(accepted.into_iter().rev());
                            added.extend(latest.take(MAX_ACCEPTED).map(Added::Accepted));
                        }
                        added.extend(predecessor);
                        added.retain(|added| added.join(&mut after));
                        batch.added.push(added);
                        pass.lines.add_to_batch(&record, &key);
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
                    // Another release of the application has recorded it, and sends it once it is back.
                    Err(Error::Unreadable(reason)) => {
                        pass.stuck
                            .get_or_insert((key, format!("its payload cannot be read: {reason}")));
                        pass.leave_behind(&record);
                        continue;
                    }
                    Err(error) => return Err(error),
                },
                Readiness::Deferred(_, dependency) if !pass.breaks_cycles => {
                    if dependency > record.serial || pass.lines.has_stepped_out(dependency) {
                        pass.defer(&record, dependency);
                    } else {
                        pass.leave_behind(&record);
                    }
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
        let (mut after, mut accepted, mut deferred) = (Vec::new(), Vec::new(), None);
        for key in &record.after {
            match self.latest_issue(key)? {
                (key, Some(entry)) if entry.is_accepted() => {
                    accepted.extend(self.is_in_window(entry.recorded_at).then_some(key))
                }
                (key, Some(entry)) if !entry.is_queued() => return Ok(Readiness::Blocked(key)),
                // Keep looking, since a later dependency may block the entry outright.
                (key, Some(entry)) if !in_batch.contains(&key) => {
                    deferred = Some(Readiness::Deferred(key, entry.serial))
                }
                // It is earlier in this batch, or the ledger does not know it. The server decides.
                (key, _) => after.push(key),
            }
        }
        Ok(deferred.unwrap_or(Readiness::Ready { after, accepted }))
    }

    /// The key of the accepted work that the confirmed state of `subject` came from, if the server should
    /// still know it.
    fn accepted_source(&self, subject: &str) -> Result<Option<String>> {
        let Some(state) = self.tx.get(states::<Value>(), (self.scope, subject))? else {
            return Ok(None);
        };
        let (key, entry) = self.latest_issue(&state.source)?;
        let is_known = |entry: Record| entry.is_accepted() && self.is_in_window(entry.recorded_at);
        Ok(entry.is_some_and(is_known).then_some(key))
    }

    /// Follows reissues from `key` to the entry that currently stands for it.
    pub fn latest_issue(&self, key: &str) -> Result<(String, Option<Record>)> {
        let (mut key, mut serial) = (self.spelling(key)?, 0);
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

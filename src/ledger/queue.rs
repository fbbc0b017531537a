//! Picks the next batch from the queue.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use super::books::{Books, required};
use super::records::{Closed, Held, QUEUE, Record};
use super::transport::Outgoing;
use crate::types::error::{Error, Result};
use crate::types::id::OperationId;

const BATCH_BYTES: u64 = 1 << 20;

/// One walk through the queue, in the order of recording.
#[derive(Default)]
pub(super) struct Pass {
    pub next_serial: u64,
    pub is_over: bool,
    pub deferred: u64,
    pub held: u64,
    /// Nothing else could be sent, so whatever still waits for queued work waits in a circle.
    pub breaks_circles: bool,
}

enum Readiness {
    /// With the dependencies that the server has to check.
    Ready(Vec<String>),
    /// This dependency is queued and is not in the batch.
    Deferred(String),
    Blocked(String),
}

impl Books<'_, '_> {
    /// Looks at up to `limit` entries, and counts those that it returns as sent and unanswered.
    pub fn take_batch<P: DeserializeOwned>(
        &mut self,
        pass: &mut Pass,
        limit: usize,
    ) -> Result<Vec<Outgoing<P>>> {
        let serials = (self.scope.to_owned(), pass.next_serial)..=(self.scope.to_owned(), u64::MAX);
        let queued = self.tx.range(QUEUE, serials).take(limit).map(|row| Ok(row?.1.value));
        let queued = queued.collect::<Result<Vec<_>>>()?;
        pass.is_over = queued.is_empty();

        let (mut batch, mut in_batch, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for key in queued {
            let mut record = required(self.get(&key))?;
            bytes += record.payload_bytes;
            if bytes > BATCH_BYTES && !batch.is_empty() {
                break;
            }
            pass.next_serial = record.serial + 1;
            match self.readiness(&record, &in_batch)? {
                Readiness::Ready(after) => match self.payload(&key) {
                    Ok(payload) => {
                        record.unanswered = record.unanswered.saturating_add(1);
                        let id = record.stating_time(OperationId::new(self.scope, &key)?);
                        batch.push(Outgoing { id, after, payload });
                        in_batch.insert(key.clone());
                    }
                    Err(Error::Unreadable(reason)) => {
                        pass.held += 1;
                        record.hold =
                            Some(Held::Invalid(format!("its payload cannot be read: {reason}")));
                    }
                    Err(error) => return Err(error),
                },
                Readiness::Deferred(_) if !pass.breaks_circles => {
                    pass.deferred += 1;
                    continue;
                }
                Readiness::Deferred(by) | Readiness::Blocked(by) => {
                    pass.held += 1;
                    record.hold = Some(Held::Blocked(by));
                }
            }
            self.save(&key, &record, true)?;
        }
        Ok(batch)
    }

    fn readiness(&self, record: &Record, in_batch: &HashSet<String>) -> Result<Readiness> {
        let (mut after, mut deferred) = (Vec::new(), None);
        for key in &record.after {
            match self.latest_issue(key)? {
                (_, Some(it)) if it.is_accepted() => {}
                (key, Some(it)) if !it.is_queued() => return Ok(Readiness::Blocked(key)),
                (key, Some(_)) if !in_batch.contains(&key) => deferred = Some(key),
                (key, _) => after.push(key),
            }
        }
        Ok(deferred.map_or(Readiness::Ready(after), Readiness::Deferred))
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

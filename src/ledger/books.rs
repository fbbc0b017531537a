//! One scope's rows within one transaction, kept consistent with each other.

use std::ops::{Bound, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::intent::{Checked, Recorded};
use super::records::{ACCOUNTS, Account, ENTRIES, ON_TOP, QUEUE, Record, payloads};
use crate::api::Transaction;
use crate::clock::Timestamp;
use crate::error::{Error, Result};

pub(super) struct Books<'t, 'a> {
    pub tx: &'t mut Transaction<'a>,
    pub scope: &'t str,
    pub account: Account,
}

impl<'a> Books<'_, 'a> {
    pub fn with<A>(
        tx: &mut Transaction<'a>,
        scope: &str,
        act: impl FnOnce(&mut Books<'_, 'a>) -> Result<A>,
    ) -> Result<A> {
        let account = tx.get(ACCOUNTS, scope)?.unwrap_or_default();
        let mut books = Books { tx, scope, account: account.clone() };
        let done = act(&mut books)?;
        if books.account != account {
            books.tx.put(ACCOUNTS, scope, &books.account)?;
        }
        Ok(done)
    }

    pub fn get(&self, key: &str) -> Result<Option<Record>> {
        self.tx.get(ENTRIES, (self.scope, key))
    }

    /// Up to `limit` entries whose keys come after `key`.
    pub fn entries_after(&self, key: &str, limit: usize) -> Result<Vec<(String, Record)>> {
        let rows = self.tx.range(ENTRIES, keys_after(self.scope, key)).take(limit);
        rows.map(|row| row.map(|((_, key), row)| (key, row.value))).collect()
    }

    /// Writes an entry that `was_queued` or not, and puts it into the queue or takes it out.
    pub fn save(&mut self, key: &str, record: &Record, was_queued: bool) -> Result<()> {
        self.tx.put(ENTRIES, (self.scope, key), record)?;
        match (was_queued, record.is_queued()) {
            (false, true) => {
                self.tx.put(QUEUE, (self.scope, record.serial), &key.to_owned())?;
                self.tx.put(ON_TOP, (self.scope, &record.subject, record.serial), &key.to_owned())
            }
            (true, false) => self.dequeue(record),
            _ => Ok(()),
        }
    }

    /// Changes an entry, if there is one.
    pub fn update(&mut self, key: &str, change: impl FnOnce(&mut Record)) -> Result<()> {
        let Some(mut record) = self.get(key)? else { return Ok(()) };
        let was_queued = record.is_queued();
        change(&mut record);
        self.save(key, &record, was_queued)
    }

    pub fn remove(&mut self, key: &str, record: &Record) -> Result<()> {
        self.dequeue(record)?;
        self.tx.remove(payloads::<()>(), (self.scope, key))?;
        self.tx.remove(ENTRIES, (self.scope, key))
    }

    /// Adds an intent, unless its id is there. A mismatch writes nothing.
    pub fn record<P: Serialize + DeserializeOwned>(
        &mut self,
        Checked { id, record, payload }: Checked<P>,
        now: Timestamp,
    ) -> Result<Recorded> {
        if let Some(earlier) = self.get(id.key())? {
            let is_same = earlier.fingerprint == record.fingerprint;
            return if is_same { Ok(Recorded { id, is_new: false }) } else { Err(Error::Mismatch) };
        }
        self.account.serials += 1;
        let record =
            Record { serial: self.account.serials, recorded_at: now.unix_millis(), ..record };
        self.tx.put(payloads(), (self.scope, id.key()), &payload)?;
        self.save(id.key(), &record, false)?;
        Ok(Recorded { id, is_new: true })
    }

    pub fn payload<P: DeserializeOwned>(&self, key: &str) -> Result<P> {
        required(self.tx.get(payloads(), (self.scope, key)))
    }

    fn dequeue(&mut self, record: &Record) -> Result<()> {
        self.tx.remove(QUEUE, (self.scope, record.serial))?;
        self.tx.remove(ON_TOP, (self.scope, &record.subject, record.serial))
    }
}

/// The keys of a scope's rows that come after `key`. No key is empty, so that gives them all.
pub(super) fn keys_after(scope: &str, key: &str) -> impl RangeBounds<(String, String)> + use<> {
    let next_scope = format!("{scope}\0");
    (
        Bound::Excluded((scope.to_owned(), key.to_owned())),
        Bound::Excluded((next_scope, String::new())),
    )
}

/// A row that another one names.
pub(super) fn required<T>(row: Result<Option<T>>) -> Result<T> {
    row?.ok_or_else(|| Error::damaged("a row of the ledger is missing"))
}

//! One scope's rows within one transaction, kept consistent with each other.

use std::ops::{Bound, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::intent::{Checked, Recorded};
use super::records::{ACCOUNTS, Account, ENTRIES, QUEUE, QUEUE_BY_SUBJECT, Record, payloads};
use crate::api::Transaction;
use crate::clock::Timestamp;
use crate::error::{Error, Result};

/// A transaction's view of one scope. Entries are written through it, so that the two queue tables
/// always list exactly the entries that are queued.
pub(super) struct ScopeRows<'t, 'a> {
    pub tx: &'t mut Transaction<'a>,
    pub scope: &'t str,
    pub account: Account,
}

impl<'a> ScopeRows<'_, 'a> {
    /// Runs `act` on a scope's rows, and then writes the scope's account if `act` has changed it.
    pub fn with<A>(
        tx: &mut Transaction<'a>,
        scope: &str,
        act: impl FnOnce(&mut ScopeRows<'_, 'a>) -> Result<A>,
    ) -> Result<A> {
        let account = tx.get(ACCOUNTS, scope)?.unwrap_or_default();
        let mut rows = ScopeRows { tx, scope, account: account.clone() };
        let done = act(&mut rows)?;
        if rows.account != account {
            rows.tx.put(ACCOUNTS, scope, &rows.account)?;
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

    /// Writes an entry, and adds it to the queue or removes it as its state requires. `was_queued`
    /// must say whether the stored entry is queued.
    pub fn save(&mut self, key: &str, record: &Record, was_queued: bool) -> Result<()> {
        self.tx.put(ENTRIES, (self.scope, key), record)?;
        match (was_queued, record.is_queued()) {
            (false, true) => {
                self.tx.put(QUEUE, (self.scope, record.serial), &key.to_owned())?;
                self.tx.put(
                    QUEUE_BY_SUBJECT,
                    (self.scope, &record.subject, record.serial),
                    &key.to_owned(),
                )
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
        // Serial numbers start at 1, so 0 can stand for "before every entry".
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
        self.tx.remove(QUEUE_BY_SUBJECT, (self.scope, &record.subject, record.serial))
    }
}

/// The range of a scope's rows whose keys come after `key`. No key is empty, so `""` gives them
/// all.
pub(super) fn keys_after(scope: &str, key: &str) -> impl RangeBounds<(String, String)> + use<> {
    // This is the first string that sorts after `scope`.
    let next_scope = format!("{scope}\0");
    (
        Bound::Excluded((scope.to_owned(), key.to_owned())),
        Bound::Excluded((next_scope, String::new())),
    )
}

/// Unwraps a row that another row refers to. Both are written in one commit, so its absence is
/// damage.
pub(super) fn required<T>(row: Result<Option<T>>) -> Result<T> {
    row?.ok_or_else(|| Error::damaged("a row of the ledger is missing"))
}

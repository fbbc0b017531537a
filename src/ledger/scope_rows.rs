//! One scope's rows within one transaction, kept consistent with each other.

use std::ops::{Bound, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::intent::{Checked, Recorded};
use super::records::{
    ACCOUNTS, Account, ENTRIES, Held, LOST_BY_SUBJECT, QUEUE, QUEUE_BY_SUBJECT, Record, payloads,
};
use crate::api::Transaction;
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::key;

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

    /// The spelling of `key` that the ledger has an entry under, or else `key` itself.
    pub fn spelling(&self, key: &str) -> Result<String> {
        spelling(key, |key| Ok(self.tx.stored(ENTRIES, (self.scope, key))?.is_some()))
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
        let place = (self.scope, &record.subject, record.serial);
        if record.hold == Some(Held::Lost) {
            self.tx.put(LOST_BY_SUBJECT, place, &key.to_owned())?;
        } else if !was_queued && self.tx.get(LOST_BY_SUBJECT, place)?.is_some() {
            self.tx.remove(LOST_BY_SUBJECT, place)?;
        }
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
        let key = &self.spelling(key)?;
        let Some(mut record) = self.get(key)? else { return Ok(()) };
        let was_queued = record.is_queued();
        change(&mut record);
        self.save(key, &record, was_queued)
    }

    pub fn remove(&mut self, key: &str, record: &Record) -> Result<()> {
        self.dequeue(record)?;
        if record.hold == Some(Held::Lost) {
            self.tx.remove(LOST_BY_SUBJECT, (self.scope, &record.subject, record.serial))?;
        }
        self.tx.remove(payloads::<()>(), (self.scope, key))?;
        self.tx.remove(ENTRIES, (self.scope, key))
    }

    /// Adds an intent, unless its id is there. A mismatch writes nothing.
    pub fn record<P: Serialize + DeserializeOwned + Sync>(
        &mut self,
        Checked { id, record, payload }: Checked<P>,
        now: Timestamp,
    ) -> Result<Recorded> {
        let key = self.spelling(id.key())?;
        if let Some(earlier) = self.get(&key)? {
            // An older release may have fingerprinted the same intent by other rules.
            let is_same_payload =
                |stored: P| self.has_own_fingerprint(&earlier, &stored, &record.fingerprint);
            let is_same = earlier.fingerprint == record.fingerprint
                || self.whole_payload(&key, &earlier).is_ok_and(is_same_payload);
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

    fn dequeue(&mut self, record: &Record) -> Result<()> {
        self.tx.remove(QUEUE, (self.scope, record.serial))?;
        self.tx.remove(QUEUE_BY_SUBJECT, (self.scope, &record.subject, record.serial))
    }
}

/// The first spelling of `key` that `is_there`, or else `key` itself. An entry keeps the spelling
/// that it was recorded with, since its server may tell spellings apart.
pub(super) fn spelling(key: &str, is_there: impl Fn(&str) -> Result<bool>) -> Result<String> {
    for spelling in key::all_spellings(key) {
        if is_there(&spelling)? {
            return Ok(spelling.into_owned());
        }
    }
    Ok(key.to_owned())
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

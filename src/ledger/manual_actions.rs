//! The ledger's methods that carry out a person's decision: retry, reissue, dismiss, prune and
//! erase.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::handle::Ledger;
use super::intent::Checked;
use super::records::{ACCOUNTS, Closed, ENTRIES, Held, Record, states};
use super::scope_rows::{ScopeRows, keys_after, spelling};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::OperationId;

const ENTRIES_PER_COMMIT: usize = 1024;
const KEYS_SHOWN: usize = 20;

/// Names the work that an act would put at risk. Nothing was done: show this to a person, and
/// give it back to the same call to go ahead.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "nothing was done"]
pub struct Warning {
    risk: &'static str,
    scope: String,
    keys: BTreeSet<String>,
}

impl Warning {
    /// The keys of that work.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// `Ok` if no work is at risk, or if the person has `seen` a warning that names all of it.
    fn unless_seen(self, seen: Option<&Self>) -> Result<(), Self> {
        let is_covered = |seen: &Self| {
            (seen.risk, &seen.scope) == (self.risk, &self.scope) && self.keys.is_subset(&seen.keys)
        };
        if self.keys.is_empty() || seen.is_some_and(is_covered) { Ok(()) } else { Err(self) }
    }
}

/// Writes the risk and the first twenty keys, escaped.
impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.risk)?;
        self.keys.iter().take(KEYS_SHOWN).try_for_each(|key| write!(f, " {key:?}"))?;
        match self.keys.len().saturating_sub(KEYS_SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl std::error::Error for Warning {}

impl<P: Serialize + DeserializeOwned + Sync, S: Serialize + DeserializeOwned> Ledger<P, S> {
    /// Queues held work again under the same id, which is always safe. Dependencies that have
    /// ended without being accepted are dropped.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless the work waits for a person and has no receipt.
    pub fn retry(&self, id: &OperationId) -> Result<()> {
        self.write_scope(id.scope(), |rows| {
            let key = &rows.spelling(id.key())?;
            let record = rows.released(key)?;
            rows.save(key, &record, false)
        })
    }

    /// Closes held work, and records its payload again under a new key, which it returns. Its
    /// dependencies are as for [`retry`](Self::retry), and what depends on it follows the new key.
    ///
    /// Work that was ever sent unanswered, or was accepted and then lost, may count twice. That
    /// gives a [`Warning`] instead, unless the person has `seen` it.
    ///
    /// # Errors
    ///
    /// As [`retry`](Self::retry).
    pub fn reissue(
        &self,
        id: &OperationId,
        seen: Option<&Warning>,
    ) -> Result<Result<OperationId, Warning>> {
        // The key and the date are taken first, since the store cannot be called inside a
        // transaction.
        let (new, now) = (OperationId::new(id.scope(), self.store.generate_key()?)?, self.now()?);
        self.write_scope(id.scope(), |rows| {
            let key = &rows.spelling(id.key())?;
            let old = rows.released(key)?;
            // An accepted receipt that the server has lost was moved to `other_receipts`.
            let was_accepted =
                old.other_receipts.iter().any(|receipt| receipt.revision().is_some());
            let warning = Warning {
                risk: "this may have been applied already, and would then count twice",
                scope: id.scope().to_owned(),
                keys: (old.unanswered > 0 || was_accepted)
                    .then(|| key.clone())
                    .into_iter()
                    .collect(),
            };
            if let Err(warning) = warning.unless_seen(seen) {
                return Ok(Err(warning));
            }
            // The new entry has no history. It drops the stated issue time too, which could make it
            // expire at once.
            let record = Record {
                issued_at: None,
                unanswered: 0,
                lone_failures: None,
                other_receipts: Vec::new(),
                ..old.clone()
            };
            rows.record(
                Checked { id: new.clone(), record, payload: rows.stored_payload(key)? },
                now,
            )?;
            let closed = Some(Closed::ReissuedAs(new.key().to_owned()));
            rows.save(key, &Record { closed, ..old }, false)?;
            Ok(Ok(new))
        })
    }

    /// Closes unresolved work that a person has dealt with in some other way, or no longer wants.
    /// It is not sent again, though an earlier send may have applied it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless the work is unresolved.
    pub fn dismiss(&self, id: &OperationId) -> Result<()> {
        self.write_scope(id.scope(), |rows| {
            let key = &rows.spelling(id.key())?;
            let mut record =
                rows.get(key)?.filter(Record::is_unresolved).ok_or_else(|| not_held(id.key()))?;
            let was_queued = record.is_queued();
            record.hold = None;
            record.closed.get_or_insert(Closed::Dismissed);
            rows.save(key, &record, was_queued)
        })
    }

    /// Removes a scope's resolved work that was recorded at least `age` ago, and counts it.
    /// What open work depends on stays. The ledger then no longer knows those ids: recording one
    /// again is new to it, and a restore of the server is not checked against them.
    ///
    /// # Errors
    ///
    /// Only the store's. What was removed by then stays removed.
    pub fn prune(&self, scope: &str, age: Duration) -> Result<u64> {
        let now = self.now()?;
        let is_old =
            |record: &Record| now.since(Timestamp::from_unix_millis(record.recorded_at)) >= age;
        let needed = self.dependencies_of_open_work(scope)?;
        self.remove_entries(scope, |key, record| {
            !record.is_unresolved() && is_old(record) && !needed.contains(key)
        })
    }

    /// Removes all of a scope's work and confirmed state. If any of the work is unresolved, that
    /// gives a [`Warning`] instead, unless the person has `seen` one that names it all.
    ///
    /// The bytes leave the file within a day, or when the store is closed.
    ///
    /// # Errors
    ///
    /// Only the store's. Call it again to remove the rest.
    pub fn erase(&self, scope: &str, seen: Option<&Warning>) -> Result<Result<(), Warning>> {
        loop {
            let mut keys = BTreeSet::new();
            for row in self.store.snapshot()?.range(ENTRIES, keys_after(scope, "")) {
                let ((_, key), row) = row?;
                keys.extend(row.value.is_unresolved().then_some(key));
            }
            let risk = "this work is not confirmed, and would be lost";
            let warning = Warning { risk, scope: scope.to_owned(), keys: keys.clone() };
            if let Err(warning) = warning.unless_seen(seen) {
                return Ok(Err(warning));
            }
            // Erasing takes several commits. Work that is recorded meanwhile is not in `keys`, so
            // it stays, and the next round warns of it.
            self.remove_entries(scope, |key, record| {
                !record.is_unresolved() || keys.contains(key)
            })?;
            if self.write_scope(scope, |rows| rows.close_account())? {
                return Ok(Ok(()));
            }
        }
    }

    /// The keys that unresolved work depends on, and the keys under which those were reissued.
    fn dependencies_of_open_work(&self, scope: &str) -> Result<BTreeSet<String>> {
        let (snapshot, mut needed, mut keys) =
            (self.store.snapshot()?, BTreeSet::new(), Vec::new());
        for row in snapshot.range(ENTRIES, keys_after(scope, "")) {
            let record = row?.1.value;
            if record.is_unresolved() {
                keys.extend(record.after);
            }
        }
        while let Some(key) = keys.pop() {
            let get = |key: &str| snapshot.get(ENTRIES, (scope, key));
            let key = spelling(&key, |key| Ok(get(key)?.is_some()))?;
            let closed = get(&key)?.and_then(|record| record.closed);
            if let (true, Some(Closed::ReissuedAs(next))) = (needed.insert(key), closed) {
                keys.push(next);
            }
        }
        Ok(needed)
    }

    /// Removes the entries for which `goes` is true, in commits of bounded size, and counts them.
    fn remove_entries(&self, scope: &str, goes: impl Fn(&str, &Record) -> bool) -> Result<u64> {
        let (mut after, mut removed) = (Some(String::new()), 0);
        while let Some(key) = after {
            after = self.write_scope(scope, |rows| {
                let mut entries = rows.entries_after(&key, ENTRIES_PER_COMMIT)?;
                for (key, record) in entries.iter().filter(|(key, record)| goes(key, record)) {
                    rows.remove(key, record)?;
                    removed += 1;
                }
                Ok(entries.pop().map(|(key, _)| key))
            })?;
        }
        Ok(removed)
    }
}

impl ScopeRows<'_, '_> {
    /// A held entry as it would be queued again: without its hold, and without the dependencies
    /// that can never be accepted. It writes nothing.
    fn released(&self, key: &str) -> Result<Record> {
        let is_held = |record: &Record| record.hold.is_some() && record.receipt.is_none();
        let mut record = self.get(key)?.filter(is_held).ok_or_else(|| not_held(key))?;
        let (hold, mut after) = (record.hold.take(), Vec::new());
        for dependency in record.after {
            let (latest, entry) = self.latest_issue(&dependency)?;
            let has_failed = match entry {
                // A dependency that is only held may still be retried, so it stays.
                Some(entry) => {
                    !entry.is_accepted() && (entry.receipt.is_some() || entry.closed.is_some())
                }
                // The ledger does not have this dependency, so it has failed only if the server
                // said so.
                None => hold == Some(Held::Blocked(latest)),
            };
            after.extend((!has_failed).then_some(dependency));
        }
        Ok(Record { after, ..record })
    }

    /// Removes one commit's worth of a scope's confirmed states, if the scope has no entries left.
    /// Once there are none it removes the account, and returns true.
    fn close_account(&mut self) -> Result<bool> {
        if !self.entries_after("", 1)?.is_empty() {
            return Ok(false);
        }
        let rows = self.tx.range(states::<IgnoredAny>(), keys_after(self.scope, ""));
        let subjects =
            rows.take(ENTRIES_PER_COMMIT).map(|row| Ok(row?.0)).collect::<Result<Vec<_>>>()?;
        subjects.iter().try_for_each(|subject| self.tx.remove(states::<()>(), subject))?;
        if subjects.is_empty() {
            self.tx.remove(ACCOUNTS, self.scope)?;
        }
        Ok(subjects.is_empty())
    }
}

fn not_held(key: &str) -> Error {
    Error::invalid("id", format!("{key:?} is not in the ledger, or does not wait for this"))
}

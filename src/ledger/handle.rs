//! The ledger's handle: recording work, and looking at it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::answers::{Confirm, Received};
use super::entry::{Entry, Handover};
use super::intent::{Intent, Recorded};
use super::records::{ACCOUNTS, ENTRIES, QUEUE_BY_SUBJECT, Record, payloads, states};
use super::scope_rows::{ScopeRows, keys_after, required, spelling};
use super::transport::ServerReceipt;
use crate::api::{Operation, Snapshot, Store, Transaction};
use crate::clock::Timestamp;
use crate::engine::core::Work;
use crate::error::{BoxError, Error, Result};
use crate::limits;
use crate::model::{Keep, OperationId, Outcome, Revision};

/// The scope of the receipts that local changes leave in the ledger's store.
const LOCAL_SCOPE: &str = "counterfoil.ledger";

/// Intents with payloads `P`, and the confirmed state `S` of each subject, in tables of a store.
/// A store holds one ledger, which clones share. Every method can fail as reads and commits of that
/// store do.
///
/// ```
/// use counterfoil::Store;
/// use counterfoil::ledger::{Intent, Ledger};
///
/// // The server's result is the new balance.
/// let ledger = Ledger::new(&Store::open_in_memory()?, |_: &u64, receipt| Ok(receipt.result()?));
/// ledger.record(Intent::new("site-4", "meter-7", 500))?;
///
/// let view = ledger.view("site-4", "meter-7")?;
/// let confirmed: u64 = view.confirmed.map_or(0, |confirmed| confirmed.state);
/// assert_eq!(confirmed + view.pending.iter().sum::<u64>(), 500);
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct Ledger<P, S> {
    pub(super) store: Store,
    pub(super) confirm: Arc<Confirm<P, S>>,
}

/// A subject as this device sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalView<P, S> {
    /// What the newest accepted receipt says of it.
    pub confirmed: Option<Confirmed<S>>,
    /// The pending and unknown work to apply on top of that, oldest first, less any that waits
    /// for a person.
    pub pending: Vec<P>,
}

/// A state that the server has confirmed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmed<S> {
    /// The state.
    pub state: S,
    /// The server's revision that wrote it.
    pub revision: Revision,
    /// The server's epoch, within which that revision counts.
    pub epoch: String,
}

impl<P: Serialize + DeserializeOwned + Sync, S: Serialize + DeserializeOwned> Ledger<P, S> {
    /// The ledger in `store`. `confirm` gives a subject's state after an accepted intent, and
    /// may not call the store.
    pub fn new(
        store: &Store,
        confirm: impl Fn(&P, &ServerReceipt) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { store: store.clone(), confirm: Arc::new(confirm) }
    }

    /// Makes an intent durable, to be sent by [`sync`](Self::sync). Its id and its payload never
    /// change after this.
    ///
    /// # Errors
    ///
    /// [`Error::Mismatch`] if the ledger has another intent under its id; [`Error::Invalid`] or
    /// [`Error::TooLarge`]; [`Error::Full`].
    pub fn record(&self, intent: Intent<P>) -> Result<Recorded> {
        self.record_all([intent])?.remove(0)
    }

    /// Records intents in one commit, and answers each on its own.
    ///
    /// # Errors
    ///
    /// The call itself fails, with nothing recorded, with [`Error::Full`], or with
    /// [`Error::TooLarge`] past the limit on a batch.
    pub fn record_all(
        &self,
        intents: impl IntoIterator<Item = Intent<P>>,
    ) -> Result<Vec<Result<Recorded>>> {
        let (limit, now) = (self.store.limits().batch_operations, self.now()?);
        // Take one more than the limit: enough to notice an excess, without draining an endless
        // iterator.
        let checked = intents
            .into_iter()
            .take(limit.saturating_add(1))
            .map(|intent| intent.check(&self.store));
        let checked: Vec<_> = checked.collect();
        limits::check("a batch", checked.len(), limit, "operations")?;
        let record = |tx: &mut Transaction<'_>| {
            let each = checked.into_iter().map(|intent| {
                let intent = intent?;
                ScopeRows::with(tx, intent.id.clone().scope(), |rows| rows.record(intent, now))
            });
            Ok(each.collect())
        };
        self.store.write_internal(Work::New, record)
    }

    /// Records an intent together with a change to the store's own tables, which runs only if the
    /// intent is new. The change leaves a receipt in the scope `counterfoil.ledger`.
    ///
    /// # Errors
    ///
    /// As [`record`](Self::record); or the failure of `change`, with nothing recorded.
    pub fn record_with(
        &self,
        intent: Intent<P>,
        change: impl FnOnce(&mut Transaction<'_>) -> Result<(), BoxError>,
    ) -> Result<Recorded> {
        let (intent, now, mut recorded) = (intent.check(&self.store)?, self.now()?, None);
        let local = OperationId::new(LOCAL_SCOPE, self.store.generate_key()?)?;
        // `change` writes the application's tables, so it runs as an operation with a receipt. If
        // the intent is not new, the handler fails on purpose, so that nothing is committed.
        let executed = self.store.execute(Operation::new(local, "ledger.record", ()), |tx| {
            let done =
                ScopeRows::with(tx, intent.id.clone().scope(), |rows| rows.record(intent, now));
            match recorded.insert(done) {
                Ok(Recorded { is_new: true, .. }) => change(tx).map(Outcome::Accepted),
                _ => Err("there is nothing to commit".into()),
            }
        });
        // The result of recording stands if the operation committed, or if the handler failed on
        // purpose. In any other case the error is that of `change` or of the store.
        match (executed, recorded) {
            (Ok(_), Some(recorded))
            | (
                Err(Error::Application(_)),
                Some(recorded @ (Ok(Recorded { is_new: false, .. }) | Err(_))),
            ) => recorded,
            (executed, _) => executed.and(Err(Error::Mismatch)),
        }
    }

    /// Takes in a receipt that came by another route than [`sync`](Self::sync), such as a push.
    /// `epoch` is the one that the server was in when it sent it.
    ///
    /// # Errors
    ///
    /// Only the store's.
    pub fn receive(
        &self,
        id: &OperationId,
        receipt: ServerReceipt,
        epoch: &str,
    ) -> Result<Received> {
        self.write_scope(id.scope(), |rows| {
            // Epochs have no order, and a pushed receipt may be late. Only a sync's fresh answer
            // may change the epoch.
            if rows.account.epoch.as_ref().is_some_and(|known| known != epoch) {
                return Ok(Received::OtherEpoch);
            }
            let key = rows.spelling(id.key())?;
            let Some(record) = rows.get(&key)? else { return Ok(Received::NotRecorded) };
            // A server that goes back within an epoch leaves nothing in a receipt to tell by.
            if record.serial <= rows.account.rewound_at_serial {
                return Ok(Received::OtherEpoch);
            }
            // This sets the epoch of a scope that has never synced.
            rows.enter_epoch(epoch);
            let revision = receipt.0.revision();
            let received = rows.apply_receipt(&key, receipt, &*self.confirm)?;
            if matches!(received, Received::Applied) {
                rows.watch_pushed(&key, revision);
            }
            Ok(received)
        })
    }

    /// A subject's confirmed state and its pending work, from one snapshot.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if what is stored is no `P` or `S`.
    pub fn view(&self, scope: &str, subject: &str) -> Result<LocalView<P, S>> {
        let snapshot = self.store.snapshot()?;
        let confirmed = snapshot.get(states(), (scope, subject))?.map(|confirmed| Confirmed {
            state: confirmed.state,
            revision: Revision::new(confirmed.revision),
            epoch: confirmed.epoch,
        });
        let bound = |serial| (scope.to_owned(), subject.to_owned(), serial);
        let keys = snapshot.range(QUEUE_BY_SUBJECT, bound(0)..=bound(u64::MAX));
        let pending = keys.map(|row| required(snapshot.get(payloads(), (scope, row?.1.value))));
        Ok(LocalView { confirmed, pending: pending.collect::<Result<_>>()? })
    }

    /// The intent with this id, if the ledger has it.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if its payload is no `P`.
    pub fn entry(&self, id: &OperationId) -> Result<Option<Entry<P>>> {
        let snapshot = self.store.snapshot()?;
        let get = |key: &str| snapshot.get(ENTRIES, (id.scope(), key));
        let id = OperationId::new(id.scope(), spelling(id.key(), |key| Ok(get(key)?.is_some()))?)?;
        snapshot
            .get(ENTRIES, (id.scope(), id.key()))?
            .map(|record| entry(&snapshot, id, record))
            .transpose()
    }

    /// A scope's work that is pending, unknown, in review or waiting for a person, in the order
    /// of recording, from one snapshot. Only its keys are held in memory.
    ///
    /// # Errors
    ///
    /// As [`entry`](Self::entry), as an item.
    pub fn unresolved(
        &self,
        scope: &str,
    ) -> Result<impl Iterator<Item = Result<Entry<P>>> + use<P, S>> {
        let (snapshot, mut ids) = (self.store.snapshot()?, Vec::new());
        for row in snapshot.range(ENTRIES, keys_after(scope, "")) {
            let ((_, key), row) = row?;
            if row.value.is_unresolved() {
                ids.push((row.value.serial, OperationId::new(scope, key)?));
            }
        }
        ids.sort_unstable_by_key(|(serial, _)| *serial);
        Ok(ids.into_iter().map(move |(_, id)| {
            let record = required(snapshot.get(ENTRIES, (id.scope(), id.key())))?;
            entry(&snapshot, id, record)
        }))
    }

    /// The scopes that have recorded work.
    ///
    /// # Errors
    ///
    /// Only the store's.
    pub fn scopes(&self) -> Result<Vec<String>> {
        let snapshot = self.store.snapshot()?;
        // A sync creates an account even for a scope that has recorded nothing.
        let used = snapshot
            .range(ACCOUNTS, ..)
            .filter(|account| !matches!(account, Ok((_, row)) if row.value.serials == 0));
        used.map(|row| Ok(row?.0)).collect()
    }

    /// Counts a scope's work. It reads all of it.
    ///
    /// # Errors
    ///
    /// Only the store's.
    pub fn handover(&self, scope: &str) -> Result<Handover> {
        let (snapshot, now) = (self.store.snapshot()?, self.now()?);
        let account = snapshot.get(ACCOUNTS, scope)?.unwrap_or_default();
        let window = account.window_millis.map_or(Keep::default().window(), Duration::from_millis);
        let mut handover =
            Handover { apply_failures: account.apply_failures, ..Handover::default() };
        for row in snapshot.range(ENTRIES, keys_after(scope, "")) {
            let ((_, key), row) = row?;
            let recorded = row.value.recorded_at.min(row.value.issued_at.unwrap_or(i64::MAX));
            let recorded = Timestamp::from_unix_millis(recorded);
            // A server that reads dated keys judges an id by the date in its key, even one that
            // only looks dated. Take the earliest date, so that the warning comes early.
            let dated = OperationId::new(scope, key)?.issue(true).time();
            handover.count(
                &row.value,
                now.since(dated.map_or(recorded, |dated| dated.min(recorded))),
                window,
            );
        }
        Ok(handover)
    }

    /// Changes one scope's rows in one commit. It is allowed even when the disk budget is used up,
    /// so that a full store can still send its queue and prune it.
    pub(super) fn write_scope<A>(
        &self,
        scope: &str,
        act: impl FnOnce(&mut ScopeRows<'_, '_>) -> Result<A>,
    ) -> Result<A> {
        self.store.write_internal(Work::Finishing, |tx| ScopeRows::with(tx, scope, act))
    }

    /// The store's best date, as in a generated key.
    pub(super) fn now(&self) -> Result<Timestamp> {
        self.store.clock().map(|clock| clock.date)
    }
}

/// Joins a record with its payload.
fn entry<P: DeserializeOwned>(
    snapshot: &Snapshot,
    id: OperationId,
    record: Record,
) -> Result<Entry<P>> {
    let payload =
        required(snapshot.get(payloads(), (id.scope(), id.key()))).map_err(
            |error| match error {
                Error::Unreadable(reason) => {
                    Error::Unreadable(format!("the payload of {:?}: {reason}", id.key()))
                }
                other => other,
            },
        )?;
    Ok(Entry::new(id, record, payload))
}

impl<P, S> Clone for Ledger<P, S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), confirm: self.confirm.clone() }
    }
}

impl<P, S> fmt::Debug for Ledger<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ledger").field(&self.store).finish()
    }
}

//! Applies the server's answers and receipts to the entries and to the confirmed states.

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::{Closed, Held, Receipt, Record, State, states};
use super::scope_rows::ScopeRows;
use super::transport::{Answer, ServerReceipt};
use crate::codec::Encoded;
use crate::error::{Blocked, BoxError, Error, Result, catch_panic};
use crate::limits::MAX_BYTES;

/// Bounds on what a faulty server can make one entry hold.
const MAX_OTHER_RECEIPTS: usize = 8;
const MAX_REASON_CHARS: usize = 500;

/// The application's function from an accepted payload and its receipt to the subject's new state.
pub(super) type Confirm<P, S> = dyn Fn(&P, &ServerReceipt) -> Result<S, BoxError> + Send + Sync;

/// What a receipt did to the ledger.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Received {
    /// It was stored, the confirmed state advanced, and the intent is no longer pending.
    Applied,
    /// The ledger had it already.
    Duplicate,
    /// It disagrees with the intent or with an earlier receipt. It is kept, and waits for a person.
    Conflict,
    /// The ledger has no intent with this id. Nothing changed.
    NotRecorded,
    /// It comes from another epoch than the last sync found, or may come from before the server last
    /// went back. Nothing changed, and a sync fetches what the server has now.
    OtherEpoch,
    /// The application's function failed on it. Only the count of such failures changed.
    Failed(Error),
}

impl ScopeRows<'_, '_> {
    /// Records the server's current epoch. A change means that the server was restored and may have
    /// lost receipts, so it starts a recheck of all of them.
    pub fn enter_epoch(&mut self, epoch: &str) {
        if self.account.epoch.replace(epoch.to_owned()).is_some_and(|earlier| earlier != epoch) {
            self.start_recheck();
        }
    }

    pub fn start_recheck(&mut self) {
        // The empty string sorts before every key.
        (self.account.rechecked_to, self.account.witness) = (Some(String::new()), None);
        self.account.later_witnesses.clear();
    }

    /// Applies the answer to one send. If the intent is still queued, it returns the reason.
    pub fn apply_answer<P: DeserializeOwned, S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        answer: Answer,
        confirm: &Confirm<P, S>,
    ) -> Result<Option<String>> {
        let (hold, still_queued) = match answer {
            Answer::Receipt(receipt) => {
                // What is accepted at its first send is newer than every answer before it.
                let is_first_send = |record: Record| record.unanswered == 1 && record.is_queued();
                if !self.account.later_witnesses.is_empty()
                    && receipt.0.revision().is_some()
                    && self.get(key)?.is_some_and(is_first_send)
                {
                    self.account.later_witnesses.clear();
                }
                return Ok(match self.apply_receipt(key, receipt, confirm)? {
                    Received::Failed(error) => {
                        Some(format!("its receipt cannot be applied: {error}"))
                    }
                    _ => None,
                });
            }
            // This send may yet be applied, so it still counts as unanswered.
            Answer::Unknown => return Ok(Some("the server does not know its outcome yet".into())),
            Answer::Unavailable => (None, Some("the server cannot take it at present".into())),
            Answer::NotAttempted(by, Blocked::NotSeen) => {
                (None, Some(format!("it depends on {by}, which the server has not seen")))
            }
            Answer::NotAttempted(by, _) => (Some(Held::Blocked(by)), None),
            Answer::Mismatch => (Some(Held::Mismatch), None),
            Answer::Expired => (Some(Held::Expired), None),
            Answer::Invalid(reason) => {
                (Some(Held::Invalid(reason.chars().take(MAX_REASON_CHARS).collect())), None)
            }
        };
        self.update(key, |record| {
            // This send was not applied. An earlier one that got no answer may have been, so the
            // count goes down by one and not to zero.
            record.unanswered = record.unanswered.saturating_sub(1);
            // A receipt or a person may have settled the entry while the batch was in flight.
            if record.is_queued() {
                record.hold = hold;
            }
        })?;
        Ok(still_queued)
    }

    /// Applies a receipt that the server has shown in the account's current epoch.
    pub fn apply_receipt<P: DeserializeOwned, S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        receipt: ServerReceipt,
        confirm: &Confirm<P, S>,
    ) -> Result<Received> {
        let Some(mut record) = self.get(key)? else { return Ok(Received::NotRecorded) };
        let (was_queued, is_vouched) = (record.is_queued(), self.account.vouches_for(&record));
        let is_known = record.receipt.as_ref().is_some_and(|stored| stored.is_same_as(&receipt.0));
        if is_known && is_vouched {
            return Ok(Received::Duplicate);
        }
        let is_ours =
            receipt.0.could_have(record.is_shared_fingerprint.then_some(&record.fingerprint));
        // Only going back can give an id a second receipt: in a later epoch, or after a rewind.
        let has_rewound = record.rewinds != self.account.rewinds;
        let contradicts =
            |earlier: &Receipt| is_vouched || (earlier.epoch == receipt.0.epoch && !has_rewound);
        if !is_ours || (!is_known && record.receipt.as_ref().is_some_and(contradicts)) {
            // A conflict that was seen before is not raised again once a person has dismissed it. A
            // queued entry is always held, or it would be sent for ever.
            if record.keep_other(receipt.0) || was_queued {
                record.hold = Some(Held::Conflict);
                self.save(key, &record, was_queued)?;
            }
            return Ok(Received::Conflict);
        }

        let apply = || {
            confirm(&self.payload(key)?, &receipt).map_err(|error| Error::Application(error.into()))
        };
        // Check that the receipt encodes at the depth that it can have in a row, inside
        // `other_receipts`. A failure while saving would fail the commit for the whole batch.
        let fits = Encoded::new("the receipt", &[[&receipt.0]], MAX_BYTES);
        // Call the application before changing any row, so that its failure leaves the entry as it
        // was.
        let state = fits
            .and_then(|_| receipt.0.revision().map(|at| Ok((at, catch_panic(apply)?))).transpose());
        let state = match state {
            Ok(state) => state,
            Err(error) => {
                self.account.apply_failures += 1;
                return Ok(Received::Failed(error));
            }
        };
        if !is_known {
            // After a restore the server may decide differently. A person must look if the intent
            // was accepted and is not any more, or the other way round.
            let changed = record
                .receipt
                .as_ref()
                .is_some_and(|earlier| earlier.revision().is_some() != state.is_some());
            // The intent was reissued under a new key, which may have been applied as well.
            let doubled = state.is_some() && matches!(record.closed, Some(Closed::ReissuedAs(_)));
            self.forget_receipt(key, &mut record)?;
            record.hold = (changed || doubled).then_some(Held::Conflict);
            record.receipt = Some(receipt.0);
        }
        (record.unanswered, record.vouched_by) = (0, self.account.epoch.clone());
        record.rewinds = self.account.rewinds;
        self.offer_witness(key, state.as_ref().map(|(revision, _)| *revision), self.tx.date());
        if let Some((revision, state)) = state {
            self.advance(key, &record, is_known, revision, state)?;
        }
        self.save(key, &record, was_queued)?;
        Ok(if is_known { Received::Duplicate } else { Received::Applied })
    }

    /// Holds an entry whose receipt the server does not have any more.
    /// `is_unknown` says that the server gave some answer other than "not seen".
    pub fn mark_lost(&mut self, key: &str, is_unknown: bool) -> Result<()> {
        // Check again, since a receipt may have arrived while the server was being asked.
        let is_stale =
            |record: &Record| record.receipt.is_some() && !self.account.vouches_for(record);
        let Some(mut record) = self.get(key)?.filter(is_stale) else { return Ok(()) };
        self.forget_receipt(key, &mut record)?;
        (record.hold, record.closed) = (Some(Held::Lost), None);
        record.unanswered = is_unknown.into();
        // An entry with a receipt was not in the queue.
        self.save(key, &record, false)
    }

    /// Advances the confirmed state, and closes the review that the intent resolves.
    fn advance<S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        record: &Record,
        is_rechecked: bool,
        revision: u64,
        state: S,
    ) -> Result<()> {
        let epoch = self.account.epoch.clone().unwrap_or_default();
        let is_old =
            is_rechecked || record.receipt.as_ref().is_some_and(|receipt| receipt.epoch != epoch);
        let state = State {
            epoch,
            rewinds: self.account.rewinds,
            revision,
            source: key.to_owned(),
            state,
            standby: None,
        };
        self.offer_state(&record.subject, state, is_old)?;
        record.resolves.iter().try_for_each(|review| {
            self.update(review, |entry| {
                // A review whose own receipt has not arrived stays open, so that it is still sent
                // and fetches that receipt.
                if entry.receipt.is_some() {
                    entry.closed.get_or_insert(Closed::ResolvedBy(key.to_owned()));
                }
            })
        })
    }

    /// Moves a receipt that the server has lost to `other_receipts`, and undoes its effects: the
    /// confirmed state that came from it, and the closing of the review that it resolved.
    fn forget_receipt(&mut self, key: &str, record: &mut Record) -> Result<()> {
        let Some(lost) = record.receipt.take() else { return Ok(()) };
        record.keep_other(lost);
        self.withdraw_state(&record.subject, key)?;
        let by_this = Closed::ResolvedBy(key.to_owned());
        record.resolves.iter().try_for_each(|review| {
            self.update(review, |entry| drop(entry.closed.take_if(|closed| *closed == by_this)))
        })
    }
}

impl Record {
    /// Adds a receipt to `other_receipts` if there is room, and returns whether it was not there
    /// yet.
    fn keep_other(&mut self, receipt: Receipt) -> bool {
        let is_new = !self.other_receipts.iter().any(|other| other.is_same_as(&receipt));
        if is_new && self.other_receipts.len() < MAX_OTHER_RECEIPTS {
            self.other_receipts.push(receipt);
        }
        is_new
    }
}

// The choice of the receipt that a subject's confirmed state comes from.
impl ScopeRows<'_, '_> {
    /// Makes `offered` the subject's confirmed state, unless a newer one is confirmed.
    /// `is_old` says that its receipt was recorded before the server last went back.
    pub fn offer_state<S: Serialize + DeserializeOwned>(
        &mut self,
        subject: &str,
        offered: State<S>,
        is_old: bool,
    ) -> Result<()> {
        let subject = (self.scope, subject);
        // Revisions can be compared only while the server has not gone back.
        let replaces = |state: &State<Value>| {
            (&state.epoch, state.rewinds) != (&offered.epoch, offered.rewinds)
                || state.revision < offered.revision
        };
        match self.tx.get(states::<Value>(), subject)? {
            Some(confirmed) if !replaces(&confirmed) => Ok(()),
            // A recheck goes by key and not by revision, so it can meet an old receipt before a
            // newer one. The newer state stays, and this one is the fallback in case the server has
            // lost that.
            Some(mut confirmed) if is_old && confirmed.revision > offered.revision => {
                if confirmed.standby.as_deref().is_none_or(replaces) {
                    confirmed.standby = Some(Box::new(
                        Encoded::round_trip("a state", &offered, MAX_BYTES)?.0.decode()?,
                    ));
                }
                self.tx.put(states(), subject, &confirmed)
            }
            _ => self.tx.put(states(), subject, &offered),
        }
    }

    /// Removes the confirmed state or its fallback, whichever came from the receipt of `key`.
    pub fn withdraw_state(&mut self, subject: &str, key: &str) -> Result<()> {
        let subject = (self.scope, subject);
        let Some(mut confirmed) = self.tx.get(states::<Value>(), subject)? else { return Ok(()) };
        let standby =
            confirmed.standby.take_if(|standby| standby.source == key || confirmed.source == key);
        match (confirmed.source == key, standby) {
            // The confirmed state is lost, so its fallback takes its place.
            (true, Some(standby)) => self.tx.put(states(), subject, &*standby),
            (true, None) => self.tx.remove(states::<()>(), subject),
            // Only the fallback is lost, and it was taken out above.
            (false, Some(_)) => self.tx.put(states(), subject, &confirmed),
            (false, None) => Ok(()),
        }
    }
}

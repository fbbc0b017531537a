//! Takes in what the server says.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::books::Books;
use super::records::{Closed, Held, Receipt, Record, State};
use super::transport::{Answer, ServerReceipt};
use crate::codec::Encoded;
use crate::error::{Blocked, BoxError, Error, Result, catch_panic};
use crate::limits::MAX_BYTES;

const MAX_OTHER_RECEIPTS: usize = 8;
const MAX_REASON_CHARS: usize = 500;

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
    /// It comes from another epoch than the last sync found. Nothing changed.
    OtherEpoch,
    /// The application's function failed on it. Only the count of such failures changed.
    Failed(Error),
}

impl Books<'_, '_> {
    /// Notes the epoch that the server is in now. A new one has to vouch for every receipt again.
    pub fn enter_epoch(&mut self, epoch: &str) {
        if self.account.epoch.replace(epoch.to_owned()).is_some_and(|earlier| earlier != epoch) {
            self.account.rechecked_to = Some(String::new());
        }
    }

    /// Takes in the answer to one send, and says why the intent is still queued if it is.
    pub fn take_answer<P: DeserializeOwned, S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        answer: Answer,
        confirm: &Confirm<P, S>,
    ) -> Result<Option<String>> {
        let (hold, setback) = match answer {
            Answer::Receipt(receipt) => {
                return Ok(match self.take_receipt(key, receipt, confirm)? {
                    Received::Failed(error) => {
                        Some(format!("its receipt cannot be applied: {error}"))
                    }
                    _ => None,
                });
            }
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
            record.unanswered = record.unanswered.saturating_sub(1);
            if record.is_queued() {
                record.hold = hold;
            }
        })?;
        Ok(setback)
    }

    /// Takes in a receipt that the account's epoch vouches for.
    pub fn take_receipt<P: DeserializeOwned, S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        receipt: ServerReceipt,
        confirm: &Confirm<P, S>,
    ) -> Result<Received> {
        let Some(mut record) = self.get(key)? else { return Ok(Received::NotRecorded) };
        let (was_queued, is_vouched) =
            (record.is_queued(), record.vouched_by == self.account.epoch);
        let is_known = record.receipt.as_ref().is_some_and(|it| it.is_same_as(&receipt.0));
        if is_known && is_vouched {
            return Ok(Received::Duplicate);
        }
        let is_ours =
            receipt.0.could_have(record.is_shared_fingerprint.then_some(&record.fingerprint));
        // Only a restore can give an id a second receipt, and then that is from a later epoch.
        let contradicts = |earlier: &Receipt| is_vouched || earlier.epoch == receipt.0.epoch;
        if !is_ours || (!is_known && record.receipt.as_ref().is_some_and(contradicts)) {
            if record.keep_other(receipt.0) || was_queued {
                record.hold = Some(Held::Conflict);
                self.save(key, &record, was_queued)?;
            }
            return Ok(Received::Conflict);
        }

        let apply =
            || confirm(&self.payload(key)?, &receipt).map_err(|it| Error::Application(it.into()));
        // Nested as deep as it can come to be in a row, so that it cannot fail the commit.
        let fits = Encoded::new("the receipt", &[[&receipt.0]], MAX_BYTES);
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
            let changed = record
                .receipt
                .as_ref()
                .is_some_and(|it| it.revision().is_some() != state.is_some());
            // Its new issue may have been applied as well.
            let doubled = state.is_some() && matches!(record.closed, Some(Closed::ReissuedAs(_)));
            self.forget_receipt(key, &mut record)?;
            record.hold = (changed || doubled).then_some(Held::Conflict);
            record.receipt = Some(receipt.0);
        }
        (record.unanswered, record.vouched_by) = (0, self.account.epoch.clone());
        if let Some((revision, state)) = state {
            self.advance(key, &record, revision, state)?;
        }
        self.save(key, &record, was_queued)?;
        Ok(if is_known { Received::Duplicate } else { Received::Applied })
    }

    /// Notes that the server has no receipt for an id that had one in an earlier epoch.
    pub fn take_loss(&mut self, key: &str, is_unknown: bool) -> Result<()> {
        let is_stale = |it: &Record| it.receipt.is_some() && it.vouched_by != self.account.epoch;
        let Some(mut record) = self.get(key)?.filter(is_stale) else { return Ok(()) };
        self.forget_receipt(key, &mut record)?;
        (record.hold, record.closed) = (Some(Held::Lost), None);
        record.unanswered = is_unknown.into();
        self.save(key, &record, false)
    }

    /// Advances the confirmed state, and closes the review that the intent resolves.
    fn advance<S: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        record: &Record,
        revision: u64,
        state: S,
    ) -> Result<()> {
        let epoch = self.account.epoch.clone().unwrap_or_default();
        let is_from_earlier_epoch = record.receipt.as_ref().is_some_and(|it| it.epoch != epoch);
        let state = State { epoch, revision, source: key.to_owned(), state, standby: None };
        self.offer_state(&record.subject, state, is_from_earlier_epoch)?;
        record.resolves.iter().try_for_each(|review| {
            self.update(review, |it| {
                // One whose own receipt has yet to arrive is still sent, to fetch that.
                if it.receipt.is_some() {
                    it.closed.get_or_insert(Closed::ResolvedBy(key.to_owned()));
                }
            })
        })
    }

    /// Sets aside a receipt that the server has lost, with all that followed from it.
    fn forget_receipt(&mut self, key: &str, record: &mut Record) -> Result<()> {
        let Some(lost) = record.receipt.take() else { return Ok(()) };
        record.keep_other(lost);
        self.withdraw_state(&record.subject, key)?;
        let by_this = Closed::ResolvedBy(key.to_owned());
        record.resolves.iter().try_for_each(|review| {
            self.update(review, |it| drop(it.closed.take_if(|closed| *closed == by_this)))
        })
    }
}

impl Record {
    /// Says whether it is news.
    fn keep_other(&mut self, receipt: Receipt) -> bool {
        let is_news = !self.other_receipts.iter().any(|it| it.is_same_as(&receipt));
        if is_news && self.other_receipts.len() < MAX_OTHER_RECEIPTS {
            self.other_receipts.push(receipt);
        }
        is_news
    }
}

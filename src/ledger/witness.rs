//! Notices a server that has gone back without saying so, as when a raw copy of its file is put back.
//!
//! A server loses the end of its history, so it is enough to watch the newest accepted receipt: the
//! **witness**. Each sync asks for it, and each batch depends on it. So the witness moves on only
//! through a batch that has proved the earlier one to be there still.
//!
//! Rejections and reviews have no revision to order them by, and nothing can depend on them. A pushed
//! receipt may be late, and come from the part of the history that is gone. So a sync also asks for the
//! latest few of all these, until a later operation has been accepted.

use std::time::Duration;

use super::records::{ENTRIES, Witness};
use super::scope_rows::{ScopeRows, keys_after};
use super::transport::Answer;
use crate::clock::Timestamp;
use crate::error::Result;

/// How many receipts are watched beside the witness, each at the cost of one question in a sync.
const MAX_LATER_WITNESSES: usize = 4;

impl ScopeRows<'_, '_> {
    /// Watches a receipt, if it may be the newest.
    pub fn offer_witness(&mut self, key: &str, revision: Option<u64>, seen_at: Timestamp) {
        let offered = Witness { key: key.to_owned(), revision, seen_at: seen_at.unix_millis() };
        if revision.is_none() {
            self.watch(offered);
        } else if self.account.witness.as_ref().is_none_or(|witness| witness.revision < revision) {
            self.account.witness = Some(offered);
        }
    }

    /// Watches a receipt that has come by another route than a sync, whatever its revision.
    pub fn watch_pushed(&mut self, key: &str, revision: Option<u64>) {
        self.watch(Witness {
            key: key.to_owned(),
            revision,
            seen_at: self.tx.date().unix_millis(),
        });
    }

    fn watch(&mut self, witness: Witness) {
        let later = &mut self.account.later_witnesses;
        later.retain(|other| other.key != witness.key);
        later.drain(..later.len().saturating_sub(MAX_LATER_WITNESSES - 1));
        later.push(witness);
    }

    /// The witness, unless it is so old that a server may rightly have forgotten it.
    pub fn witness(&self) -> Option<Witness> {
        self.account.witness.clone().filter(|witness| self.is_in_window(witness.seen_at))
    }

    /// All the receipts to ask the server for.
    pub fn witnesses(&self) -> Vec<Witness> {
        let witness = self.account.witness.as_ref();
        let later = self.account.later_witnesses.iter().filter(|&later| witness != Some(later));
        let all = witness.into_iter().chain(later);
        all.filter(|witness| self.is_in_window(witness.seen_at)).cloned().collect()
    }

    /// Whether the server should still have a receipt from this time, in Unix milliseconds.
    pub fn is_in_window(&self, time: i64) -> bool {
        let window = self.account.window_millis.map_or(Duration::MAX, Duration::from_millis);
        self.tx.date().since(Timestamp::from_unix_millis(time)) < window
    }

    /// Finds the witness among the receipts that an older release has stored, once.
    pub fn seek_witness(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.account.has_sought_witness, true) {
            return Ok(());
        }
        let mut newest = None;
        for row in self.tx.range(ENTRIES, keys_after(self.scope, "")) {
            let ((_, key), row) = row?;
            let receipt =
                row.value.receipt.as_ref().filter(|_| self.account.vouches_for(&row.value));
            let revision = receipt.and_then(|receipt| receipt.revision());
            newest = newest.max(revision.map(|revision| (revision, key, row.value.recorded_at)));
        }
        if let Some((revision, key, recorded_at)) = newest {
            self.offer_witness(&key, Some(revision), Timestamp::from_unix_millis(recorded_at));
        }
        Ok(())
    }

    /// Takes in what the server says of `witness`, and starts a recheck if it has gone back.
    pub fn judge_witness(&mut self, witness: &Witness, answer: Option<Answer>) {
        let has_gone_back = match answer {
            None => true,
            Some(Answer::Receipt(receipt)) => receipt.0.revision() != witness.revision,
            // It is too old for the server to tell, now and from now on.
            Some(Answer::Expired) => {
                self.account.witness.take_if(|current| current == witness);
                self.account.later_witnesses.retain(|later| later != witness);
                false
            }
            Some(_) => false,
        };
        if has_gone_back {
            self.account.rewinds = self.account.rewinds.wrapping_add(1);
            self.account.rewound_at_serial = self.account.serials;
            self.start_recheck();
        }
    }
}

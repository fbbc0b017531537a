//! Notices a server that has gone back without saying so, as when a raw copy of its file is put back.
//!
//! A server loses the end of its history, so it is enough to watch the newest accepted receipt: the
//! **witness**. Each sync asks for it, and each batch depends on it. So the witness moves on only
//! through a batch that has proved the earlier one to be there still.

use std::time::Duration;

use super::records::{ENTRIES, Witness};
use super::scope_rows::{ScopeRows, keys_after};
use super::transport::Answer;
use crate::clock::Timestamp;
use crate::error::Result;

impl ScopeRows<'_, '_> {
    /// Makes an accepted receipt the witness, if it is the newest.
    pub fn offer_witness(&mut self, key: &str, revision: u64, seen_at: Timestamp) {
        if self.account.witness.as_ref().is_none_or(|witness| witness.revision < revision) {
            self.account.witness =
                Some(Witness { key: key.to_owned(), revision, seen_at: seen_at.unix_millis() });
        }
    }

    /// The witness, unless it is so old that a server may rightly have forgotten it.
    pub fn witness(&self) -> Option<Witness> {
        let window = self.account.window_millis.map_or(Duration::MAX, Duration::from_millis);
        let is_recent = |witness: &Witness| {
            self.tx.date().since(Timestamp::from_unix_millis(witness.seen_at)) < window
        };
        self.account.witness.clone().filter(is_recent)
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
            self.offer_witness(&key, revision, Timestamp::from_unix_millis(recorded_at));
        }
        Ok(())
    }

    /// Takes in what the server says of `witness`, and starts a recheck if it has gone back.
    pub fn judge_witness(&mut self, witness: &Witness, answer: Option<Answer>) {
        let has_gone_back = match answer {
            None => true,
            Some(Answer::Receipt(receipt)) => receipt.0.revision() != Some(witness.revision),
            // It is too old for the server to tell, now and from now on.
            Some(Answer::Expired) => {
                self.account.witness.take_if(|current| current == witness);
                false
            }
            Some(_) => false,
        };
        if has_gone_back {
            self.account.rewinds = self.account.rewinds.wrapping_add(1);
            self.start_recheck();
        }
    }
}

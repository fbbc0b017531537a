//! Decides when to erase what the store has dropped, which otherwise lingers in redb's free pages.
//!
//! The journal's old records need no work of their own. They are encrypted, and the last copies of
//! their keys are in those same pages: see `storage/journal/cipher.rs`.

use std::time::Duration;

use crate::clock::StoreTime;
use crate::engine::commit::writer::Flushed;
use crate::error::Result;

/// An erasure is due at each multiple of this in the store's time, which needs no record of the last
/// one and so survives crashes. With its retries it stays within a day.
const PERIOD_MILLIS: i64 = 20 * 60 * 60 * 1000;
/// An erasure that has failed, or that a snapshot has hindered, is tried again this often.
const RETRIES: u8 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Eraser {
    due: StoreTime,
    retries: u8,
    /// The count of [drops](crate::engine::commit::committer::WriteTotals::drops) that have been
    /// erased, or `None` if an earlier process may have left some.
    erased: Option<u64>,
}

impl Eraser {
    /// For a store whose time was last saved as `saved`.
    pub fn new(saved: StoreTime, has_leftovers: bool, is_overdue: bool) -> Self {
        let due = if is_overdue { saved } else { next_period(saved) };
        Self { due, retries: 0, erased: (!has_leftovers && !is_overdue).then_some(0) }
    }

    pub fn is_due(&self, now: StoreTime) -> bool {
        now >= self.due
    }

    pub fn erase_if_due(&mut self, writer: &mut Flushed<'_>) -> Result<()> {
        let now = writer.shared.now().store;
        if !self.is_due(now) {
            return Ok(());
        }
        let erased = self.erase(writer);
        (self.due, self.retries) = match erased {
            Ok(false) | Err(_) if self.retries < RETRIES => {
                (now.plus(RETRY_AFTER), self.retries + 1)
            }
            _ => (next_period(now), 0),
        };
        erased.map(drop)
    }

    /// Returns whether all that has been dropped is gone.
    pub fn erase(&mut self, writer: &mut Flushed<'_>) -> Result<bool> {
        // Erasing needs a checkpoint, for which a stalled store has no room.
        if writer.is_stalled() {
            return Ok(false);
        }
        let drops = Some(writer.totals().drops);
        let is_whole = writer.erase(self.erased != drops)? || self.erased == drops;
        if is_whole {
            self.erased = drops;
        }
        Ok(is_whole)
    }
}

fn next_period(time: StoreTime) -> StoreTime {
    StoreTime((time.0.div_euclid(PERIOD_MILLIS) + 1).saturating_mul(PERIOD_MILLIS))
}

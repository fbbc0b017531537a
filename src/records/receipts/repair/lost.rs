//! Puts a [`LostReceipt`] where a receipt should be.

use crate::clock::{StoreTime, Timestamp};
use crate::error::Result;
use crate::records::receipts::log::Log;
use crate::records::receipts::record::LostReceipt;
use crate::records::repair::RepairContext;
use crate::state::{IdHash, Seq, State};
use crate::storage::{Scan, TableId};

/// Gives up receipts in the order of the log, and dates each by the next one that is sound.
pub(crate) struct LostReceiptWriter {
    state: State,
    /// That receipt's position, the store's time then, and the latest date that it may have been.
    next_sound: Option<(Seq, StoreTime, Timestamp)>,
}

impl LostReceiptWriter {
    pub fn new(repair: &RepairContext<'_>) -> Self {
        Self { state: repair.state.clone(), next_sound: None }
    }

    /// Returns a time by which the receipt had been recorded.
    pub fn give_up(
        &mut self,
        seq: Seq,
        hash: IdHash,
        repair: &mut RepairContext<'_>,
    ) -> Result<Timestamp> {
        let (_, recorded_by, time) = match self.next_sound.filter(|next| next.0 > seq) {
            Some(next) => next,
            None => {
                let mut next = (Seq::LIMIT, repair.now.store, repair.latest_time());
                Log(&self.state).scan(seq.next()..Seq::LIMIT, |entry| {
                    let Ok(it) = entry.decode() else { return Ok(Scan::Continue) };
                    next = (
                        entry.seq,
                        it.store_time(),
                        it.recorded_at().max(
                            repair
                                .latest_time()
                                .less(repair.now.store.since(it.store_time()))
                                .unwrap_or(next.2),
                        ),
                    );
                    Ok(Scan::Stop)
                })?;
                *self.next_sound.insert(next)
            }
        };
        repair.edits.put(
            TableId::Log,
            LostReceipt { hash, recorded_by, is_expired: repair.is_salvage }.encode(seq),
        );
        repair.report.lost_receipts += 1;
        Ok(time)
    }
}

/// Has the retries of all lost receipts expire from now on.
pub(super) fn expire_all(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    Log(&state).scan(Seq(0)..Seq::LIMIT, |entry| {
        if let Some(lost) = entry.lost().filter(|lost| !lost.is_expired) {
            repair
                .edits
                .put(TableId::Log, LostReceipt { is_expired: true, ..lost }.encode(entry.seq));
            repair.report.lost_receipts += 1;
        }
        repair.commit_if_large().map(|()| Scan::Continue)
    })?;
    repair.commit()
}

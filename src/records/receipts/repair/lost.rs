//! Puts a [`LostReceipt`] where a receipt should be.

use crate::clock::{StoreTime, Timestamp};
use crate::error::Result;
use crate::records::receipts::log::Log;
use crate::records::receipts::record::LostReceipt;
use crate::records::repair::RepairContext;
use crate::state::{IdHash, Seq, State};
use crate::storage::{Scan, TableId};

/// Writes placeholders for lost receipts, which must come in the order of the log. Each is dated by
/// the next sound receipt, since it cannot be younger than that one.
pub(crate) struct LostReceiptWriter {
    state: State,
    /// That receipt's position, its store's time, and the latest date that it may have been
    /// recorded at. It is kept so that a run of lost receipts needs one scan.
    next_sound: Option<(Seq, StoreTime, Timestamp)>,
}

impl LostReceiptWriter {
    pub fn new(repair: &RepairContext<'_>) -> Self {
        Self { state: repair.state.clone(), next_sound: None }
    }

    /// Writes the placeholder, and returns a date by which the receipt had been recorded.
    pub fn write(
        &mut self,
        seq: Seq,
        hash: IdHash,
        repair: &mut RepairContext<'_>,
    ) -> Result<Timestamp> {
        let (_, recorded_by, time) = match self.next_sound.filter(|next| next.0 > seq) {
            Some(next) => next,
            None => {
                // If no sound receipt follows, the present is the only bound.
                let mut next = (Seq::LIMIT, repair.now.store, repair.latest_time());
                Log(&self.state).scan(seq.next()..Seq::LIMIT, |entry| {
                    let Ok(receipt) = entry.decode() else { return Ok(Scan::Continue) };
                    // The wall clock may have been slow then. So also count back from the present
                    // by the receipt's age, and take the later of the two dates.
                    next = (
                        entry.seq,
                        receipt.store_time(),
                        receipt.recorded_at().max(
                            repair
                                .latest_time()
                                .less(repair.now.store.since(receipt.store_time()))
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

/// Marks all lost receipts as expired, so that their retries no longer fail as damaged.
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

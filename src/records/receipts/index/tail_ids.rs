//! A second trace of the ids in the tail, which is also what an open reads them from. A sealed id
//! is in two places, its receipt and its segment. Without this table an unsealed id would be in
//! one, and a single damaged page could take all that is known of it.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::state::{IdHash, Seq, State};
use crate::storage::{ALL, Edits, Records, SMALL, TableId, frame};

/// The most hashes in one record. At 12 bytes each, this keeps a record within a page.
const MOST_IDS: usize = 320;

/// Adds the ids of the receipts from `start` on.
pub(crate) fn add(start: Seq, hashes: &[IdHash], edits: &mut Edits) {
    edits.fill(TableId::TailIds, encode(start, hashes));
}

fn encode(start: Seq, hashes: &[IdHash]) -> Records {
    let mut records = Records::default();
    for (run, at) in hashes.chunks(MOST_IDS).zip((0..).step_by(MOST_IDS)) {
        let key = start.plus(at).key();
        records.push_with(&key, |out| frame::append_encoded(out, TableId::TailIds, &key, &run));
    }
    records
}

/// Returns the position of the first id, and the ids.
pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<(Seq, Vec<IdHash>)> {
    Ok((Seq::from_key(key)?, frame::open_decoded::<_, SMALL>(TableId::TailIds, key, value)?))
}

/// Drops the records that can hold only ids before `sealed`.
pub(crate) fn drop_sealed(sealed: Seq, edits: &mut Edits) {
    // A record is keyed by its first position, so one that starts later than this may reach past
    // `sealed`. Such records stay until a later seal.
    let end = Seq(sealed.0.saturating_sub(MOST_IDS as u64 - 1));
    edits.clear(TableId::TailIds, Seq(0).key().to_vec()..end.key().to_vec());
}

pub(crate) fn drop_all(edits: &mut Edits) {
    edits.clear(TableId::TailIds, Seq(0).key().to_vec()..Seq::LIMIT.key().to_vec());
}

/// The ids that there is a trace of.
pub(crate) fn all(state: &State) -> Result<BTreeMap<Seq, IdHash>> {
    let mut ids = BTreeMap::new();
    state.read(TableId::TailIds).each(ALL, |key, value| {
        let (start, hashes) = decode(key, value)?;
        ids.extend((start.0..).map(Seq).zip(hashes));
        Ok(())
    })?;
    Ok(ids)
}

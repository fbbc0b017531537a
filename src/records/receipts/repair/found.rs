//! Puts back receipts and pages of the index from **loose leaves**: sound leaves that the tree no
//! longer leads to, because a branch above them is lost.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::Result;
use crate::records::receipts::record::ReceiptRef;
use crate::records::repair::RepairContext;
use crate::state::{Seq, State};
use crate::storage::table::key_after;
use crate::storage::{End, KeySpan, Records, TableId};

/// Copies the loose records that fall into a gap back into their tables. A loose leaf may be old,
/// so this can bring back a receipt that was retired. The later steps remove such a receipt again.
pub(super) fn adopt(repair: &mut RepairContext<'_>) -> Result<()> {
    adopt_table(repair, TableId::Log)?;
    adopt_table(repair, TableId::Segments)
}

fn adopt_table(repair: &mut RepairContext<'_>, table: TableId) -> Result<()> {
    const COMMIT_RECORDS: usize = 4096;
    // Only a lost branch leaves sound leaves behind. Where a leaf was lost, any copy is a stale
    // one.
    let gaps = repair.gaps_in(table).filter(|gap| gap.is_branch);
    let spans = gaps.map(|gap| {
        if table == TableId::Log {
            of_positions(&repair.state, &gap.keys)
        } else {
            Ok(gap.keys.clone())
        }
    });
    let spans = spans.collect::<Result<Vec<_>>>()?;
    // The pages of a segment that was rewritten may still be in the file, and must stay out.
    let listed = BTreeSet::from_iter(repair.manifest.segments.iter().map(|id| id.0.to_be_bytes()));
    let is_listed = |key: &[u8]| {
        table == TableId::Log || key.first_chunk().is_some_and(|id| listed.contains(id))
    };

    let (tables, mut pending) = (repair.damaged().clone(), BTreeMap::<Vec<u8>, Vec<u8>>::new());
    let mut bytes = 0;
    tables.each_found(table, |key, value| {
        if spans.iter().any(|span| span.contains(key)) && is_listed(key) {
            // Several leaves may have the same key, and an earlier commit may have put one back.
            let stored = || repair.state.read(table).get(key, |value| Ok(value.to_vec()));
            let other = pending.get(key).cloned().map_or_else(stored, |value| Ok(Some(value)))?;
            bytes += value.len();
            pending.insert(
                key.to_vec(),
                other.map_or(value.to_vec(), |other| choose(table, key, value, other)),
            );
        }
        // Commit at 4,096 records or 2 MiB, which bounds the memory.
        if pending.len() >= COMMIT_RECORDS || bytes >= COMMIT_RECORDS << 9 {
            repair.edits.put_all(table, Records::from_iter(std::mem::take(&mut pending)));
            bytes = 0;
            repair.commit()?;
        }
        Ok(())
    })?;
    repair.edits.put_all(table, Records::from_iter(pending));
    repair.commit()
}

/// Turns a gap in the keys of the log's blocks into the positions that they may have held.
fn of_positions(state: &State, blocks: &KeySpan) -> Result<KeySpan> {
    let position = |key: &[u8]| key.iter().copied().take(size_of::<Seq>()).collect::<Vec<_>>();
    // A block's key starts with its last position, so the gap's keys do not say where the first
    // lost block began. Start after the last receipt that survives before it.
    let before = state.read(TableId::Log).end(..=position(&blocks.start), End::Last)?;
    Ok(KeySpan {
        start: before.map(|(key, _)| key_after(&key)).unwrap_or_default(),
        end: blocks.end.as_deref().map(|end| key_after(&position(end))),
    })
}

/// Picks between two copies of a record. If they are one receipt, full and compact, the compact one
/// is the later. If they differ in more, one was never committed and neither can be trusted: the
/// result is then an empty value, which the later steps treat as damaged.
fn choose(table: TableId, key: &[u8], found: &[u8], other: Vec<u8>) -> Vec<u8> {
    let compact = |value: &[u8]| {
        let (seq, mut out) =
            (Seq::from_key(key).ok().filter(|_| table == TableId::Log)?, Vec::new());
        ReceiptRef::decode(seq, value).ok()?.into_compact().append_to(&mut out, seq);
        Some(out)
    };
    if found == other {
        other
    } else {
        compact(found)
            .filter(|compacted| Some(compacted) == compact(&other).as_ref())
            .unwrap_or_default()
    }
}

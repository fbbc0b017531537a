//! Puts back the receipts and the pages of the index that a lost branch led to.

use std::collections::{BTreeMap, BTreeSet};

use crate::kind::repairing::Repairing;
use crate::receipts::record::ReceiptRef;
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::gap::{KeySpan, key_after};
use crate::storage::records::Records;
use crate::storage::scan::End;
use crate::types::error::Result;

/// Loose leaves may be old, so this can bring back what has since left. The index then shows that.
pub(super) fn adopt(repair: &mut Repairing<'_>) -> Result<()> {
    adopt_area(repair, Area::Log)?;
    adopt_area(repair, Area::Segments)
}

fn adopt_area(repair: &mut Repairing<'_>, area: Area) -> Result<()> {
    const COMMIT_RECORDS: usize = 4096;
    let gaps = repair.gaps_in(area).filter(|gap| gap.is_branch);
    let spans = gaps.map(|gap| {
        if area == Area::Log {
            of_positions(&repair.state, &gap.keys)
        } else {
            Ok(gap.keys.clone())
        }
    });
    let spans = spans.collect::<Result<Vec<_>>>()?;
    let listed = BTreeSet::from_iter(repair.manifest.segments.iter().map(|id| id.0.to_be_bytes()));
    let is_listed =
        |key: &[u8]| area == Area::Log || key.first_chunk().is_some_and(|id| listed.contains(id));

    let (tables, mut pending) = (repair.damaged().clone(), BTreeMap::<Vec<u8>, Vec<u8>>::new());
    let mut bytes = 0;
    tables.each_found(area, |key, value| {
        if spans.iter().any(|span| span.contains(key)) && is_listed(key) {
            let stored = || repair.state.read(area).get(key, |it| Ok(it.to_vec()));
            let other = pending.get(key).cloned().map_or_else(stored, |it| Ok(Some(it)))?;
            bytes += value.len();
            pending.insert(
                key.to_vec(),
                other.map_or(value.to_vec(), |other| choose(area, key, value, other)),
            );
        }
        if pending.len() >= COMMIT_RECORDS || bytes >= COMMIT_RECORDS << 9 {
            repair.edits.put_all(area, Records::from_iter(std::mem::take(&mut pending)));
            bytes = 0;
            repair.commit()?;
        }
        Ok(())
    })?;
    repair.edits.put_all(area, Records::from_iter(pending));
    repair.commit()
}

/// The positions that the blocks under some keys may have had. A block's key starts with its last one.
fn of_positions(state: &State, blocks: &KeySpan) -> Result<KeySpan> {
    let position = |key: &[u8]| key.iter().copied().take(size_of::<Seq>()).collect::<Vec<_>>();
    let before = state.read(Area::Log).end(..=position(&blocks.start), End::Last)?;
    Ok(KeySpan {
        start: before.map(|(key, _)| key_after(&key)).unwrap_or_default(),
        end: blocks.end.as_deref().map(|end| key_after(&position(end))),
    })
}

/// Of two copies of a receipt the compact one is the later. If they differ in more, one was never
/// committed, and neither can be trusted.
fn choose(area: Area, key: &[u8], found: &[u8], other: Vec<u8>) -> Vec<u8> {
    let compact = |value: &[u8]| {
        let (seq, mut out) = (Seq::from_key(key).ok().filter(|_| area == Area::Log)?, Vec::new());
        ReceiptRef::decode(seq, value).ok()?.into_compact().append_to(&mut out, seq);
        Some(out)
    };
    if found == other {
        other
    } else {
        compact(found).filter(|it| Some(it) == compact(&other).as_ref()).unwrap_or_default()
    }
}

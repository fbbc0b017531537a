//! Repairs the end of the log, which no segment covers.

use std::collections::BTreeMap;

use super::lost::LostReceiptWriter;
use crate::error::{Error, Result};
use crate::model::Revision;
use crate::records::receipts::index::tail_ids;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::{Head, Seq, UntracedRange};
use crate::storage::{Scan, TableId};

/// No tail is longer, so a manifest that says so is wrong.
const MOST_POSITIONS: u64 = 1 << 22;

/// Where the log ended by its count, if nothing else is left that says so.
pub(super) fn noted_end(repair: &RepairContext<'_>) -> Result<Seq> {
    let at_the_end = |table| repair.gaps_in(table).find(|gap| gap.keys.end.is_none());
    if at_the_end(TableId::Log).and(at_the_end(TableId::TailIds)).is_none() {
        return Ok(Seq(0));
    }
    // The damaged file's count still includes the receipts that are lost.
    let noted = unless_damaged(repair.damaged().read(TableId::Log).count())?.unwrap_or(0);
    let noted = noted.max(Log(&repair.state).count()?);
    Ok(Seq(noted.saturating_add(repair.manifest.retired)))
}

/// Brings the manifest's head and time up to all that there is a trace of.
pub(super) fn find_the_end(repair: &mut RepairContext<'_>, noted: Seq) -> Result<()> {
    let (state, manifest) = (&repair.state, &mut repair.manifest);
    let (mut counted, mut end) = (manifest.head, noted.max(manifest.head.next));
    Log(state).scan(manifest.head.next..Seq::LIMIT, |entry| {
        if let Ok(receipt) = entry.decode() {
            counted = Head { next: entry.seq.next(), revision: receipt.store_revision() };
            manifest.saved_time.time = manifest.saved_time.time.max(receipt.store_time());
        }
        end = end.max(entry.seq.next());
        Ok(Scan::Continue)
    })?;
    end = end.max(tail_ids::all(state)?.last_key_value().map_or(end, |(seq, _)| seq.next()));
    if end >= Seq::LIMIT || end.0 - counted.next.0 > MOST_POSITIONS {
        return Err(Error::damaged("the end of the log cannot be found"));
    }
    // Each of the last receipts that are lost may have taken a revision, and none is given twice.
    let revision = Revision::new(counted.revision.get().saturating_add(end.0 - counted.next.0));
    manifest.head = Head { next: end, revision };
    repair.now.store = repair.now.store.max(manifest.saved_time.time);
    repair.commit()
}

pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let (state, mut lost) = (repair.state.clone(), LostReceiptWriter::new(repair));
    let (span, traces) = (state.tail_span(), tail_ids::all(&state)?);
    if span.end.0 - span.start.0 > MOST_POSITIONS {
        return Err(Error::damaged("the end of the log cannot be found"));
    }
    let marks = BTreeMap::from_iter(
        marks::in_span(&state, span.clone())?.into_iter().map(|it| (it.seq, it.hash)),
    );
    let mut receipts = BTreeMap::new();
    Log(&state).scan(span.clone(), |entry| {
        receipts.insert(
            entry.seq,
            (entry.hash(&state.header).ok(), entry.decode().ok().map(|it| it.recorded_at())),
        );
        Ok(Scan::Continue)
    })?;

    let (mut hashes, mut doubt, mut previous) = (Vec::new(), None::<UntracedRange>, None);
    for seq in (span.start.0..span.end.0).map(Seq) {
        let (receipt, trace) = (receipts.get(&seq), traces.get(&seq).copied());
        previous = receipt.and_then(|it| it.1).or(previous);
        hashes.push(match (marks.get(&seq), receipt.and_then(|it| it.0)) {
            (Some(&marked), _) => {
                receipt.inspect(|_| repair.edits.remove(TableId::Log, seq.key().to_vec()));
                marked
            }
            (None, Some(hash)) if trace.is_none_or(|it| it == hash) => hash,
            (None, _) => {
                // No id has this hash, since no scope is empty.
                let hash = trace.unwrap_or_else(|| state.header.hash_parts("", &seq.to_string()));
                let until = lost.give_up(seq, hash, repair)?;
                if trace.is_none() {
                    let doubt = doubt.get_or_insert(UntracedRange::new(0, previous, until));
                    (doubt.count, doubt.until) =
                        (doubt.count + 1, doubt.until.max(until.unix_millis()));
                    repair.report.lost_receipts -= 1;
                }
                hash
            }
        });
    }
    doubt.into_iter().for_each(|doubt| repair.add_untraced(doubt));

    repair.edits.clear(TableId::TailIds, Seq(0).key().to_vec()..Seq::LIMIT.key().to_vec());
    tail_ids::add(span.start, &hashes, &mut repair.edits);

    repair.commit()
}

//! Repairs the end of the log, which no segment covers.

use std::collections::BTreeMap;

use super::lost::LostReceiptWriter;
use crate::error::{Error, Result};
use crate::model::Revision;
use crate::records::receipts::index::tail_ids;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::{Head, Manifest, Seq, State, UntracedRange};
use crate::storage::{ALL, End, Scan, TableId};

/// No tail is longer, so a count or a manifest that says so is wrong. This bounds the repair's
/// work.
const MOST_POSITIONS: u64 = 1 << 22;

/// Where the log ended, going by its count of records. That is needed only if both the log and the
/// second traces have lost their ends. Otherwise this gives position 0.
pub(super) fn end_by_count(repair: &RepairContext<'_>) -> Result<Seq> {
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
    let last = state.read(TableId::Log).end(ALL, End::Last)?;
    let last = last.map(|(key, _)| Seq::from_key(&key)).transpose()?;
    let traced = tail_ids::all(state)?.last_key_value().map(|(&seq, _)| seq);
    let end = last.max(traced).map_or(noted, |seq| noted.max(seq.next()));
    // A tail is sealed at twice a segment's size at the latest, so far fewer than this can be lost.
    let most_lost = MOST_POSITIONS.min(128 * state.header.capacity() as u64 + 8192);
    if end >= Seq::LIMIT || advance_head(state, manifest, end)? > most_lost {
        return Err(Error::damaged("the end of the log cannot be found"));
    }
    // The clocks were read from the older manifest, and must not be behind any receipt.
    repair.now.store = repair.now.store.max(manifest.saved_time.time);
    repair.commit()
}

/// Gives every position in the tail a receipt, a mark or a placeholder, and rewrites the second
/// traces.
pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let (state, mut lost) = (repair.state.clone(), LostReceiptWriter::new(repair));
    let (span, traces) = (state.tail_span(), tail_ids::all(&state)?);
    if span.end.0 - span.start.0 > MOST_POSITIONS {
        return Err(Error::damaged("the end of the log cannot be found"));
    }
    let marks = BTreeMap::from_iter(
        marks::in_span(&state, span.clone())?.into_iter().map(|mark| (mark.seq, mark.hash)),
    );
    let mut receipts = BTreeMap::new();
    Log(&state).scan(span.clone(), |entry| {
        receipts.insert(
            entry.seq,
            (
                entry.hash(&state.header).ok(),
                entry.decode().ok().map(|receipt| receipt.recorded_at()),
            ),
        );
        Ok(Scan::Continue)
    })?;

    let (mut hashes, mut untraced, mut last_recorded_at) =
        (Vec::new(), None::<UntracedRange>, None);
    for seq in (span.start.0..span.end.0).map(Seq) {
        let (receipt, trace) = (receipts.get(&seq), traces.get(&seq).copied());
        last_recorded_at = receipt.and_then(|&(_, recorded_at)| recorded_at).or(last_recorded_at);
        hashes.push(match (marks.get(&seq), receipt.and_then(|&(hash, _)| hash)) {
            (Some(&marked), _) => {
                // The receipt was retired, so any copy of it here came back from a loose leaf.
                receipt.inspect(|_| repair.edits.remove(TableId::Log, seq.key().to_vec()));
                marked
            }
            (None, Some(hash)) if trace.is_none_or(|trace| trace == hash) => hash,
            (None, _) => {
                // The receipt is missing, is damaged or disagrees with its trace. With no trace
                // either, the position still needs a hash. No real id has this one, since no scope
                // is empty.
                let hash = trace.unwrap_or_else(|| state.header.hash_parts("", &seq.to_string()));
                let until = lost.write(seq, hash, repair)?;
                if trace.is_none() {
                    let untraced =
                        untraced.get_or_insert(UntracedRange::new(0, last_recorded_at, until));
                    (untraced.count, untraced.until) =
                        (untraced.count + 1, untraced.until.max(until.unix_millis()));
                    // It is reported as untraced, so take back the count that the writer made.
                    repair.report.lost_receipts -= 1;
                }
                hash
            }
        });
    }
    untraced.into_iter().for_each(|untraced| repair.add_untraced(untraced));

    tail_ids::drop_all(&mut repair.edits);
    tail_ids::add(span.start, &hashes, &mut repair.edits);

    repair.commit()
}

/// Moves the manifest's head on to `end`, with the revision and the time of the receipts that it
/// passes. Returns how many positions follow the last receipt that can be read.
pub(crate) fn advance_head(state: &State, manifest: &mut Manifest, end: Seq) -> Result<u64> {
    let (mut read, end) = (manifest.head, end.max(manifest.head.next));
    Log(state).scan(read.next..end, |entry| {
        if let Ok(receipt) = entry.decode() {
            read = Head { next: entry.seq.next(), revision: receipt.store_revision() };
            manifest.saved_time.time = manifest.saved_time.time.max(receipt.store_time());
        }
        Ok(Scan::Continue)
    })?;
    // Each lost receipt at the end may have taken a revision. Skip that many, so that none is
    // issued twice.
    let unread = end.0 - read.next.0;
    let revision = Revision::new(read.revision.get().saturating_add(unread));
    manifest.head = Head { next: end, revision };
    Ok(unread)
}

//! Writes receipts and tombstones to an export, and builds the log and the index from one.

pub(crate) mod line;

use std::collections::BTreeMap;

use self::line::{Dated, LinkLine, ReceiptLine, TargetKeys, TombstoneLine};
use super::index::builder::SegmentBuilder;
use super::index::page::{Entry, Slot};
use super::index::stored;
use super::links::Link;
use super::log::Log;
use super::marks::Fate;
use super::pins::Pin;
use super::rewinds::RewindFinder;
use super::{log, marks, pins};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::Verdict;
use crate::model::key::uuid_in;
use crate::records::lines::{Hex, Import, LineWriter, ensure_in_order};
use crate::state::{Header, IdHash, Seq, State};
use crate::storage::{Scan, TableId};

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    // This pass scans the log too. It runs without the meter, so that progress counts each receipt
    // once.
    tombstones(&State { meter: None, ..state.clone() }, out)?;
    let has_links = state.read(TableId::Links).count()? > 0;
    // A link is read with its target, and waits here for the later receipt.
    let mut targets = BTreeMap::<Seq, TargetKeys>::new();
    Log(state).each_entry(|entry| {
        // A lost receipt has been written as a tombstone already.
        if entry.as_ref().is_ok_and(|entry| entry.lost().is_some()) {
            return Ok(());
        }
        let (seq, receipt) = entry.and_then(|entry| Ok((entry.seq, entry.to_receipt()?)))?;
        let open_review =
            receipt.outcome.verdict() == Verdict::NeedsReview && pins::review_is_open(state, seq)?;
        let uuid = (has_links && uuid_in(receipt.id().key()).is_some())
            .then(|| receipt.id().key().to_owned());
        let line =
            ReceiptLine::new(seq.0, receipt, open_review, targets.remove(&seq).unwrap_or_default());
        out.write("receipt", &line)?;
        if !has_links {
            return Ok(());
        }
        state.read(TableId::Links).each(Link::keys_of(seq..seq.next()), |key, value| {
            let (_, by, Link { resolves, corrects, by: key }) = Link::decode(key, value)?;
            if uuid.is_some() {
                let targets = targets.entry(by).or_default();
                if resolves {
                    targets.resolves.clone_from(&uuid);
                }
                if corrects {
                    targets.corrects.clone_from(&uuid);
                }
            }
            out.write("link", &LinkLine { position: by.0, key, resolves, corrects })
        })
    })
}

/// Writes every tombstone: those in segments, those that stand for lost receipts, and those in
/// marks.
fn tombstones(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    for &id in &state.manifest.segments {
        let summary = stored::summary(state, id)?;
        let entries =
            (!summary.is_shadow()).then(|| stored::entries(state, id, &summary)).transpose()?;
        let entries =
            entries.filter(|entries| entries.iter().all(|entry| !entry.hash.is_wildcard()));
        let entries = entries.ok_or_else(|| {
            Error::damaged("only a trace is left of some tombstones, which an export cannot hold; take a backup")
        })?;
        // A segment keeps one time for all of its dated tombstones, so each is exported with that.
        let recorded_by =
            summary.dated.map_or(state.manifest.saved_time.time, |dated| dated.latest_recorded);
        for entry in entries {
            let dated = match entry.slot {
                // This entry leads to a receipt or to a mark, and each of those is written from
                // there.
                Slot::Log(_) => continue,
                Slot::Tombstone => None,
                Slot::DatedTombstone(issued) => {
                    Some(Dated { issued_at: issued.unix_millis(), recorded_by })
                }
            };
            out.write("tombstone", &TombstoneLine { hash: Hex(entry.hash.0), dated })?;
        }
    }
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        let line = entry.lost().map(|lost| TombstoneLine { hash: Hex(lost.hash.0), dated: None });
        line.map_or(Ok(()), |line| out.write("tombstone", &line)).map(|()| Scan::Continue)
    })?;
    state.each_record(TableId::Marks, |key, value| {
        marks::decode(key, value)?.into_iter().try_for_each(|mark| {
            let dated = match mark.fate {
                Fate::Forgotten => return Ok(()),
                Fate::Tombstone => None,
                Fate::DatedTombstone { issued, recorded } => {
                    Some(Dated { issued_at: issued, recorded_by: recorded })
                }
            };
            out.write("tombstone", &TombstoneLine { hash: Hex(mark.hash.0), dated })
        })
    })
}

/// Builds the log, the links and the index from the lines of an export.
pub(crate) struct ReceiptImporter {
    last_receipt: Option<Seq>,
    segments: SegmentBuilder,
    rewinds: RewindFinder,
}

impl ReceiptImporter {
    pub fn new(header: Header) -> Self {
        Self {
            last_receipt: None,
            segments: SegmentBuilder::new(header, Seq(0)),
            rewinds: RewindFinder::default(),
        }
    }

    pub fn add_tombstone(&mut self, line: TombstoneLine, import: &mut Import) {
        let slot = line.dated.map_or(Slot::Tombstone, |dated| {
            self.segments.latest_recorded = self.segments.latest_recorded.max(dated.recorded_by);
            Slot::DatedTombstone(Timestamp::from_unix_millis(dated.issued_at))
        });
        self.add_entry(Entry { hash: IdHash(line.hash.0), slot }, import);
    }

    pub fn add_receipt(&mut self, line: ReceiptLine, import: &mut Import) -> Result<()> {
        let seq = Seq(line.position);
        let previous = self.last_receipt.replace(seq);
        ensure_in_order(previous < Some(seq) && seq < import.manifest.head.next)?;
        if line.open_review {
            import.edits.put(TableId::Pins, Pin::Review.encode(seq));
        }
        let receipt = line.into_receipt()?;
        self.rewinds.push(seq, receipt.recorded_at);
        log::append(seq, &receipt, &mut import.edits);
        // An import starts with every position counted as retired, and each receipt takes one back.
        import.manifest.retired -= 1;
        self.add_entry(
            Entry { hash: import.header.hash(receipt.id()), slot: Slot::Log(seq) },
            import,
        );
        Ok(())
    }

    pub fn add_link(&mut self, line: LinkLine, import: &mut Import) -> Result<()> {
        let Some(target) = self.last_receipt else { return ensure_in_order(false) };
        let link = Link { resolves: line.resolves, corrects: line.corrects, by: line.key };
        import.edits.put(TableId::Links, link.encode(target, Seq(line.position)));
        Ok(())
    }

    /// Seals the remaining entries, so that the imported store starts with an empty tail.
    pub fn finish(mut self, Import { manifest, edits, .. }: &mut Import) {
        self.rewinds.found.add_edits(edits);
        manifest.sealed = manifest.head.next;
        self.segments.seal(manifest.sealed, manifest, edits);
        manifest.segments = self.segments.written;
    }

    fn add_entry(&mut self, entry: Entry, import: &mut Import) {
        self.segments.add(entry, &mut import.manifest, &mut import.edits);
    }
}

//! Rebuilds the log and its index from an export, in bounded memory.

use super::line::{LinkLine, ReceiptLine, TombstoneLine};
use crate::kind::import::{Import, ensure_in_order};
use crate::receipts::index::builder::SegmentBuilder;
use crate::receipts::index::page::{Entry, Slot};
use crate::receipts::links::Link;
use crate::receipts::log;
use crate::receipts::pins::Pin;
use crate::receipts::setbacks::SetbackFinder;
use crate::state::header::Header;
use crate::state::id_hash::IdHash;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;

pub(crate) struct ReceiptImporter {
    last_receipt: Option<Seq>,
    segments: SegmentBuilder,
    times: SetbackFinder,
}

impl ReceiptImporter {
    pub fn new(header: Header) -> Self {
        Self {
            last_receipt: None,
            segments: SegmentBuilder::new(header, Seq(0)),
            times: SetbackFinder::default(),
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
            import.edits.put(Area::Pins, Pin::Review.encode(seq));
        }
        let receipt = line.into_receipt()?;
        self.times.push(seq, receipt.recorded_at);
        log::append(seq, &receipt, &mut import.edits);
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
        import.edits.put(Area::Links, link.encode(target, Seq(line.position)));
        Ok(())
    }

    pub fn finish(mut self, Import { manifest, edits, .. }: &mut Import) {
        self.times.found.add_edits(edits);
        manifest.sealed = manifest.head.next;
        self.segments.seal(manifest.sealed, manifest, edits);
        manifest.segments = self.segments.written;
    }

    fn add_entry(&mut self, entry: Entry, import: &mut Import) {
        self.segments.add(entry, &mut import.manifest, &mut import.edits);
    }
}

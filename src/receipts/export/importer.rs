//! Rebuilds the log and its index from an export, in bounded memory.

use std::mem::{replace, take};

use super::line::{LinkLine, ReceiptLine, TombstoneLine};
use crate::kind::import::{Import, ensure_in_order};
use crate::receipts::index::page::{Entry, Slot};
use crate::receipts::index::segment::{self, Summary};
use crate::receipts::links::Link;
use crate::receipts::log;
use crate::receipts::pins::Pin;
use crate::state::id_hash::IdHash;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::records::Records;
use crate::time::timestamp::{StoreTime, Timestamp};
use crate::types::error::Result;

pub(crate) struct ReceiptImporter {
    last_receipt: Option<Seq>,
    /// The entries of the next segment.
    entries: Vec<Entry>,
    latest_recorded: StoreTime,
}

impl ReceiptImporter {
    pub fn new() -> Self {
        Self { last_receipt: None, entries: Vec::new(), latest_recorded: StoreTime(i64::MIN) }
    }

    pub fn add_tombstone(&mut self, line: TombstoneLine, import: &mut Import) {
        let slot = line.dated.map_or(Slot::Tombstone, |dated| {
            self.latest_recorded = self.latest_recorded.max(dated.recorded_by);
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

    pub fn finish(mut self, import: &mut Import) {
        self.seal(import.manifest.head.next, import);
    }

    fn add_entry(&mut self, entry: Entry, import: &mut Import) {
        self.entries.push(entry);
        if self.entries.len() == import.header.capacity() {
            self.seal(self.last_receipt.map_or(Seq(0), Seq::next), import);
        }
    }

    /// Writes the entries so far as the segment of the log up to `end`.
    fn seal(&mut self, end: Seq, Import { header, manifest, edits }: &mut Import) {
        let span = replace(&mut manifest.sealed, end)..end;
        let mut entries = take(&mut self.entries);
        if entries.is_empty() {
            return;
        }
        entries.sort_unstable_by_key(|entry| entry.hash);
        let summary = Summary::of(header.format, span, &entries, self.latest_recorded);
        let (id, filter) = (manifest.next_segment, segment::filter_of(&entries, header.capacity()));
        manifest.next_segment = id.next();
        manifest.segments.push(id);
        edits.fill(
            Area::Segments,
            Records::from_iter(segment::encode(header.format, id, &summary, &filter, &entries)),
        );
    }
}

//! Writes whole segments from entries that come in the order of the log.

use std::ops::{Range, RangeInclusive};

use super::page::{Entry, Slot};
use super::segment;
use super::segment::Summary;
use crate::clock::StoreTime;
use crate::state::{Header, IdHash, Manifest, SegmentId, Seq};
use crate::storage::{Edits, TableId};

/// Cuts a stream of entries into full segments. Imports and repairs use it.
pub(crate) struct SegmentBuilder {
    header: Header,
    /// Where the next segment starts, and where its entries reach so far.
    span: Range<Seq>,
    entries: Vec<Entry>,
    /// Every dated tombstone had been recorded by this time.
    pub latest_recorded: StoreTime,
    /// The segments that have been written, in order. They are for the caller to list in the manifest.
    pub written: Vec<SegmentId>,
}

impl SegmentBuilder {
    pub fn new(header: Header, start: Seq) -> Self {
        Self {
            header,
            span: start..start,
            entries: Vec::new(),
            latest_recorded: StoreTime(i64::MIN),
            written: Vec::new(),
        }
    }

    /// Adds an entry, and first seals the segment if it is full.
    pub fn add(&mut self, entry: Entry, manifest: &mut Manifest, edits: &mut Edits) {
        if self.entries.len() == self.header.capacity() {
            self.seal(self.span.end, manifest, edits);
        }
        // A tombstone has no position, so it does not extend the span.
        if let Slot::Log(seq) = entry.slot {
            self.span.end = seq.next();
        }
        self.entries.push(entry);
    }

    /// Writes the entries so far as the segment of the log up to `end`.
    pub fn seal(&mut self, end: Seq, manifest: &mut Manifest, edits: &mut Edits) {
        let span = std::mem::replace(&mut self.span, end..end).start..end;
        let mut entries = std::mem::take(&mut self.entries);
        if entries.is_empty() {
            return;
        }
        entries.sort_by_key(|entry| entry.hash);
        let summary = Summary::of(span, &entries, self.latest_recorded);
        let id = self.next_id(manifest);
        edits.fill(TableId::Segments, segment::encode(id, &summary, &entries));
    }

    /// Writes a [shadow](Summary::is_shadow) after the segments that have been sealed.
    pub fn add_shadow(
        &mut self,
        hashes: RangeInclusive<IdHash>,
        filter: &[u8],
        manifest: &mut Manifest,
        edits: &mut Edits,
    ) {
        let records =
            segment::encode_shadow(self.next_id(manifest), self.span.start, hashes, filter);
        edits.fill(TableId::Segments, records);
    }

    fn next_id(&mut self, manifest: &mut Manifest) -> SegmentId {
        let id = manifest.next_segment;
        manifest.next_segment = id.next();
        self.written.push(id);
        id
    }
}

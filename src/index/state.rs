//! One durable state of the store, and the reads that need no index.

use std::ops::Range;

use crate::format::link::{Link, Pin};
use crate::format::receipt::{self, ReceiptRef};
use crate::format::retired::{self, Mark};
use crate::format::segment::{self, Entry, Page, Part, Summary};
use crate::state::durable::State;
use crate::state::manifest::SegmentId;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::storage::tables::Scan;
use crate::types::error::Result;
use crate::types::receipt::Receipt;

impl State {
    /// Whether a sweep has passed the receipt at `seq`, and must be told to look at it again
    /// when it is no longer pinned.
    pub fn is_swept_past(&self, seq: Seq) -> bool {
        self.manifest.cursors.iter().any(|cursor| cursor.next > seq)
    }

    pub fn tail_span(&self) -> Range<Seq> {
        self.manifest.sealed..self.head.next
    }

    pub fn receipt(&self, seq: Seq) -> Result<Option<Receipt>> {
        self.read(Area::Log).get(&seq.key(), |value| receipt::decode(seq, value))
    }

    /// Visits the stored bytes of the receipts in `span`.
    pub fn scan_log(
        &self,
        span: Range<Seq>,
        mut visit: impl FnMut(Seq, &[u8]) -> Result<Scan>,
    ) -> Result<()> {
        let keys = span.start.key()..span.end.key();
        self.read(Area::Log).scan(keys, |key, value| {
            self.meter.iter().for_each(|meter| meter.tick());
            visit(Seq::from_key(key)?, value)
        })
    }

    /// Visits every receipt in `span`.
    pub fn each_receipt(
        &self,
        span: Range<Seq>,
        mut visit: impl FnMut(Seq, &ReceiptRef<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        self.scan_log(span, |seq, value| {
            visit(seq, &ReceiptRef::decode(seq, value)?, value.len()).map(|()| Scan::Continue)
        })
    }

    /// Every mark in the block that starts at `block`.
    pub fn block(&self, block: Seq) -> Result<Vec<Mark>> {
        let key = block.key();
        Ok(self
            .read(Area::Retired)
            .get(&key, |value| retired::decode(&key, value))?
            .unwrap_or_default())
    }

    /// The marks in `span`, in order.
    pub fn marks(&self, span: Range<Seq>) -> Result<Vec<Mark>> {
        let mut marks = Vec::new();
        let keys = retired::block_of(span.start).key()..span.end.key();
        self.read(Area::Retired).each(keys, |key, value| {
            marks.extend(
                retired::decode(key, value)?.into_iter().filter(|it| span.contains(&it.seq)),
            );
            Ok(())
        })?;
        Ok(marks)
    }

    pub fn links(&self, target: Seq) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        self.read(Area::Links).each(Link::keys_of(target..target.next()), |key, value| {
            links.push(Link::decode(key, value)?.2);
            Ok(())
        })?;
        Ok(links)
    }

    /// Whether the review at `seq` is unresolved. It has either a pin or the link that resolved
    /// it, so that losing one record cannot pass for the other answer.
    pub fn review_is_open(&self, seq: Seq) -> Result<bool> {
        let key = Pin::Review.key(seq);
        let pinned = self.read(Area::Pins).get(&key, |value| Pin::decode(&key, value))?.is_some();
        if pinned == self.links(seq)?.iter().any(|link| link.resolves) {
            return Err(frame::damage(
                Area::Log,
                &seq.key(),
                "is a review that is neither open nor resolved",
            ));
        }
        Ok(pinned)
    }

    pub fn summary(&self, id: SegmentId) -> Result<Summary> {
        let decode = |value: &[u8]| Summary::decode(id, value, self.header.capacity());
        self.read(Area::Segments).require(&id.key(Part::Summary, 0), decode)
    }

    pub fn filter(&self, id: SegmentId) -> Result<Vec<u8>> {
        let capacity = self.header.capacity();
        let mut filter = Vec::with_capacity(segment::filter_bits(capacity) / 8);
        for page in 0..segment::filter_pages(capacity) {
            let key = id.key(Part::Filter, page);
            self.read(Area::Segments).require(&key, |value| {
                filter.extend_from_slice(frame::open(Area::Segments, &key, value)?);
                Ok(())
            })?;
        }
        if filter.len() * 8 != segment::filter_bits(capacity) {
            return Err(frame::damage(
                Area::Segments,
                &id.key(Part::Filter, 0),
                "has the wrong size",
            ));
        }
        Ok(filter)
    }

    pub fn page<T>(
        &self,
        id: SegmentId,
        page: usize,
        read: impl FnOnce(Page<'_>) -> Result<T>,
    ) -> Result<T> {
        let key = id.key(Part::Entries, page);
        self.read(Area::Segments).require(&key, |value| read(Page::decode(&key, value)?))
    }

    /// All of a segment's entries, in order.
    pub fn entries(&self, id: SegmentId, summary: &Summary) -> Result<Vec<Entry>> {
        let mut entries = Vec::with_capacity(summary.entries as usize);
        for page in 0..summary.pages() {
            self.page(id, page, |page| {
                page.entries().try_for_each(|it| it.map(|it| entries.push(it)))
            })?;
        }
        Ok(entries)
    }
}

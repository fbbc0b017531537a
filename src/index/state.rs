//! One durable state of the store, and the reads that need no index.

use std::ops::Range;
use std::sync::Arc;

use crate::format::frame;
use crate::format::header::{self, Header};
use crate::format::link::{Link, Pin};
use crate::format::manifest::{self, Head, Manifest};
use crate::format::place::{Area, Seq};
use crate::format::receipt::{self, ReceiptRef};
use crate::format::retired::{self, Mark};
use crate::format::segment::{self, Entry, Page, Part, SegmentId, Summary};
use crate::storage::tables::{ALL, End, Scan, Tables};
use crate::types::error::{Error, Refusal, Result};
use crate::types::progress::{Meter, OnProgress};
use crate::types::receipt::Receipt;

/// The store as one commit left it. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct State {
    pub tables: Arc<Tables>,
    pub header: Header,
    pub manifest: Arc<Manifest>,
    pub head: Head,
    /// Is told of each receipt and row that a long read passes.
    pub meter: Option<Arc<Meter>>,
}

impl State {
    pub fn load(tables: Tables) -> Result<Self> {
        if !tables.has_meta()? {
            return Err(Error::refused(Refusal::NotAStore));
        }
        let header = tables.require(Area::Meta, header::KEY, Header::decode)?;
        let mut manifest = tables.require(Area::Meta, manifest::KEY, Manifest::decode)?;
        let mut head = manifest.head;
        if let Some((key, value)) = tables.end(Area::Log, ALL, End::Last)? {
            let seq = Seq::from_key(&key)?;
            let last = ReceiptRef::decode(seq, &value)?;
            if seq >= head.next {
                head = Head { next: seq.next(), revision: last.store_revision() };
            }
            manifest.timekeeping.time = manifest.timekeeping.time.max(last.store_time());
        }
        // Nothing else would notice a log that has lost its end, and those ids would run again.
        let accounted = tables.count(Area::Log)?.saturating_add(manifest.retired);
        if accounted != head.next.0 {
            return Err(Error::damaged(format_args!(
                "{accounted} receipts were recorded, but the log ends at position {}",
                head.next
            )));
        }
        Ok(Self {
            tables: Arc::new(tables),
            header,
            manifest: Arc::new(manifest),
            head,
            meter: None,
        })
    }

    /// Reports the progress of a read that passes over the log `passes` times, and the rows once.
    pub fn metered(self, progress: Option<&OnProgress>, passes: u64) -> Result<Self> {
        let Some(progress) = progress else { return Ok(self) };
        let receipts = self.tables.count(Area::Log)?.saturating_mul(passes);
        let total = receipts.saturating_add(self.tables.count(Area::Rows)?);
        Ok(Self { meter: Some(Arc::new(Meter::new(progress.clone(), total))), ..self })
    }

    /// Whether a sweep has passed the receipt at `seq`, and must be told to look at it again
    /// when it is no longer pinned.
    pub fn is_swept_past(&self, seq: Seq) -> bool {
        self.manifest.cursors.iter().any(|cursor| cursor.next > seq)
    }

    pub fn tail_span(&self) -> Range<Seq> {
        self.manifest.sealed..self.head.next
    }

    pub fn receipt(&self, seq: Seq) -> Result<Option<Receipt>> {
        self.tables.get(Area::Log, &seq.key(), |value| receipt::decode(seq, value))
    }

    /// Visits the stored bytes of the receipts in `span`.
    pub fn scan_log(
        &self,
        span: Range<Seq>,
        mut visit: impl FnMut(Seq, &[u8]) -> Result<Scan>,
    ) -> Result<()> {
        let keys = span.start.key()..span.end.key();
        self.tables.scan(Area::Log, keys, |key, value| {
            self.meter.iter().for_each(|meter| meter.tick());
            visit(Seq::from_key(key)?, value)
        })
    }

    /// Visits every record of an area, and fails if any has been lost.
    pub fn each_record(
        &self,
        area: Area,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let meter = self.meter.as_ref().filter(|_| matches!(area, Area::Log | Area::Rows));
        let (mut found, expected) = (0, self.tables.count(area)?);
        self.tables.each(area, ALL, |key, value| {
            meter.iter().for_each(|meter| meter.tick());
            found += 1;
            visit(key, value)
        })?;
        if found != expected {
            let table = area.name();
            return Err(Error::damaged(format_args!(
                "the {table} table has {found} of its {expected} records"
            )));
        }
        Ok(())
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
            .tables
            .get(Area::Retired, &key, |value| retired::decode(&key, value))?
            .unwrap_or_default())
    }

    /// The marks in `span`, in order.
    pub fn marks(&self, span: Range<Seq>) -> Result<Vec<Mark>> {
        let mut marks = Vec::new();
        let keys = retired::block_of(span.start).key()..span.end.key();
        self.tables.each(Area::Retired, keys, |key, value| {
            marks.extend(
                retired::decode(key, value)?.into_iter().filter(|it| span.contains(&it.seq)),
            );
            Ok(())
        })?;
        Ok(marks)
    }

    pub fn links(&self, target: Seq) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        self.tables.each(Area::Links, Link::keys_of(target..target.next()), |key, value| {
            links.push(Link::decode(key, value)?.2);
            Ok(())
        })?;
        Ok(links)
    }

    /// Whether the review at `seq` is unresolved. It has either a pin or the link that resolved
    /// it, so that losing one record cannot pass for the other answer.
    pub fn review_is_open(&self, seq: Seq) -> Result<bool> {
        let key = Pin::Review.key(seq);
        let pinned = self.tables.get(Area::Pins, &key, |value| Pin::decode(&key, value))?.is_some();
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
        self.tables.require(Area::Segments, &id.key(Part::Summary, 0), decode)
    }

    pub fn filter(&self, id: SegmentId) -> Result<Vec<u8>> {
        let capacity = self.header.capacity();
        let mut filter = Vec::with_capacity(segment::filter_bits(capacity) / 8);
        for page in 0..segment::filter_pages(capacity) {
            let key = id.key(Part::Filter, page);
            self.tables.require(Area::Segments, &key, |value| {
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
        self.tables.require(Area::Segments, &key, |value| read(Page::decode(&key, value)?))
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

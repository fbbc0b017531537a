//! What is kept in memory of the sealed segments.

use std::collections::BTreeMap;

use super::filters::Filters;
use super::segment::Summary;
use super::stored;
use crate::error::{Error, Result};
use crate::records::receipts::marks;
use crate::state::{IdHash, SegmentId, Seq, State};

/// One sealed segment.
pub(crate) struct Segment {
    pub id: SegmentId,
    pub summary: Summary,
    /// The marks in its span, which a rewrite would fold in.
    pub marks: u32,
}

impl Segment {
    /// Its key in [`Segments::order`]. The id tells apart segments with the same empty span.
    fn place(&self) -> (Seq, Seq, SegmentId) {
        (self.summary.span.start, self.summary.span.end, self.id)
    }
}

/// The summaries and filters of all segments.
pub(crate) struct Segments {
    filters: Filters,
    /// Indexed by the column of the segment's filter.
    columns: Vec<Option<Segment>>,
    /// The columns by where their segments lie in the log.
    order: BTreeMap<(Seq, Seq, SegmentId), usize>,
}

impl Segments {
    /// Reads summaries and filters, but no entries. A lost or damaged page of entries cannot
    /// pass for "not seen", because the filter leads to it and the summary says it must exist.
    pub fn load(state: &State) -> Result<Self> {
        let mut segments = Self {
            filters: Filters::new(state.header.capacity()),
            columns: Vec::new(),
            order: BTreeMap::new(),
        };
        let mut covered = Seq(0);
        for &id in &state.manifest.segments {
            let summary = stored::summary(state, id)?;
            if summary.span.start < covered || summary.span.end > state.manifest.sealed {
                return Err(Error::damaged(format_args!("directory {} is out of place", id.0)));
            }
            covered = summary.span.end;
            let marks = marks::in_span(state, summary.span.clone())?.len() as u32;
            segments.insert(Segment { id, summary, marks }, &stored::filter(state, id)?);
        }
        Ok(segments)
    }

    /// The segments that may hold `hash`.
    pub fn candidates(&self, hash: IdHash) -> impl Iterator<Item = &Segment> {
        self.filters.columns_with(hash).filter_map(|column| self.in_column(column))
    }

    /// In the order of the log.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> + Clone {
        self.order.values().filter_map(|&column| self.in_column(column))
    }

    pub fn insert(&mut self, segment: Segment, filter: &[u8]) {
        // Reuse the column of a removed segment, so that the filters do not grow with each rewrite.
        let column = self.columns.iter().position(Option::is_none).unwrap_or_else(|| {
            self.columns.push(None);
            self.columns.len() - 1
        });
        self.filters.set(column, filter);
        self.order.insert(segment.place(), column);
        self.columns[column] = Some(segment);
    }

    /// Frees the column. Its filter's bits stay until it is reused, and lead nowhere.
    pub fn remove(&mut self, id: SegmentId) {
        for column in &mut self.columns {
            if let Some(segment) = column.take_if(|segment| segment.id == id) {
                self.order.remove(&segment.place());
            }
        }
    }

    /// Counts a new mark against the segment that covers `seq`.
    pub fn note_mark(&mut self, seq: Seq) {
        // That is the last segment which starts at or before `seq`.
        let column = self
            .order
            .range(..(seq.next(), Seq(0), SegmentId(0)))
            .next_back()
            .map(|(_, &column)| column);
        if let Some(segment) = column.and_then(|column| self.columns[column].as_mut()) {
            segment.marks += 1;
        }
    }

    fn in_column(&self, column: usize) -> Option<&Segment> {
        self.columns.get(column)?.as_ref()
    }
}

//! What sweeps know of the segments, in order to choose one to rewrite. It is read a few segments at
//! a time, so that no call and no open waits for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::error::Result;
use crate::records::receipts::index::segment::{DatedTombstones, Summary};
use crate::records::receipts::index::stored;
use crate::records::receipts::marks;
use crate::state::{SegmentId, Seq, State};

/// One sealed segment: its summary without the fences, and its marks.
pub(crate) struct Segment {
    pub id: SegmentId,
    pub span: Range<Seq>,
    pub entries: u32,
    pub in_log: u32,
    pub dated: Option<DatedTombstones>,
    /// The marks in its span, which a rewrite would fold in.
    pub marks: u32,
    /// It is a shadow or has turned out to be damaged, so that it holds up no other.
    pub is_passed_over: bool,
}

/// The segments at the start of the manifest's list.
#[derive(Default)]
pub(crate) struct Catalog {
    pub segments: Vec<Segment>,
    pub is_partial: bool,
    /// How many have turned out to be damaged.
    pub damaged: u64,
}

impl Catalog {
    /// Follows the manifest's list, for which it reads about `pages` pages at most.
    pub fn follow(&mut self, state: &State, mut pages: usize) -> Result<()> {
        let listed = &state.manifest.segments;
        let same = self.segments.iter().zip(listed).take_while(|(it, id)| it.id == **id).count();
        let mut known = BTreeMap::from_iter(self.segments.drain(same..).map(|it| (it.id, it)));
        if !known.is_empty() {
            let listed = BTreeSet::from_iter(&listed[same..]);
            known.retain(|id, _| listed.contains(id));
        }
        self.is_partial = false;
        for &id in &listed[same..] {
            let segment = match known.remove(&id) {
                Some(segment) => segment,
                // Those that are known already are not given up for one that comes before them.
                None if pages == 0 && known.is_empty() => {
                    self.is_partial = true;
                    break;
                }
                None => {
                    let segment = Segment::read(state, id)?;
                    pages =
                        pages.saturating_sub(1 + segment.marks as usize / marks::BLOCK as usize);

                    segment
                }
            };
            self.segments.push(segment);
        }
        Ok(())
    }

    /// Counts a new mark against the segment that covers `seq`.
    pub fn note_mark(&mut self, seq: Seq) {
        let at = self.segments.partition_point(|segment| segment.span.end <= seq);
        if let Some(segment) = self.segments.get_mut(at).filter(|it| it.span.contains(&seq)) {
            segment.marks += 1;
        }
    }
}

impl Segment {
    fn read(state: &State, id: SegmentId) -> Result<Self> {
        let summary = stored::summary(state, id)?;
        let is_passed_over = summary.is_shadow();
        let Summary { span, entries, in_log, dated, .. } = summary;
        let marks = marks::in_span(state, span.clone())?.len() as u32;
        Ok(Self { id, span, entries, in_log, dated, marks, is_passed_over })
    }
}

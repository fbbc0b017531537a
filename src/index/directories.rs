//! What is kept in memory of the sealed directories.

use std::collections::BTreeMap;

use super::filters::Filters;
use super::state::State;
use crate::format::directory::{DirectoryId, Summary};
use crate::format::header::IdHash;
use crate::format::place::Seq;
use crate::types::error::{Error, Result};

pub(crate) struct Directory {
    pub id: DirectoryId,
    pub summary: Summary,
    /// The marks in its span, which a rewrite would fold in.
    pub marks: u32,
}

impl Directory {
    fn place(&self) -> (Seq, Seq, DirectoryId) {
        (self.summary.span.start, self.summary.span.end, self.id)
    }
}

pub(crate) struct Directories {
    filters: Filters,
    /// Indexed by the lane of the directory's filter.
    lanes: Vec<Option<Directory>>,
    /// The lanes by where their directories lie in the log.
    order: BTreeMap<(Seq, Seq, DirectoryId), usize>,
}

impl Directories {
    /// Reads summaries and filters, but no entries. A lost or damaged page of entries cannot
    /// pass for "not seen", because the filter leads to it and the summary says it must exist.
    pub fn load(state: &State) -> Result<Self> {
        let mut directories = Self {
            filters: Filters::new(state.header.capacity()),
            lanes: Vec::new(),
            order: BTreeMap::new(),
        };
        let mut covered = Seq(0);
        for &id in &state.checkpoint.directories {
            let summary = state.summary(id)?;
            if summary.span.start < covered || summary.span.end > state.checkpoint.sealed {
                return Err(Error::damaged(format_args!("directory {} is out of place", id.0)));
            }
            covered = summary.span.end;
            let marks = state.marks(summary.span.clone())?.len() as u32;
            directories.insert(Directory { id, summary, marks }, &state.filter(id)?);
        }
        Ok(directories)
    }

    /// The directories that may hold `hash`.
    pub fn candidates(&self, hash: IdHash) -> impl Iterator<Item = &Directory> {
        self.filters.lanes_with(hash).filter_map(|lane| self.in_lane(lane))
    }

    /// In the order of the log.
    pub fn iter(&self) -> impl Iterator<Item = &Directory> + Clone {
        self.order.values().filter_map(|&lane| self.in_lane(lane))
    }

    pub fn insert(&mut self, directory: Directory, filter: &[u8]) {
        let lane = self.lanes.iter().position(Option::is_none).unwrap_or_else(|| {
            self.lanes.push(None);
            self.lanes.len() - 1
        });
        self.filters.set(lane, filter);
        self.order.insert(directory.place(), lane);
        self.lanes[lane] = Some(directory);
    }

    /// Frees the lane. Its filter's bits stay until it is reused, and lead nowhere.
    pub fn remove(&mut self, id: DirectoryId) {
        for lane in &mut self.lanes {
            if let Some(directory) = lane.take_if(|directory| directory.id == id) {
                self.order.remove(&directory.place());
            }
        }
    }

    pub fn note_mark(&mut self, seq: Seq) {
        let lane = self
            .order
            .range(..(seq.next(), Seq(0), DirectoryId(0)))
            .next_back()
            .map(|(_, &lane)| lane);
        if let Some(directory) = lane.and_then(|lane| self.lanes[lane].as_mut()) {
            directory.marks += 1;
        }
    }

    fn in_lane(&self, lane: usize) -> Option<&Directory> {
        self.lanes.get(lane)?.as_ref()
    }
}

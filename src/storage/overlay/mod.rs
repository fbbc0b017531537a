//! The commits that are in the journal and not yet in redb, in a form that can be read.
//!
//! An overlay is a value: a clone is cheap and never changes, which is what isolates snapshots.
//! Its entries point into the journal's records, so it takes about as much memory as they do.

pub(super) mod entries;
pub(super) mod layer;

use std::sync::Arc;

use self::entries::OverlayEntry;
use self::layer::Layer;
use super::area::Area;
use super::edits::{Edits, EncodedEdit, RECORD_OVERHEAD, Verb};
use super::scan::EVERY_KEY;
use crate::types::error::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Overlay([Option<Arc<Layer>>; Area::ALL.len()]);

impl Overlay {
    /// `None` if the journal has nothing for the area.
    pub fn layer(&self, area: Area) -> Option<&Layer> {
        self.0[area as usize].as_deref()
    }

    /// Applies the [encoded edits](Edits::encode) of the record with this number.
    pub fn apply(&mut self, number: u64, encoded: &Arc<[u8]>) -> Result<()> {
        let malformed =
            || Error::damaged(format_args!("commit {number} in the journal is malformed"));
        let mut at = 0;
        while at < encoded.len() {
            let edit = EncodedEdit::decode(encoded, at).ok_or_else(malformed)?;
            at = edit.value.end;
            let layer = Arc::make_mut(self.0[edit.area as usize].get_or_insert_default());
            match edit.verb {
                Verb::Clear => layer.clear(&encoded[edit.key], &encoded[edit.value], number),
                _ => layer.insert(OverlayEntry::new(encoded.clone(), &edit, number)),
            }
        }
        Ok(())
    }

    /// Lets go of the records up to this number, which a checkpoint has written.
    pub fn drop_through(&mut self, number: u64) {
        for slot in &mut self.0 {
            *slot = slot.as_ref().and_then(|layer| layer.after(number)).map(Arc::new);
        }
    }

    /// The edits that bring redb up to date.
    pub fn to_edits(&self) -> Edits {
        let mut edits = Edits::default();
        self.layers().for_each(|(area, layer)| layer.add_edits(area, &mut edits));
        edits
    }

    /// The part of those edits that only clears ranges.
    pub fn to_clears(&self) -> Edits {
        let mut edits = Edits::default();
        self.layers().for_each(|(area, layer)| layer.add_clears(area, &mut edits));
        edits
    }

    /// The size of the records that it adds.
    pub fn bytes(&self) -> u64 {
        let entries = self.layers().flat_map(|(_, layer)| layer.entries(EVERY_KEY));
        let size = |it: &OverlayEntry| Some(it.key().len() + it.value()?.len() + RECORD_OVERHEAD);
        entries.filter_map(size).sum::<usize>() as u64
    }

    fn layers(&self) -> impl Iterator<Item = (Area, &Layer)> {
        Area::ALL.into_iter().filter_map(|area| Some((area, self.layer(area)?)))
    }
}

//! The commits that are in the journal and not yet in redb, in a form that can be read.
//!
//! An overlay is a value: a clone is cheap and never changes, which is what isolates snapshots.
//! Its entries point into the journal's records, so it takes about as much memory as they do.

mod cleared;
pub(crate) mod entries;

use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use self::cleared::Cleared;
use self::entries::{Entries, OverlayEntry};
use super::edits::{Edits, EncodedEdit, RECORD_OVERHEAD, Verb};
use super::table::{EVERY_KEY, End, Keys, Records, TableId};
use crate::error::{Error, Result};

/// One layer of changes for each table that the journal has touched.
#[derive(Clone, Default)]
pub(super) struct Overlay([Option<Arc<Layer>>; TableId::ALL.len()]);

impl Overlay {
    /// `None` if the journal has nothing for the table.
    pub fn layer(&self, table: TableId) -> Option<&Layer> {
        self.0[table as usize].as_deref()
    }

    /// Applies the [encoded edits](Edits::encode) of the record with this number, and returns about
    /// the memory that they take.
    pub fn apply(&mut self, number: u64, encoded: &Arc<[u8]>) -> Result<usize> {
        let malformed =
            || Error::damaged(format_args!("commit {number} in the journal is malformed"));
        let (mut at, mut memory) = (0, encoded.len());
        // Most edits come in runs of ascending keys, each of which is merged into its layer at once.
        let (mut table, mut run) = (TableId::Meta, Vec::<OverlayEntry>::new());
        while at < encoded.len() {
            let edit = EncodedEdit::decode(encoded, at).ok_or_else(malformed)?;
            (at, memory) = (edit.value.end, memory + size_of::<OverlayEntry>());
            let entry = OverlayEntry::new(encoded.clone(), &edit, number);
            let is_clear = edit.verb == Verb::Clear;
            if is_clear
                || edit.table != table
                || run.last().is_some_and(|last| !last.precedes(&entry))
            {
                self.merge(std::mem::replace(&mut table, edit.table), &mut run);
            }
            if is_clear {
                self.layer_mut(table).clear(&encoded[edit.key], &encoded[edit.value], number);
            } else {
                run.push(entry);
            }
        }
        self.merge(table, &mut run);
        Ok(memory)
    }

    fn merge(&mut self, table: TableId, run: &mut Vec<OverlayEntry>) {
        if !run.is_empty() {
            self.layer_mut(table).entries.merge(run);
        }
    }

    fn layer_mut(&mut self, table: TableId) -> &mut Layer {
        Arc::make_mut(self.0[table as usize].get_or_insert_default())
    }

    /// Drops the changes of the records up to this number, which a checkpoint has written to redb.
    pub fn drop_through(&mut self, number: u64) {
        for slot in &mut self.0 {
            *slot = slot.as_ref().and_then(|layer| layer.after(number)).map(Arc::new);
        }
    }

    /// The edits that bring redb up to date.
    pub fn to_edits(&self) -> Edits {
        let mut edits = Edits::default();
        self.layers().for_each(|(table, layer)| layer.add_edits(table, &mut edits));
        edits
    }

    /// The part of those edits that only clears ranges.
    pub fn to_clears(&self) -> Edits {
        let mut edits = Edits::default();
        self.layers().for_each(|(table, layer)| layer.add_clears(table, &mut edits));
        edits
    }

    /// The size of the records that it adds.
    pub fn bytes(&self) -> u64 {
        let entries = self.layers().flat_map(|(_, layer)| layer.entries(EVERY_KEY));
        let size =
            |entry: &OverlayEntry| Some(entry.key().len() + entry.value()?.len() + RECORD_OVERHEAD);
        entries.filter_map(size).sum::<usize>() as u64
    }

    fn layers(&self) -> impl Iterator<Item = (TableId, &Layer)> {
        TableId::ALL.into_iter().filter_map(|table| Some((table, self.layer(table)?)))
    }
}

/// The journal's changes to one table.
#[derive(Clone, Default)]
pub(in crate::storage) struct Layer {
    entries: Entries,
    /// An entry inside a cleared range was written after it, and so takes precedence.
    cleared: Cleared,
}

impl Layer {
    /// `None` if redb has the answer, and `Some(None)` if the record has been removed.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let entry = self.entries.get(key).map(OverlayEntry::value);
        entry.or_else(|| self.is_cleared(key).then_some(None))
    }

    pub fn entries<'a>(
        &'a self,
        keys: Keys<'_>,
    ) -> impl DoubleEndedIterator<Item = &'a OverlayEntry> + use<'a> {
        self.entries.range(keys)
    }

    pub fn is_cleared(&self, key: &[u8]) -> bool {
        self.cleared.around(key).is_some()
    }

    pub fn cleared(&self) -> impl Iterator<Item = Keys<'_>> {
        self.cleared.iter().map(|(start, end, _)| (Included(start), Excluded(end)))
    }

    /// The parts of `keys` that no cleared range covers, from one end. Only there must redb be read.
    pub fn uncleared<'a>(&'a self, keys: Keys<'a>, from: End) -> impl Iterator<Item = Keys<'a>> {
        self.cleared.gaps(keys, from).filter(|keys| match *keys {
            (Included(start), Included(end)) => start <= end,
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) => start < end,
            _ => true,
        })
    }

    /// Deletes a range of keys, on behalf of the record with this number.
    pub fn clear(&mut self, start: &[u8], end: &[u8], number: u64) {
        if start >= end {
            return;
        }
        self.entries.remove((Included(start), Excluded(end)));
        self.cleared.add(start, end, number);
    }

    /// The changes made by the records after `number`, or `None` if there are none.
    pub fn after(&self, number: u64) -> Option<Self> {
        let entries = self.entries.after(number);
        let cleared = self.cleared.after(number);
        (!entries.is_empty() || !cleared.is_empty()).then_some(Self { entries, cleared })
    }

    pub fn add_clears(&self, table: TableId, edits: &mut Edits) {
        for (start, end, _) in self.cleared.iter() {
            edits.clear(table, start.to_vec()..end.to_vec());
        }
    }

    pub fn add_edits(&self, table: TableId, edits: &mut Edits) {
        // The clears come first, because an entry inside a cleared range is newer than it.
        self.add_clears(table, edits);
        let sized = |verb| {
            let entries = self.entries(EVERY_KEY).filter(|entry| entry.verb == verb);
            let (count, bytes) =
                entries.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.bytes()));
            Records::with_capacity(count, bytes)
        };
        let (mut puts, mut fills) = (sized(Verb::Put), sized(Verb::Fill));
        for entry in self.entries(EVERY_KEY) {
            match entry.value() {
                Some(value) if entry.verb == Verb::Fill => fills.push(entry.key(), value),
                Some(value) => puts.push(entry.key(), value),
                None => edits.remove(table, entry.key().to_vec()),
            }
        }
        edits.fill(table, fills);
        edits.put_all(table, puts);
    }
}

//! Reads from one snapshot of the store: a redb transaction, with the journal's commits over it.

use std::ops::Bound::{Excluded, Included};
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use super::base::Base;
use super::damage::Alarms;
use super::edits::Edits;
use super::frame;
use super::overlay::entries::OverlayEntry;
use super::overlay::{Layer, Overlay};
use super::packed::block::BlockKey;
use super::packed::{PACKED_TABLE, Packer, block};
use super::redb::backend::PageFile;
use super::redb::pages::allocation::Allocation;
use super::redb::pages::survey::Roots;
use super::superblock::RingShape;
use super::table::{ALL, EVERY_KEY, End, Keys, Record, Scan, TableId, Visit, position_near};
use super::totals::{LogTally, Tally, Total};
use crate::error::Result;
use crate::memory::Memory;
use crate::model::Space;

/// The tables as one commit left them.
#[derive(Clone)]
pub(crate) struct Tables {
    base: Arc<dyn Base>,
    overlay: Overlay,
    pages: PageFile,
    journal_bytes: u64,
}

impl Tables {
    /// The records of `base` alone.
    pub fn new(base: Arc<dyn Base>, pages: PageFile) -> Self {
        Self { base, overlay: Overlay::default(), pages, journal_bytes: 0 }
    }

    /// These tables with a journal's commits laid over them.
    pub(super) fn with_journal(self, overlay: Overlay, ring: RingShape) -> Self {
        Self { overlay, journal_bytes: ring.bytes(), ..self }
    }

    /// These tables as they would be after `edits`, which are applied only in memory.
    pub fn with_edits(mut self, edits: &Edits) -> Result<Self> {
        // The edits belong to no journal record, and no checkpoint will ever drop them.
        self.overlay.apply(u64::MAX, &edits.encode().into()).map(|_| self)
    }

    /// The size of the file's journal.
    pub fn journal_bytes(&self) -> u64 {
        self.journal_bytes
    }

    /// The space that the store takes now, from redb's map of free pages. `None` if redb's last
    /// commit has not saved that map.
    pub fn space(&self) -> Result<Option<Space>> {
        let allocation = Allocation::read(&*self.pages.disk)?;
        allocation.map(|pages| self.space_with(pages.live_bytes, pages.held_bytes)).transpose()
    }

    fn space_with(&self, live_bytes: u64, held_bytes: u64) -> Result<Space> {
        Ok(Space {
            live_bytes: live_bytes + self.overlay.bytes(),
            held_bytes,
            journal_bytes: self.journal_bytes(),
            disk_bytes: self.pages.file.allocated_bytes()?,
        })
    }

    /// The file that they are in.
    pub fn disk(&self) -> &dyn super::Disk {
        &*self.pages.file
    }

    pub fn alarms(&self) -> &Arc<Alarms> {
        &self.pages.alarms
    }

    /// See [`BtreeSnapshot::scrub`](super::BtreeSnapshot::scrub).
    pub fn scrub(&self, slice: Range<f64>) -> Result<()> {
        self.base.stored().scrub(slice)
    }

    /// Reads the current [`Roots`]. Keep this snapshot open while they are in use.
    pub fn roots(&self) -> Result<Roots> {
        Ok(Roots::read(self.pages.disk.clone())?)
    }

    /// The name of a table in the file that is none of the store's.
    pub fn foreign_table(&self) -> Option<String> {
        self.base.stored().foreign_table()
    }

    /// Visits a table's records from loose leaves, which may be stale, in no order.
    pub fn each_found(
        &self,
        table: TableId,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.base.each_found(table, &mut visit)
    }

    /// Whether this is the file of a store, sound or not.
    pub fn has_meta(&self) -> bool {
        self.base.stored().has(TableId::Meta)
    }

    pub fn read(&self, table: TableId) -> Reader<'_> {
        Reader { base: &*self.base, layer: self.overlay.layer(table), table }
    }

    /// The memory budget that the file was opened with.
    pub fn memory(&self) -> Memory {
        self.base.stored().memory()
    }

    /// Passes `read` the first position and the rows of the block that has the log's `position`, which
    /// saves unpacking the record. `None` says only that this short cut is closed: the record may be in
    /// the journal, or damaged.
    pub fn in_block<T>(
        &self,
        position: u64,
        mut read: impl FnMut(u64, &[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let (key, stored) = (position.to_be_bytes(), self.base.stored());
        let is_newer =
            self.overlay.layer(PACKED_TABLE).is_some_and(|layer| layer.get(&key).is_some());
        if is_newer || !self.base.is_packed() {
            return Ok(None);
        }
        // The outer option says whether this is the block.
        let mut open = |key: &[u8], value: &[u8]| {
            let key = BlockKey::decode(key).ok().filter(|key| key.first <= position)?;
            Some(block::rows(key, value).and_then(|rows| read(key.first, &rows)))
        };
        let mut found = stored.guess(PACKED_TABLE, (&key, block::KEY_BYTES), &mut open)?;
        if found.is_none() {
            stored.walk(PACKED_TABLE, borrowed(&(key..)), End::First, &mut |key, value| {
                found = open(key, value);
                Ok(Scan::Stop)
            })?;
        }
        Ok(found.flatten())
    }

    /// What `load` makes of one table. The first such value is kept for as long as redb's snapshot is.
    pub fn memoized<T: Send + Sync + 'static>(
        &self,
        table: TableId,
        load: impl FnOnce(Reader<'_>) -> Result<T>,
    ) -> Result<Arc<T>> {
        let reader = self.read(table);
        let memo = reader.layer.is_none().then_some(&self.base.stored().memo);
        match memo.and_then(|memo| memo.get()?.clone().downcast().ok()) {
            Some(known) => Ok(known),
            None => load(reader).map(Arc::new).inspect(|loaded| {
                memo.inspect(|memo| _ = memo.set(loaded.clone()));
            }),
        }
    }

    /// The count and size of the receipts. It starts from the stored totals, and reads only what
    /// the journal has changed.
    pub fn log_tally(&self, packer: Packer) -> Result<LogTally> {
        let measure = |key: &[u8], value: &[u8]| {
            LogTally::of(value, (packer.is_compact)((position_near(key), value)))
        };
        self.read(TableId::Log).adjust_for_journal(self.base.totals()?.log, measure)
    }

    /// As [`log_tally`](Self::log_tally), for the application's rows.
    pub fn row_tally(&self) -> Result<Tally> {
        self.read(TableId::Rows).adjust_for_journal(self.base.totals()?.rows, Tally::of)
    }

    /// As [`space`](Self::space), but falls back to reading every page if there is no map.
    pub fn space_or_scan(&self) -> Result<Space> {
        let pages = TableId::ALL.iter().map(|&table| self.base.stored().live_bytes(table));
        self.space()?.map_or_else(|| self.space_with(pages.sum::<Result<u64>>()?, 0), Ok)
    }
}

/// Reads one table of one snapshot. It is the only way to a stored record.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    base: &'a dyn Base,
    layer: Option<&'a Layer>,
    table: TableId,
}

impl Reader<'_> {
    pub fn get<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        if let Some(newer) = self.layer.and_then(|layer| layer.get(key)) {
            return newer.map(read).transpose();
        }
        // `Base::get` takes an `FnMut` so that it can be a trait object, and calls it at most once.
        let (mut read, mut found) = (Some(read), None);
        self.base.get(self.table, key, &mut |value| {
            found = read.take().map(|read| read(value)).transpose()?;
            Ok(())
        })?;
        Ok(found)
    }

    /// Reads a record that has to be there.
    pub fn require<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| frame::damage(self.table, key, "is missing"))
    }

    /// Visits records in the order of their keys.
    pub fn scan<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        visit: impl FnMut(&[u8], &[u8]) -> Result<Scan>,
    ) -> Result<()> {
        self.scan_from(keys, End::First, visit)
    }

    /// Visits records from either end.
    pub fn scan_from<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        from: End,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Scan>,
    ) -> Result<()> {
        self.walk(borrowed(&keys), from, &mut visit).map(drop)
    }

    /// Visits every record in a range.
    pub fn each<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(keys, |key, value| visit(key, value).map(|()| Scan::Continue))
    }

    /// The record at one end of a range.
    pub fn end<K: AsRef<[u8]>>(
        self,
        keys: impl RangeBounds<K>,
        end: End,
    ) -> Result<Option<Record>> {
        let mut found = None;
        self.walk(borrowed(&keys), end, &mut |key, value| {
            found = Some((key.to_vec(), value.to_vec()));
            Ok(Scan::Stop)
        })?;
        Ok(found)
    }

    /// The number of records. It starts from the number that redb noted, so it reads only what the
    /// journal has changed, and it differs from what a scan finds if records have been lost.
    pub fn count(self) -> Result<u64> {
        let noted = Tally { count: self.base.count(self.table)?, bytes: 0 };
        Ok(self.adjust_for_journal(noted, Tally::of)?.count)
    }

    /// Adjusts a `total` of redb's records for what the journal has added, replaced and removed.
    fn adjust_for_journal<T: Total>(
        self,
        mut total: T,
        measure: impl Fn(&[u8], &[u8]) -> T,
    ) -> Result<T> {
        let Some(layer) = self.layer else { return Ok(total) };
        for keys in layer.cleared() {
            self.base.walk(self.table, keys, End::First, &mut |key, old| {
                total.subtract(measure(key, old));
                Ok(Scan::Continue)
            })?;
        }
        // A key past redb's last cannot replace anything, which saves a lookup for each new
        // receipt.
        let last = Self { layer: None, ..self }.end(ALL, End::Last)?.unwrap_or_default().0;
        for entry in layer.entries(EVERY_KEY) {
            let key = entry.key();
            entry.value().inspect(|value| total.add(measure(key, value)));
            // Records in cleared ranges were already subtracted above.
            if key <= &last[..] && !layer.is_cleared(key) {
                self.base.get(self.table, key, &mut |old| {
                    total.subtract(measure(key, old));
                    Ok(())
                })?;
            }
        }
        Ok(total)
    }

    /// Whether the table is known to be empty without a scan. It returns `false` while the journal
    /// has any change to the table, even one that emptied it.
    pub fn is_surely_empty(self) -> Result<bool> {
        Ok(self.layer.is_none() && self.base.count(self.table)? == 0)
    }

    /// Merges the journal's entries with redb's records, in order from one end.
    fn walk(self, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan> {
        let Some(layer) = self.layer else { return self.base.walk(self.table, keys, from, visit) };
        let mut entries = layer.entries(keys);
        let mut newer = std::iter::from_fn(|| from.take(&mut entries)).peekable();
        let show = |entry: &OverlayEntry, visit: Visit<'_>| {
            entry.value().map_or(Ok(Scan::Continue), |value| visit(entry.key(), value))
        };
        for range in layer.uncleared(keys, from) {
            // The entries before this range come first. Otherwise a scan that stops at one of them would
            // pass every range in which redb has nothing.
            if let Included(edge) | Excluded(edge) =
                if from == End::First { range.0 } else { range.1 }
            {
                while let Some(entry) = newer.next_if(|entry| from.meets_first(entry.key(), edge)) {
                    if show(entry, visit)? == Scan::Stop {
                        return Ok(Scan::Stop);
                    }
                }
            }
            let merge = &mut |key: &[u8], value: &[u8]| {
                // Visit the journal's entries up to this key first. One with the same key replaces
                // or removes redb's record.
                while let Some(entry) = newer.next_if(|entry| !from.meets_first(key, entry.key())) {
                    let scan = show(entry, visit)?;
                    if scan == Scan::Stop || entry.key() == key {
                        return Ok(scan);
                    }
                }
                visit(key, value)
            };
            if self.base.walk(self.table, range, from, merge)? == Scan::Stop {
                return Ok(Scan::Stop);
            }
        }
        // These entries lie beyond the last record that redb has in the range.
        for entry in newer {
            if show(entry, visit)? == Scan::Stop {
                return Ok(Scan::Stop);
            }
        }
        Ok(Scan::Continue)
    }
}

fn borrowed<'a, K: AsRef<[u8]> + 'a>(keys: &'a impl RangeBounds<K>) -> Keys<'a> {
    (keys.start_bound().map(K::as_ref), keys.end_bound().map(K::as_ref))
}

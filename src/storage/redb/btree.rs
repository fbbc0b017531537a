//! The redb database inside a file: opens and closes it, and applies edits to it in write
//! transactions.

use std::ops::Bound;
use std::sync::Arc;

use redb::{
    Builder, CompactionMode, ConcurrencyMode, CursorError, DatabaseError, ReadableDatabase,
    WriteTransaction,
};

use super::backend::{Backend, PageFile, RecentWrites};
use super::failure::guarded;
use super::pages::checker::PageChecker;
use super::snapshot::{BtreeSnapshot, FOUND_TABLE, definition};
use crate::error::{Error, Result};
use crate::storage::edits::{Edit, Edits};
use crate::storage::packed::block::BlockKey;
use crate::storage::packed::read::WalkBlocks;
use crate::storage::packed::write::repack;
use crate::storage::packed::{PACKED_TABLE, Packer, block};
use crate::storage::settings::Settings;
use crate::storage::table::{EVERY_KEY, End, Records, Scan, TableId};
use crate::storage::totals::{Tally, Total as _, Totals};
use crate::storage::volume::{CAN_SHARE_FILES, sync_or_drop_cache};

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
}

/// An open redb database. Closing it commits, which can panic on a damaged file, so `Drop` closes
/// it under the panic guard.
pub(crate) struct Btree {
    handle: Option<Handle>,
    /// Each snapshot holds a clone, so the reference count says how many are open.
    snapshots: Arc<()>,
    pub(in crate::storage) recent_writes: RecentWrites,
    checker: Arc<PageChecker>,
    pub pages: PageFile,
}

fn builder(pages: &PageFile, settings: Settings) -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(settings.cache_bytes).set_check_integrity_on_open(settings.check_pages);
    // This mode lets readers in other processes open the file beside the writer.
    if CAN_SHARE_FILES && pages.file.lockable().is_some() {
        builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
    }
    builder
}

impl Btree {
    /// Changes nothing, and returns `None` if a crash has left the file to be recovered.
    pub fn open_read_only(pages: &PageFile, settings: Settings) -> Result<Option<Self>> {
        // A power cut during recovery can leave a file that is marked clean and still names its
        // torn commit. redb's full check would call that file corrupt, so first find out without
        // the check whether it needs recovery.
        let unchecked = Settings { check_pages: false, ..settings };
        if settings.check_pages && Self::open_read_only(pages, unchecked)?.is_none() {
            return Ok(None);
        }
        let backend = Backend::new(pages)?;
        let checker = backend.checker.clone();
        checker.start(&*pages.disk)?;
        let opened =
            guarded(|| match builder(pages, settings).open_read_only_with_backend(backend) {
                // This is how redb says that the file needs recovery, which a reader cannot do.
                Err(DatabaseError::RepairAborted) => Ok(None),
                opened => Ok(Some(Handle::ReadOnly(opened?))),
            })?;
        Ok(opened.map(|handle| Self::new(handle, pages, RecentWrites::default(), checker)))
    }

    /// Opens the database for writing. redb recovers it if need be, and initialises it if it is
    /// empty.
    pub fn open(pages: &PageFile, settings: Settings) -> Result<Self> {
        let backend = Backend::new(pages)?;
        let (recent_writes, checker) = (backend.recent_writes.clone(), backend.checker.clone());
        checker.start(&*pages.disk)?;
        let database = guarded(|| Ok(builder(pages, settings).create_with_backend(backend)?))?;
        // Recovery may have rolled back one commit. Its torn pages raised the alarm but are not
        // damage.
        pages.alarms.damage.clear();
        let btree = Self::new(Handle::Writable(database), pages, recent_writes, checker);
        // For the same reason the roots may have changed, so learn them again.
        btree.checker.start(&*pages.disk)?;
        Ok(btree)
    }

    fn new(
        handle: Handle,
        pages: &PageFile,
        recent_writes: RecentWrites,
        checker: Arc<PageChecker>,
    ) -> Self {
        Self {
            handle: Some(handle),
            snapshots: Arc::default(),
            recent_writes,
            checker,
            pages: pages.clone(),
        }
    }

    /// How many snapshots this process has open.
    pub fn open_snapshots(&self) -> usize {
        Arc::strong_count(&self.snapshots) - 1
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.handle, Some(Handle::Writable(_)))
    }

    pub fn snapshot(&self) -> Result<BtreeSnapshot> {
        let transaction = guarded(|| match &self.handle {
            Some(Handle::Writable(database)) => Ok(database.begin_read()?),
            Some(Handle::ReadOnly(database)) => Ok(database.begin_read()?),
            None => Err(redb::Error::DatabaseClosed),
        })?;
        // A writer in another process may have reused pages, which makes the known checksums stale.
        if !self.is_writable() {
            self.checker.stop_if_written(&*self.pages.disk)?;
        }
        Ok(BtreeSnapshot::new(transaction, self.snapshots.clone()))
    }

    /// Makes the tables of a new file, with these first records.
    pub(in crate::storage) fn create_tables(&self, edits: &Edits) -> Result<()> {
        self.write(|transaction| {
            for table_id in TableId::ALL.into_iter().filter(|table_id| !table_id.is_optional()) {
                transaction.open_table(definition(table_id))?;
            }
            Totals::default().to_edits().apply(transaction)?;
            edits.apply(transaction)
        })
    }

    /// Applies `edits`, and some `extra` ones outside the log and the rows, in one write
    /// transaction, and returns once that is durable. After an error it may or may not be durable.
    pub(in crate::storage) fn commit(
        &self,
        packer: Packer,
        edits: &Edits,
        extra: Edits,
    ) -> Result<()> {
        // Only the log needs packing, and only the log and the rows have totals.
        if !edits.touches(PACKED_TABLE) && !edits.touches(TableId::Rows) {
            return self.write(|transaction| {
                edits.apply(transaction).and_then(|()| extra.apply(transaction))
            });
        }
        let before = self.snapshot()?;
        let mut totals = before.totals()?;
        let walk: WalkBlocks<'_> =
            &|keys, from, visit| before.walk(PACKED_TABLE, keys, from, visit);
        let blocks = repack(packer, walk, edits, &mut totals.log)?;
        // An open snapshot would keep this commit from reusing the pages that the last one freed.
        drop(before);
        self.write(|transaction| {
            for table_id in TableId::ALL {
                match table_id {
                    PACKED_TABLE => blocks.apply(transaction)?,
                    TableId::Rows => edits.apply_to(table_id, transaction, &mut totals.rows)?,
                    _ => edits.apply_to(table_id, transaction, &mut Tally::default())?,
                }
            }
            // The totals commit with the records that they count, so a crash cannot separate them.
            totals.to_edits().apply(transaction)?;
            extra.apply(transaction)
        })
    }

    /// Commits an empty transaction, which makes redb free the pages that no snapshot needs and
    /// save its map of free pages.
    pub(in crate::storage) fn record_allocation(&self) -> Result<()> {
        self.write(|_| Ok(()))
    }

    /// Counts the totals afresh, after damage has taken records.
    pub(in crate::storage) fn recount(&self) -> Result<()> {
        let (snapshot, mut totals) = (self.snapshot()?, Totals::default());
        snapshot.walk(PACKED_TABLE, EVERY_KEY, End::First, &mut |key, value| {
            totals.log.add(block::tally(BlockKey::decode(key)?, value));
            Ok(Scan::Continue)
        })?;
        snapshot.walk(TableId::Rows, EVERY_KEY, End::First, &mut |key, value| {
            totals.rows.add(Tally::of(key, value));
            Ok(Scan::Continue)
        })?;
        self.write(|transaction| totals.to_edits().apply(transaction))
    }

    /// Frees the loose leaves that mending has kept for a repair.
    pub fn drop_found(&self) -> Result<()> {
        self.write(|transaction| {
            transaction.delete_table(FOUND_TABLE)?;
            Ok(())
        })
    }

    /// Runs `edit` in a write transaction, and commits it.
    ///
    /// The journal makes these transactions rare, so each can afford two phases and saving the map
    /// of free pages. As a result a torn transaction is never taken for a complete one, and opening
    /// after a crash reads few pages.
    fn write(&self, edit: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>) -> Result<()> {
        let Some(Handle::Writable(database)) = &self.handle else { return Err(Error::ReadOnly) };
        guarded(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(true);
            transaction.set_quick_repair(true);
            edit(&transaction)?;
            Ok(transaction.commit()?)
        })?;
        // The second copy of the header is written after the commit's last sync. Until it is durable,
        // nothing that the older header needs may be reused or erased.
        Ok(sync_or_drop_cache(&*self.pages.disk)
            .inspect_err(|_| self.pages.alarms.failure.raise())?)
    }

    /// Moves pages to the front of the file and cuts off the rest. No snapshot may be open.
    pub fn compact(&mut self) -> Result<()> {
        let Some(Handle::Writable(database)) = &mut self.handle else {
            return Err(Error::ReadOnly);
        };
        guarded(|| Ok(database.compact(CompactionMode::Maximum).map(drop)?))
    }

    pub fn close(&mut self) -> Result<()> {
        guarded(|| match self.handle.take() {
            Some(Handle::Writable(database)) => Ok(database.close()?),
            Some(Handle::ReadOnly(database)) => Ok(database.close()?),
            None => Ok(()),
        })
    }
}

impl Drop for Btree {
    fn drop(&mut self) {
        let _nobody_to_tell = self.close();
    }
}

impl Edits {
    fn apply(&self, transaction: &WriteTransaction) -> Result<(), redb::Error> {
        self.tables
            .keys()
            .try_for_each(|&table_id| self.apply_to(table_id, transaction, &mut Tally::default()))
    }

    /// Applies the edits to one table, and brings its `tally` up to date.
    fn apply_to(
        &self,
        table_id: TableId,
        transaction: &WriteTransaction,
        tally: &mut Tally,
    ) -> Result<(), redb::Error> {
        let Some(edits) = self.tables.get(&table_id) else { return Ok(()) };
        let mut table = transaction.open_table(definition(table_id))?;
        for edit in edits {
            match edit {
                Edit::Put((key, value)) => put(&mut table, (key, value), tally)?,
                Edit::Remove(key) => {
                    if let Some(old) = table.remove(&key[..])? {
                        tally.subtract(Tally::of(key, old.value()));
                    }
                }
                Edit::Clear(keys) => {
                    table.retain_in(&keys.start[..]..&keys.end[..], |key, old| {
                        tally.subtract(Tally::of(key, old));
                        false
                    })?
                }
                Edit::Fill(records) => fill(&mut table, records, tally)?,
                Edit::PutAll(records) => {
                    records.iter().try_for_each(|record| put(&mut table, record, tally))?
                }
            }
        }
        Ok(())
    }
}

type RawTable<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

/// Inserts or replaces one record, and updates `tally`.
fn put(
    table: &mut RawTable<'_>,
    (key, value): (&[u8], &[u8]),
    tally: &mut Tally,
) -> Result<(), redb::Error> {
    tally.add(Tally::of(key, value));
    if let Some(old) = table.insert(key, value)? {
        tally.subtract(Tally::of(key, old.value()));
    }
    Ok(())
}

/// Inserts ascending records through a cursor, which avoids a search for each and leaves the pages
/// full.
fn fill(table: &mut RawTable<'_>, records: &Records, tally: &mut Tally) -> Result<(), redb::Error> {
    let mut at = 0;
    while at < records.len() {
        let (start, mut cursor) = (at, table.lower_bound_mut(Bound::Included(records.get(at).0))?);
        while at < records.len() {
            let (key, value) = records.get(at);
            match cursor.insert_before(key, value) {
                Ok(()) => tally.add(Tally::of(key, value)),
                // An existing record is in the way, so seek again from this key.
                Err(CursorError::UnorderedKey) => break,
                Err(error) => return Err(error.into()),
            }
            at += 1;
        }
        cursor.close()?;
        // No progress means that this very key exists, and the cursor cannot overwrite a record.
        if at == start {
            put(table, records.get(at), tally)?;
            at += 1;
        }
    }
    Ok(())
}

//! The redb database inside a file: opens it, commits to it and closes it.

use std::sync::Arc;

use redb::{Builder, CompactionMode, ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::backend::{Backend, PageFile, RecentWrites};
use super::failure::guarded;
use super::pages::checker::PageChecker;
use super::snapshot::{BtreeSnapshot, FOUND_TABLE, definition};
use crate::error::{Error, Result};
use crate::storage::edits::Edits;
use crate::storage::packed::block::BlockKey;
use crate::storage::packed::read::WalkBlocks;
use crate::storage::packed::write::repack;
use crate::storage::packed::{PACKED_TABLE, Packer, block};
use crate::storage::settings::Settings;
use crate::storage::table::{EVERY_KEY, End, Scan, TableId};
use crate::storage::totals::{Tally, Total as _, Totals};
use crate::storage::volume::CAN_SHARE_FILES;

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
}

/// Closing commits, which on a damaged file can panic, so dropping this closes under the guard.
pub(crate) struct Btree {
    handle: Option<Handle>,
    snapshots: Arc<()>,
    pub(in crate::storage) recent_writes: RecentWrites,
    checker: Arc<PageChecker>,
    pub pages: PageFile,
}

fn builder(pages: &PageFile, settings: Settings) -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(settings.cache_bytes).set_check_integrity_on_open(settings.check_pages);
    if CAN_SHARE_FILES && pages.file.lockable().is_some() {
        builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
    }
    builder
}

impl Btree {
    /// Changes nothing, and returns `None` if a crash has left the file to be recovered.
    pub fn open_read_only(pages: &PageFile, settings: Settings) -> Result<Option<Self>> {
        // A power cut during recovery can leave a file that is marked clean and still names its
        // torn commit. redb would check that commit, and call the file corrupt.
        let unchecked = Settings { check_pages: false, ..settings };
        if settings.check_pages && Self::open_read_only(pages, unchecked)?.is_none() {
            return Ok(None);
        }
        let backend = Backend::new(pages)?;
        let checker = backend.checker.clone();
        checker.start(&*pages.disk)?;
        let opened =
            guarded(|| match builder(pages, settings).open_read_only_with_backend(backend) {
                Err(DatabaseError::RepairAborted) => Ok(None),
                opened => Ok(Some(Handle::ReadOnly(opened?))),
            })?;
        Ok(opened.map(|handle| Self::new(handle, pages, RecentWrites::default(), checker)))
    }

    /// Recovers the file if need be, and starts afresh if it is empty.
    pub fn open(pages: &PageFile, settings: Settings) -> Result<Self> {
        let backend = Backend::new(pages)?;
        let (recent_writes, checker) = (backend.recent_writes.clone(), backend.checker.clone());
        checker.start(&*pages.disk)?;
        let database = guarded(|| Ok(builder(pages, settings).create_with_backend(backend)?))?;
        // Recovery may have gone back by one commit, whose torn pages are no damage.
        pages.alarms.damage.clear();
        let btree = Self::new(Handle::Writable(database), pages, recent_writes, checker);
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

    /// Applies the edits, and some `extra` ones outside the log, in one write transaction, and returns once that is durable.
    /// After an error it may be durable all the same.
    pub(in crate::storage) fn commit(
        &self,
        packer: Packer,
        edits: &Edits,
        extra: Edits,
    ) -> Result<()> {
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
            totals.to_edits().apply(transaction)?;
            extra.apply(transaction)
        })
    }

    /// Commits nothing, which makes redb free the pages that no snapshot needs any more, and save its map of free pages.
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

    /// The journal makes these transactions rare, so each can afford two phases and the map of free pages. With
    /// those, a torn transaction is never taken for a whole one, and opening after a crash reads few pages.
    fn write(
        &self,
        edit: impl FnOnce(&redb::WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let Some(Handle::Writable(database)) = &self.handle else { return Err(Error::ReadOnly) };
        guarded(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(true);
            transaction.set_quick_repair(true);
            edit(&transaction)?;
            Ok(transaction.commit()?)
        })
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

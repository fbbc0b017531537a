//! The redb database inside a file: opens it, commits to it and closes it.

use std::sync::Arc;

use redb::{Builder, CompactionMode, ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::area::Area;
use super::backend::{Backend, RecentWrites};
use super::edits::Edits;
use super::failure::guarded;
use super::layout::Layout;
use super::packed::block::{self, BlockKey};
use super::packed::read::WalkBlocks;
use super::packed::write::repack;
use super::packed::{PACKED_AREA, Packer};
use super::pages::checker::PageChecker;
use super::scan::{EVERY_KEY, End, Scan};
use super::settings::{CommitMode, Settings};
use super::snapshot::{BtreeSnapshot, FOUND_TABLE, definition};
use super::totals::{TOTALS_KEY, Tally, Total as _, Totals};
use super::volume::Disk;
use crate::types::error::{Error, Result};

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
}

/// Closing commits, which on a damaged file can panic, so dropping this closes under the guard.
pub(super) struct Btree {
    handle: Option<Handle>,
    /// Set if the log is packed.
    packer: Option<Packer>,
    snapshots: Arc<()>,
    pub recent_writes: RecentWrites,
    checker: Arc<PageChecker>,
    disk: Arc<dyn Disk>,
}

fn builder(layout: &Layout, settings: Settings) -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(settings.cache_bytes).set_check_integrity_on_open(settings.check_pages);
    if settings.admits_readers(layout.ring.is_some()) && layout.file.lockable().is_some() {
        builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
    }
    builder
}

impl Btree {
    /// Changes nothing, and returns `None` if a crash has left the file to be recovered.
    pub fn open_read_only(layout: &Layout, settings: Settings) -> Result<Option<Self>> {
        // A power cut during recovery can leave a file that is marked clean and still names its
        // torn commit. redb would check that commit, and call the file corrupt.
        let unchecked = Settings { check_pages: false, ..settings };
        if settings.check_pages && Self::open_read_only(layout, unchecked)?.is_none() {
            return Ok(None);
        }
        let backend = Backend::new(layout)?;
        let checker = backend.checker.clone();
        checker.start(&*layout.btree)?;
        let opened =
            guarded(|| match builder(layout, settings).open_read_only_with_backend(backend) {
                Err(DatabaseError::RepairAborted) => Ok(None),
                opened => Ok(Some(Handle::ReadOnly(opened?))),
            })?;
        opened
            .map(|handle| Self::new(handle, layout, settings, RecentWrites::default(), checker))
            .transpose()
    }

    /// Recovers the file if need be, and starts afresh if it is empty.
    pub fn open(layout: &Layout, settings: Settings) -> Result<Self> {
        let backend = Backend::new(layout)?;
        let (recent_writes, checker) = (backend.recent_writes.clone(), backend.checker.clone());
        checker.start(&*layout.btree)?;
        let database = guarded(|| Ok(builder(layout, settings).create_with_backend(backend)?))?;
        // Recovery may have gone back by one commit, whose torn pages are no damage.
        layout.alarms.damage.clear();
        let btree =
            Self::new(Handle::Writable(database), layout, settings, recent_writes, checker)?;
        btree.checker.start(&*layout.btree)?;
        Ok(btree)
    }

    fn new(
        handle: Handle,
        layout: &Layout,
        settings: Settings,
        recent_writes: RecentWrites,
        checker: Arc<PageChecker>,
    ) -> Result<Self> {
        let mut btree = Self {
            handle: Some(handle),
            packer: None,
            snapshots: Arc::default(),
            recent_writes,
            checker,
            disk: layout.btree.clone(),
        };
        let snapshot = btree.snapshot()?;
        let is_packed = snapshot.has(Area::Meta)?
            && snapshot.get(Area::Meta, TOTALS_KEY, |_| Ok(()))?.is_some();
        btree.packer = is_packed.then_some(settings.packer);
        Ok(btree)
    }

    /// How many snapshots this process has open.
    pub fn open_snapshots(&self) -> usize {
        Arc::strong_count(&self.snapshots) - 1
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.handle, Some(Handle::Writable(_)))
    }

    pub fn snapshot(&self) -> Result<Arc<BtreeSnapshot>> {
        let transaction = guarded(|| match &self.handle {
            Some(Handle::Writable(database)) => Ok(database.begin_read()?),
            Some(Handle::ReadOnly(database)) => Ok(database.begin_read()?),
            None => Err(redb::Error::DatabaseClosed),
        })?;
        if !self.is_writable() {
            self.checker.stop_if_written(&*self.disk)?;
        }
        Ok(Arc::new(BtreeSnapshot::new(transaction, self.packer, self.snapshots.clone())))
    }

    /// Makes the tables of a new file, whose log is packed if there is a `packer`.
    pub fn create_areas(&mut self, packer: Option<Packer>) -> Result<()> {
        self.packer = packer;
        let edits = packer.map(|_| Totals::default().to_edits()).unwrap_or_default();
        self.write(CommitMode::OnePhase, |transaction| {
            let create = |&area| Ok(transaction.open_table(definition(area)).map(drop)?);
            Area::ALL
                .iter()
                .filter(|area| !area.is_optional())
                .try_for_each(create)
                .and_then(|()| edits.apply(transaction))
        })
    }

    /// Applies the edits, and some `extra` ones outside the log, in one write transaction, and returns once that is durable.
    /// After an error it may be durable all the same.
    pub fn commit(&self, edits: &Edits, extra: Edits, mode: CommitMode) -> Result<()> {
        let is_counted = edits.touches(PACKED_AREA) || edits.touches(Area::Rows);
        let Some(packer) = self.packer.filter(|_| is_counted) else {
            return self.write(mode, |it| edits.apply(it).and_then(|()| extra.apply(it)));
        };
        let before = self.snapshot()?;
        let mut totals = before.totals()?.unwrap_or_default();
        let walk: WalkBlocks<'_> =
            &|keys, from, visit| before.walk_stored(PACKED_AREA, keys, from, visit);
        let blocks = repack(packer, walk, edits, &mut totals.log)?;
        drop(before);
        self.write(mode, |transaction| {
            for area in Area::ALL {
                match area {
                    PACKED_AREA => blocks.apply(transaction)?,
                    Area::Rows => edits.apply_to(area, transaction, &mut totals.rows)?,
                    _ => edits.apply_to(area, transaction, &mut Tally::default())?,
                }
            }
            totals.to_edits().apply(transaction)?;
            extra.apply(transaction)
        })
    }

    /// Counts the totals afresh, which makes the log a packed one.
    pub fn recount(&mut self, packer: Packer) -> Result<()> {
        let (snapshot, mut totals) = (self.snapshot()?, Totals::default());
        snapshot.walk_stored(PACKED_AREA, EVERY_KEY, End::First, &mut |key, value| {
            totals.log.add(block::tally(BlockKey::decode(key)?, value));
            Ok(Scan::Continue)
        })?;
        snapshot.walk_stored(Area::Rows, EVERY_KEY, End::First, &mut |key, value| {
            totals.rows.add(Tally::of(key, value));
            Ok(Scan::Continue)
        })?;
        self.packer = Some(packer);
        self.write(CommitMode::QuickRecovery, |transaction| totals.to_edits().apply(transaction))
    }

    /// Frees the loose leaves that mending has kept for a repair.
    pub fn drop_found(&self) -> Result<()> {
        self.write(CommitMode::QuickRecovery, |transaction| {
            transaction.delete_table(FOUND_TABLE)?;
            Ok(())
        })
    }

    fn write(
        &self,
        mode: CommitMode,
        edit: impl FnOnce(&redb::WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let Some(Handle::Writable(database)) = &self.handle else { return Err(Error::ReadOnly) };
        guarded(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(mode != CommitMode::OnePhase);
            transaction.set_quick_repair(mode == CommitMode::QuickRecovery);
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

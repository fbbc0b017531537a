//! The redb database inside a file: opens and closes it, and applies edits to it in write
//! transactions.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use redb::{Builder, CompactionMode, ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::backend::{Backend, Control, PageFile};
use super::failure::guarded;
use super::pages::header::RedbHeader;
use super::pages::reader::PageReader;
use super::pages::roots;
use super::pages::survey::Roots;
use super::snapshot::{BtreeSnapshot, FOUND};
use super::transaction::{Transaction, definition};
use crate::error::{Error, Result};

use crate::storage::copies::Digests;
use crate::storage::edits::Edits;
use crate::storage::packed::block::BlockKey;
use crate::storage::packed::read::WalkBlocks;
use crate::storage::packed::write::repack;
use crate::storage::packed::{PACKED_TABLE, Packer, block};
use crate::storage::settings::Settings;
use crate::storage::table::{EVERY_KEY, End, Scan, TableId};
use crate::storage::totals::{Tally, Total as _, Totals};
use crate::storage::volume::{CAN_SHARE_FILES, sync_or_drop_cache};
use crate::sync::lock;

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
}

/// An open redb database. Dropping it without [closing](Self::close) it leaves the file as a crash
/// would.
pub(crate) struct Btree {
    handle: Option<Handle>,
    /// Each snapshot holds a clone, so the reference count says how many are open.
    reader: Arc<PageReader>,
    pub(in crate::storage) control: Arc<Control>,
    pub pages: PageFile,
}

fn builder(pages: &PageFile, settings: Settings) -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(settings.memory.redb());
    // This mode lets readers in other processes open the file beside the writer.
    if is_shared(pages) {
        builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
    }
    builder
}

fn is_shared(pages: &PageFile) -> bool {
    CAN_SHARE_FILES && pages.file.lockable().is_some()
}

impl Btree {
    /// Changes nothing, and returns `None` if a crash has left the file to be recovered.
    pub fn open_read_only(pages: &PageFile, settings: Settings) -> Result<Option<Self>> {
        RedbHeader::read(&*pages.disk)?.check_not_newer(false)?;
        // redb reads its own pages as it opens a file that has no other writer.
        if !is_shared(pages) && roots::is_closed(&*pages.disk)? {
            roots::check(&*pages.disk)?;
        }
        let control = Arc::<Control>::default();
        let backend = Backend::new(pages, control.clone())?;
        let opened =
            guarded(|| match builder(pages, settings).open_read_only_with_backend(backend) {
                // This is how redb says that the file needs recovery, which a reader cannot do.
                Err(DatabaseError::RepairAborted) => Ok(None),
                opened => Ok(Some(Handle::ReadOnly(opened?))),
            })?;
        opened.map(|handle| Self::new(handle, pages, control, settings)).transpose()
    }

    /// Opens the database for writing. redb recovers it if need be, and initialises it if it is
    /// empty. The caller must have [checked its roots](roots::check).
    pub fn open(pages: &PageFile, settings: Settings) -> Result<Self> {
        let control = Arc::<Control>::default();
        control.checker.start(&*pages.disk)?;
        let may_be_torn = pages.disk.size()? > 0 && !RedbHeader::read(&*pages.disk)?.is_two_phase();
        control.expects_torn_pages.store(may_be_torn, SeqCst);
        let backend = Backend::new(pages, control.clone())?;
        let database = guarded(|| Ok(builder(pages, settings).create_with_backend(backend)?))?;
        control.expects_torn_pages.store(false, SeqCst);
        let btree = Self::new(Handle::Writable(database), pages, control, settings)?;
        // Recovery may have rolled back one commit, so learn the roots again.
        if may_be_torn {
            btree.control.checker.start(&*pages.disk)?;
        }
        Ok(btree)
    }

    fn new(
        handle: Handle,
        pages: &PageFile,
        control: Arc<Control>,
        settings: Settings,
    ) -> Result<Self> {
        let reader = Arc::new(PageReader::new(pages.clone(), settings.memory));
        let btree = Self { handle: Some(handle), reader, control, pages: pages.clone() };
        if settings.check_pages {
            btree.check_pages()?;
        }
        Ok(btree)
    }

    /// Reads every page of the tables, and fails at the first that is damaged.
    pub fn check_pages(&self) -> Result<()> {
        let _holds_the_pages = self.snapshot()?;
        let problems = Roots::read(self.pages.disk.clone())?.problems()?;
        problems.into_iter().next().map_or(Ok(()), |problem| Err(Error::Damaged(problem)))
    }

    /// How many snapshots this process has open.
    pub fn open_snapshots(&self) -> usize {
        Arc::strong_count(&self.reader) - 1
    }

    /// A number that stays the same through a failed commit only if that commit is not in the file.
    pub fn switches(&self) -> usize {
        self.control.switches.load(SeqCst)
    }

    pub fn snapshot(&self) -> Result<BtreeSnapshot> {
        let (pin, is_writer) = guarded(|| match &self.handle {
            Some(Handle::Writable(database)) => Ok((database.begin_read()?, true)),
            Some(Handle::ReadOnly(database)) => Ok((database.begin_read()?, false)),
            None => Err(redb::Error::DatabaseClosed),
        })?;
        Ok(BtreeSnapshot::new(pin, self.reader.clone(), self.reader.list_tables(is_writer)?))
    }

    /// Makes the tables of a new file, with these first records.
    pub(in crate::storage) fn create_tables(&self, edits: &Edits) -> Result<()> {
        self.write(|transaction| {
            for table_id in TableId::ALL.into_iter().filter(|table_id| !table_id.is_optional()) {
                transaction.redb.open_table(definition(table_id.name()))?;
            }
            transaction.digests = Some(Digests::default());
            transaction.apply(&Totals::default().to_edits())?;
            transaction.apply(edits)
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
                transaction.apply(edits).and_then(|()| transaction.apply(&extra))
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
                    PACKED_TABLE => transaction.apply(&blocks)?,
                    TableId::Rows => transaction.apply_to(table_id, edits, &mut totals.rows)?,
                    _ => transaction.apply_to(table_id, edits, &mut Tally::default())?,
                }
            }
            // The totals commit with the records that they count, so a crash cannot separate them.
            transaction.apply(&totals.to_edits())?;
            transaction.apply(&extra)
        })
    }

    /// Runs `write` with its pages synced in pieces: see [`Control::piece_bytes`].
    pub(in crate::storage) fn in_pieces<T>(&self, bytes: usize, write: impl FnOnce() -> T) -> T {
        self.control.piece_bytes.store(bytes, SeqCst);
        let written = write();
        self.control.piece_bytes.store(0, SeqCst);
        written
    }

    /// Commits an empty transaction, which makes redb free the pages that no snapshot needs and
    /// save its map of free pages.
    pub(in crate::storage) fn record_allocation(&self) -> Result<()> {
        self.write(|_| Ok(()))
    }

    /// Works out the totals and the digests afresh, after damage has taken records.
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
        self.commit_with_digests(self.work_out_digests()?, &totals.to_edits())
    }

    /// Reads every record for its share in the digests.
    pub(in crate::storage) fn work_out_digests(&self) -> Result<Digests> {
        let (snapshot, mut digests) = (self.snapshot()?, Digests::default());
        for table_id in TableId::ALL {
            snapshot.walk(table_id, EVERY_KEY, End::First, &mut |key, value| {
                digests.add(table_id, key, value);
                Ok(Scan::Continue)
            })?;
        }
        Ok(digests)
    }

    /// Replaces the stored digests, and applies edits of the meta table in the same transaction.
    pub(in crate::storage) fn commit_with_digests(
        &self,
        digests: Digests,
        edits: &Edits,
    ) -> Result<()> {
        self.write(|transaction| {
            transaction.digests = Some(digests);
            transaction.apply(edits)
        })
    }

    /// Frees the loose leaves that mending has kept for a repair.
    pub fn drop_found(&self) -> Result<()> {
        self.write(|transaction| {
            transaction.redb.delete_table(definition(FOUND))?;
            Ok(())
        })
    }

    /// Runs `edit` in a write transaction, and commits it.
    ///
    /// The journal makes these transactions rare, so each can afford two phases and saving the map
    /// of free pages. As a result a torn transaction is never taken for a complete one, and opening
    /// after a crash reads few pages.
    fn write(&self, edit: impl FnOnce(&mut Transaction) -> Result<(), redb::Error>) -> Result<()> {
        let Some(Handle::Writable(database)) = &self.handle else { return Err(Error::ReadOnly) };
        let Control { checker, recent_writes, .. } = &*self.control;
        let trimmed =
            checker.trim(&*self.pages.disk, self.reader.memory.checksums(), &lock(recent_writes));
        trimmed.inspect_err(|_| self.pages.alarms.failure.raise())?;
        guarded(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(true);
            transaction.set_quick_repair(true);
            let mut transaction = Transaction::new(transaction)?;
            edit(&mut transaction)?;
            transaction.commit()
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

    /// Marks the file as closed, and releases it.
    pub fn close(&mut self) -> Result<()> {
        self.reader.close();
        guarded(|| match self.handle.take() {
            Some(Handle::Writable(database)) => Ok(database.close()?),
            Some(Handle::ReadOnly(database)) => Ok(database.close()?),
            None => Ok(()),
        })
    }

    /// Ends all writing, and lets snapshots go on reading after the close.
    pub fn freeze(&mut self) {
        self.reader.freeze();
        self.abandon();
    }

    /// Releases the file without writing to it.
    pub fn abandon(&mut self) {
        self.control.is_abandoned.store(true, SeqCst);
        let _its_writes_are_refused = self.close();
    }
}

impl Drop for Btree {
    fn drop(&mut self) {
        self.abandon();
    }
}

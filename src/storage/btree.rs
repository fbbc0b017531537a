//! The redb database inside a file: opens it, commits to it and closes it.

use std::sync::Arc;

use redb::{Builder, CompactionMode, ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::area::Area;
use super::backend::Backend;
use super::edits::Edits;
use super::failure::guarded;
use super::layout::Layout;
use super::settings::{CommitMode, Settings};
use super::snapshot::{BtreeSnapshot, definition};
use crate::types::error::{Error, Result};

enum Handle {
    Writable(redb::Database),
    ReadOnly(redb::ReadOnlyDatabase),
}

/// Closing commits, which on a damaged file can panic, so dropping this closes under the guard.
pub(super) struct Btree(Option<Handle>);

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
        let backend = Backend::new(layout.btree.clone())?;
        guarded(|| match builder(layout, settings).open_read_only_with_backend(backend) {
            Err(DatabaseError::RepairAborted) => Ok(None),
            opened => Ok(Some(Self(Some(Handle::ReadOnly(opened?))))),
        })
    }

    /// Recovers the file if need be, and starts afresh if it is empty.
    pub fn open(layout: &Layout, settings: Settings) -> Result<Self> {
        let backend = Backend::new(layout.btree.clone())?;
        let database = guarded(|| Ok(builder(layout, settings).create_with_backend(backend)?))?;
        Ok(Self(Some(Handle::Writable(database))))
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.0, Some(Handle::Writable(_)))
    }

    pub fn snapshot(&self) -> Result<Arc<BtreeSnapshot>> {
        let transaction = guarded(|| match &self.0 {
            Some(Handle::Writable(database)) => Ok(database.begin_read()?),
            Some(Handle::ReadOnly(database)) => Ok(database.begin_read()?),
            None => Err(redb::Error::DatabaseClosed),
        })?;
        Ok(Arc::new(BtreeSnapshot::new(transaction)))
    }

    pub fn create_areas(&self) -> Result<()> {
        self.write(CommitMode::OnePhase, |transaction| {
            let create = |&area| Ok(transaction.open_table(definition(area)).map(drop)?);
            Area::ALL.iter().try_for_each(create)
        })
    }

    /// Applies all the edits in one write transaction, and returns once that is durable.
    /// After an error it may be durable all the same.
    pub fn commit(&self, edits: &[&Edits], mode: CommitMode) -> Result<()> {
        self.write(mode, |transaction| edits.iter().try_for_each(|it| it.apply(transaction)))
    }

    fn write(
        &self,
        mode: CommitMode,
        edit: impl FnOnce(&redb::WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let Some(Handle::Writable(database)) = &self.0 else { return Err(Error::ReadOnly) };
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
        let Some(Handle::Writable(database)) = &mut self.0 else { return Err(Error::ReadOnly) };
        guarded(|| Ok(database.compact(CompactionMode::Maximum).map(drop)?))
    }

    pub fn close(&mut self) -> Result<()> {
        guarded(|| match self.0.take() {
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

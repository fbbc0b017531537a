//! Checks the few pages that the rest of a file depends on: the list of tables, and redb's own
//! bookkeeping.
//!
//! redb checks either every page or none. With none, damage to its bookkeeping can make it allocate
//! live pages or abort the process in a later commit, and a stale copy of its list of tables would
//! silently roll the store back by some commits.

use std::io;
use std::sync::Arc;

use super::header::RedbHeader;
use super::node::ANY_WIDTHS;
use super::tree::{Pages, Tree};
use crate::error::{Error, Result};
use crate::storage::redb::backend::{Backend, PageFile};
use crate::storage::redb::failure::guarded;
use crate::storage::volume::Disk;

/// Fails if the list of tables or redb's bookkeeping is damaged.
pub(in crate::storage) fn check(disk: &Arc<dyn Disk>) -> Result<()> {
    let mut header = RedbHeader::read(&**disk)?;
    if !header.has_usual_geometry() {
        return Err(Error::damaged("the header of the tables is malformed"));
    }
    // Without a sound two-phase commit to start from, leave the checking to redb's own open.
    let Some(commit) = header.whole_commit() else { return Ok(()) };
    // After a crash, redb trusts a checkpoint without checking its pages, so check them here too.
    // It must look cleanly closed for redb to open it read-only.
    if !header.is_clean() {
        header.mark_clean(disk.size()?);
    }
    let list = Tree::read(Pages::new(&**disk)?, commit.tables(), ANY_WIDTHS)?;
    if list.is_none_or(|list| list.has_flipped_bits) {
        return Err(Error::damaged("the list of tables fails its checksum"));
    }

    // With the store's tables hidden, redb's full check covers only its own pages, and is quick.
    header.hide_tables();
    let disk = Arc::new(WithHeader { disk: disk.clone(), header });
    let backend = Backend::new(&PageFile::new(disk.clone(), disk))?;
    guarded(|| {
        let mut builder = redb::Builder::new();
        builder.set_cache_size(1 << 20).set_check_integrity_on_open(true);
        match builder.open_read_only_with_backend(backend) {
            // redb will check every page when it recovers the file.
            Err(redb::DatabaseError::RepairAborted) => Ok(()),
            opened => Ok(opened?.close()?),
        }
    })
}

/// Whether the last process to write to the file has closed it.
pub(in crate::storage) fn is_closed(disk: &dyn Disk) -> Result<bool> {
    Ok(RedbHeader::read(disk)?.is_clean())
}

/// A file as it would be with another header. It cannot be written.
#[derive(Debug)]
struct WithHeader {
    disk: Arc<dyn Disk>,
    header: RedbHeader,
}

impl Disk for WithHeader {
    fn size(&self) -> io::Result<u64> {
        self.disk.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.disk.read(offset, out)?;
        let header = self.header.0.iter().skip(usize::try_from(offset).unwrap_or(usize::MAX));
        out.iter_mut().zip(header).for_each(|(byte, ours)| *byte = *ours);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn resize(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

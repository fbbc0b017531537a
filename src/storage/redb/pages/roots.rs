//! Checks the few pages that everything else in a file rests on.
//!
//! redb checks either every page or none. With none, damage to its own bookkeeping can hand out
//! live pages or abort the process in a later commit, and a stale copy of its list of tables would
//! pass for the whole store as it was some commits ago.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use super::header::RedbHeader;
use super::node::ANY_WIDTHS;
use super::tree::{Pages, Tree};
use crate::error::{Error, Result};
use crate::storage::redb::backend::{Backend, PageFile};
use crate::storage::redb::failure::guarded;
use crate::storage::volume::Disk;

/// After a crash redb checks every page itself, unless the last commit was a checkpoint. So the file is
/// checked then too, as if it had been closed after that checkpoint.
pub(in crate::storage) fn check(disk: &Arc<dyn Disk>) -> Result<()> {
    let mut header = RedbHeader::read(&**disk)?;
    if !header.has_usual_geometry() {
        return Err(Error::damaged("the header of the tables is malformed"));
    }
    let Some(commit) = header.whole_commit() else { return Ok(()) };
    if !header.is_clean() {
        header.mark_clean(disk.size()?);
    }
    let list = Tree::read(Pages::new(&**disk)?, commit.tables(), ANY_WIDTHS)?;
    if list.is_none_or(|list| list.has_flipped_bits) {
        return Err(Error::damaged("the list of tables fails its checksum"));
    }

    // Shown a file without tables, redb checks its own pages alone.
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

//! Checks the few pages that the rest of a file depends on: the list of tables, and redb's own
//! bookkeeping.
//!
//! redb checks either every page or none. With none, damage to its bookkeeping can make it allocate
//! live pages or panic, and a stale copy of its list of tables would silently roll the store back by
//! some commits.

use super::allocation::{Allocation, system_tables};
use super::header::RedbHeader;
use super::node::ANY_WIDTHS;
use super::tree::{Pages, Tree};
use crate::error::{Error, Result};
use crate::storage::volume::Disk;

/// Fails if the list of tables or redb's bookkeeping is damaged.
pub(crate) fn check(disk: &dyn Disk) -> Result<()> {
    let header = RedbHeader::read(disk)?;
    if !header.has_usual_geometry() {
        return Err(Error::damaged("the header of the tables is malformed"));
    }
    // Without a sound two-phase commit to start from, redb checks every page as it opens the file.
    let Some(commit) = header.whole_commit() else { return Ok(()) };
    let pages = Pages::new(disk)?;
    if Tree::read(pages, commit.tables(), ANY_WIDTHS)?.is_none_or(|list| list.has_flipped_bits) {
        return Err(Error::damaged("the list of tables fails its checksum"));
    }
    let tables = system_tables(pages, commit)?
        .filter(|tables| tables.iter().all(|(_, tree)| !tree.has_flipped_bits));
    let tables =
        tables.ok_or_else(|| Error::damaged("the map of free pages fails its checksum"))?;
    match Allocation::in_tables(tables, commit) {
        Some(allocation) if !allocation.fits(pages.size) => {
            Err(Error::damaged("the file is cut short"))
        }
        _ => Ok(()),
    }
}

/// Whether the last process to write to the file has closed it.
pub(in crate::storage) fn is_closed(disk: &dyn Disk) -> Result<bool> {
    Ok(RedbHeader::read(disk)?.is_clean())
}

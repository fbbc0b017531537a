//! Checks the few pages that everything else in a file rests on.
//!
//! redb checks either every page or none. With none, damage to its own bookkeeping can hand out
//! live pages or abort the process in a later commit, and a stale copy of its list of tables would
//! pass for the whole store as it was some commits ago. The layout used here is that of redb's
//! file format 3; a file in any other is left to redb.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::backend::Backend;
use super::failure::guarded;
use super::layout::{FLAGS, RECOVERY_REQUIRED, REDB_HEADER_BYTES, TWO_PHASE};
use super::volume::Disk;
use crate::types::error::{Error, Result};

const PAGE_BYTES: u64 = 4096;

// In the header.
const SECOND_SLOT_IS_PRIMARY: u8 = 1;
const NOT_FLUSHED: u8 = 0b1000;
const REGION_HEADER_PAGES: usize = 16;
const REGION_DATA_PAGES: usize = 20;
const FULL_REGIONS: usize = 24;
const TRAILING_PAGES: usize = 28;
const SLOTS: [usize; 2] = [64, 192];

// In a commit slot.
const FORMAT: u8 = 3;
const HAS_TABLES: usize = 1;
const TABLES_PAGE: usize = 8;
const TABLES_CHECKSUM: usize = 16;
const SLOT_CHECKSUM: usize = 112;

const LEAF: u8 = 1;

/// After a crash redb checks every page itself, unless the last commit was a checkpoint. So a file
/// that `has_journal` is checked then too, as if it had been closed after that checkpoint.
pub(super) fn check(disk: &Arc<dyn Disk>, has_journal: bool) -> Result<()> {
    let mut header = [0; REDB_HEADER_BYTES];
    disk.read(0, &mut header)?;
    let slot = SLOTS[usize::from(header[FLAGS] & SECOND_SLOT_IS_PRIMARY)];
    if has_journal && header[FLAGS] & RECOVERY_REQUIRED != 0 {
        header[FLAGS] &= !(RECOVERY_REQUIRED | NOT_FLUSHED);
        set_regions(&mut header, disk.size()?);
    }
    if header[FLAGS] & (RECOVERY_REQUIRED | TWO_PHASE) != TWO_PHASE || header[slot] != FORMAT {
        return Ok(());
    }
    if !list_of_tables_is_sound(&**disk, &header, slot)? {
        return Err(Error::damaged("the list of tables fails its checksum"));
    }

    // Shown a file without tables, redb checks its own pages alone.
    header[slot + HAS_TABLES] = 0;
    let checksum = xxh3_128(&header[slot..slot + SLOT_CHECKSUM]);
    header[slot + SLOT_CHECKSUM..][..16].copy_from_slice(&checksum.to_le_bytes());
    let backend = Backend::new(Arc::new(WithHeader { disk: disk.clone(), header }))?;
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

/// A crash may come between a change of the file's length and the header that tells of it.
fn set_regions(header: &mut [u8], file_bytes: u64) {
    let field = |at| number(header, at, 4).unwrap_or(0) as u64;
    let header_pages = field(REGION_HEADER_PAGES);
    let region_pages = (header_pages + field(REGION_DATA_PAGES)).max(1);
    let pages = (file_bytes / PAGE_BYTES).saturating_sub(1);
    let trailing = (pages % region_pages).saturating_sub(header_pages);
    for (at, count) in [(FULL_REGIONS, pages / region_pages), (TRAILING_PAGES, trailing)] {
        header[at..at + 4].copy_from_slice(&(count as u32).to_le_bytes());
    }
}

fn list_of_tables_is_sound(disk: &dyn Disk, header: &[u8], slot: usize) -> Result<bool> {
    let field = |at, width| number(header, at, width).unwrap_or(0) as u64;
    let (page_number, header_pages) = (field(slot + TABLES_PAGE, 8), field(REGION_HEADER_PAGES, 4));
    let (index, region, order) =
        (page_number & 0xf_ffff, (page_number >> 20) & 0xf_ffff, page_number >> 59);
    let region_pages = header_pages + field(REGION_DATA_PAGES, 4);
    let offset = (1 + region * region_pages + header_pages + index).saturating_mul(PAGE_BYTES);

    // A store's few tables are listed in one leaf of one page.
    let mut page = [0; PAGE_BYTES as usize];
    if offset.saturating_add(PAGE_BYTES) > disk.size()? {
        return Ok(false);
    }
    disk.read(offset, &mut page)?;
    let tables = number(&page, 2, 2).unwrap_or(0) as usize;
    let used = number(&page, 8 * tables, 4).and_then(|end| page.get(..usize::try_from(end).ok()?));
    Ok(order == 0
        && page[0] == LEAF
        && used.map(xxh3_128) == number(header, slot + TABLES_CHECKSUM, 16))
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u128> {
    Some(bytes.get(at..at + width)?.iter().rfold(0, |number, &byte| number << 8 | u128::from(byte)))
}

/// A file as it would be with another header. It cannot be written.
#[derive(Debug)]
struct WithHeader {
    disk: Arc<dyn Disk>,
    header: [u8; REDB_HEADER_BYTES],
}

impl Disk for WithHeader {
    fn size(&self) -> io::Result<u64> {
        self.disk.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.disk.read(offset, out)?;
        let header = self.header.iter().skip(usize::try_from(offset).unwrap_or(usize::MAX));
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

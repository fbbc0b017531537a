//! redb's header: the geometry of the file, and the roots of its last commit.

use std::io;

use xxhash_rust::xxh3::xxh3_128;

use super::number;
use super::tree::Pointer;
use crate::storage::layout::{FLAGS, RECOVERY_REQUIRED, REDB_HEADER_BYTES, TWO_PHASE};
use crate::storage::volume::Disk;

pub(super) const PAGE_BYTES: u64 = 4096;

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
const TABLES: usize = 8;
const SYSTEM_TABLES: usize = 40;
const TRANSACTION: usize = 104;
const SLOT_CHECKSUM: usize = 112;

#[derive(Debug)]
pub(super) struct RedbHeader(pub [u8; REDB_HEADER_BYTES]);

impl RedbHeader {
    /// `None` unless the last commit is in a known format and took two phases, so that it is whole.
    pub fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let mut header = Self([0; REDB_HEADER_BYTES]);
        disk.read(0, &mut header.0)?;
        Ok((header.0[FLAGS] & TWO_PHASE != 0 && header.slot()[0] == FORMAT).then_some(header))
    }

    pub fn is_clean(&self) -> bool {
        self.0[FLAGS] & RECOVERY_REQUIRED == 0
    }

    pub fn transaction(&self) -> &[u8] {
        &self.slot()[TRANSACTION..TRANSACTION + 8]
    }

    /// The list of the store's tables.
    pub fn tables(&self) -> Option<Pointer> {
        Pointer::at(self.slot(), TABLES).filter(|_| self.slot()[HAS_TABLES] != 0)
    }

    /// The list of redb's own.
    pub fn system_tables(&self) -> Option<Pointer> {
        Pointer::at(self.slot(), SYSTEM_TABLES)
    }

    /// Where a page of 4 KiB lies.
    pub fn offset(&self, region: u64, page: u64) -> u64 {
        let pages = region.saturating_mul(self.region_pages());
        pages.saturating_add(1 + self.field(REGION_HEADER_PAGES) + page).saturating_mul(PAGE_BYTES)
    }

    /// As if the file had been closed after the last commit. A crash may have come between a change
    /// of its length and the header that tells of that.
    pub fn mark_clean(&mut self, file_bytes: u64) {
        self.0[FLAGS] &= !(RECOVERY_REQUIRED | NOT_FLUSHED);
        let (pages, region_pages) =
            ((file_bytes / PAGE_BYTES).saturating_sub(1), self.region_pages());
        let trailing = (pages % region_pages).saturating_sub(self.field(REGION_HEADER_PAGES));
        for (at, count) in [(FULL_REGIONS, pages / region_pages), (TRAILING_PAGES, trailing)] {
            self.0[at..at + 4].copy_from_slice(&(count as u32).to_le_bytes());
        }
    }

    pub fn hide_tables(&mut self) {
        let start = self.slot_start();
        let slot = &mut self.0[start..];
        slot[HAS_TABLES] = 0;
        let checksum = xxh3_128(&slot[..SLOT_CHECKSUM]);
        slot[SLOT_CHECKSUM..][..16].copy_from_slice(&checksum.to_le_bytes());
    }

    fn region_pages(&self) -> u64 {
        (self.field(REGION_HEADER_PAGES) + self.field(REGION_DATA_PAGES)).max(1)
    }

    fn field(&self, at: usize) -> u64 {
        number(&self.0, at, 4).unwrap_or(0)
    }

    fn slot_start(&self) -> usize {
        SLOTS[usize::from(self.0[FLAGS] & SECOND_SLOT_IS_PRIMARY)]
    }

    fn slot(&self) -> &[u8] {
        &self.0[self.slot_start()..]
    }
}

//! redb's header: the geometry of the file, and the roots of its last two commits.

use std::io;

use twox_hash::XxHash3_128;

use super::node::{PAGE_BYTES, Pointer, REGION_PAGES};
use super::number;
use crate::error::{Error, FileProblem, Result};
use crate::storage::damage;
use crate::storage::volume::Disk;

/// The first bytes of every redb file.
pub(crate) const REDB_MAGIC: &[u8; 9] = b"redb\x1a\x0a\xa9\x0d\x0a";

pub(in crate::storage) const REDB_HEADER_BYTES: usize = 320;

/// The offset of the header's byte of flags, whose bits follow.
pub(in crate::storage) const FLAGS: usize = 9;
pub(in crate::storage) const SECOND_SLOT_IS_PRIMARY: u8 = 1;
const RECOVERY_REQUIRED: u8 = 0b10;
pub(in crate::storage) const TWO_PHASE: u8 = 0b100;
const NOT_FLUSHED: u8 = 0b1000;

/// The offset of five numbers of four bytes: the page size, a region's header pages and data pages,
/// the number of full regions, and the pages in the last one.
const GEOMETRY: usize = 12;
/// The offsets of the two commit slots.
const SLOTS: [usize; 2] = [64, 192];
const SLOT_BYTES: usize = 128;

// The version in a commit slot's first byte, and the offsets of its other fields.
const FORMAT: u8 = 3;
const HAS_TABLES: usize = 1;
const HAS_SYSTEM_TABLES: usize = 2;
const TABLES: usize = 8;
const SYSTEM_TABLES: usize = 40;
const TRANSACTION: usize = 104;
const SLOT_CHECKSUM: usize = 112;

/// The roots of one commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot([u8; SLOT_BYTES]);

impl Slot {
    /// A commit with a list of `count` tables and no system tables, which redb rebuilds when it
    /// recovers the file.
    pub fn new(tables: Option<Pointer>, count: u64, transaction: u64) -> Self {
        let mut slot = Self([0; SLOT_BYTES]);
        (slot.0[0], slot.0[HAS_TABLES]) = (FORMAT, tables.is_some().into());
        tables.inspect(|root| slot.0[TABLES..SYSTEM_TABLES].copy_from_slice(&root.encode(count)));
        slot.0[TRANSACTION..SLOT_CHECKSUM].copy_from_slice(&transaction.to_le_bytes());
        slot.sealed()
    }

    pub fn transaction(&self) -> u64 {
        number(&self.0, TRANSACTION, 8).unwrap_or(0)
    }

    /// The list of the store's tables.
    pub fn tables(&self) -> Option<Pointer> {
        Pointer::at(&self.0, TABLES).filter(|_| self.0[HAS_TABLES] != 0)
    }

    /// The list of redb's system tables.
    pub fn system_tables(&self) -> Option<Pointer> {
        Pointer::at(&self.0, SYSTEM_TABLES).filter(|_| self.0[HAS_SYSTEM_TABLES] != 0)
    }

    /// Fills in the slot's checksum.
    fn sealed(mut self) -> Self {
        let checksum = XxHash3_128::oneshot(&self.0[..SLOT_CHECKSUM]);
        self.0[SLOT_CHECKSUM..].copy_from_slice(&checksum.to_le_bytes());
        self
    }

    fn is_sound(bytes: &[u8]) -> bool {
        bytes[0] == FORMAT && Self::has_checksum(bytes)
    }

    fn has_checksum(bytes: &[u8]) -> bool {
        XxHash3_128::oneshot(&bytes[..SLOT_CHECKSUM]).to_le_bytes() == bytes[SLOT_CHECKSUM..]
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::storage) struct RedbHeader(pub [u8; REDB_HEADER_BYTES]);

impl RedbHeader {
    pub fn read(disk: &dyn Disk) -> io::Result<Self> {
        let mut header = Self([0; REDB_HEADER_BYTES]);
        disk.read(0, &mut header.0).map(|()| header)
    }

    /// The header of a file of `file_bytes` whose only commit is `slot`.
    pub(super) fn with_only(slot: Slot, file_bytes: u64) -> Self {
        let mut header = Self([0; REDB_HEADER_BYTES]);
        SLOTS.iter().for_each(|&at| header.0[at..at + SLOT_BYTES].copy_from_slice(&slot.0));
        header.0[FLAGS] = TWO_PHASE;
        header.mark_unclean(file_bytes);
        header
    }

    pub fn is_clean(&self) -> bool {
        self.0[FLAGS] & RECOVERY_REQUIRED == 0
    }

    /// Refuses a file that a newer redb has written, which would otherwise be taken for damaged.
    /// A version counts only under a checksum: the slot's own, unless the header `is_checked` whole.
    pub fn check_not_newer(&self, is_checked: bool) -> Result<()> {
        let slots = [self.slot(0).0, self.slot(1).0];
        let is_meant = |slot: &[u8]| is_checked || Slot::has_checksum(slot);
        match slots.iter().find(|slot| slot[0] > FORMAT && is_meant(&slot[..])) {
            Some(slot) => Err(Error::unusable_file(FileProblem::NewerFormat(slot[0].into()))),
            None => Ok(()),
        }
    }

    pub fn is_two_phase(&self) -> bool {
        self.0[FLAGS] & TWO_PHASE != 0
    }

    /// The last commit of a file that redb has opened.
    pub(super) fn last_commit(&self) -> Slot {
        self.slot(self.primary())
    }

    /// The same, or the one before while a writer is still syncing it.
    pub(super) fn last_flushed_commit(&self) -> Slot {
        self.slot(self.primary() ^ usize::from(self.0[FLAGS] & NOT_FLUSHED != 0))
    }

    /// The last commit, if its slot is sound and it took two phases, which means that all its pages
    /// are durable.
    pub(super) fn whole_commit(&self) -> Option<Slot> {
        let slot = self.slot(self.primary());
        (self.is_two_phase() && Slot::is_sound(&slot.0)).then_some(slot)
    }

    /// The commits that redb would recover from, newest first, each with the number of its slot.
    /// There are two if the newest may be torn, and none if damage has destroyed it.
    pub(super) fn commits(&self) -> Vec<(usize, Slot)> {
        let sound = |at: usize| {
            let mut slot = self.slot(at);
            (Slot::is_sound(&slot.0) || damage::correct_flipped_bit(&mut slot.0, Slot::is_sound))
                .then_some((at, slot))
        };
        // A two-phase commit cannot be torn, so falling back to the other slot would lose a durable
        // commit.
        if self.is_two_phase() {
            return Vec::from_iter(sound(self.primary()));
        }
        let mut commits = Vec::from_iter((0..2).filter_map(sound));
        commits.sort_by_key(|(_, slot)| std::cmp::Reverse(slot.transaction()));
        // Only a crash can tear a slot. In a cleanly closed file a bad slot is damage, and it may
        // have been the newer one.
        if self.is_clean() && commits.len() < 2 { Vec::new() } else { commits }
    }

    pub(super) fn put_slot(&mut self, at: usize, slot: Slot) {
        self.0[SLOTS[at]..][..SLOT_BYTES].copy_from_slice(&slot.0);
    }

    /// Switches to the commit in the slot `at`, as a two-phase commit that still needs recovery.
    pub fn make_primary(&mut self, at: usize) {
        self.0[FLAGS] = TWO_PHASE | RECOVERY_REQUIRED | at as u8;
    }

    /// Makes redb recover the file at the next open, and rewrites the magic number and the
    /// geometry, which no checksum covers.
    pub fn mark_unclean(&mut self, file_bytes: u64) {
        self.0[..FLAGS].copy_from_slice(REDB_MAGIC);
        self.0[FLAGS] |= RECOVERY_REQUIRED;
        self.set_geometry(file_bytes);
    }

    /// Whether the size of a page and of a region are the ones that every store has.
    pub fn has_usual_geometry(&self) -> bool {
        let mut usual = self.clone();
        usual.set_geometry(0);
        usual.0[GEOMETRY..][..12] == self.0[GEOMETRY..][..12]
    }

    /// Whether both slots are sound, and the geometry describes a file of this size.
    pub fn fits(&self, file_bytes: u64) -> bool {
        let mut usual = self.clone();
        usual.set_geometry(file_bytes);
        usual == *self && (0..2).all(|at| Slot::is_sound(&self.slot(at).0))
    }

    fn set_geometry(&mut self, file_bytes: u64) {
        let pages = (file_bytes / PAGE_BYTES).saturating_sub(1);
        let geometry = [PAGE_BYTES, 0, REGION_PAGES, pages / REGION_PAGES, pages % REGION_PAGES];
        let geometry = geometry.map(|number| (number as u32).to_le_bytes());
        self.0[GEOMETRY..][..20].copy_from_slice(geometry.as_flattened());
    }

    fn primary(&self) -> usize {
        usize::from(self.0[FLAGS] & SECOND_SLOT_IS_PRIMARY)
    }

    fn slot(&self, at: usize) -> Slot {
        Slot(std::array::from_fn(|byte| self.0[SLOTS[at] + byte]))
    }
}

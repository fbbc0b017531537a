//! Checks each page on its way from the disk to redb, which does not check pages when it reads
//! them.
//!
//! redb reads pages only to change them, and this keeps it from building on a damaged or stale page, and from giving one a fresh checksum.
//! A page's expected checksum comes from its parent, or from what this process wrote there.
//! Once too many are known they are all forgotten, and looked up in the trees when they are needed.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use twox_hash::XxHash3_64;

use super::allocation::system_tables;
use super::header::RedbHeader;
use super::node;
use super::node::{ANY_WIDTHS, Node, PAGE_BYTES, Page, Pointer};
use super::tree::{Definition, MAX_DEPTH, Pages, Tree};
use crate::storage::damage;
use crate::storage::volume::Disk;
use crate::sync::lock;

/// Expected checksums are allocated for this many neighbouring pages at a time.
const CHUNK_PAGES: u64 = 32;

/// The two low bits of an expected checksum say where it came from. Zero means that none is known.
const FROM_PARENT: u64 = 1;
const FROM_WRITE: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum Checked {
    /// The page matches its checksum, or no checksum is known for it.
    Sound,
    /// One flipped bit has been put right.
    Corrected,
    Damaged,
}

/// The expected checksums of a file's pages. It takes eight bytes for each page in the chunks that
/// have been touched.
#[derive(Debug, Default)]
pub(in crate::storage) struct PageChecker {
    /// The tagged checksums, by the number of their chunk.
    known: Mutex<HashMap<u64, Vec<u64>>>,
    /// redb may have a branch in its cache whose children are not known any more.
    has_forgotten: AtomicBool,
}

fn tagged(checksum: u64, tag: u64) -> u64 {
    checksum & !3 | tag
}

/// The roots of the store's tables in a list of tables.
fn roots_in(list: &Tree) -> impl Iterator<Item = Pointer> {
    let tables = list.records.iter().map(|(_, stored)| Definition::decode(stored));
    tables.filter(|table| table.widths == ANY_WIDTHS).filter_map(|table| table.root)
}

impl PageChecker {
    /// Learns the checksums of the roots of the file's last commit. Those of other pages are
    /// learned as their parents are read.
    pub fn start(&self, disk: &dyn Disk) -> io::Result<()> {
        let pages = Pages::new(disk)?;
        // A new file has no header yet.
        if pages.size < PAGE_BYTES {
            return Ok(());
        }
        let header = RedbHeader::read(disk)?;
        let Some(&(_, commit)) = header.commits().first() else { return Ok(()) };
        let (list, own) =
            (Tree::read(pages, commit.tables(), ANY_WIDTHS)?, system_tables(pages, commit)?);
        // The roots have just been checked, and only a commit of one phase can be torn.
        if header.is_two_phase() && (list.is_none() || own.is_none()) {
            return Err(io::Error::other("the disk has failed some reads during the open"));
        }
        self.expect(roots_in(&list.unwrap_or_default()).chain(commit.tables()));
        // redb's own pages have other layouts, so each is known by all of its bytes.
        for (_, table) in own.unwrap_or_default() {
            for page in table.pages {
                let bytes = pages.read(page.offset(), page.length())?.unwrap_or_default();
                self.note_write(page.offset(), &bytes);
            }
        }
        Ok(())
    }

    /// Forgets all but the roots if the checksums take more than `bytes`. No write transaction may be
    /// open. The `recent` writes stay known, since redb makes some after a commit and outside its trees.
    pub fn trim(&self, disk: &dyn Disk, bytes: usize, recent: &[Range<u64>]) -> io::Result<()> {
        if lock(&self.known).len() * (CHUNK_PAGES as usize * size_of::<u64>()) <= bytes {
            return Ok(());
        }
        self.has_forgotten.store(true, SeqCst);
        let kept =
            Vec::from_iter(recent.iter().map(|write| (write.start, self.expected(write.start))));
        lock(&self.known).clear();
        self.set(kept);
        self.start(disk)
    }

    fn expected(&self, offset: u64) -> u64 {
        let index = offset / PAGE_BYTES;
        let chunks = lock(&self.known);
        chunks.get(&(index / CHUNK_PAGES)).map_or(0, |chunk| chunk[(index % CHUNK_PAGES) as usize])
    }

    /// Learns the checksum of a page whose parent has not been read since the last trim. It has not been
    /// written since either, so if it is sound, its first key leads to it in one of the last commit's
    /// trees.
    fn look_up(&self, disk: &dyn Disk, offset: u64, page: &[u8]) -> io::Result<()> {
        if !Page::is_well_formed(page) {
            return Ok(());
        }
        let (pages, key) = (Pages::new(disk)?, Page::new(page).key(0));
        let root = RedbHeader::read(disk)?.last_commit().tables();
        let list = Tree::read(pages, root, ANY_WIDTHS)?.unwrap_or_default();
        for mut pointer in roots_in(&list).chain(root) {
            for _ in 0..MAX_DEPTH {
                let bytes = pages.read(pointer.offset(), pointer.length())?.unwrap_or_default();
                let is_sound = node::checksum(&bytes, ANY_WIDTHS) == Some(pointer.checksum);
                if !is_sound || !Page::is_well_formed(&bytes) || node::is_leaf(&bytes) {
                    break;
                }
                let branch = Page::new(&bytes);
                pointer = branch.child(branch.keys_where(|found| found < key));
                if pointer.offset() == offset {
                    self.expect((0..=branch.keys()).map(|at| branch.child(at)));
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Checks a page that was read from `disk` at `offset`, and corrects a flipped bit in place.
    pub fn check(&self, disk: &dyn Disk, offset: u64, page: &mut [u8]) -> io::Result<Checked> {
        let is_page = offset >= PAGE_BYTES;
        let must_be_known = is_page && self.has_forgotten.load(SeqCst);
        if must_be_known && self.expected(offset) == 0 {
            self.look_up(disk, offset, page)?;
        }
        let known = self.expected(offset);
        let is_sound = |page: &[u8]| match known & 3 {
            // A failed read gives zeros, which may also be what `start` has learned.
            _ if is_page && page.first() == Some(&0) => false,
            FROM_PARENT => node::checksum(page, ANY_WIDTHS)
                .is_some_and(|checksum| tagged(checksum as u64, FROM_PARENT) == known),
            FROM_WRITE => tagged(XxHash3_64::oneshot(page), FROM_WRITE) == known,
            _ => !must_be_known,
        };
        let checked = match is_sound(page) {
            true => Checked::Sound,
            false if damage::correct_flipped_bit(page, is_sound) => Checked::Corrected,
            false => return Ok(Checked::Damaged),
        };
        // Learn the children's checksums from a verified branch. That is not needed for a branch
        // that this process wrote, whose children are known or can be looked up.
        if known & 3 == FROM_PARENT
            && !node::is_leaf(page)
            && let Some(Node::Branch { children, .. }) = Node::decode(page, ANY_WIDTHS)
        {
            self.expect(children);
        }
        Ok(checked)
    }

    /// Remembers what was written to a page, so that a lost write is caught when it is read back.
    pub fn note_write(&self, offset: u64, page: &[u8]) {
        if offset >= PAGE_BYTES {
            self.set([(offset, tagged(XxHash3_64::oneshot(page), FROM_WRITE))]);
        }
    }

    fn expect(&self, pages: impl IntoIterator<Item = Pointer>) {
        self.set(
            pages
                .into_iter()
                .map(|page| (page.offset(), tagged(page.checksum as u64, FROM_PARENT))),
        );
    }

    fn set(&self, pages: impl IntoIterator<Item = (u64, u64)>) {
        let mut chunks = lock(&self.known);
        for (offset, known) in pages {
            let index = offset / PAGE_BYTES;
            let chunk =
                chunks.entry(index / CHUNK_PAGES).or_insert_with(|| vec![0; CHUNK_PAGES as usize]);
            chunk[(index % CHUNK_PAGES) as usize] = known;
        }
    }
}

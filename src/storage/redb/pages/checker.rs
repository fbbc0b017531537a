//! Checks each page on its way from the disk to redb, which does not check pages when it reads
//! them.
//!
//! redb reads pages only to change them, and this keeps it from building on a damaged or stale page, and from giving one a fresh checksum.
//! A page's expected checksum comes from its parent, or from what this process wrote there.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use xxhash_rust::xxh3::xxh3_64;

use super::allocation::system_tables;
use super::header::RedbHeader;
use super::node;
use super::node::{ANY_WIDTHS, Node, PAGE_BYTES, Pointer};
use super::tree::{Definition, Pages, Tree};
use crate::storage::damage;
use crate::storage::volume::Disk;
use crate::sync::lock;

/// Expected checksums are allocated for this many neighbouring pages at a time.
const CHUNK_PAGES: u64 = 512;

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
}

fn tagged(checksum: u64, tag: u64) -> u64 {
    checksum & !3 | tag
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
        let list = list.unwrap_or_default();
        let tables = list.records.iter().map(|(_, stored)| Definition::decode(stored));
        let roots =
            tables.filter(|table| table.widths == ANY_WIDTHS).filter_map(|table| table.root);
        self.expect(roots.chain(commit.tables()));
        // redb's own pages have other layouts, so each is known by all of its bytes.
        for (_, table) in own.unwrap_or_default() {
            for page in table.pages {
                let bytes = pages.read(page.offset(), page.length())?.unwrap_or_default();
                self.note_write(page.offset(), &bytes);
            }
        }
        Ok(())
    }

    /// Checks a page that was read at `offset`, and corrects a flipped bit in place.
    pub fn check(&self, offset: u64, page: &mut [u8]) -> Checked {
        let index = offset / PAGE_BYTES;
        let known = lock(&self.known)
            .get(&(index / CHUNK_PAGES))
            .map_or(0, |chunk| chunk[(index % CHUNK_PAGES) as usize]);
        let is_sound = |page: &[u8]| match known & 3 {
            // A failed read gives zeros, which may also be what `start` has learned.
            _ if index > 0 && page.first() == Some(&0) => false,
            FROM_PARENT => node::checksum(page, ANY_WIDTHS)
                .is_some_and(|checksum| tagged(checksum as u64, FROM_PARENT) == known),
            FROM_WRITE => tagged(xxh3_64(page), FROM_WRITE) == known,
            _ => true,
        };
        let checked = match is_sound(page) {
            true => Checked::Sound,
            false if damage::correct_flipped_bit(page, is_sound) => Checked::Corrected,
            false => return Checked::Damaged,
        };
        // Learn the children's checksums from a verified branch. That is not needed for a branch
        // that this process wrote, whose children were already known.
        if known & 3 == FROM_PARENT
            && !node::is_leaf(page)
            && let Some(Node::Branch { children, .. }) = Node::decode(page, ANY_WIDTHS)
        {
            self.expect(children);
        }
        checked
    }

    /// Remembers what was written to a page, so that a lost write is caught when it is read back.
    pub fn note_write(&self, offset: u64, page: &[u8]) {
        if offset >= PAGE_BYTES {
            self.set([(offset, tagged(xxh3_64(page), FROM_WRITE))]);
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

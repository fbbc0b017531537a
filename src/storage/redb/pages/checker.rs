//! Checks each page on its way from the disk to redb, which takes pages on trust.
//!
//! So redb never builds on a page that is damaged or stale, and never gives one a fresh checksum.
//! A page is known by the checksum in its parent, or else by what this process wrote there.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io;
use std::sync::Mutex;

use xxhash_rust::xxh3::xxh3_64;

use super::header::RedbHeader;
use super::node;
use super::node::{ANY_WIDTHS, Node, PAGE_BYTES, Pointer};
use super::tree::{Definition, Pages, Tree};
use crate::storage::damage;
use crate::storage::table::TableId;
use crate::storage::volume::Disk;
use crate::sync::lock;

const CHUNK_PAGES: u64 = 512;

/// The two low bits of what is known of a page say where the rest came from.
const FROM_PARENT: u64 = 1;
const FROM_WRITE: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum Checked {
    /// Or nothing is known of it.
    Sound,
    /// One flipped bit has been put right.
    Corrected,
    Damaged,
}

/// It takes eight bytes for each page of the file that a read has come near.
#[derive(Debug, Default)]
pub(in crate::storage) struct PageChecker {
    known: Mutex<HashMap<u64, Vec<u64>>>,
    /// The header that the checksums were taken from.
    header: Mutex<Option<RedbHeader>>,
}

fn tagged(checksum: u64, tag: u64) -> u64 {
    checksum & !3 | tag
}

impl PageChecker {
    /// Learns the roots of the file's last commit.
    pub fn start(&self, disk: &dyn Disk) -> io::Result<()> {
        let pages = Pages::new(disk)?;
        if pages.size < PAGE_BYTES {
            return Ok(());
        }
        let header = RedbHeader::read(disk)?;
        let root = header.commits().first().and_then(|(_, commit)| commit.tables());
        let list = Tree::read(pages, root, ANY_WIDTHS)?.unwrap_or_default();
        let definitions =
            TableId::ALL.iter().filter_map(|table_id| list.get(table_id.name().as_bytes()));
        self.expect(definitions.filter_map(|it| Definition::decode(it).root).chain(root));
        *lock(&self.header) = Some(header);
        Ok(())
    }

    /// For a reader that has just taken a snapshot: another process may have reused any page since
    /// the start, and then nothing is known any more.
    pub fn stop_if_written(&self, disk: &dyn Disk) -> io::Result<()> {
        if lock(&self.header).as_ref() != Some(&RedbHeader::read(disk)?) {
            lock(&self.known).clear();
        }
        Ok(())
    }

    pub fn check(&self, offset: u64, page: &mut [u8]) -> Checked {
        let index = offset / PAGE_BYTES;
        let known = lock(&self.known)
            .get(&(index / CHUNK_PAGES))
            .map_or(0, |it| it[(index % CHUNK_PAGES) as usize]);
        let is_sound = |page: &[u8]| match known & 3 {
            FROM_PARENT => node::checksum(page, ANY_WIDTHS)
                .is_some_and(|it| tagged(it as u64, FROM_PARENT) == known),
            FROM_WRITE => tagged(xxh3_64(page), FROM_WRITE) == known,
            _ => true,
        };
        let checked = match is_sound(page) {
            true => Checked::Sound,
            false if damage::undo(page, is_sound) => Checked::Corrected,
            false => return Checked::Damaged,
        };
        // The children of a page that this process wrote were known before it was.
        if known & 3 == FROM_PARENT
            && !node::is_leaf(page)
            && let Some(Node::Branch { children, .. }) = Node::decode(page, ANY_WIDTHS)
        {
            self.expect(children);
        }
        checked
    }

    pub fn note_write(&self, offset: u64, page: &[u8]) {
        if offset >= PAGE_BYTES {
            self.set([(offset, tagged(xxh3_64(page), FROM_WRITE))]);
        }
    }

    fn expect(&self, pages: impl IntoIterator<Item = Pointer>) {
        self.set(
            pages.into_iter().map(|it| (it.offset(), tagged(it.checksum as u64, FROM_PARENT))),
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

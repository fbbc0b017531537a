//! Builds trees in new pages past the end of a file. They have no effect until a header points at
//! them, so a crash while building loses nothing.

use std::io;

use twox_hash::XxHash3_128;

use super::node::{ANY_WIDTHS, Node, PAGE_BYTES, Pointer, RecordRef};
use super::tree::{Definition, Pages};
use crate::storage::table::Record;
use crate::storage::volume::Disk;

/// What a branch stores for one child besides its key: a checksum of 16 bytes, a page number of 8,
/// and the key's end offset of 4.
const CHILD_BYTES: usize = 28;

/// Appends pages to redb's part of a file.
pub(super) struct Appender<'a> {
    disk: &'a dyn Disk,
    pub size: u64,
}

impl<'a> Appender<'a> {
    pub fn new(pages: Pages<'a>) -> Self {
        Self { disk: pages.disk, size: pages.size.next_multiple_of(PAGE_BYTES).max(PAGE_BYTES) }
    }

    pub fn append(&mut self, node: &Node<'_>) -> io::Result<Pointer> {
        let mut page = node.encode();
        let (checksum, length) =
            (XxHash3_128::oneshot(&page), (page.len() as u64).next_power_of_two().max(PAGE_BYTES));
        // redb's buddy allocator aligns a page to its own size, counting from after the header's
        // page.
        let offset = PAGE_BYTES + (self.size - PAGE_BYTES).next_multiple_of(length);
        page.resize(length as usize, 0);
        self.size = offset + length;
        self.disk.resize(self.size)?;
        self.disk.write(offset, &page)?;
        Pointer::to(offset, length, checksum)
            .ok_or_else(|| io::Error::other("a page is out of line"))
    }
}

/// Builds the branches over a run of leaves, keeping only the unfinished branch of each level in
/// memory.
#[derive(Default)]
pub(super) struct TreeBuilder {
    /// The pages that have no parent yet, each with its highest key, from the leaves up.
    levels: Vec<Vec<(Pointer, Vec<u8>)>>,
    records: u64,
}

impl TreeBuilder {
    pub fn add_leaf(
        &mut self,
        leaf: Pointer,
        records: &[RecordRef<'_>],
        out: &mut Appender<'_>,
    ) -> io::Result<()> {
        self.records += records.len() as u64;
        self.add(0, leaf, records.last().map(|last| last.0.to_vec()).unwrap_or_default(), out)
    }

    /// Writes a small table whole. Its records ascend.
    pub fn of_records(records: &[Record], out: &mut Appender<'_>) -> io::Result<Definition> {
        let mut builder = Self::default();
        for records in records.chunks(32) {
            let records = Vec::from_iter(records.iter().map(|(key, value)| (&key[..], &value[..])));
            let leaf = out.append(&Node::Leaf(records.clone()))?;
            builder.add_leaf(leaf, &records, out)?;
        }
        builder.finish(out)
    }

    /// Writes the remaining branches from the bottom up, and returns the table's definition.
    pub fn finish(mut self, out: &mut Appender<'_>) -> io::Result<Definition> {
        let (mut level, mut root) = (0, None);
        while let Some(pages) = self.levels.get(level) {
            match pages[..] {
                [(only, _)] => root = Some(only),
                _ => self.close_branch(level, pages.len(), out)?,
            }
            level += 1;
        }
        Ok(Definition { root, records: self.records, widths: ANY_WIDTHS })
    }

    fn add(
        &mut self,
        level: usize,
        page: Pointer,
        key: Vec<u8>,
        out: &mut Appender<'_>,
    ) -> io::Result<()> {
        self.levels.resize(self.levels.len().max(level + 1), Vec::new());
        let pages = &mut self.levels[level];
        pages.push((page, key));
        // When a branch is full, keep two children back for the next one, because every branch
        // needs at least two.
        let (count, bytes) =
            (pages.len(), pages.iter().map(|(_, key)| CHILD_BYTES + key.len()).sum::<usize>());
        if count >= 4 && bytes as u64 > PAGE_BYTES {
            self.close_branch(level, count - 2, out)
        } else {
            Ok(())
        }
    }

    /// Writes a branch over the first `count` pages of a level, and adds it to the level above.
    fn close_branch(
        &mut self,
        level: usize,
        count: usize,
        out: &mut Appender<'_>,
    ) -> io::Result<()> {
        let (children, mut keys): (Vec<_>, Vec<_>) = self.levels[level].drain(..count).unzip();
        // A branch stores no key for its last child. That key goes to its parent.
        let highest = keys.pop().unwrap_or_default();
        let branch = out
            .append(&Node::Branch { children, keys: keys.iter().map(|key| &key[..]).collect() })?;
        self.add(level + 1, branch, highest, out)
    }
}

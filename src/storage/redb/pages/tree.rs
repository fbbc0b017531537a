//! Walks one of redb's trees, and goes on past the pages that are damaged.

use std::io;

use super::node::{Node, Pointer, RecordRef, Widths};
use super::{node, number, offset_at};
use crate::storage::damage;
use crate::storage::table::Record;
use crate::storage::volume::Disk;

/// No real tree is this deep. The limit bounds the recursion on a malformed one.
pub(super) const MAX_DEPTH: usize = 32;

/// Where a page is in its tree.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place<'a> {
    /// The page's keys are greater than `after`, and at most `through`. `None` is unbounded.
    pub after: Option<&'a [u8]>,
    pub through: Option<&'a [u8]>,
    pub depth: usize,
}

/// What a walk has found at one page.
pub(super) enum Visited<'a> {
    Branch,
    Leaf(&'a [RecordRef<'a>]),
    /// The page has a flipped bit, and these are its corrected bytes. It is then visited again as a
    /// branch or a leaf.
    Flipped(&'a [u8]),
    /// The page fails its checksum or is malformed. That is damage, unless a writer has reused it.
    Unreadable,
}

pub(super) type PageVisitor<'a> =
    &'a mut dyn FnMut(Pointer, Place<'_>, Visited<'_>) -> io::Result<()>;

/// redb's part of a file.
#[derive(Clone, Copy)]
pub(super) struct Pages<'a> {
    pub disk: &'a dyn Disk,
    pub size: u64,
}

impl<'a> Pages<'a> {
    pub fn new(disk: &'a dyn Disk) -> io::Result<Self> {
        Ok(Self { disk, size: disk.size()? })
    }

    /// `None` if the bytes are not all in the file.
    pub fn read(self, offset: u64, length: u64) -> io::Result<Option<Vec<u8>>> {
        if offset.saturating_add(length) > self.size {
            return Ok(None);
        }
        let mut bytes = vec![0; length as usize];
        match self.disk.read(offset, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(bytes)),
        }
    }

    /// Shows `visit` each page under `root`, in the order of their keys.
    pub fn walk(self, root: Pointer, widths: Widths, visit: PageVisitor<'_>) -> io::Result<()> {
        self.walk_from(root, Place::default(), widths, visit)
    }

    fn walk_from(
        self,
        pointer: Pointer,
        place: Place<'_>,
        widths: Widths,
        visit: PageVisitor<'_>,
    ) -> io::Result<()> {
        let page = self.read(pointer.offset(), pointer.length())?;
        // A page that is out of the file or too deep becomes empty, and fails the checksum below.
        let mut page = page.filter(|_| place.depth < MAX_DEPTH).unwrap_or_default();
        let is_sound = |page: &[u8]| node::checksum(page, widths) == Some(pointer.checksum);
        if !is_sound(&page) {
            if !damage::correct_flipped_bit(&mut page, is_sound) {
                return visit(pointer, place, Visited::Unreadable);
            }
            visit(pointer, place, Visited::Flipped(&page))?;
        }
        match Node::decode(&page, widths) {
            None => visit(pointer, place, Visited::Unreadable),
            Some(Node::Leaf(records)) => visit(pointer, place, Visited::Leaf(&records)),
            Some(Node::Branch { children, keys }) => {
                visit(pointer, place, Visited::Branch)?;
                children.into_iter().enumerate().try_for_each(|(at, child)| {
                    let after = at.checked_sub(1).map(|before| keys[before]).or(place.after);
                    let through = keys.get(at).copied().or(place.through);
                    self.walk_from(
                        child,
                        Place { after, through, depth: place.depth + 1 },
                        widths,
                        visit,
                    )
                })
            }
        }
    }
}

/// A small tree, in memory.
#[derive(Default)]
pub(super) struct Tree {
    pub records: Vec<Record>,
    pub pages: Vec<Pointer>,
    pub has_flipped_bits: bool,
}

impl Tree {
    /// `None` if a page is unreadable. With no root it is empty.
    pub fn read(
        pages: Pages<'_>,
        root: Option<Pointer>,
        widths: Widths,
    ) -> io::Result<Option<Self>> {
        let (mut tree, mut is_whole) = (Self::default(), true);
        let Some(root) = root else { return Ok(Some(tree)) };
        pages.walk(root, widths, &mut |pointer, _, visited| {
            match visited {
                Visited::Branch => tree.pages.push(pointer),
                Visited::Leaf(records) => {
                    tree.pages.push(pointer);
                    tree.records
                        .extend(records.iter().map(|(key, value)| (key.to_vec(), value.to_vec())));
                }
                Visited::Flipped(_) => tree.has_flipped_bits = true,
                Visited::Unreadable => is_whole = false,
            }
            Ok(())
        })?;
        Ok(is_whole.then_some(tree))
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.records.iter().find(|record| record.0 == key).map(|record| &record.1[..])
    }
}

/// A table's entry in a list of tables.
#[derive(Clone, Copy, Default)]
pub(in crate::storage) struct Definition {
    pub root: Option<Pointer>,
    pub records: u64,
    pub widths: Widths,
}

impl Definition {
    /// Decodes an entry: the table's type in byte 0, its number of records from byte 1, and then
    /// the root (at 9), the key width (42) and the value width (47), each after a flag that says
    /// whether it is present.
    pub fn decode(stored: &[u8]) -> Self {
        let is_set = |at: usize| stored.get(at).is_some_and(|&flag| flag != 0);
        let width = |at| offset_at(stored, at + 1).filter(|_| is_set(at));
        Self {
            root: Pointer::at(stored, 10).filter(|_| is_set(9)),
            records: number(stored, 1, 8).unwrap_or(0),
            widths: [width(42), width(47)],
        }
    }

    /// Encodes the entry of a table of bytes to bytes.
    pub fn encode(self) -> Vec<u8> {
        const ORDINARY_TABLE: u8 = 3;
        const TYPE_NAME: &[u8] = b"\x01&[u8]";
        let root = self.root.map_or(vec![0; 32], |root| root.encode(self.records));
        let alignments_and_name_length = [1, 1, TYPE_NAME.len() as u32].map(u32::to_le_bytes);
        [
            &[ORDINARY_TABLE][..],
            &self.records.to_le_bytes(),
            &[self.root.is_some().into()],
            &root,
            // Neither the keys nor the values have a fixed width.
            &[0; 10],
            alignments_and_name_length.as_flattened(),
            TYPE_NAME,
            TYPE_NAME,
        ]
        .concat()
    }
}

//! Writes the canonical form, for typed values and JSON text alike.

use crate::types::error::{Error, Result};
use crate::types::limits::{self, Limits};

pub(super) const NULL: u8 = b'n';
pub(super) const TRUE: u8 = b't';
pub(super) const FALSE: u8 = b'f';
pub(super) const STRING: u8 = b's';
pub(super) const BYTES: u8 = b'b';
/// Marks a `Some` around a value that would otherwise look like `None`.
pub(super) const SOME: u8 = b'?';

/// A container that has been opened and not yet closed.
pub(super) struct Open {
    start: usize,
    first_item: usize,
}

/// Where an element, or a key with its value, lies in the output.
#[derive(Clone, Copy)]
struct Item {
    start: usize,
    key_end: usize,
    end: usize,
}

/// The first release left the sets in an unordered map as they came, and its receipts must still match.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SetsInMaps {
    NoneMet,
    Sorted,
    AsTheyCome,
}

pub(super) struct Canonical<'a> {
    pub bytes: Vec<u8>,
    pub sets_in_maps: SetsInMaps,
    /// The items of every open container that will be sorted, the innermost last.
    items: Vec<Item>,
    depth: usize,
    size: usize,
    limits: &'a Limits,
}

impl<'a> Canonical<'a> {
    pub fn new(limits: &'a Limits, sets_in_maps: SetsInMaps) -> Self {
        Self {
            sets_in_maps,
            bytes: Vec::with_capacity(192),
            items: Vec::new(),
            depth: 0,
            size: 0,
            limits,
        }
    }

    pub fn sorts_inside_maps(&mut self) -> bool {
        if self.sets_in_maps == SetsInMaps::NoneMet {
            self.sets_in_maps = SetsInMaps::Sorted;
        }
        self.sets_in_maps == SetsInMaps::Sorted
    }

    /// Counts input against the limit, before any memory is spent on it.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.size = self.size.saturating_add(bytes.max(1));
        limits::check("the payload", self.size, self.limits.payload_bytes, "bytes")
    }

    /// Writes a string or bytes. The limit on payloads keeps the length within 32 bits.
    pub fn sized(&mut self, tag: u8, bytes: &[u8]) {
        self.bytes.push(tag);
        self.bytes.extend((bytes.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    pub fn open_sequence(&mut self) -> Result<Open> {
        self.open(b'[')
    }

    pub fn open_map(&mut self) -> Result<Open> {
        self.open(b'{')
    }

    /// Notes that the output from `start` is one item, to be sorted by the part before `key_end`.
    pub fn item(&mut self, start: usize, key_end: usize) {
        self.items.push(Item { start, key_end, end: self.bytes.len() });
    }

    /// Closes a sequence. Its elements are sorted only if they were noted as items.
    pub fn close_sequence(&mut self, open: Open) {
        self.sort(&open);
        self.close(open, b']');
    }

    pub fn close_map(&mut self, open: Open) -> Result<()> {
        if let Some(key) = self.sort(&open) {
            return Err(duplicate(&key));
        }
        self.close(open, b'}');
        Ok(())
    }

    fn open(&mut self, tag: u8) -> Result<Open> {
        self.depth += 1;
        limits::check("the payload's nesting depth", self.depth, self.limits.depth, "levels")?;
        self.bytes.push(tag);
        Ok(Open { start: self.bytes.len(), first_item: self.items.len() })
    }

    fn close(&mut self, open: Open, tag: u8) {
        self.items.truncate(open.first_item);
        self.depth -= 1;
        self.bytes.push(tag);
    }

    /// Sorts the container's items by key, and returns a key that occurs twice.
    fn sort(&mut self, open: &Open) -> Option<Vec<u8>> {
        let items = self.items.get_mut(open.first_item..)?;
        let key = |item: &Item| &self.bytes[item.start..item.key_end];
        if items.is_sorted_by(|a, b| key(a) < key(b)) {
            return None;
        }
        items.sort_unstable_by_key(key);
        let twice = items.windows(2).find(|pair| key(&pair[0]) == key(&pair[1]));
        let twice = twice.map(|pair| key(&pair[0]).to_vec());

        let unsorted_end = self.bytes.len();
        for item in items {
            self.bytes.extend_from_within(item.start..item.end);
        }
        self.bytes.drain(open.start..unsorted_end);
        twice
    }
}

fn duplicate(key: &[u8]) -> Error {
    let reason = match key {
        [STRING, _, _, _, _, name @ ..] => {
            let name: String = String::from_utf8_lossy(name).chars().take(64).collect();
            format!("duplicate member name {name:?}")
        }
        _ => "a map has a duplicate key".to_owned(),
    };
    Error::invalid("payload", reason)
}

//! Reads redb's pages directly, for what its API does not tell without reading the whole file.
//!
//! The layout used here is that of redb's file format 3, and a file in any other is left to redb.
//! Every page is checked against the checksum that its parent holds.

pub(crate) mod allocation;
mod header;
pub(super) mod roots;
mod tree;

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let bytes = bytes.get(at..at.checked_add(width)?)?;
    Some(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// A count or an offset of four bytes.
fn offset_at(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 4)?.try_into().ok()
}

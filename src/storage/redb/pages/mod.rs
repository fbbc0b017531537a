//! Reads and writes redb's pages directly, for what its API does not offer: measuring a file
//! without reading all of it, checking each page as it is read, and continuing past a damaged one.
//!
//! The layout used here is that of redb's file format 3, and a file in any other is left to redb.
//! Every page is checked against the checksum that its parent holds. Only [`mend`] writes, with the
//! help of its [`builder`].

pub(crate) mod allocation;
mod builder;
mod cache;
pub(crate) mod checker;
pub(crate) mod header;
pub(crate) mod loose;
pub(crate) mod mend;
pub(crate) mod node;
pub(crate) mod reader;
mod restore;
pub(crate) mod roots;
pub(crate) mod survey;
pub(crate) mod tree;

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let bytes = bytes.get(at..at.checked_add(width)?)?;
    Some(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// A count or an offset of four bytes.
fn offset_at(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 4)?.try_into().ok()
}

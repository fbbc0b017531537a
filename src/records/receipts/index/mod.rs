//! Finds the receipt or the tombstone of an id.
//!
//! Receipts are only ever appended to the log. The ids of the newest, the **tail**, are in a map
//! in memory. A full tail is sealed into a **segment** on disk, whose filter stays in memory.
//! So a new id usually costs no read, and no commit writes at a random place.

pub(crate) mod builder;
mod filters;
pub(crate) mod lookup;
pub(crate) mod page;
pub(crate) mod segment;
pub(crate) mod segments;
pub(crate) mod stored;
pub(crate) mod tail;
pub(crate) mod tail_ids;

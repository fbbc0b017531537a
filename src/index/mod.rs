//! Finds what the store holds for an id.
//!
//! Receipts are only ever appended to the log. The ids of the newest, the **tail**, are in a map
//! in memory. A full tail is sealed into a **segment** on disk, whose filter stays in memory.
//! So a new id usually costs no read, and no commit writes at a random place.

pub(crate) mod change;
mod filters;
mod open_work;
pub(crate) mod segments;
pub(crate) mod state;
pub(crate) mod tail;
pub(crate) mod view;

//! A change to the store, worked out in full before anything is written.

use super::manifest::Manifest;
use crate::storage::edits::Edits;

#[derive(Default)]
pub(crate) struct Change {
    pub edits: Edits,
    /// Set if it changes. The commit fills in its head and its time.
    pub manifest: Option<Manifest>,
    /// Roughly the bytes that leave the store.
    pub freed_bytes: u64,
}

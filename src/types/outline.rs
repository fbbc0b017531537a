//! What a store keeps of a payload in order to explain a mismatch.

use std::fmt;

/// The names of a payload's fields, each with a short hash of its value, as they are stored.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Outline(pub Box<[u8]>);

/// Leaves out the names, which may be private.
impl fmt::Debug for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outline({} bytes)", self.0.len())
    }
}

//! The places where a file can be: a real filesystem, memory, or an overlay on another file.

pub(crate) mod filesystem;
pub(crate) mod memory;
pub(crate) mod metered;
pub(crate) mod opened;
pub(crate) mod scratch;

//! A store as JSON Lines, as `docs/export.md` describes them.

mod builder;
mod lines;
pub(crate) mod read;
mod records;
pub(crate) mod write;

//! A store as JSON Lines, as `docs/export.md` describes them.

mod builder;
mod bytes;
mod lines;
mod open_work;
pub(crate) mod read;
mod records;
pub(crate) mod write;

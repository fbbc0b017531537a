//! Everything that depends on redb: its API, its errors and panics, and in [`pages`] the layout of
//! its file.

pub(crate) mod backend;
pub(crate) mod btree;
pub(crate) mod failure;
pub(crate) mod os_file;
pub(crate) mod pages;
pub(crate) mod snapshot;
mod transaction;

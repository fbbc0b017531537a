//! The typed API: serde and Rust's own key types, over [`raw`](crate::raw). It decides nothing itself.

mod asynchronous;
pub(crate) mod batch;
pub(crate) mod claims;
pub(crate) mod keys;
pub(crate) mod migration;
mod operating;
pub(crate) mod operation;
pub(crate) mod pending;
pub(crate) mod reply;
pub(crate) mod snapshot;
pub(crate) mod store;
pub(crate) mod tables;
pub(crate) mod transaction;

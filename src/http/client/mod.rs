//! The sending end.

mod connection;
pub(super) mod proxy;
pub(super) mod sink;

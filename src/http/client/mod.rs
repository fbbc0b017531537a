//! The sending end.

pub(super) mod connection;
pub(super) mod sink;

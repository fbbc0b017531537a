//! The public handle, and the threads around the engine.

pub(crate) mod batch;
pub(crate) mod handle;
mod operate;
pub(crate) mod options;
pub(crate) mod pending;
pub(crate) mod snapshot;
pub(crate) mod transfer;
mod turns;
mod worker;

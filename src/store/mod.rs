//! The public handle, and the threads around the engine.

pub(crate) mod batch;
mod claims;
mod clock;
mod damage;
pub(crate) mod handle;
pub(crate) mod health;
pub(crate) mod internal;
mod operate;
pub(crate) mod options;
mod outbox;
pub(crate) mod pending;
mod refusals;
mod reservations;
pub(crate) mod snapshot;
pub(crate) mod transfer;
mod worker;
mod writer_lock;
mod writes;

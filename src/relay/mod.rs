//! Delivers the outbox.
//!
//! One thread, the `dispatcher`, does all the reading, committing and waiting. It asks `schedule`
//! which lane is next, and hands a stretch of that lane to a `carrier`, which is a thread or a
//! future that calls the `sink`.

mod carrier;
mod dispatcher;
mod evidence;
mod gate;
pub(crate) mod handle;
mod inbox;
pub(crate) mod schedule;
#[cfg(test)]
mod simulation;
pub(crate) mod sink;

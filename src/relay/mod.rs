//! Delivers the outbox.
//!
//! One thread, the `dispatcher`, does all the reading, committing and waiting. It asks `schedule`
//! which lanes are next, and hands a batch of their effects to a `worker`, which is a thread or
//! a future that calls the `sink`, or to a queue that is `polled` by the program. The schedule uses `health` to tell an outage from a bad message.

mod dispatcher;
pub(crate) mod handle;
mod health;
#[cfg(unix)]
pub(crate) mod polled;
pub(crate) mod schedule;
#[cfg(test)]
mod simulation;
pub(crate) mod sink;
mod worker;

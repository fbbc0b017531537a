//! The library through its public API. One binary, so that it links once.

mod batches;
mod budget;
mod claim;
mod clock;
#[cfg(feature = "tracing")]
mod events;
mod files;
mod fingerprints;
mod golden;
mod handlers;
mod limits;
mod links;
mod model;
mod properties;
mod results;
mod retention;
mod support;
mod sweeping;
mod tables;
mod threads;
mod transfers;

//! The library through its public API. One binary, so that it links once.

mod batches;
mod blocks;
mod budget;
mod claims;
mod clock;
mod concerns;
#[cfg(target_os = "linux")]
mod control;
mod dates;
mod erasure;
#[cfg(feature = "tracing")]
mod events;
mod explaining;
mod files;
mod fingerprints;
#[cfg(all(feature = "export", feature = "http-server", feature = "ledger"))]
mod fixtures;
mod golden;
mod handlers;
mod history;
mod identity;
mod intents;
mod json_values;
mod limits;
mod links;
mod lookup;
mod model;
mod outbox;
mod properties;
mod raw;
mod relay;
mod relay_batches;
#[cfg(unix)]
mod relay_polled;
mod releases;
mod replacing;
mod results;
mod retention;
mod rollbacks;
mod scans;
#[cfg(feature = "http-server")]
mod serving;
mod settling;
#[cfg(target_os = "linux")]
mod space;
mod support;
mod sweeping;
mod tables;
mod threads;
mod together;
mod transfers;
mod untyped;
mod values;

//! The `inventory` example and the `counterfoil` tool, as real processes on real files.
#![cfg(unix)]

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod aborting;
#[cfg(feature = "http")]
mod clients;
mod crashes;
#[cfg(feature = "http")]
mod daemon;
#[cfg(feature = "cli")]
mod formats;
#[cfg(feature = "http")]
mod forwarding;
#[cfg(feature = "http")]
mod http_sink;
mod inventory;
#[cfg(all(feature = "http", feature = "nats"))]
mod jetstream;
mod locker;
#[cfg(feature = "http")]
mod openapi;
#[cfg(all(feature = "http", feature = "cli", target_os = "linux"))]
mod operating;
#[cfg(feature = "http")]
mod proxies;
#[cfg(all(feature = "http", feature = "cli"))]
mod questions;
#[cfg(feature = "http")]
mod receiver;
#[cfg(all(feature = "http", feature = "nats"))]
mod replicas;
#[cfg(all(feature = "http", feature = "testing", feature = "cli", target_os = "linux"))]
mod resuming;
#[cfg(feature = "http")]
mod sending;
#[cfg(feature = "http")]
mod serving;
mod support;
#[cfg(feature = "cli")]
mod tool;
#[cfg(feature = "cli")]
mod tool_clock;
#[cfg(feature = "cli")]
mod tool_open_work;
#[cfg(feature = "cli")]
mod tool_salvage;
#[cfg(feature = "cli")]
mod tool_transfers;

//! The `inventory` example and the `counterfoil` tool, as real processes on real files.
#![cfg(unix)]

mod crashes;
mod inventory;
mod support;
#[cfg(feature = "cli")]
mod tool;
#[cfg(feature = "cli")]
mod tool_transfers;

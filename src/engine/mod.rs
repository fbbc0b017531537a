//! Looks up ids, runs handlers and commits groups. It starts no thread and waits for none, so a
//! simulation can drive the very code that a daemon runs.
//!
//! An operation goes through `lookup` (is it new?), `run` and `transaction` (its handler),
//! `group` (the commit it joins) and `writer` (the sync).

#[cfg(feature = "ledger")]
mod bookkeeping;
mod budget;
mod claims;
mod commit;
pub(crate) mod compaction;
pub(crate) mod counters;
mod group;
pub(crate) mod lookup;
pub(crate) mod open;
mod outbox;
mod run;
pub(crate) mod shared;
pub(crate) mod status;
mod sweep;
pub(crate) mod transaction;
pub(crate) mod upkeep;
pub(crate) mod view;
pub(crate) mod writer;

/// Emits a `tracing` event if that feature is on. Events carry ids, and never payloads.
macro_rules! event {
    ($level:ident, $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::$level!(target: "counterfoil", $($fields)*);
    };
}
use event;

//! Everything that changes a store, one call at a time.
//!
//! [`commit`] is the path of an operation to the disk, and [`upkeep`] is the work that the store
//! does on itself. [`core`] joins the two in the `Engine`, to which [`claims`], [`settling`],
//! [`manual`], [`replace`] and [`migrate`] add their calls. [`open`] and [`load`] build an engine, and
//! [`recovery`] reopens its file after a failure. Both climb the [`ladder`] if the file is damaged,
//! and [`resume`] follows if that has lost commits.
//!
//! Only [`lock`] and [`threads`] coordinate callers' threads, so a simulation can drive the same
//! code that a daemon runs.

pub(crate) mod claims;
pub(crate) mod commit;
pub(crate) mod config;
pub(crate) mod core;
mod ladder;
pub(crate) mod load;
pub(crate) mod lock;
pub(crate) mod manual;
pub(crate) mod migrate;
pub(crate) mod migration;
pub(crate) mod open;
pub(crate) mod recovery;
pub(crate) mod replace;
mod resume;
pub(crate) mod settling;
pub(crate) mod threads;
pub(crate) mod upkeep;

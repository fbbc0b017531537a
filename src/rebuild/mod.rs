//! Operations on a whole store, which read a snapshot and use bounded memory: copying, repairing,
//! salvaging, verifying, exporting and importing.

pub(crate) mod copy;
#[cfg(feature = "export")]
pub(crate) mod export;
#[cfg(feature = "export")]
pub(crate) mod import;
pub(crate) mod inspect;
pub(crate) mod lost_meta;
pub(crate) mod repair;
pub(crate) mod salvage;

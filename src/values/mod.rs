//! The vocabulary that every other module shares. Nothing here does I/O on a store.

pub(crate) mod backoff;
pub(crate) mod claim;
pub(crate) mod clock;
pub(crate) mod effect;
pub(crate) mod encoded;
pub(crate) mod error;
pub(crate) mod horizon;
pub(crate) mod id;
pub(crate) mod limits;
pub(crate) mod outcome;
pub(crate) mod policy;
pub(crate) mod progress;
pub(crate) mod receipt;
pub(crate) mod reply;
pub(crate) mod restore;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod table;
pub(crate) mod time;
pub(crate) mod timekeeping;

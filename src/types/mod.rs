//! Values that many modules share, most of them public. Nothing here does I/O on a store.

pub(crate) mod backoff;
mod cbor;
pub(crate) mod difference;
pub(crate) mod encoded;
pub(crate) mod error;

pub(crate) mod hex;
pub(crate) mod id;
pub(crate) mod intent;
pub(crate) mod latency;
pub(crate) mod limits;
pub(crate) mod outcome;
pub(crate) mod outline;
pub(crate) mod policy;
pub(crate) mod progress;
pub(crate) mod receipt;
pub(crate) mod recovery;
pub(crate) mod repair;
pub(crate) mod reply;
pub(crate) mod space;
pub(crate) mod sweep;

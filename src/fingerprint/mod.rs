//! Operations and the fingerprints of their intents.
//!
//! The canonical form is part of the stored format: a change here turns retries into mismatches.

mod canonical;
mod json;
mod number;
pub(crate) mod operation;
mod outline;
pub(crate) mod payload;
pub(crate) mod prepared;
mod typed;

//! Operations and the fingerprints of their intents.
//!
//! The canonical form is part of the stored format: a change here turns retries into mismatches.

mod canonical;
mod cbor;
mod json;
mod operation;
mod outline;
mod payload;
mod type_names;
mod typed;

pub(crate) use self::operation::Prepared;
pub use self::operation::{Operation, Payload};
pub use self::payload::{JsonText, RawBytes, unordered};

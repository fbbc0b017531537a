//! The serving end.
//!
//! In the layer, `service` reads a `request`, turns it into an `intent` and begins a claim. `call`
//! runs the inner service under that claim, and `stored` is the response that a retry gets.

mod call;
mod coding;
mod fields;
mod intent;
mod intent_headers;
pub(super) mod layer;
mod payload_v1;
pub(super) mod problem;
pub(super) mod request;
pub(super) mod response;
pub(super) mod service;
mod stored;

//! `Idempotency-Key` over HTTP.
//!
//! The feature `http-server` gives two ways to make a route safe to retry:
//!
//! - A **transactional route** takes its id from [`operation_id`], executes an operation, and
//!   turns errors into [`Problem`]s. Prefer this where the work is a change of the store's state.
//! - The [`IdempotencyLayer`] wraps an existing tower service in a claim.
//!
//! The feature `http-client` gives [`HttpSink`], for the outbox. The feature `http` gives both.

#![cfg_attr(not(feature = "http"), allow(rustdoc::broken_intra_doc_links))]

#[cfg(feature = "http-client")]
mod client;
mod headers;
#[cfg(feature = "http-server")]
mod server;

#[cfg(feature = "http-client")]
pub use client::{
    connection::proxy_for,
    sink::{HttpSink, retry_after},
};
#[cfg(feature = "http-server")]
pub use server::{
    layer::{IdempotencyLayer, NothingHappened},
    problem::Problem,
    request::{BodyReader, IDEMPOTENCY_KEY, RequestBytes, operation_id},
    response::{IDEMPOTENT_REPLAYED, ResponseBody, mark_replay},
    service::Idempotency,
};

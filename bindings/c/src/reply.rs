//! The answer to an operation.

use std::ffi::c_char;
use std::ptr;

use counterfoil::{Outcome, Receipt, raw};

use crate::error::{CF_NEWER, Failure, Result, cf_retry};
use crate::memory::Backing;
use crate::value::cf_value;

/// What a handler has decided. All three are stored and replayed.
pub type cf_outcome = u32;

/// The operation has happened, and its writes and effects have committed.
pub const CF_ACCEPTED: cf_outcome = 1;
/// It breaks a rule, and its writes were dropped.
pub const CF_REJECTED: cf_outcome = 2;
/// A person has to decide, and its writes were dropped.
pub const CF_NEEDS_REVIEW: cf_outcome = 3;

/// The durable answer to an operation. It is the same every time, but for `replayed`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_reply {
    /// What the handler decided.
    outcome: cf_outcome,
    /// Whether the receipt was there already, so that no handler ran for this call.
    replayed: bool,
    /// The result, if it was accepted.
    result: cf_value,
    /// The rule that it broke, if it was rejected, and otherwise NULL.
    rule: *const c_char,
    /// What would help to correct it, if it was rejected.
    help: cf_value,
    /// The state that it assumed, if it needs review.
    base: cf_value,
    /// What came between that state and the operation, if it needs review.
    between: cf_value,
    /// What a person may decide, if it needs review.
    resolutions: *const *const c_char,
    /// How many those are.
    resolution_count: usize,
    /// The version that the result was stored with. In a replay it may be older than the operation's.
    result_version: u32,
    /// The revision that it took if it was accepted, and otherwise 0.
    revision: u64,
    /// What the wall clock read when it was recorded, in milliseconds since 1970.
    recorded_at_ms: i64,
    /// The SHA-256 fingerprint of its kind and payload.
    fingerprint: [u8; 32],
    /// The epoch that recorded it. A store starts another when it is restored or loses work.
    epoch: u64,
}

impl cf_reply {
    /// The reply to a caller that reads results up to `known_version`.
    pub(crate) fn new(
        reply: &raw::Reply,
        known_version: u32,
        backing: &mut Backing,
    ) -> Result<Self> {
        let version = reply.receipt().result_version();
        if version > known_version && reply.outcome().accepted().is_some() {
            let message = format!(
                "a newer release of the application has been here: the result has version {version}, not {known_version}"
            );
            return Err(Failure { retry: cf_retry::CF_RETRY_LATER, code: CF_NEWER, message });
        }
        Ok(Self { replayed: reply.is_replay(), ..Self::of_receipt(reply.receipt(), backing) })
    }

    pub(crate) fn of_receipt(receipt: &Receipt, backing: &mut Backing) -> Self {
        let reply = Self {
            outcome: CF_ACCEPTED,
            replayed: true,
            result: cf_value::NOTHING,
            rule: ptr::null(),
            help: cf_value::NOTHING,
            base: cf_value::NOTHING,
            between: cf_value::NOTHING,
            resolutions: ptr::null(),
            resolution_count: 0,
            result_version: receipt.result_version(),
            revision: receipt.revision().map_or(0, |revision| revision.get()),
            recorded_at_ms: receipt.recorded_at().unix_millis(),
            fingerprint: *receipt.fingerprint().as_bytes(),
            epoch: receipt.epoch().get(),
        };
        match receipt.outcome() {
            Outcome::Accepted(result) => Self { result: cf_value::new(result, backing), ..reply },
            Outcome::Rejected(rejection) => Self {
                outcome: CF_REJECTED,
                rule: backing.text(rejection.rule()),
                help: cf_value::new(rejection.help(), backing),
                ..reply
            },
            Outcome::NeedsReview(review) => {
                let names =
                    Vec::from_iter(review.resolutions().iter().map(|name| backing.text(name)));
                Self {
                    outcome: CF_NEEDS_REVIEW,
                    base: cf_value::new(review.base(), backing),
                    between: cf_value::new(review.between(), backing),
                    resolutions: backing.array(&names),
                    resolution_count: review.resolutions().len(),
                    ..reply
                }
            }
        }
    }
}

//! The header that both the client and the server use.

use http::HeaderName;

/// On the problem `body-not-kept`: the status that the first caller got.
pub(super) const ORIGINAL_STATUS: HeaderName =
    HeaderName::from_static("idempotent-original-status");

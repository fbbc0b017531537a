//! A response as it is stored in a receipt. `docs/format.md` describes it.

use std::io::Cursor;

use bytes::Bytes;
use ciborium::Value;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::coding;
use super::problem::Problem;
use super::response::{ResponseBody, mark_replay};
use crate::error::{Error, Result};
use crate::http::headers::ORIGINAL_STATUS;
use crate::model::Outcome;

/// Cookies are credentials, and the others describe one connection or one sending of the response.
const NOT_KEPT: [&str; 13] = [
    "set-cookie",
    "set-cookie2",
    "connection",
    "content-length",
    "idempotent-replayed",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// These describe the body as it was coded.
const DIGESTS: [&str; 4] = ["content-digest", "content-md5", "digest", "repr-digest"];

/// The result of the layer's operations. Its field names are part of the stored format. An operator
/// who settles a claim writes it as JSON, and need give only the status.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredResponse {
    status: u16,
    #[serde(default)]
    headers: Vec<(String, Value)>,
    /// `None` if the body could not be kept.
    body: Option<Value>,
}

impl StoredResponse {
    /// Keeps the response's own headers, and the cookies that are `allowed`.
    pub fn new(response: &Parts, allowed: &[HeaderName]) -> Self {
        let of_connection = Vec::from_iter(coding::list(&response.headers, CONNECTION));
        let is_own = |name: &str| {
            !NOT_KEPT.contains(&name) && !of_connection.iter().any(|other| other == name)
        };
        let headers = response
            .headers
            .iter()
            .filter(|(name, _)| is_own(name.as_str()) || allowed.contains(name));
        let headers =
            headers.map(|(name, value)| (name.to_string(), stored(value.as_bytes().to_vec())));
        Self { status: response.status.as_u16(), headers: headers.collect(), body: None }
    }

    pub fn with_body(self, body: Option<Vec<u8>>) -> Self {
        Self { body: body.map(stored), ..self }
    }

    /// This response, then the same without its body, then its status alone: the forms to try in
    /// turn against the store's limit on a result.
    pub fn forms(self) -> [Self; 3] {
        let without_body = Self { status: self.status, headers: self.headers.clone(), body: None };
        let status_alone = Self { status: self.status, headers: Vec::new(), body: None };
        [self, without_body, status_alone]
    }

    /// A 4xx is a rejection, so that a policy and an operator can tell it from the rest.
    pub fn into_outcome(self) -> Result<Outcome<Self>> {
        match self.status {
            400..500 => Outcome::rejected(&format!("http-{}", self.status), self),
            _ => Ok(Outcome::Accepted(self)),
        }
    }

    /// The response for a retry with these headers.
    pub fn replay(outcome: Outcome<Self>, request: &HeaderMap) -> Result<Response<ResponseBody>> {
        let kept = match outcome {
            Outcome::Accepted(kept) => Some(kept),
            Outcome::Rejected(rejection) => Some(rejection.help().decode()?),
            Outcome::NeedsReview(_) => None,
        };
        let response = kept.and_then(|kept| kept.into_response(request));
        let mut response = response.ok_or_else(|| Error::Unreadable("it is no response".into()))?;
        mark_replay(response.headers_mut(), true);
        Ok(response)
    }

    /// `None` if the stored status, headers or body are not valid HTTP.
    fn into_response(self, request: &HeaderMap) -> Option<Response<ResponseBody>> {
        let status = StatusCode::from_u16(self.status).ok()?;
        // These statuses have no body, so there is none to miss even if only the status was stored.
        let is_empty = matches!(status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT);
        let body = self.body.or(is_empty.then(|| stored(Vec::new())));
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers {
            let describes_body = name.starts_with("content-")
                || matches!(&*name, "etag" | "cache-control")
                || DIGESTS.contains(&&*name);
            // Without its body the replay is a problem document, which these headers would
            // misdescribe.
            if body.is_some() || !describes_body {
                headers
                    .try_append(
                        HeaderName::try_from(name).ok()?,
                        HeaderValue::try_from(bytes(value)?).ok()?,
                    )
                    .ok()?;
            }
        }
        let mut response = match body {
            Some(body) => {
                let mut response =
                    Response::new(readable(bytes(body)?.into(), &mut headers, request));
                *response.status_mut() = status;
                response
            }
            None => not_kept(status),
        };
        response.headers_mut().extend(headers);
        Some(response)
    }
}

/// The body to replay, decoded if the retry does not accept its content codings.
fn readable(body: Bytes, headers: &mut HeaderMap, request: &HeaderMap) -> ResponseBody {
    let codings = coding::of(headers);
    let is_readable =
        body.is_empty() || codings.iter().all(|name| coding::is_accepted(request, name));
    // The body is decoded as it is sent, so it needs no limit on size. One with an unknown coding
    // is sent as it was stored.
    match (!is_readable)
        .then(|| coding::decoder(&codings, Cursor::new(body.clone()), u64::MAX))
        .flatten()
    {
        Some(decoded) => {
            headers.remove(CONTENT_ENCODING);
            headers.remove(CONTENT_LENGTH);
            DIGESTS.iter().for_each(|name| drop(headers.remove(*name)));
            ResponseBody::read_from(decoded)
        }
        None => ResponseBody::whole(body),
    }
}

/// The replay of a response whose body was not kept. A 2xx becomes 410, since a client would
/// otherwise take the problem document for the real response.
fn not_kept(original: StatusCode) -> Response<ResponseBody> {
    let status = if original.is_success() { StatusCode::GONE } else { original };
    let message = format!(
        "the request was done and answered {}, but the body of that answer was not kept",
        original.as_u16()
    );
    let mut response = Problem::new(status, "body-not-kept", message).into_response();
    response.headers_mut().insert(ORIGINAL_STATUS, original.as_u16().into());
    response
}

/// Stores UTF-8 as text, so that the command-line tool shows it readably, and the rest as bytes.
fn stored(bytes: Vec<u8>) -> Value {
    String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
}

fn bytes(stored: Value) -> Option<Vec<u8>> {
    stored.into_text().map(String::into_bytes).or_else(Value::into_bytes).ok()
}

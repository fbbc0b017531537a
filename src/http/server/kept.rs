//! A response as the result on a receipt. `docs/format.md` describes it.

use ciborium::Value;
use http::response::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::key::mark_replay;
use super::problem::Problem;
use super::response::ResponseBody;
use crate::types::error::{Error, Result};
use crate::types::outcome::Outcome;

/// An operator who settles a claim writes this as JSON, and need give only the status.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept {
    status: u16,
    #[serde(default)]
    headers: Vec<(String, Value)>,
    /// `None` if it could not be kept.
    body: Option<Value>,
}

impl Kept {
    pub fn new(response: &Parts, body: Option<Vec<u8>>, allowed: &[HeaderName]) -> Self {
        let headers = response.headers.iter().filter(|(name, _)| allowed.contains(name));
        let headers = headers.map(|(name, it)| (name.to_string(), stored(it.as_bytes().to_vec())));
        Self {
            status: response.status.as_u16(),
            headers: headers.collect(),
            body: body.map(stored),
        }
    }

    /// This, and ever smaller forms of it for a store whose limit it is past.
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

    pub fn replay(outcome: Outcome<Self>) -> Result<Response<ResponseBody>> {
        let kept = match outcome {
            Outcome::Accepted(kept) => Some(kept),
            Outcome::Rejected(rejection) => Some(rejection.help().decode()?),
            Outcome::NeedsReview(_) => None,
        };
        let response = kept.and_then(Self::into_response);
        let mut response = response.ok_or_else(|| Error::Unreadable("it is no response".into()))?;
        mark_replay(response.headers_mut(), true);
        Ok(response)
    }

    fn into_response(self) -> Option<Response<ResponseBody>> {
        let (status, has_body) = (StatusCode::from_u16(self.status).ok()?, self.body.is_some());
        let mut response = match self.body {
            Some(body) => Response::new(bytes(body)?.into()),
            None => {
                let message = "the request was done, but the body of its response was not kept";
                Problem::new(status, "body-not-kept", message).into_response()
            }
        };
        *response.status_mut() = status;
        for (name, value) in self.headers {
            if has_body || !(name.starts_with("content-") || name == "etag") {
                let (name, value) =
                    (HeaderName::try_from(name), HeaderValue::try_from(bytes(value)?));
                response.headers_mut().append(name.ok()?, value.ok()?);
            }
        }
        Some(response)
    }
}

/// Text where it is text, so that the tool shows it readably.
fn stored(bytes: Vec<u8>) -> Value {
    String::from_utf8(bytes).map_or_else(|it| Value::Bytes(it.into_bytes()), Value::Text)
}

fn bytes(stored: Value) -> Option<Vec<u8>> {
    stored.into_text().map(String::into_bytes).or_else(Value::into_bytes).ok()
}

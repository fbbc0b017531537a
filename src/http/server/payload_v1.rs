//! Version 1 of the layer's payload. New requests are recorded under version 3, but a retry must
//! still match a receipt that was recorded under this one.

use http::Uri;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde::Serialize;

use crate::fingerprint::{JsonText, RawBytes};

/// Its shape is part of the stored format.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Payload<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    json: Option<JsonText<&'a str>>,
    bytes: Option<RawBytes<&'a [u8]>>,
}

/// The forms that a request can have in version 1: with its body as JSON if it claims to be that,
/// and with its body as bytes. Its receipt has the first of these that can be fingerprinted.
pub(super) fn payloads<'a>(
    request: &'a Parts,
    uri: &'a Uri,
    body: &'a [u8],
) -> impl Iterator<Item = Payload<'a>> {
    let (method, path, query) = (request.method.as_str(), uri.path(), uri.query().unwrap_or(""));
    let plain = Payload { method, path, query, json: None, bytes: Some(RawBytes(body)) };
    let json = str::from_utf8(body).ok().filter(|_| says_json(request));
    json.map(|json| Payload { json: Some(JsonText(json)), bytes: None, ..plain })
        .into_iter()
        .chain([plain])
}

fn says_json(request: &Parts) -> bool {
    let media_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence =
        media_type.unwrap_or("").split(';').next().unwrap_or("").trim().to_ascii_lowercase();
    essence == "application/json" || essence.ends_with("+json")
}

//! The layer's payload: a request in a canonical form, so that retries which differ
//! only in spelling have the same fingerprint.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};

use axum::extract::OriginalUri;
use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderName, Uri};
use mime::Mime;
use serde::Serialize;

use super::coding::MAX_CODINGS;
use super::fields::{Fields, Octets, without_member};
use super::intent_headers;
use super::stored::StoredResponse;
use super::{coding, payload_v1};
use crate::api::Operation;
use crate::error::{Error, Result, catch_panic};
use crate::fingerprint::{JsonText, RawBytes};
use crate::limits;
use crate::limits::Limits;
use crate::model::{Difference, OperationId};

pub(super) const KIND: &str = "counterfoil.http";

/// The only headers that version 2 of the payload had, beside the application's. It had no host.
const HEADERS_OF_VERSION_2: [&str; 12] = [
    "content-disposition",
    "content-language",
    "content-range",
    "depth",
    "destination",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "overwrite",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

/// The headers that the application adds to the payload, and the headers and fields that it leaves out.
#[derive(Debug, Clone, Default)]
pub(super) struct IntentOptions {
    pub headers: Vec<HeaderName>,
    pub ignored_headers: Vec<HeaderName>,
    pub ignored_fields: Vec<String>,
}

/// What is fingerprinted of a request. Its shape is part of the stored format.
#[derive(Clone, Serialize)]
pub(super) struct Payload<'a> {
    method: &'a str,
    host: Option<Vec<String>>,
    path: Vec<Octets>,
    query: Content<'a>,
    media_type: Option<Octets>,
    headers: BTreeMap<&'a str, Vec<Octets>>,
    /// The content codings that could not be decoded.
    codings: Vec<String>,
    body: Content<'a>,
}

/// A query or a body, parsed as far as it can be.
#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Json(JsonText<Cow<'a, str>>),
    Fields(Fields),
    Bytes(RawBytes<Cow<'a, [u8]>>),
}

/// A request whose body has been read, with the settings that shape its payload.
pub(super) struct Request<'a> {
    pub id: &'a OperationId,
    pub head: &'a Parts,
    pub body: &'a [u8],
    pub intent_options: &'a IntentOptions,
    pub limits: Limits,
    /// The header that holds the key.
    pub key_header: &'a HeaderName,
    /// Whether the store may have requests that an older release recorded.
    pub has_older_versions: bool,
}

impl<'a> Request<'a> {
    /// The payload, with the body decoded and parsed. It fails if the body decodes to more than
    /// `max_bytes` or nests too deep. A malformed body counts as plain bytes, since it is for the
    /// service to reject.
    pub fn payload(&self, max_bytes: usize) -> Result<Payload<'a>> {
        let mut payload = self.payload_as_sent();
        limits::check("the request's body", payload.codings.len(), MAX_CODINGS, "content codings")?;
        let Some(body) = self.decode(&payload.codings, max_bytes.min(self.limits.payload_bytes))?
        else {
            return Ok(payload);
        };
        payload.codings.clear();
        payload.body = match self
            .media_type()
            .map(|media_type| self.parse(&media_type, &body))
            .transpose()?
            .flatten()
        {
            Some(content) => content,
            None => Content::Bytes(RawBytes(body)),
        };
        Ok(payload)
    }

    /// The payload, with the body as the bytes that arrived.
    pub fn payload_as_sent(&self) -> Payload<'a> {
        let (uri, headers) = (self.uri(), &self.head.headers);
        let query = uri.query().unwrap_or("").as_bytes();
        let media_type =
            self.media_type().map(|parsed| Octets(canonical_media_type(&parsed).into_bytes()));
        Payload {
            method: self.head.method.as_str(),
            host: (!self.intent_options.ignored_headers.contains(&HOST))
                .then(|| intent_headers::hosts(self.head, uri)),
            // Split before decoding, so that `%2F` stays different from `/`.
            path: uri
                .path()
                .split('/')
                .map(|segment| Octets::percent_decoded(segment.as_bytes()))
                .collect(),
            query: Fields::of_form(query, &self.intent_options.ignored_fields)
                .map_or(Content::Bytes(RawBytes(query.into())), Content::Fields),
            // A `Content-Type` that does not parse is compared as it is spelled.
            media_type: media_type.or_else(|| {
                headers.get(CONTENT_TYPE).map(|value| Octets(value.as_bytes().to_vec()))
            }),
            headers: joined(self.headers(|name, value| {
                let is_ignored =
                    name == self.key_header || self.intent_options.ignored_headers.contains(name);
                !is_ignored && intent_headers::counts(name, value)
            })),
            codings: coding::of(headers),
            body: Content::Bytes(RawBytes(self.body.into())),
        }
    }

    pub fn operation(&self, payload: Payload<'a>) -> Operation<'a, StoredResponse> {
        // The query is left out of the detail, since it may hold a secret.
        let detail = format!("{} {}", self.head.method, self.uri().path());
        let older = self.has_older_versions.then(|| Payload {
            host: None,
            headers: self.headers(|name, _| HEADERS_OF_VERSION_2.contains(&name.as_str())),
            ..payload.clone()
        });
        let operation =
            Operation::new(self.id.clone(), KIND, payload).payload_version(3).detail(detail);
        // Attach the older versions too, so that a retry matches a receipt that was recorded under one.
        let Some(older) = older else { return operation };
        let operation = operation.older_payload(2, older);
        match payload_v1::payloads(self.head, self.uri(), self.body)
            .find(|older| self.check(older).is_ok())
        {
            Some(older) => operation.older_payload(1, older),
            None => operation,
        }
    }

    /// The values of the headers that the application has added, and of those that `counts` picks.
    /// Absent headers are left out, so adding one changes only the fingerprints of requests that
    /// have it.
    fn headers(
        &self,
        counts: impl Fn(&HeaderName, &[u8]) -> bool,
    ) -> BTreeMap<&'a str, Vec<Octets>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &self.head.headers {
            if self.intent_options.headers.contains(name) || counts(name, value.as_bytes()) {
                found.entry(name.as_str()).or_default().push(Octets(value.as_bytes().to_vec()));
            }
        }
        found
    }

    /// The URI as the client sent it. A nested router strips its prefix, which may name the
    /// account.
    fn uri(&self) -> &'a Uri {
        self.head.extensions.get::<OriginalUri>().map_or(&self.head.uri, |original| &original.0)
    }

    fn media_type(&self) -> Option<Mime> {
        self.head
            .headers
            .get(CONTENT_TYPE)?
            .to_str()
            .ok()?
            .trim_end_matches([';', ' '])
            .parse()
            .ok()
    }

    /// Fails if the store could not fingerprint this payload.
    fn check(&self, payload: impl Serialize + Send) -> Result<()> {
        Operation::<()>::new(self.id.clone(), KIND, payload).fingerprint(&self.limits).map(drop)
    }

    /// The body without its content codings, or `None` if a coding is unknown or the data is
    /// malformed.
    fn decode(&self, codings: &[String], limit: usize) -> Result<Option<Cow<'a, [u8]>>> {
        if codings.is_empty() {
            return Ok(Some(self.body.into()));
        }
        let mut decoded = Vec::new();
        let read = || {
            Ok(coding::decoder(codings, self.body, limit as u64)
                .map(|mut decoder| decoder.read_to_end(&mut decoded)))
        };
        // The decoders are given untrusted bytes, so a panic in one counts as malformed data.
        match catch_panic(read) {
            Ok(Some(Ok(_))) => Ok(Some(decoded.into())),
            Ok(Some(Err(error))) if error.kind() == ErrorKind::FileTooLarge => {
                Err(Error::TooLarge {
                    what: "the request's body, once decoded,",
                    limit,
                    unit: "bytes",
                })
            }
            _ => Ok(None),
        }
    }

    /// The body as JSON or as fields, or `None` if it is to be compared as bytes.
    fn parse(&self, media_type: &Mime, body: &[u8]) -> Result<Option<Content<'a>>> {
        let ignored = &self.intent_options.ignored_fields;
        let fields = match (
            media_type.type_(),
            media_type.subtype(),
            media_type.get_param(mime::BOUNDARY),
        ) {
            _ if is_json(media_type) => {
                return str::from_utf8(body).map_or(Ok(None), |json| self.parse_json(json));
            }
            // `curl -d` labels every body as a form. JSON or XML with ampersands in it must not be
            // read as fields, since bodies that differ in their order would then be equal.
            (mime::APPLICATION, mime::WWW_FORM_URLENCODED, _)
                if !matches!(body.trim_ascii_start(), [b'{' | b'[' | b'<', ..]) =>
            {
                Fields::of_form(body, ignored)
            }
            (mime::MULTIPART, subtype, Some(boundary)) => {
                Fields::of_multipart(body, boundary.as_str(), subtype == mime::FORM_DATA, ignored)
            }
            _ => None,
        };
        Ok(fields.map(Content::Fields))
    }

    fn parse_json(&self, json: &str) -> Result<Option<Content<'a>>> {
        // The two arrays stand for the two levels that the payload wraps around the body, so that
        // the limit on depth applies as it will there.
        match self.check([[JsonText(json)]]) {
            Err(Error::Invalid { .. }) => return Ok(None),
            checked => checked?,
        }
        let paths = self.intent_options.ignored_fields.iter();
        let rest =
            paths.fold(json.to_owned(), |json, path| without_member(&json, path).unwrap_or(json));
        Ok(Some(Content::Json(JsonText(rest.into()))))
    }
}

/// Rewrites the paths of differences from the payload's structure to the request's, so that a
/// client sees `body.amount` or `query.page`.
pub(super) fn with_request_paths(mut differences: Vec<Difference>) -> Vec<Difference> {
    for difference in &mut differences {
        let Difference::Field(path) = difference else { continue };
        let (part, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        let rest = match (part, rest.strip_prefix(".json")) {
            ("body", Some(within)) => within,
            ("body" | "query", None) => without_indexes(rest.strip_prefix(".fields").unwrap_or("")),
            _ => without_indexes(rest),
        };
        *path = format!("{part}{rest}");
    }
    // Several paths may have become the same one.
    differences.dedup();
    differences
}

/// Joins the lines of each header into one value, as any proxy may.
fn joined(mut headers: BTreeMap<&str, Vec<Octets>>) -> BTreeMap<&str, Vec<Octets>> {
    for lines in headers.values_mut() {
        let items = lines
            .iter()
            .flat_map(|line| line.0.split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii);
        *lines = vec![Octets(Vec::from_iter(items).join(&b','))];
    }
    headers
}

/// Strips trailing indexes such as `[0][1]`, which come from the lists that hold a field's values.
fn without_indexes(mut path: &str) -> &str {
    let is_index =
        |text: &str| text.strip_suffix(']').is_some_and(|index| index.parse::<u8>().is_ok());
    while let Some((before, _)) = path.rsplit_once('[').filter(|(_, last)| is_index(last)) {
        path = before;
    }
    path
}

fn is_json(media_type: &Mime) -> bool {
    media_type.essence_str() == mime::APPLICATION_JSON || media_type.suffix() == Some(mime::JSON)
}

/// A media type in canonical form. Its parameters are sorted, without a boundary or
/// `charset=utf-8`, which clients add or omit as they please.
fn canonical_media_type(media_type: &Mime) -> String {
    let counts = |&(name, value): &_| {
        name != mime::BOUNDARY && (name, value) != (mime::CHARSET, mime::UTF_8)
    };
    let mut parameters = Vec::from_iter(
        media_type.params().filter(counts).map(|(name, value)| format!(";{name}=\"{value}\"")),
    );
    parameters.sort();
    media_type.essence_str().to_owned() + &parameters.concat()
}

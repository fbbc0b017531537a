//! What a request means, apart from how it is spelled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};

use axum::extract::OriginalUri;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Uri};
use mime::Mime;
use serde::Serialize;

use super::coding::MAX_CODINGS;
use super::fields::{Fields, Octets, without_member};
use super::kept::Kept;
use super::{coding, legacy};
use crate::api::Operation;
use crate::error::{Error, Result, catch_panic};
use crate::fingerprint::{JsonText, RawBytes};
use crate::limits;
use crate::limits::Limits;
use crate::model::{Difference, OperationId};

pub(super) const KIND: &str = "counterfoil.http";

/// These change what any request means. The list is part of the stored format.
const HEADERS: [&str; 12] = [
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

/// What the application adds to an intent, and leaves out.
#[derive(Debug, Clone, Default)]
pub(super) struct Choices {
    pub headers: Vec<HeaderName>,
    pub ignored_fields: Vec<String>,
}

/// Version 2. Its shape is part of the stored format.
#[derive(Serialize)]
pub(super) struct Payload<'a> {
    method: &'a str,
    path: Vec<Octets>,
    query: Content<'a>,
    media_type: Option<Octets>,
    headers: BTreeMap<&'a str, Vec<Octets>>,
    /// Those that could not be undone.
    codings: Vec<String>,
    body: Content<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Json(JsonText<Cow<'a, str>>),
    Fields(Fields),
    Bytes(RawBytes<Cow<'a, [u8]>>),
}

pub(super) struct Request<'a> {
    pub id: &'a OperationId,
    pub head: &'a Parts,
    pub body: &'a [u8],
    pub choices: &'a Choices,
    pub limits: Limits,
}

impl<'a> Request<'a> {
    /// Fails if the body decodes to more than `max_bytes`, or nests too deep. What is broken is the service's to answer, so
    /// it counts as bytes.
    pub fn payload(&self, max_bytes: usize) -> Result<Payload<'a>> {
        let mut payload = self.payload_as_sent();
        limits::check("the request's body", payload.codings.len(), MAX_CODINGS, "content codings")?;
        let Some(body) = self.decode(&payload.codings, max_bytes.min(self.limits.payload_bytes))?
        else {
            return Ok(payload);
        };
        payload.codings.clear();
        payload.body =
            match self.media_type().map(|it| self.parse(&it, &body)).transpose()?.flatten() {
                Some(content) => content,
                None => Content::Bytes(RawBytes(body)),
            };
        Ok(payload)
    }

    /// With the body as plain bytes.
    pub fn payload_as_sent(&self) -> Payload<'a> {
        let (uri, headers) = (self.uri(), &self.head.headers);
        let query = uri.query().unwrap_or("").as_bytes();
        let names = HEADERS.into_iter().chain(self.choices.headers.iter().map(HeaderName::as_str));
        let values = |name| {
            Vec::from_iter(headers.get_all(name).iter().map(|it| Octets(it.as_bytes().to_vec())))
        };
        let media_type = self.media_type().map(|it| Octets(without_spelling(&it).into_bytes()));
        Payload {
            method: self.head.method.as_str(),
            path: uri.path().split('/').map(|it| Octets::percent_decoded(it.as_bytes())).collect(),
            query: Fields::of_form(query, &self.choices.ignored_fields)
                .map_or(Content::Bytes(RawBytes(query.into())), Content::Fields),
            media_type: media_type.or_else(|| values(CONTENT_TYPE.as_str()).into_iter().next()),
            headers: names
                .map(|name| (name, values(name)))
                .filter(|(_, values)| !values.is_empty())
                .collect(),
            codings: coding::of(headers),
            body: Content::Bytes(RawBytes(self.body.into())),
        }
    }

    pub fn operation(&self, payload: Payload<'a>) -> Operation<'a, Kept> {
        // The query is left out of the detail, since it may hold a secret.
        let detail = format!("{} {}", self.head.method, self.uri().path());
        let operation =
            Operation::new(self.id.clone(), KIND, payload).payload_version(2).detail(detail);
        match legacy::payloads(self.head, self.uri(), self.body).find(|it| self.check(it).is_ok()) {
            Some(older) => operation.older_payload(1, older),
            None => operation,
        }
    }

    /// A nested router strips its prefix, and that may be what names the account.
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

    fn check(&self, payload: impl Serialize + Send) -> Result<()> {
        Operation::<()>::new(self.id.clone(), KIND, payload).fingerprint(&self.limits).map(drop)
    }

    fn decode(&self, codings: &[String], limit: usize) -> Result<Option<Cow<'a, [u8]>>> {
        if codings.is_empty() {
            return Ok(Some(self.body.into()));
        }
        let mut decoded = Vec::new();
        let read = || {
            Ok(coding::decoder(codings, self.body, limit as u64)
                .map(|mut it| it.read_to_end(&mut decoded)))
        };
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

    fn parse(&self, media_type: &Mime, body: &[u8]) -> Result<Option<Content<'a>>> {
        let ignored = &self.choices.ignored_fields;
        let fields = match (
            media_type.type_(),
            media_type.subtype(),
            media_type.get_param(mime::BOUNDARY),
        ) {
            _ if is_json(media_type) => {
                return str::from_utf8(body).map_or(Ok(None), |json| self.parse_json(json));
            }
            // `curl -d` calls everything a form, and to reorder what lies between the ampersands of JSON would change it.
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
        match self.check([[JsonText(json)]]) {
            Err(Error::Invalid { .. }) => return Ok(None),
            checked => checked?,
        }
        let paths = self.choices.ignored_fields.iter();
        let rest =
            paths.fold(json.to_owned(), |json, path| without_member(&json, path).unwrap_or(json));
        Ok(Some(Content::Json(JsonText(rest.into()))))
    }
}

/// Takes the payload's own wrapping out of the paths, so that a client sees `body.amount` or `query.page`.
pub(super) fn as_in_the_request(mut differences: Vec<Difference>) -> Vec<Difference> {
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
    differences.dedup();
    differences
}

fn without_indexes(mut path: &str) -> &str {
    let is_index = |text: &str| text.strip_suffix(']').is_some_and(|it| it.parse::<u8>().is_ok());
    while let Some((before, _)) = path.rsplit_once('[').filter(|(_, last)| is_index(last)) {
        path = before;
    }
    path
}

fn is_json(media_type: &Mime) -> bool {
    media_type.essence_str() == mime::APPLICATION_JSON || media_type.suffix() == Some(mime::JSON)
}

/// Leaves out a boundary, and a character set of UTF-8, which clients add or omit as they please.
fn without_spelling(media_type: &Mime) -> String {
    let counts = |&(name, value): &_| {
        name != mime::BOUNDARY && (name, value) != (mime::CHARSET, mime::UTF_8)
    };
    let mut parameters = Vec::from_iter(
        media_type.params().filter(counts).map(|(name, it)| format!(";{name}=\"{it}\"")),
    );
    parameters.sort();
    media_type.essence_str().to_owned() + &parameters.concat()
}

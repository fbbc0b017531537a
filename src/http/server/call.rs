//! One request under a claim, from its fingerprint to its receipt.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use axum::extract::OriginalUri;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Response, StatusCode};
use serde::Serialize;

use super::kept::Kept;
use super::response::ResponseBody;
use crate::claims::claim::HeldClaim;
use crate::fingerprint::operation::Operation;
use crate::fingerprint::payload::{JsonText, RawBytes};
use crate::store::handle::Store;
use crate::types::error::{Error, Result};
use crate::types::id::OperationId;
use crate::types::limits::Limits;

pub(super) const KIND: &str = "counterfoil.http";

/// Marks a response, as an extension, to say that the request had no effect. The layer then
/// stores nothing, and a retry runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NothingHappened;

#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub lease: Duration,
    pub response_bytes: usize,
    pub response_timeout: Duration,
    pub kept_headers: Vec<HeaderName>,
    pub nothing_happened: Vec<StatusCode>,
}

/// Its shape is part of the stored format.
#[derive(Serialize)]
struct Payload<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    json: Option<JsonText<&'a str>>,
    bytes: Option<RawBytes<&'a [u8]>>,
}

pub(super) fn operation<'a>(
    id: &OperationId,
    request: &'a Parts,
    body: &'a [u8],
    limits: &Limits,
) -> Operation<'a, Kept> {
    // A nested router strips its prefix, and that may be what names the account.
    let uri = request.extensions.get::<OriginalUri>().map_or(&request.uri, |original| &original.0);
    let (method, path) = (request.method.as_str(), uri.path());
    let with = |json: Option<&'a str>| {
        let (query, bytes) = (uri.query().unwrap_or(""), json.is_none().then_some(RawBytes(body)));
        let payload = Payload { method, path, query, json: json.map(JsonText), bytes };
        // The query is left out of the detail, since it may hold a secret.
        Operation::new(id.clone(), KIND, payload).detail(format!("{method} {path}"))
    };
    // Broken JSON is the service's to answer, so it counts as bytes.
    let json = str::from_utf8(body).ok().filter(|_| says_json(request));
    with(json.filter(|&json| with(Some(json)).fingerprint(limits).is_ok()))
}

fn says_json(request: &Parts) -> bool {
    let media_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence =
        media_type.unwrap_or("").split(';').next().unwrap_or("").trim().to_ascii_lowercase();
    essence == "application/json" || essence.ends_with("+json")
}

/// Runs `call` to its end while keeping the lease alive, and ends the claim as its answer says.
/// The outer error is the store's, and the inner one the service's.
pub(super) async fn run<E>(
    store: &Store,
    rules: &Rules,
    claim: &HeldClaim<Kept>,
    call: impl Future<Output = Result<Response<ResponseBody>, E>>,
) -> Result<Result<Response<ResponseBody>, E>> {
    let mut call = pin!(AssertUnwindSafe(call_and_read(rules, call)).catch_unwind());
    let ended = loop {
        match tokio::time::timeout(rules.lease / 3, &mut call).await {
            Ok(ended) => break ended,
            // If this fails the lease lapses, which is safe, and the end still reports it.
            Err(_) => drop(store.renew_async(claim, rules.lease)),
        }
    };
    let (answer, ending) = ended.unwrap_or((None, Ending::Unknown));
    match ending {
        Ending::NothingHappened => store.release_async(claim).await?,
        Ending::Unknown => store.renew_async(claim, Duration::ZERO).await?,
        Ending::Done(kept) => complete(store, claim, kept).await?,
    }
    answer.ok_or(Error::Unsettled)
}

enum Ending {
    NothingHappened,
    Unknown,
    Done(Kept),
}

async fn call_and_read<E>(
    rules: &Rules,
    call: impl Future<Output = Result<Response<ResponseBody>, E>>,
) -> (Option<Result<Response<ResponseBody>, E>>, Ending) {
    let (head, mut body) = match call.await {
        Ok(response) => response.into_parts(),
        Err(error) => return (Some(Err(error)), Ending::Unknown),
    };
    let is_marked = head.extensions.get::<NothingHappened>().is_some();
    let ending = if is_marked || rules.nothing_happened.contains(&head.status) {
        Ending::NothingHappened
    } else if head.status.is_server_error() || head.status == StatusCode::REQUEST_TIMEOUT {
        Ending::Unknown
    } else {
        let whole = body.read_ahead(rules.response_bytes, rules.response_timeout).await;
        Ending::Done(Kept::new(&head, whole, &rules.kept_headers))
    };
    (Some(Ok(Response::from_parts(head, body))), ending)
}

async fn complete(store: &Store, claim: &HeldClaim<Kept>, kept: Kept) -> Result<()> {
    let mut completed = Ok(());
    for form in kept.forms() {
        completed = store.complete_async(claim, |_| Ok(form.into_outcome()?)).await.map(drop);
        if !matches!(completed, Err(Error::TooLarge { .. })) {
            break;
        }
    }
    completed
}

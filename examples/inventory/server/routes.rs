//! The routes. Each operation runs under its own fingerprint, so it replays whether it first came
//! alone, in a batch or from a file.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use counterfoil::http::{BodyReader, Problem, mark_replay, operation_id};
use counterfoil::{Error, OperationId, Store};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::failure::Failure;
use super::tokens::{Scope, Tokens, authenticate};
use super::{form, metrics};
use crate::answer::{Answer, Status, rfc_3339};
use crate::input::Parsed;
use crate::request::{Extras, Request, Source, issue_time};
use crate::stock::STOCK;

const BODY_BYTES: usize = 4 << 20;
/// A batch takes many times the memory of its text once it is parsed, so the others wait as text.
const BATCHES_AT_ONCE: usize = 4;

type Result<T = Json<Value>> = std::result::Result<T, Failure>;

#[derive(Clone)]
struct App {
    store: Store,
    bodies: BodyReader,
    batches: Arc<Semaphore>,
    extras: Extras,
}

pub fn app(store: &Store, tokens: Tokens, extras: Extras) -> Router {
    let bodies = BodyReader::new(BODY_BYTES, Duration::from_secs(30));
    Router::new()
        .route("/v1/operations", post(operation))
        .route("/v1/batch", post(batch))
        .route("/v1/operations/{key}", get(status))
        .route("/v1/policy", get(policy))
        .route("/v1/items/{item}", get(item))
        .route("/metrics", get(health))
        .fallback(async || {
            Failure::new(StatusCode::NOT_FOUND, "no-route", "there is no such route")
        })
        .method_not_allowed_fallback(async || {
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong-method",
                "the route takes another method",
            )
        })
        .layer(middleware::from_fn_with_state(tokens, authenticate))
        .with_state(App {
            store: store.clone(),
            bodies,
            batches: Arc::new(Semaphore::new(BATCHES_AT_ONCE)),
            extras,
        })
}

async fn operation(
    State(App { store, bodies, extras, .. }): State<App>,
    Extension(Scope(scope)): Extension<Scope>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (id, body) = (operation_id(&scope, &headers)?, bodies.read(body).await?);
    let text = without_byte_order_mark(&body);
    let says_form = headers.get(CONTENT_TYPE).is_some_and(|it| {
        it.as_bytes().to_ascii_lowercase().starts_with(b"application/x-www-form-urlencoded")
    });
    // `curl -d` calls everything a form.
    let request = if says_form && !text.trim_ascii_start().starts_with(b"{") {
        Request::parse(&form::to_json(text).map_err(Failure::invalid)?, Source::Single(&id))
    } else {
        Request::parse(text, Source::Single(&id))
    };
    let request = Arc::new(request.map_err(|invalid| Failure::invalid(invalid.error))?);

    let handled = request.clone();
    let reply =
        store.execute_async(request.operation(), move |tx| handled.apply(tx, extras.forwards));
    let reply = match reply.await {
        Err(error @ Error::Mismatch) if extras.explains => {
            return Err(Problem::from(error).with_differences(&request.differences(&store)).into());
        }
        reply => reply?,
    };
    let receipt = Answer::new(Some(&id), Status::of_receipt(reply.receipt(), reply.is_replay())?);
    let mut current = level(&store, &scope, &request.item)?;
    current["epoch"] = reply.epoch().to_string().into();
    let mut response = Json(json!({ "receipt": receipt, "current": current })).into_response();
    mark_replay(response.headers_mut(), reply.is_replay());
    Ok(response)
}

async fn batch(
    State(App { store, bodies, batches, extras }): State<App>,
    Extension(Scope(scope)): Extension<Scope>,
    body: Body,
) -> Result {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Batch<'a> {
        #[serde(borrow)]
        operations: Vec<&'a RawValue>,
    }
    let body = bodies.read(body).await?;
    let _turn = batches.acquire().await?;
    let Batch { operations } =
        serde_json::from_slice(without_byte_order_mark(&body)).map_err(Failure::invalid)?;
    let limit = store.limits().batch_operations;
    if operations.len() > limit {
        let message = format!("a batch is over the limit of {limit} operations");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message));
    }
    let parse = |(text, line): (&RawValue, u64)| Parsed {
        line,
        request: Request::parse(text.get().as_bytes(), Source::Batch(&scope)),
    };
    let lines: Vec<_> = operations.into_iter().zip(1..).map(parse).collect();

    let valid = || lines.iter().filter_map(|parsed| parsed.request.as_ref().ok());
    let handled: Vec<_> = valid().cloned().collect();
    let answers = store.execute_batch_async(valid().map(Request::operation), move |at, tx| {
        handled[at].apply(tx, extras.forwards)
    });
    let answers = answers.await?;
    let results = Answer::each(lines, answers, extras.explains.then_some(&store))
        .collect::<anyhow::Result<Vec<_>>>()?;
    Ok(Json(json!({ "results": results, "epoch": store.snapshot()?.epoch().to_string() })))
}

#[derive(Deserialize)]
struct Stated {
    issued_at: Option<String>,
}

async fn status(
    State(App { store, .. }): State<App>,
    Extension(Scope(scope)): Extension<Scope>,
    key: std::result::Result<Path<String>, PathRejection>,
    stated: std::result::Result<Query<Stated>, QueryRejection>,
) -> Result<(StatusCode, Json<Value>)> {
    let mut id = OperationId::new(&*scope, key.map_err(Failure::invalid)?.0)?;
    if let Some(time) = &stated.map_err(Failure::invalid)?.issued_at {
        id = id.issued_at(issue_time(time).map_err(Failure::invalid)?);
    }
    let open = |status| (StatusCode::ACCEPTED, Json(json!({ "status": status })));
    match store.status(&id)? {
        counterfoil::Status::Recorded(evidence) => {
            let receipt = Answer::new(Some(&id), Status::of_receipt(&evidence.receipt, true)?);
            Ok((
                StatusCode::OK,
                Json(json!({ "receipt": receipt, "resolved_by": evidence.resolved_by })),
            ))
        }
        counterfoil::Status::Processing(_) => Ok(open("processing")),
        counterfoil::Status::NotSeen { .. } => {
            let message =
                "no operation with this key has been committed; one may still be on its way";
            Err(Failure::new(StatusCode::NOT_FOUND, "not-seen", message))
        }
        counterfoil::Status::Expired => Err(Error::Expired.into()),
        _ => Ok(open("outcome-unknown")),
    }
}

async fn policy(
    State(App { store, .. }): State<App>,
    Extension(Scope(scope)): Extension<Scope>,
) -> Result {
    let (policy, snapshot, limits) = (store.policy()?, store.snapshot()?, store.limits());
    let horizon = snapshot.horizon().into_iter().map(|range| {
        anyhow::Ok(json!({ "from": rfc_3339(*range.start())?, "to": rfc_3339(*range.end())? }))
    });
    let window = policy
        .rules()
        .map(|(_, _, keep)| keep.window())
        .fold(policy.keep().window(), Duration::min);
    Ok(Json(json!({
        "scope": *scope,
        "epoch": snapshot.epoch().to_string(),
        "window_seconds": (window != Duration::MAX).then_some(window.as_secs()),
        "horizon": horizon.collect::<anyhow::Result<Value>>()?,
        "dated_keys": format!("{:?}", policy.dated_keys()).to_lowercase(),
        "limits": {
            "body_bytes": BODY_BYTES,
            "payload_bytes": limits.payload_bytes,
            "batch_operations": limits.batch_operations,
            "depth": limits.depth,
        },
    })))
}

async fn item(
    State(App { store, .. }): State<App>,
    Extension(Scope(scope)): Extension<Scope>,
    item: std::result::Result<Path<String>, PathRejection>,
) -> Result {
    Ok(Json(level(&store, &scope, &item.map_err(Failure::invalid)?)?))
}

async fn health(State(App { store, .. }): State<App>) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics::text(&store.health(), &store.counters()))
}

fn level(store: &Store, scope: &str, item: &str) -> Result<Value> {
    let row = store.snapshot()?.row(STOCK, (scope, item))?;
    let (quantity, revision) = row.map_or((0, 0), |row| (row.value, row.revision.get()));
    Ok(json!({ "quantity": quantity, "revision": revision }))
}

fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

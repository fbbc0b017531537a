//! The tower layer, around services that count their calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use counterfoil::http::{BodyReader, IdempotencyLayer, NothingHappened};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, StatusCode, Version};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::Semaphore;
use tower::ServiceExt;

use crate::support::{MINUTE, Shop};

const KEPT_BYTES: usize = 1000;

struct Site {
    shop: Shop,
    app: Router,
    calls: Arc<AtomicUsize>,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    is_whole: bool,
}

impl Answer {
    /// The status, with the problem's name or else `replay` or `first`.
    fn gist(&self) -> String {
        let problem = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let fallback =
            if self.headers.contains_key("idempotent-replayed") { "replay" } else { "first" };
        format!("{} {}", self.status, problem["error"]["code"].as_str().unwrap_or(fallback))
    }
}

fn post(uri: &str) -> http::request::Builder {
    Request::post(uri).header("idempotency-key", "k").header("authorization", "ann:1")
}

impl Site {
    /// `service` is told how often it was called before. A token is a scope, a colon and a secret.
    fn new<R: IntoResponse + 'static, F: Future<Output = R> + Send + 'static>(
        configure: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer,
        service: impl Fn(usize) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let (shop, calls) = (Shop::new(), Arc::new(AtomicUsize::new(0)));
        let layer = IdempotencyLayer::new(&shop.store, |request| {
            Some(request.headers.get("authorization")?.to_str().ok()?.split_once(':')?.0.to_owned())
        });
        let layer = configure(layer.response_bodies(KEPT_BYTES, MINUTE));
        let counted = calls.clone();
        let route = any(move || service(counted.fetch_add(1, SeqCst)));
        Self { shop, app: Router::new().route("/{path}", route).layer(layer), calls }
    }

    fn answering(respond: impl Fn(usize) -> Response + Clone + Send + Sync + 'static) -> Self {
        Self::new(|layer| layer, move |call| std::future::ready(respond(call)))
    }

    /// Reads no more than ten times what is kept.
    async fn send(&self, request: http::request::Builder, body: impl Into<Body>) -> Answer {
        let response = self.app.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap();
        let (head, mut frames) = response.into_parts();
        let (mut body, mut is_whole) = (Vec::new(), false);
        while body.len() < 10 * KEPT_BYTES {
            match frames.frame().await {
                Some(Ok(frame)) => body.extend(frame.into_data().unwrap()),
                ended => {
                    is_whole = ended.is_none();
                    break;
                }
            }
        }
        Answer { status: head.status.as_u16(), headers: head.headers, body, is_whole }
    }

    async fn retry(&self) -> String {
        self.send(post("/a"), "").await.gist()
    }

    fn calls_and_receipts(&self) -> (usize, u64) {
        (self.calls.load(SeqCst), self.shop.receipts())
    }
}

fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

#[tokio::test]
async fn the_intent_is_the_method_the_path_the_query_and_the_body() {
    let site = Site::answering(|_| status(200));
    let json = |uri| post(uri).header("content-type", "application/json; charset=utf-8");
    let body = r#"{"a":1,"b":2}"#;
    assert_eq!(site.send(json("/a?dry_run=true"), body).await.gist(), "200 first");
    assert_eq!(
        site.send(json("/a?dry_run=true"), r#"{ "b": 2.0, "a": 1 }"#).await.gist(),
        "200 replay"
    );
    for (request, body) in [
        (json("/a"), body),
        (json("/b?dry_run=true"), body),
        (json("/a?dry_run=true").method("PUT"), body),
        (json("/a?dry_run=true"), r#"{"a":1,"b":2,"c":null}"#),
        (json("/a?dry_run=true"), "{broken"),
    ] {
        assert_eq!(site.send(request, body).await.gist(), "422 mismatch");
    }
    assert_eq!(site.calls_and_receipts(), (1, 1));
}

#[tokio::test]
async fn the_scope_counts_and_the_token_does_not() {
    let site = Site::answering(|_| status(200));
    for (token, gist) in [
        ("ann:1", "200 first"),
        ("ann:2", "200 replay"),
        ("bob:1", "200 first"),
        ("none", "401 unauthorized"),
    ] {
        let request =
            Request::post("/a").header("idempotency-key", "k").header("authorization", token);
        assert_eq!(site.send(request, "").await.gist(), gist);
    }
    assert_eq!(site.calls_and_receipts(), (2, 2));
}

#[tokio::test]
async fn a_key_is_required_unless_the_method_is_safe_or_the_application_says_so() {
    let keyless = || Request::post("/a").header("authorization", "ann:1");
    let site = Site::answering(|_| "hello".into_response());
    assert_eq!(site.send(keyless(), "").await.gist(), "400 missing-key");
    let passed = site.send(post("/a").method("GET"), "").await;
    assert_eq!(
        (&*passed.gist(), passed.headers["content-length"].as_bytes()),
        ("200 first", &b"5"[..])
    );
    assert_eq!(site.calls_and_receipts(), (1, 0));
    let lenient = Site::new(|layer| layer.require_key(false), async |_| ());
    assert_eq!(lenient.send(keyless(), "").await.gist(), "200 first");
}

#[tokio::test]
async fn an_answer_that_says_nothing_happened_is_not_stored() {
    let site = Site::answering(|call| match call {
        0..4 => status([503, 429, 401, 403][call]),
        4 => (Extension(NothingHappened), status(500)).into_response(),
        _ => status(404),
    });
    for gist in
        ["503 first", "429 first", "401 first", "403 first", "500 first", "404 first", "404 replay"]
    {
        assert_eq!(site.retry().await, gist);
    }
    assert_eq!(site.calls_and_receipts(), (6, 1));
}

#[tokio::test]
async fn a_server_error_or_a_panic_leaves_the_outcome_unknown_until_it_is_settled() {
    for (code, first) in [(500, "500 first"), (408, "408 first"), (0, "409 outcome-unknown")] {
        let site = Site::answering(move |_| {
            if code > 0 { status(code) } else { std::panic::resume_unwind(Box::new(())) }
        });
        assert_eq!([site.retry().await, site.retry().await], [first, "409 outcome-unknown"]);
        assert_eq!(site.calls_and_receipts(), (1, 0));

        let claim = site.shop.store.claims().unwrap().next().unwrap().unwrap();
        let found = http::Response::builder().status(201).body(b"made".to_vec()).unwrap();
        IdempotencyLayer::new(&site.shop.store, |_| None).settle(&claim, found).unwrap();
        assert_eq!(site.retry().await, "201 replay");
    }
}

#[tokio::test]
async fn allowed_headers_replay_byte_for_byte_and_a_cookie_is_not_in_the_file() {
    let headers = [
        ("location", "/a/1"),
        ("link", "</x>; rel=x"),
        ("link", "</%C3%A9>"),
        ("set-cookie", "sesame=1"),
    ];
    let site = Site::answering(move |_| {
        (StatusCode::CREATED, AppendHeaders(headers), vec![0, 255]).into_response()
    });
    let (mut first, mut replay) =
        (site.send(post("/a"), "").await, site.send(post("/a"), "").await);
    assert_eq!((replay.gist(), &replay.body), ("201 replay".into(), &first.body));
    first.headers.remove("set-cookie").unwrap();
    replay.headers.remove("idempotent-replayed").unwrap();
    assert_eq!(first.headers, replay.headers);
    let holds =
        |text: &str| site.shop.volume.bytes().windows(text.len()).any(|it| it == text.as_bytes());
    assert!(holds("rel=x") && !holds("sesame"));
}

#[tokio::test]
async fn a_response_is_never_truncated_and_never_made_twice() {
    fn chunks(count: usize) -> impl futures_util::Stream<Item = std::io::Result<Vec<u8>>> {
        stream::repeat_with(|| Ok(vec![b'x'; 100])).take(count)
    }
    type Case = (fn() -> Body, usize, bool, &'static str);
    let cases: [Case; 7] = [
        (|| vec![b'x'; KEPT_BYTES - 1].into(), KEPT_BYTES - 1, true, "200 replay"),
        (|| vec![b'x'; KEPT_BYTES].into(), KEPT_BYTES, true, "200 replay"),
        (|| vec![b'x'; KEPT_BYTES + 1].into(), KEPT_BYTES + 1, true, "200 body-not-kept"),
        (|| Body::from_stream(chunks(5)), 500, true, "200 replay"),
        (|| Body::from_stream(chunks(50)), 5000, true, "200 body-not-kept"),
        (
            || {
                Body::from_stream(
                    chunks(5).chain(stream::iter([Err(std::io::Error::other("broke"))])),
                )
            },
            500,
            false,
            "200 body-not-kept",
        ),
        (|| Body::from_stream(chunks(usize::MAX)), 10 * KEPT_BYTES, false, "200 body-not-kept"),
    ];
    for (body, bytes, is_whole, gist) in cases {
        let site = Site::answering(move |_| Response::new(body()));
        let (first, retry) = (site.send(post("/a"), "").await, site.send(post("/a"), "").await);
        assert_eq!((first.body.len(), first.is_whole, &*retry.gist()), (bytes, is_whole, gist));
        assert_eq!(
            (retry.body == first.body, site.calls_and_receipts()),
            (gist == "200 replay", (1, 1))
        );
    }
}

#[tokio::test]
async fn the_service_runs_to_its_end_after_the_client_hangs_up() {
    let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let signals = (entered.clone(), gate.clone());
    let site = Site::new(
        |layer| layer.max_running(2),
        move |_| {
            let (entered, gate) = signals.clone();
            async move {
                entered.add_permits(1);
                drop(gate.acquire().await);
            }
        },
    );
    let hang_up = async |scope| {
        let request =
            Request::post("/a").header("idempotency-key", "k").header("authorization", scope);
        tokio::select! {
            _ = site.send(request, "") => panic!("it was answered early"),
            permit = entered.acquire() => permit.unwrap().forget(),
        }
    };
    hang_up("ann:1").await;
    let duplicate = site.send(post("/a"), "").await;
    assert_eq!(
        (&*duplicate.gist(), duplicate.headers.contains_key("retry-after")),
        ("409 processing", true)
    );
    assert_eq!(site.send(post("/a"), "other").await.gist(), "422 mismatch");
    hang_up("bob:1").await;
    assert_eq!(site.retry().await, "503 overloaded");

    gate.add_permits(2);
    while site.retry().await != "200 replay" {
        tokio::task::yield_now().await;
    }
    assert_eq!(site.calls.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn a_large_an_endless_or_a_slow_request_is_refused_and_claims_nothing() {
    let site = Site::new(
        |layer| layer.request_bodies(BodyReader::new(100, Duration::from_secs(5))),
        async |_| (),
    );
    let endless = stream::repeat(Ok::<_, Infallible>("x"));
    assert_eq!(site.send(post("/a"), vec![0; 101]).await.gist(), "413 too-large");
    assert_eq!(
        site.send(post("/a"), Body::from_stream(endless.clone())).await.gist(),
        "413 too-large"
    );
    let stalled = endless.take(3).chain(stream::pending());
    assert_eq!(site.send(post("/a"), Body::from_stream(stalled)).await.gist(), "408 slow-request");
    assert_eq!((site.calls_and_receipts(), site.shop.store.claims().unwrap().count()), ((0, 0), 0));
}

#[tokio::test]
async fn a_refusal_that_leaves_a_body_unread_says_that_the_connection_closes() {
    let site = Site::new(|layer| layer.request_bodies(BodyReader::new(3, MINUTE)), async |_| ());
    let keyless = || Request::post("/a").header("authorization", "ann:1");
    for (request, body, gist, closes) in [
        (Request::post("/a"), "x", "401 unauthorized", true),
        (keyless(), "x", "400 missing-key", true),
        (post("/a"), "large", "413 too-large", true),
        (keyless(), "", "400 missing-key", false),
        (keyless().version(Version::HTTP_2), "x", "400 missing-key", false),
        (post("/a"), "x", "200 first", false),
        (post("/a"), "y", "422 mismatch", false),
    ] {
        let answer = site.send(request, body).await;
        let says_so = answer.headers.get("connection").is_some_and(|it| it == "close");
        assert_eq!((&*answer.gist(), says_so), (gist, closes));
    }
    assert_eq!(site.calls_and_receipts(), (1, 1));
}

#[tokio::test]
async fn the_prefix_of_a_nested_router_is_part_of_the_intent() {
    let mut site = Site::answering(|_| status(200));
    site.app = Router::new().nest("/accounts/{id}", site.app);
    assert_eq!(site.send(post("/accounts/1/a"), "").await.gist(), "200 first");
    assert_eq!(site.send(post("/accounts/2/a"), "").await.gist(), "422 mismatch");

    site.app = site.app.layer(IdempotencyLayer::new(&site.shop.store, |_| Some("bob".into())));
    assert_eq!(site.send(post("/accounts/2/a"), "").await.gist(), "200 first");
    assert_eq!(site.calls_and_receipts(), (2, 2));
}

//! Which requests run under the layer, and which are refused.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::Body;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Router};
use counterfoil::http::{BodyReader, IdempotencyLayer, NothingHappened};
use futures_util::{StreamExt, stream};
use http::{HeaderName, HeaderValue, Request, StatusCode, Version};
use tokio::sync::Semaphore;

use super::site::{KEPT_BYTES, Site, post, status};
use crate::support::MINUTE;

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
        0 => ([("retry-after", "1")], status(503)).into_response(),
        1..4 => status([429, 401, 403][call - 1]),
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
    // The journal is encrypted, so move its records into pages.
    site.shop.store.close().unwrap();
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
        (|| vec![b'x'; KEPT_BYTES + 1].into(), KEPT_BYTES + 1, true, "410 body-not-kept"),
        (|| Body::from_stream(chunks(5)), 500, true, "200 replay"),
        (|| Body::from_stream(chunks(50)), 5000, true, "410 body-not-kept"),
        (
            || {
                Body::from_stream(
                    chunks(5).chain(stream::iter([Err(std::io::Error::other("broke"))])),
                )
            },
            500,
            false,
            "410 body-not-kept",
        ),
        (|| Body::from_stream(chunks(usize::MAX)), 10 * KEPT_BYTES, false, "410 body-not-kept"),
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

#[tokio::test]
async fn a_redirect_that_repeats_the_request_or_an_invitation_to_retry_lets_it_run() {
    let inviting = |code| ([("retry-after", "1")], status(code)).into_response();
    for (code, invites, runs) in [
        (307, false, true),
        (308, false, true),
        (425, false, true),
        (409, true, true),
        (423, true, true),
        (301, false, false),
        (302, false, false),
        (303, false, false),
        (303, true, false),
        (409, false, false),
        (202, true, false),
    ] {
        let site = Site::answering(move |call| {
            if call > 0 {
                status(201)
            } else if invites {
                inviting(code)
            } else {
                status(code)
            }
        });
        assert_eq!(site.retry().await, format!("{code} first"));
        let again =
            site.send(post(if runs && code < 400 { "/moved" } else { "/a" }), "").await.gist();
        let expected =
            if runs { ("201 first".into(), (2, 1)) } else { (format!("{code} replay"), (1, 1)) };
        assert_eq!((again, site.calls_and_receipts()), expected);
    }
}

#[tokio::test]
async fn a_duplicate_waits_for_the_original_within_a_bound() {
    for (wait, first, gists, counts) in [
        (MINUTE, 201, ["201 first", "201 replay"], (1, 1)),
        (MINUTE, 429, ["429 first", "201 first"], (2, 1)),
        (MINUTE, 500, ["500 first", "409 outcome-unknown"], (1, 0)),
        (Duration::from_millis(10), 201, ["201 first", "409 processing"], (1, 1)),
    ] {
        let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let signals = (entered.clone(), gate.clone());
        let site = Site::new(
            |layer| layer.wait_for_duplicates(wait),
            move |call| {
                let (entered, gate) = signals.clone();
                async move {
                    entered.add_permits(1);
                    drop(gate.acquire().await);
                    status(if call == 0 { first } else { 201 })
                }
            },
        );
        let duplicate = async {
            drop(entered.acquire().await);
            let mut retry = std::pin::pin!(site.retry());
            let early = tokio::time::timeout(
                if wait < MINUTE { MINUTE } else { MINUTE / 2000 },
                &mut retry,
            )
            .await;
            gate.add_permits(1);
            match early {
                Ok(gist) => gist,
                Err(_) => retry.await,
            }
        };
        assert_eq!(<[String; 2]>::from(tokio::join!(site.retry(), duplicate)), gists);
        assert_eq!(site.calls_and_receipts(), counts);
    }
}

#[tokio::test]
async fn the_key_may_come_from_another_header_and_a_uuid_is_one_key_in_either_case() {
    let site =
        Site::new(|layer| layer.key_header(HeaderName::from_static("x-request-id")), async |_| ());
    let uuid = "0b1e7c52-9d3a-4f6e-8a41-c5d2e7f90ab3";
    for (key, gist) in
        [(uuid, "200 first"), (uuid, "200 replay"), (&uuid.to_uppercase(), "200 replay")]
    {
        assert_eq!(site.send(post("/a").header("x-request-id", key), "").await.gist(), gist);
    }
    assert!(
        String::from_utf8(site.send(post("/a"), "").await.body).unwrap().contains("x-request-id")
    );
    assert_eq!(site.calls_and_receipts(), (1, 1));
}

#[tokio::test]
async fn a_request_without_a_credential_is_challenged() {
    let own = Site::new(|layer| layer.challenge(HeaderValue::from_static("Basic")), async |_| ());
    for (site, challenge) in [(Site::answering(|_| status(200)), "Bearer"), (own, "Basic")] {
        assert_eq!(site.send(Request::post("/a"), "").await.headers["www-authenticate"], challenge);
    }
}

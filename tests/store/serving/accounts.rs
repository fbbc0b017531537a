//! The layer with no option set: before several accounts, behind proxies, and over a service that fails.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::response::IntoResponse;
use counterfoil::http::NothingHappened;
use futures_channel::mpsc;
use futures_util::FutureExt;
use http::HeaderName;
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::site::{Site, post, status};

type Headers<'a> = &'a [(&'a str, &'a str)];

async fn send(site: &Site, headers: Headers<'_>) -> String {
    let request =
        headers.iter().fold(post("/a"), |request, (name, value)| request.header(*name, *value));
    site.send(request, "").await.gist()
}

/// What a request with the `second` headers gets after one with the `first`.
async fn after(first: Headers<'_>, second: Headers<'_>) -> String {
    let site = Site::answering(|_| status(201));
    assert_eq!(send(&site, first).await, "201 first");
    let gist = send(&site, second).await;
    assert_eq!(site.calls_and_receipts(), (1, 1));
    gist
}

#[tokio::test]
async fn a_request_for_another_account_or_version_never_gets_the_first_ones_response() {
    for name in [
        "host",
        "x-forwarded-host",
        "stripe-account",
        "stripe-version",
        "x-tenant-id",
        "x-client-id",
        "api-version",
        "x-github-api-version",
        "x-forwarded-user",
        "x-forwarded-prefix",
        "x-request-tenant",
        "x-anything-at-all",
    ] {
        assert_eq!(after(&[(name, "one")], &[(name, "two")]).await, "422 mismatch", "{name}");
        assert_eq!(after(&[(name, "one")], &[]).await, "422 mismatch", "{name}");
    }
    for (name, [one, two]) in [
        ("accept", ["application/vnd.shop.v1+json", "application/vnd.shop.v2+json"]),
        ("forwarded", ["for=192.0.2.1;host=one", r#"for=192.0.2.1; Host="two:80""#]),
    ] {
        let inside = ("host", "backend");
        assert_eq!(
            after(&[(name, one), inside], &[(name, two), inside]).await,
            "422 mismatch",
            "{name}"
        );
    }
}

#[tokio::test]
async fn what_belongs_to_one_attempt_may_differ() {
    for name in [
        "user-agent",
        "cookie",
        "date",
        "traceparent",
        "x-request-id",
        "x-correlation-id",
        "x-b3-traceid",
        "via",
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-real-ip",
        "cf-ray",
        "x-amzn-trace-id",
        "x-envoy-attempt-count",
        "x-stainless-retry-count",
        "x-stripe-client-telemetry",
        "x-stripe-client-user-agent",
        "x-api-key",
        "x-account-token",
        "x-hub-signature-256",
        "accept",
        "accept-language",
        "x-app-version",
        "sec-fetch-user",
    ] {
        assert_eq!(after(&[(name, "one")], &[(name, "two")]).await, "201 replay", "{name}");
        assert_eq!(after(&[(name, "one")], &[]).await, "201 replay", "{name}");
    }
    let same: [[Headers<'_>; 2]; 6] = [
        [&[("host", "shop.example:8080")], &[("host", "SHOP.example.")]],
        [&[("host", "[::1]:1")], &[("host", "[::1]")]],
        [
            &[("host", "shop.example")],
            &[("host", "shop.example"), ("x-forwarded-host", "shop.example:443, edge")],
        ],
        [&[("forwarded", "for=a;host=shop")], &[("forwarded", "for=b;host=shop, for=c")]],
        [&[("prefer", "a"), ("prefer", "b")], &[("prefer", "a, b")]],
        [&[], &[("idempotency-key", "k")]],
    ];
    for [first, second] in same {
        assert_eq!(after(first, second).await, "201 replay", "{second:?}");
    }
}

#[tokio::test]
async fn a_header_can_be_left_out_of_the_intent() {
    let ignored = ["x-anything-at-all", "host"];
    let ignore = |layer| {
        ignored
            .into_iter()
            .map(HeaderName::from_static)
            .fold(layer, counterfoil::http::IdempotencyLayer::ignore_header)
    };
    let site = Site::new(ignore, async |_| status(201));
    assert_eq!(send(&site, &ignored.map(|name| (name, "one"))).await, "201 first");
    assert_eq!(send(&site, &ignored.map(|name| (name, "two"))).await, "201 replay");
}

#[tokio::test]
async fn a_key_that_a_proxy_has_joined_replays() {
    let site = Site::answering(|_| status(201));
    let with_key = |key| {
        http::Request::post("/a").header("authorization", "ann:1").header("idempotency-key", key)
    };
    for (key, gist) in
        [("k, k", "201 first"), ("k", "201 replay"), ("k,k", "201 replay"), ("k, j", "201 first")]
    {
        assert_eq!(site.send(with_key(key), "").await.gist(), gist);
    }
    assert_eq!(site.calls_and_receipts(), (2, 2));
}

#[tokio::test]
async fn a_failure_after_the_work_is_not_run_again_and_shed_load_is() {
    let waiting = |code| (status(code).status(), [("retry-after", "1")]).into_response();
    let failures: [(fn() -> _, _); 5] = [
        (|| status(503), "409 outcome-unknown"),
        (|| (status(408).status(), [("retry-after", "1")]).into_response(), "409 outcome-unknown"),
        (|| (status(504).status(), [("retry-after", "1")]).into_response(), "409 outcome-unknown"),
        (|| (status(503).status(), axum::Extension(NothingHappened)).into_response(), "201 first"),
        (|| status(429), "201 first"),
    ];
    for (failure, retry) in failures {
        let site = Site::answering(move |call| if call == 0 { failure() } else { status(201) });
        site.retry().await;
        assert_eq!(site.retry().await, retry);
        assert_eq!(site.calls_and_receipts(), if retry == "201 first" { (2, 1) } else { (1, 0) });
    }
    let site = Site::answering(move |call| if call == 0 { waiting(503) } else { status(201) });
    assert_eq!([site.retry().await, site.retry().await], ["503 first", "201 first"]);
}

#[tokio::test]
async fn a_replay_has_the_responses_own_headers_but_for_cookies_and_the_connections() {
    let own = [
        ("operation-location", "/jobs/1"),
        ("retry-after", "5"),
        ("x-next-page", "2"),
        ("link", "</a>"),
    ];
    let others = [
        ("set-cookie", "a=1"),
        ("connection", "X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
    ];
    let site = Site::answering(move |_| {
        (status(202).status(), own, others, axum::response::AppendHeaders([("link", "</b>")]), ())
            .into_response()
    });
    site.retry().await;
    let replay = site.send(post("/a"), "").await;
    assert_eq!(replay.gist(), "202 replay");
    own.iter().for_each(|(name, value)| assert_eq!(replay.headers[*name], value));
    others.iter().for_each(|(name, _)| assert!(!replay.headers.contains_key(*name), "{name}"));
    assert_eq!(Vec::from_iter(replay.headers.get_all("link")), ["</a>", "</b>"]);
}

/// A site whose response has this status and length, and the sender of its body.
fn streaming(
    code: u16,
    length: &'static str,
) -> (Site, mpsc::UnboundedSender<std::io::Result<&'static str>>) {
    let (source, stream) = mpsc::unbounded();
    let stream = Arc::new(Mutex::new(Some(stream)));
    let body = move || Body::from_stream(stream.lock().unwrap().take().unwrap());
    (
        Site::answering(move |_| {
            (status(code).status(), [("content-length", length)], body()).into_response()
        }),
        source,
    )
}

#[tokio::test]
async fn the_last_byte_of_a_declared_length_waits_for_the_receipt() {
    let (site, source) = streaming(200, "6");
    source.unbounded_send(Ok("one")).unwrap();
    let mut body = site
        .app
        .clone()
        .oneshot(post("/a").body(Body::empty()).unwrap())
        .await
        .unwrap()
        .into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");

    source.unbounded_send(Ok("two")).unwrap();
    // The retry's own trip through the store lets the layer read the last frame.
    assert_eq!(site.retry().await, "409 processing");
    assert!(body.frame().now_or_never().is_none());
    drop(source);
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "two");
    assert_eq!(site.calls_and_receipts(), (1, 1));
    assert_eq!(site.send(post("/a"), "").await.body, b"onetwo");
}

#[tokio::test]
async fn a_response_that_is_only_its_head_waits_for_the_receipt() {
    for (code, length) in [(200, "0"), (204, "")] {
        let (site, source) = streaming(code, length);
        let first = tokio::spawn(site.app.clone().oneshot(post("/a").body(Body::empty()).unwrap()));
        while site.calls_and_receipts().0 == 0 {
            tokio::task::yield_now().await;
        }
        // This is longer than the layer waits before it streams.
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(1)).await;
        tokio::time::resume();
        assert_eq!(site.retry().await, "409 processing");
        assert!(!first.is_finished());
        drop(source);
        assert_eq!(first.await.unwrap().unwrap().status(), code);
        assert_eq!(site.calls_and_receipts(), (1, 1));
    }
}

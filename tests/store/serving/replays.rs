//! What the first caller and a retry get of a response.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::response::IntoResponse;
use futures_channel::mpsc;
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::codings::{CODINGS, encode};
use super::site::{KEPT_BYTES, Site, post, status};

#[tokio::test]
async fn a_retry_gets_a_body_that_it_can_read() {
    for coding in CODINGS {
        let headers = [
            ("content-encoding", coding),
            ("vary", "accept-encoding"),
            ("cache-control", "no-store"),
        ];
        let site = Site::answering(move |_| (headers, encode(coding, b"made")).into_response());
        let first = site.send(post("/a").header("accept-encoding", "*"), "").await;
        let refusing = format!("*, {}; q=0", coding.split(',').next().unwrap());
        for (accepted, is_coded) in [
            (Some(coding), true),
            (Some("*;q=0.5"), true),
            (Some("identity"), false),
            (Some(&refusing), false),
            (None, false),
        ] {
            let replay = site
                .send(
                    accepted
                        .into_iter()
                        .fold(post("/a"), |it, value| it.header("accept-encoding", value)),
                    "",
                )
                .await;
            let expected = if is_coded { &first.body[..] } else { b"made" };
            assert_eq!(
                (&replay.body[..], replay.headers.contains_key("content-encoding")),
                (expected, is_coded),
                "{coding} {accepted:?}"
            );
            assert_eq!(
                [&replay.headers["vary"], &replay.headers["cache-control"]],
                ["accept-encoding", "no-store"]
            );
        }
        assert_eq!(site.calls_and_receipts(), (1, 1));
    }
}

#[tokio::test]
async fn an_answer_that_was_not_kept_cannot_pass_for_the_answer() {
    for (code, replayed) in [(201, 410), (303, 303), (400, 400)] {
        let site = Site::answering(move |_| {
            (status(code).status(), [("location", "/a/1")], vec![b'x'; KEPT_BYTES + 1])
                .into_response()
        });
        assert_eq!(site.send(post("/a"), "").await.body.len(), KEPT_BYTES + 1);
        let retry = site.send(post("/a"), "").await;
        assert_eq!(retry.gist(), format!("{replayed} body-not-kept"));
        assert_eq!(
            [&retry.headers["idempotent-original-status"], &retry.headers["location"]],
            [&*code.to_string(), "/a/1"]
        );
        assert_eq!(site.calls_and_receipts(), (1, 1));
    }
}

#[tokio::test]
async fn a_stream_reaches_its_caller_as_it_comes_and_ends_with_its_receipt() {
    for ending in ["whole", "too long", "hung up", "not stored"] {
        let (events, stream) = mpsc::unbounded::<std::io::Result<Vec<u8>>>();
        let stream = Arc::new(Mutex::new(Some(stream)));
        let site = Site::answering(move |_| {
            Body::from_stream(stream.lock().unwrap().take().unwrap()).into_response()
        });
        let mut body = site
            .app
            .clone()
            .oneshot(post("/a").body(Body::empty()).unwrap())
            .await
            .unwrap()
            .into_body();
        events.unbounded_send(Ok(b"one".to_vec())).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
        assert_eq!(site.retry().await, "409 processing");

        let rest = vec![b'x'; if ending == "too long" { KEPT_BYTES } else { 1 }];
        let body = Some(body).filter(|_| ending != "hung up");
        if ending == "not stored" {
            let claim = site.shop.store.claims().unwrap().next().unwrap().unwrap();
            site.shop.clock.advance(crate::support::HOUR);
            site.shop.store.settle_nothing_happened(&claim).unwrap();
        }
        events.unbounded_send(Ok(rest.clone())).unwrap();
        drop(events);
        match body {
            Some(body) if ending == "not stored" => {
                assert_eq!(
                    body.collect().await.unwrap_err().to_string(),
                    counterfoil::Error::Unsettled.to_string()
                );
                continue;
            }
            Some(body) => assert_eq!(body.collect().await.unwrap().to_bytes(), rest),
            None => while site.retry().await == "409 processing" {},
        }
        assert_eq!(site.calls_and_receipts(), (1, 1));
        let retry = site.send(post("/a"), "").await;
        assert!(
            if ending == "too long" {
                retry.gist() == "410 body-not-kept"
            } else {
                retry.body == b"onex"
            },
            "{ending}"
        );
    }
}

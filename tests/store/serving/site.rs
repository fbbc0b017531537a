//! The tower layer, around a service that counts its calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use counterfoil::http::IdempotencyLayer;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::ServiceExt;

use crate::support::{MINUTE, Shop};

pub const KEPT_BYTES: usize = 1000;

pub struct Site {
    pub shop: Shop,
    pub app: Router,
    pub calls: Arc<AtomicUsize>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub is_whole: bool,
}

impl Answer {
    /// The status, with the problem's name or else `replay` or `first`.
    pub fn gist(&self) -> String {
        let problem = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let fallback =
            if self.headers.contains_key("idempotent-replayed") { "replay" } else { "first" };
        format!("{} {}", self.status, problem["error"]["code"].as_str().unwrap_or(fallback))
    }
}

pub fn post(uri: &str) -> http::request::Builder {
    Request::post(uri).header("idempotency-key", "k").header("authorization", "ann:1")
}

impl Site {
    /// `service` is told how often it was called before. A token is a scope, a colon and a secret.
    pub fn new<R: IntoResponse + 'static, F: Future<Output = R> + Send + 'static>(
        configure: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer,
        service: impl Fn(usize) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::on(Shop::new(), configure, service)
    }

    pub fn on<R: IntoResponse + 'static, F: Future<Output = R> + Send + 'static>(
        shop: Shop,
        configure: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer,
        service: impl Fn(usize) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let layer = IdempotencyLayer::new(&shop.store, |request| {
            Some(request.headers.get("authorization")?.to_str().ok()?.split_once(':')?.0.to_owned())
        });
        let layer = configure(layer.response_bodies(KEPT_BYTES, MINUTE));
        let counted = calls.clone();
        let route = any(move || service(counted.fetch_add(1, SeqCst)));
        Self { shop, app: Router::new().route("/{path}", route).layer(layer), calls }
    }

    pub fn answering(respond: impl Fn(usize) -> Response + Clone + Send + Sync + 'static) -> Self {
        Self::new(|layer| layer, move |call| std::future::ready(respond(call)))
    }

    /// Reads no more than ten times what is kept.
    pub async fn send(&self, request: http::request::Builder, body: impl Into<Body>) -> Answer {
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

    pub async fn retry(&self) -> String {
        self.send(post("/a"), "").await.gist()
    }

    pub fn calls_and_receipts(&self) -> (usize, u64) {
        (self.calls.load(SeqCst), self.shop.receipts())
    }
}

pub fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

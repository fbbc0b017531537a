//! Accepts connections, and bounds their number and their time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, header::CONNECTION};
use axum::middleware::{self, Next};
use axum::response::Response;
use counterfoil::Error;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Stop;
use super::failure::Failure;

/// Past the limit, this many at a time are told so, and the rest are closed unanswered.
const TURNED_AWAY: usize = 100;
const HEADER_BYTES: usize = 64 << 10;
/// The wait for a request's headers, on an idle connection too.
const HEADER_TIME: Duration = Duration::from_secs(15);
/// No request begins after this, and one that has begun gets the grace. That also ends a
/// connection whose client has stopped reading.
const LIFETIME: Duration = Duration::from_secs(300);
const GRACE: Duration = Duration::from_secs(45);
const GRACE_AT_STOP: Duration = Duration::from_secs(3);
const LINGER: Duration = Duration::from_secs(2);

pub async fn accept(listener: TcpListener, app: Router, max_connections: u16, stop: &Stop) {
    let app = app.layer(middleware::from_fn(announce_closing));
    let overloaded = Router::new().fallback(async || Failure::from(Error::Overloaded));
    let classes = [(max_connections.into(), app, true), (TURNED_AWAY, overloaded, false)]
        .map(|(places, app, is_kept)| (Arc::new(Semaphore::new(places)), app, is_kept));
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = stop.clone().wait() => break,
        };
        while connections.try_join_next().is_some() {}
        let Ok((stream, _)) = accepted else {
            // Most likely there is no file descriptor to be had until a connection ends.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let admitted = classes.iter().find_map(|(places, app, is_kept)| {
            Some((places.clone().try_acquire_owned().ok()?, app.clone(), *is_kept))
        });
        if let Some((place, app, is_kept)) = admitted {
            let serving = serve(stream, app, is_kept, stop.clone());
            connections.spawn(async move {
                serving.await;
                drop(place);
            });
        }
    }
    drop(listener);
    let _rest_are_cut_off = timeout(GRACE_AT_STOP, connections.join_all()).await;
}

async fn serve(mut stream: TcpStream, app: Router, is_kept: bool, stop: Stop) {
    let _only_for_speed = stream.set_nodelay(true);
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(if is_kept { HEADER_TIME } else { LINGER })
            .max_buf_size(HEADER_BYTES)
            .keep_alive(is_kept)
            .half_close(true)
            .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(app));
        let mut connection = pin!(connection);
        let has_ended = tokio::select! {
            _ = &mut connection => true,
            () = sleep(LIFETIME) => false,
            () = stop.wait() => false,
        };
        if !has_ended {
            connection.as_mut().graceful_shutdown();
            return drop(timeout(GRACE, connection).await);
        }
    }
    // Closing on a client that is still sending would reset the connection, and its answer too.
    let _ended = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

/// hyper may close a connection whose request was not read to its end, but decides that after it
/// has answered. A client that is not told would lose its next request.
async fn announce_closing(request: Request, next: Next) -> Response {
    let is_read = Arc::new(AtomicBool::new(request.body().is_end_stream()));
    let noted = is_read.clone();
    let at_its_end = async move {
        noted.store(true, Relaxed);
        None
    };
    let mut response = next.run(request.map(|it| Body::new(it.with_trailers(at_its_end)))).await;
    if !is_read.load(Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

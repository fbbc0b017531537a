//! Real clients call the layer through a proxy that loses the first answer to each request.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::post;
use axum::{Json, Router};
use counterfoil::Store;
use counterfoil::http::IdempotencyLayer;
use serde_json::json;

use crate::support::Place;

/// Copies until either end hangs up, or `passes` says no.
fn pipe(mut from: &TcpStream, mut to: &TcpStream, mut passes: impl FnMut(&[u8]) -> bool) {
    let mut buffer = [0; 8192];
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        if !passes(&buffer[..read]) || to.write_all(&buffer[..read]).is_err() {
            break;
        }
    }
    drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
}

fn start_lossy_proxy(server: SocketAddr) -> SocketAddr {
    let (listener, seen) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(HashSet::new())));
    let address = listener.local_addr().unwrap();
    let carry = move |client: TcpStream| {
        let (server, loses) = (TcpStream::connect(server).unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pipe(&server, &client, |answer| {
                    answer.starts_with(b"HTTP/1.1 100") || !loses.load(SeqCst)
                })
            });
            pipe(&client, &server, |request| {
                if request.starts_with(b"POST ") {
                    let line = request.split(|&it| it == b'\r').next().unwrap();
                    loses.store(seen.lock().unwrap().insert(line.to_vec()), SeqCst);
                }
                true
            });
        });
    };
    std::thread::spawn(move || {
        for (client, carry) in listener.incoming().flatten().zip(std::iter::repeat(carry)) {
            std::thread::spawn(move || carry(client));
        }
    });
    address
}

/// Runs a script that prints the ids that it was answered, which must be those of the effects, each once and by a replay.
fn check(script: &str, paths: &[&str]) {
    let (store, effects) = (Store::open_in_memory().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let made = effects.clone();
    let create = async move |uri: Uri, _: Bytes| {
        let mut made = made.lock().unwrap();
        made.push(uri.path().to_owned());
        (StatusCode::CREATED, Json(json!({ "id": format!("made-{}", made.len()) })))
    };
    let app = Router::new()
        .route("/old", post(async |_: Bytes| Redirect::permanent("/new")))
        .route("/{*path}", post(create));
    let app = app.layer(IdempotencyLayer::new(&store, |_| Some("ann".into())));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let proxy = start_lossy_proxy(listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app).into_future());

    let place = Place::new();
    place.write("clients.py", include_str!("clients.py"));
    let printed = place
        .run(&format!("export no_proxy=127.0.0.1 URL=http://{proxy}; {script}"))
        .succeeded()
        .stdout;
    assert_eq!(
        Vec::from_iter(printed.lines()),
        Vec::from_iter((1..=paths.len()).map(|n| format!("made-{n}")))
    );
    assert_eq!(*effects.lock().unwrap(), paths);
    assert_eq!(
        (store.counters().replays as usize, store.claims().unwrap().count()),
        (paths.len(), 0)
    );
}

#[test]
#[ignore = "needs curl"]
fn curl_uploads_and_follows_redirects_once() {
    let script = r#"
        call() { for _ in 1 2 3; do curl -sf "$@" > answer && break; done; cut -d '"' -f 4 answer; }
        call -H 'Idempotency-Key: a' -F a=1 -F file=@clients.py $URL/upload
        call -H 'Idempotency-Key: b' -F a=1 -F file=@clients.py -L $URL/old
        call -H 'Idempotency-Key: c' -d a=1 $URL/form"#;
    check(script, &["/upload", "/new", "/form"]);
}

#[test]
#[ignore = "needs Python with requests, stripe and modern-treasury"]
fn python_clients_create_and_upload_once() {
    let paths = [
        "/requests/json",
        "/requests/file",
        "/v1/customers",
        "/v1/files",
        "/api/counterparties",
        "/api/documents",
    ];
    check("python3 clients.py $URL", &paths);
}

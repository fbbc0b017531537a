//! `HttpSink`, against real sockets.

use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use counterfoil::FailureKind::{Later, Refused, Unreachable};
use counterfoil::http::HttpSink;
use counterfoil::{Effect, Operation, OperationId, Outcome, Sink, Store};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::receiver::{self, Reaction};
use crate::support::Place;

pub fn effect(body: impl Into<Vec<u8>>) -> Effect {
    let store = Store::open_in_memory().unwrap();
    let operation = Operation::new(OperationId::new("s", "k").unwrap(), "emit", ());
    store
        .execute(operation, |tx| Ok(tx.emit("lane", body).map(|_| Outcome::Accepted(()))?))
        .unwrap();
    store.lanes().unwrap().next().unwrap().unwrap()
}

#[test]
fn each_answer_is_judged_and_a_redirect_is_not_followed() {
    let (sender, received) = mpsc::channel();
    let url = receiver::start(move |request| {
        sender.send(request.clone()).unwrap();
        Reaction::Answer(request.body)
    });
    let sink =
        HttpSink::new(&format!("{url}/in")).unwrap().header("Authorization", "Bearer x").unwrap();
    let dated = "503 Busy\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nRetry-After: Thu, 01 Jan 1970 00:01:30 GMT";
    for (answer, judged) in [
        ("202 Accepted", Ok(())),
        ("307 Moved\r\nLocation: /elsewhere", Err((Refused, None))),
        ("422 No", Err((Refused, None))),
        ("409 Processing\r\nRetry-After: 2", Err((Later, Some(2)))),
        ("500 Oops\r\nRetry-After: soon", Err((Later, None))),
        ("401 Who", Err((Unreachable, None))),
        (dated, Err((Unreachable, Some(90)))),
    ] {
        let effect = effect(answer);
        let delivered = sink.deliver(&effect);
        assert_eq!(
            delivered.map_err(|it| (it.kind(), it.retry_after().map(|wait| wait.as_secs()))),
            judged
        );
        let [request] = &received.try_iter().collect::<Vec<_>>()[..] else { panic!("{answer}") };
        assert_eq!((&*request.route, &*request.headers["authorization"]), ("POST /in", "Bearer x"));
        assert_eq!(request.headers["idempotency-key"], effect.id().to_string());
    }
}

#[test]
fn a_receiver_that_stalls_or_hangs_up_has_not_taken_the_effect() {
    let url =
        receiver::start(
            |request| if request.body == "stall" { Reaction::Stall } else { Reaction::HangUp },
        );
    let sink = HttpSink::new(&url).unwrap();
    assert_eq!(sink.deliver(&effect("")).unwrap_err().kind(), Unreachable);
    assert_ne!(
        sink.timeout(Duration::from_millis(50)).deliver(&effect("stall")).unwrap_err().kind(),
        Refused
    );
}

#[test]
#[ignore = "needs openssl"]
fn tls_trusts_only_the_roots_that_it_is_given() {
    let place = Place::new();
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
    place
        .run(&format!("openssl req -x509 {key} -subj /CN=test {extensions} -out certificate"))
        .succeeded();
    #[allow(deprecated, reason = "it is the provider that the library brings")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let chain = vec![CertificateDer::from_pem_file(place.path("certificate")).unwrap()];
    let config = config
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(place.path("key")).unwrap());
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let sink = HttpSink::new(&format!("https://{}", listener.local_addr().unwrap())).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).unwrap(),
                stream,
            );
            receiver::converse(stream, &|_| Reaction::Answer("204 Taken".into()));
        }
    });

    assert!(sink.deliver(&effect("")).unwrap_err().to_string().contains("certificate"));
    let pem = std::fs::read(place.path("certificate")).unwrap();
    sink.root_certificates(&pem).unwrap().deliver(&effect("")).unwrap();
}

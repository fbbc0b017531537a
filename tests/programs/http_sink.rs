//! `HttpSink`, against real sockets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use counterfoil::FailureKind::{Ambiguous, Later, Refused, Unreachable};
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
        ("307 Moved\r\nLocation: /elsewhere", Err((Ambiguous, None))),
        ("422 No", Err((Refused, None))),
        ("409 Processing\r\nRetry-After: 2", Err((Later, Some(2)))),
        ("500 Oops\r\nRetry-After: soon", Err((Ambiguous, None))),
        ("401 Who", Err((Ambiguous, None))),
        ("403 No", Err((Ambiguous, None))),
        ("407 Who", Err((Unreachable, None))),
        ("410 Gone", Err((Refused, None))),
        ("410 Gone\r\nIdempotent-Original-Status: 201", Ok(())),
        (dated, Err((Ambiguous, Some(90)))),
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
    assert_eq!(sink.deliver(&effect("")).unwrap_err().kind(), Ambiguous);
    assert_ne!(
        sink.timeout(Duration::from_millis(50)).deliver(&effect("stall")).unwrap_err().kind(),
        Refused
    );
}

#[test]
fn the_key_is_bare_unless_quotes_are_asked_for() {
    let (sender, keys) = mpsc::channel();
    let url = receiver::start(move |request| {
        sender.send(request.headers["idempotency-key"].clone()).unwrap();
        Reaction::Answer("200 OK".into())
    });
    let effect = effect("");
    HttpSink::new(&url).unwrap().quoted_key(true).deliver(&effect).unwrap();
    assert_eq!(keys.recv().unwrap(), format!("\"{}\"", effect.id()));
}

#[test]
fn a_long_body_that_is_refused_before_it_is_read_is_refused() {
    for (bytes, lets_it_start) in [(8 << 20, false), (8 << 20, true), (1 << 20, false)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sink = HttpSink::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let receiver = std::thread::spawn(move || {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            (&mut stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            if lets_it_start {
                stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
                stream.fill_buf().unwrap();
            }
            stream
                .get_mut()
                .write_all(
                    b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                )
                .unwrap();
        });
        let failure = sink.deliver(&effect(vec![0; bytes])).unwrap_err();
        assert_eq!(failure.kind(), Refused, "{bytes} {lets_it_start}: {failure}");
        receiver.join().unwrap();
    }
}

#[test]
#[ignore = "needs openssl"]
fn tls_trusts_only_the_roots_that_it_is_given_and_shows_its_certificate() {
    let place = Place::new();
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
    place
        .run(&format!("openssl req -x509 {key} -subj /CN=test {extensions} -out certificate"))
        .succeeded();
    #[allow(deprecated, reason = "it is the provider that the library brings")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let chain = vec![CertificateDer::from_pem_file(place.path("certificate")).unwrap()];
    let mut roots = rustls::RootCertStore::empty();
    roots.add(chain[0].clone()).unwrap();
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    let config = config
        .with_client_cert_verifier(verifier.build().unwrap())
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
    let sink = sink.root_certificates(&pem).unwrap();
    assert_ne!(sink.deliver(&effect("")).unwrap_err().kind(), Refused);
    place.run("openssl ecparam -name prime256v1 -genkey -noout -out other").succeeded();
    let with_key =
        |name| sink.clone().client_certificate(&pem, &std::fs::read(place.path(name)).unwrap());
    for wrong in ["other", "certificate"] {
        let refusal = with_key(wrong).unwrap_err();
        assert!(
            matches!(refusal, counterfoil::Error::Invalid { what: "private key", .. }),
            "{refusal:?}"
        );
    }
    with_key("key").unwrap().deliver(&effect("")).unwrap();
}

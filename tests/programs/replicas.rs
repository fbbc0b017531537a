//! A replicated stream that is full: on whichever `nats-server` is on the path, and on the answers that 2.10 gives.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use counterfoil::nats::JetStreamSink;
use counterfoil::{Backoff, Operation, OperationId, Outcome, Relay, Store};

use crate::daemon::Process;
use crate::support::Place;

fn twenty_effects() -> Store {
    let store = Store::open_in_memory().unwrap();
    let operation = Operation::new(OperationId::new("s", "k").unwrap(), "emit", ());
    store
        .execute(operation, |tx| {
            Ok(Outcome::Accepted((0..20).try_for_each(|n| tx.emit(&n.to_string(), "x").map(drop))?))
        })
        .unwrap();
    store
}

async fn relay_until(store: &Store, url: &str, is_done: impl Fn() -> bool) {
    let relay = Relay::new(store)
        .backoff(Backoff::new(Duration::from_millis(1), Duration::from_millis(10)));
    let done = async {
        while !is_done() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let run = relay.run(JetStreamSink::new(url, "in").unwrap(), done);
    tokio::time::timeout(Duration::from_secs(120), run).await.unwrap().unwrap();
}

/// Until every effect that is left has been refused several times.
async fn assert_fifteen_wait(store: &Store, url: &str) {
    relay_until(store, url, || store.lanes().unwrap().all(|it| it.unwrap().attempts() >= 3)).await;
    let waiting = store.lanes().unwrap().filter(|it| it.as_ref().unwrap().parked().is_none());
    assert_eq!(waiting.count(), 15);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_a_full_replicated_stream_refuses_waits_until_there_is_room() {
    let (place, store) = (Place::new(), twenty_effects());
    let ports = [(); 6]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap().port());
    let routes = Vec::from_iter(ports[3..].iter().map(|port| format!("nats://127.0.0.1:{port}")));
    let _servers = [0, 1, 2].map(|n| {
        let cluster =
            format!("--cluster_name test --cluster {} --routes {}", routes[n], routes.join(","));
        Process::start(
            &place,
            &format!(
                "nats-server -js -sd {n} -n {n} -a 127.0.0.1 -p {} {cluster} 2> {n}.log",
                ports[n]
            ),
        )
    });
    let url = format!("nats://127.0.0.1:{}", ports[0]);
    let mut context = async_nats::jetstream::new(
        async_nats::ConnectOptions::new().retry_on_initial_connect().connect(&url).await.unwrap(),
    );
    context.set_timeout(Duration::from_secs(2));
    let (discard, duplicate_window) = (DiscardPolicy::New, Duration::from_secs(4));
    let config = Config {
        name: "in".into(),
        num_replicas: 3,
        max_messages: 5,
        discard,
        duplicate_window,
        ..Config::default()
    };
    let elected = async {
        while context.create_stream(config.clone()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), elected).await.unwrap();
    let messages = async || context.get_stream("in").await.unwrap().cached_info().state.messages;

    assert_fifteen_wait(&store, &url).await;
    assert_eq!(messages().await, 5);
    context.update_stream(Config { max_messages: 100, ..config }).await.unwrap();
    relay_until(&store, &url, || store.effect_count().unwrap() == 0).await;
    assert_eq!(messages().await, 20);
}

/// Answers as a leader of version 2.10.27 did.
fn play_back(mut stream: TcpStream) -> Option<()> {
    const FULL: &str = r#"{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"},"stream":"in","seq":0}"#;
    const STREAM: &str = r#"{"config":{"subjects":["in"],"storage":"file","retention":"limits","discard":"new","max_msgs":5},"state":{"messages":0,"bytes":0}}"#;
    const REFUSED_BEFORE: &str = r#"{"stream":"in","seq":0,"duplicate":true}"#;
    stream.write_all(b"INFO {\"headers\":true,\"max_payload\":1048576,\"proto\":1}\r\n").ok()?;
    let (mut reader, mut seen, mut subscription) =
        (BufReader::new(stream.try_clone().ok()?), HashSet::new(), String::new());
    loop {
        let line = (&mut reader).lines().next()?.ok()?;
        match Vec::from_iter(line.split(' '))[..] {
            ["PING"] => stream.write_all(b"PONG\r\n").ok()?,
            ["SUB", _, id] => subscription = id.into(),
            ["PUB", question, reply, length] => {
                reader.read_exact(&mut vec![0; length.parse::<usize>().ok()? + 2]).ok()?;
                let answer =
                    if question.ends_with("NAMES") { r#"{"streams":["in"]}"# } else { STREAM };
                write!(stream, "MSG {reply} {subscription} {}\r\n{answer}\r\n", answer.len())
                    .ok()?;
            }
            ["HPUB", _, reply, _, length] => {
                let mut message = vec![0; length.parse::<usize>().ok()? + 2];
                reader.read_exact(&mut message).ok()?;
                let message = String::from_utf8(message).ok()?;
                let id = message.lines().find(|line| line.starts_with("Nats-Msg-Id"))?.to_owned();
                let answer = match (seen.insert(id), seen.len()) {
                    (true, count @ ..=5) => format!(r#"{{"stream":"in","seq":{count}}}"#),
                    (true, _) => FULL.into(),
                    (false, _) => REFUSED_BEFORE.into(),
                };
                write!(stream, "MSG {reply} {subscription} {}\r\n{answer}\r\n", answer.len())
                    .ok()?;
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_duplicate_of_sequence_0_is_not_confirmed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, store) = (format!("nats://{}", listener.local_addr().unwrap()), twenty_effects());
    std::thread::spawn(move || play_back(listener.accept().unwrap().0));
    assert_fifteen_wait(&store, &url).await;
    for effect in store.lanes().unwrap().map(Result::unwrap) {
        assert!(
            effect.last_error().unwrap().contains("has not stored"),
            "{:?}",
            effect.last_error()
        );
    }
}

//! The JetStream sink and the `consumer` example, against a real server on loopback.

use std::net::TcpStream;
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy, StorageType};
use counterfoil::nats::JetStreamSink;
use counterfoil::{AsyncSink, FailureKind, Table};

use crate::daemon::{Process, Server, eventually, peek};
use crate::http_sink::effect;
use crate::support::{Place, additions};

const WINDOW: Duration = Duration::from_secs(1);

/// Port -1 picks a free one.
fn start_nats(place: &Place, port: &str, flags: &str) -> (Process, String) {
    let process = Process::start(
        place,
        &format!(
            "nats-server -js -sd nats -a 127.0.0.1 -p {port} {flags} --ports_file_dir . 2>> nats.log"
        ),
    );
    let (ports, mut port) =
        (place.path(&format!("nats-server_{}.ports", process.0.id())), String::new());
    eventually(|| {
        let ports =
            serde_json::from_slice::<serde_json::Value>(&std::fs::read(&ports).unwrap_or_default());
        port = ports.unwrap_or_default()["nats"][0]
            .as_str()
            .unwrap_or_default()
            .rsplit(':')
            .next()
            .unwrap()
            .into();
        TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
    });
    (process, port)
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_sink_waits_for_a_stream_parks_what_is_too_large_and_names_each_message() {
    let place = Place::new();
    let (_nats, port) = start_nats(&place, "-1", "--user ann --pass p@ss");
    let sink = |user| JetStreamSink::new(&format!("nats://{user}@127.0.0.1:{port}"), "in").unwrap();
    let (sink, stranger, small) = (sink("ann:p%40ss"), sink("ann:wrong"), effect("small"));
    assert_eq!(sink.deliver(&small).await.unwrap_err().kind(), FailureKind::Unreachable);

    let client = async_nats::ConnectOptions::with_user_and_password("ann".into(), "p@ss".into());
    let context =
        async_nats::jetstream::new(client.connect(format!("127.0.0.1:{port}")).await.unwrap());
    let config = Config { name: "in".into(), max_message_size: 1000, ..Config::default() };
    let mut stream = context.create_stream(config).await.unwrap();
    assert_eq!(stranger.deliver(&small).await.unwrap_err().kind(), FailureKind::Unreachable);
    for bytes in [1001, 1 << 20, 2 << 20] {
        assert_eq!(
            sink.deliver(&effect(vec![0; bytes])).await.unwrap_err().kind(),
            FailureKind::Refused,
            "{bytes}"
        );
    }
    sink.deliver(&small).await.and(sink.deliver(&small).await).unwrap();
    assert_eq!(stream.info().await.unwrap().state.messages, 1);
    let message = stream.get_raw_message(1).await.unwrap();
    assert_eq!(message.headers.get("Nats-Msg-Id").unwrap().as_str(), small.id().to_string());
}

async fn connect(port: &str) -> Context {
    async_nats::jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await.unwrap())
}

fn sink(port: &str, subject: &str) -> JetStreamSink {
    JetStreamSink::new(&format!("nats://127.0.0.1:{port}"), subject).unwrap()
}

fn stream(name: &str, retention: RetentionPolicy) -> Config {
    Config {
        name: name.into(),
        subjects: vec![format!("{name}.>")],
        retention,
        ..Config::default()
    }
}

async fn messages(context: &Context, stream: &str) -> u64 {
    context.get_stream(stream).await.unwrap().cached_info().state.messages
}

/// Requires the effect to wait, for a reason that has these words.
async fn assert_waits(sink: &JetStreamSink, words: &str) {
    let failure = sink.deliver(&effect("body")).await.unwrap_err();
    assert!(
        failure.kind() == FailureKind::Unreachable && failure.to_string().contains(words),
        "{failure}"
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn with_interest_retention_an_effect_waits_for_a_consumer_that_will_get_it() {
    let place = Place::new();
    let (_nats, port) = start_nats(&place, "-1", "");
    let (context, sink) = (connect(&port).await, sink(&port, "in.sales"));
    let stream = context.create_stream(stream("in", RetentionPolicy::Interest)).await.unwrap();
    let consume = async |name: Option<&str>, filter: &str| {
        let config = pull::Config {
            durable_name: name.map(Into::into),
            filter_subject: filter.into(),
            ..Default::default()
        };
        stream.create_consumer(config).await.unwrap();
    };
    assert_waits(&sink, "no durable consumer").await;
    consume(Some("alerts"), "in.alerts").await;
    consume(None, "in.sales").await;
    assert_waits(&sink, "no durable consumer").await;

    consume(Some("all"), "in.*").await;
    for _ in 0..20 {
        sink.deliver(&effect("body")).await.unwrap();
    }
    assert_eq!(messages(&context, "in").await, 20);
    stream.delete_consumer("all").await.unwrap();
    assert_waits(&sink, "no durable consumer").await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_is_confirmed_outlasts_a_restart_unless_the_loss_was_accepted() {
    let place = Place::new();
    let (nats, port) = start_nats(&place, "-1", "");
    let context = connect(&port).await;
    let memory =
        Config { storage: StorageType::Memory, ..stream("memory", RetentionPolicy::Limits) };
    let queue = Config { max_messages: 20, ..stream("queue", RetentionPolicy::WorkQueue) };
    for config in [memory, queue, stream("log", RetentionPolicy::Limits)] {
        context.create_stream(config).await.unwrap();
    }
    let [memory, queue, log] = ["memory.a", "queue.a", "log.a"].map(|subject| sink(&port, subject));
    assert_waits(&memory, "stored in memory").await;
    let memory = memory.accept_loss();
    for sink in [&memory, &queue, &log].repeat(20) {
        sink.deliver(&effect("body")).await.unwrap();
    }
    assert_waits(&queue, "would discard a message that nobody has consumed").await;

    // The server is asked to stop, since it acknowledges before it syncs.
    place.run(&format!("kill -TERM {}", nats.0.id())).succeeded();
    let mut nats = nats;
    nats.0.wait().unwrap();
    let _nats = start_nats(&place, &port, "");
    let context = connect(&port).await;
    assert_eq!([messages(&context, "queue").await, messages(&context, "log").await], [20, 20]);

    // The same sink goes on, and notices that its stream has been replaced by one in memory.
    let next = effect("body");
    while log.deliver(&next).await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(messages(&context, "log").await, 21);
    context.delete_stream("log").await.unwrap();
    context
        .create_stream(Config {
            storage: StorageType::Memory,
            ..stream("log", RetentionPolicy::Limits)
        })
        .await
        .unwrap();
    assert_waits(&log, "stored in memory").await;
}

/// Nothing in this program installs a provider for rustls.
#[tokio::test]
#[ignore = "needs nats-server and openssl"]
async fn the_sink_speaks_tls_in_a_program_that_has_chosen_no_provider() {
    let place = Place::new();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    place
        .run(&format!("openssl req -x509 {key} -subj /CN=test {extensions} -out certificate"))
        .succeeded();
    let (_nats, port) = start_nats(&place, "-1", "--tls --tlscert certificate --tlskey key");
    // The server asks for TLS although the URL does not, and is not trusted.
    assert_waits(&sink(&port, "in.a"), "certificate").await;
    let sink = sink(&port, "in.a").root_certificates_file(place.path("certificate"));
    assert_waits(&sink, "no stream takes the subject").await;

    let options =
        async_nats::ConnectOptions::new().add_root_certificates(place.path("certificate"));
    let context =
        async_nats::jetstream::new(options.connect(format!("127.0.0.1:{port}")).await.unwrap());
    context.create_stream(stream("in", RetentionPolicy::Limits)).await.unwrap();
    sink.deliver(&effect("body")).await.unwrap();
    assert_eq!(messages(&context, "in").await, 1);
}

#[test]
#[ignore = "needs nats-server"]
fn three_stores_feed_one_stream_through_kills_and_each_effect_is_applied_once() {
    const MOVED: Table<String, u64> = Table::new("moved");
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(1));
    let (mut nats, port) = start_nats(&place, "-1", "");
    let url = format!("nats://127.0.0.1:{port}");
    // The same ids in each, so that only the stores' own ids keep their effects apart.
    for (store, count) in [3000, 3000, 4000].into_iter().enumerate() {
        place.write("input", additions(0..count));
        place.run(&format!("inventory apply {store}.db input --forward {url}")).succeeded();
    }
    place.run("cp 0.db unsent.db").succeeded();
    let start_consumer = || {
        place.write("consumer.log", "");
        let flags = format!("--duplicate-window {WINDOW:?} > /dev/null 2> consumer.log");
        let consumer = Process::start(&place, &format!("consumer totals.db {url} {flags}"));
        eventually(|| {
            std::fs::read_to_string(place.path("consumer.log")).unwrap().contains("consuming")
        });
        consumer
    };
    let start = |store: usize| Some(Server::start(&place, &format!("{store}.db --forward {url}")));
    let waiting = |store: &str| peek(&place, store, |store| store.effect_count());
    let applied =
        || peek(&place, "totals.db", |store| Ok(store.snapshot()?.revision().get())).unwrap_or(0);

    let mut consumer = start_consumer();
    let mut daemons = [0, 1, 2].map(start);
    for round in 1..=6 {
        eventually(|| applied() >= round * 300);
        let store = random.usize(..3);
        daemons[store] = None;
        if round % 2 == 1 {
            drop(nats);
            // The server's own clock has to pass its window.
            std::thread::sleep(if round == 1 { 2 * WINDOW } else { Duration::ZERO });
            nats = start_nats(&place, &port, "").0;
        } else {
            drop(consumer);
            consumer = start_consumer();
        }
        daemons[store] = start(store);
    }
    eventually(|| applied() >= 10_000 && ["0.db", "1.db", "2.db"].map(waiting) == [Some(0); 3]);

    // A store that has lost every confirmation sends it all again, long after the window.
    std::thread::sleep(2 * WINDOW);
    let _again = Server::start(&place, &format!("unsent.db --forward {url}"));
    eventually(|| waiting("unsent.db") == Some(0));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stream = runtime.block_on(async {
        async_nats::jetstream::new(async_nats::connect(&url).await.unwrap())
            .get_stream("INVENTORY")
            .await
            .unwrap()
    });
    eventually(|| {
        let info = runtime.block_on(stream.consumer_info("totals")).unwrap();
        info.num_pending == 0 && info.num_ack_pending == 0
    });
    assert!(stream.cached_info().state.messages >= 13_000);
    let moved = peek(&place, "totals.db", |store| {
        store.snapshot()?.range(MOVED, ..).map(|row| Ok(row?.1.value)).collect()
    });
    assert_eq!((applied(), moved), (10_000, Some(vec![200; 50])));
}

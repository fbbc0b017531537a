//! The JetStream sink and the `consumer` example, against a real server on loopback.

use std::net::TcpStream;
use std::time::Duration;

use async_nats::jetstream::stream::Config;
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

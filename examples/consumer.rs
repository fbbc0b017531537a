//! Applies each effect in a JetStream stream once, through a store of its own.
//!
//! JetStream drops a duplicate only within its window, and delivers a message again if an
//! acknowledgement is lost. So the effect's id becomes an operation's key here, and a message is
//! acknowledged only once its receipt is durable.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, Message, stream};
use clap::Parser;
use counterfoil::{
    Decision, Error, Operation, OperationId, Outcome, RawBytes, Store, Table, Transaction,
};
use futures_util::StreamExt;

/// How much of each item the whole fleet has moved, in or out.
const MOVED: Table<String, u64> = Table::new("moved");

/// Adds up what `inventory serve --forward nats://...` publishes, and prints each new total.
#[derive(Parser)]
#[command(name = "consumer")]
struct Arguments {
    /// The store, which is created if it is missing
    store: PathBuf,
    /// The NATS server, such as nats://127.0.0.1:4222
    server: String,
    /// The stream, which is created if it is missing
    #[arg(long, default_value = "INVENTORY")]
    stream: String,
    /// A new stream's subject
    #[arg(long, default_value = "inventory.effects")]
    subject: String,
    /// How long a new stream drops duplicates
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    duplicate_window: Duration,
}

#[derive(serde::Deserialize)]
struct News {
    item: String,
    delta: Option<i64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { store, server, stream, subject, duplicate_window } = Arguments::parse();
    let client = async_nats::ConnectOptions::new()
        .max_reconnects(None)
        .connect(server)
        .await
        .context("cannot reach the NATS server")?;
    let store = Store::open(store)?;
    let config = stream::Config {
        name: stream.clone(),
        subjects: vec![subject],
        duplicate_window,
        ..Default::default()
    };
    let source = jetstream::new(client).get_or_create_stream(config).await?;
    let config = pull::Config {
        durable_name: Some("totals".into()),
        ack_wait: Duration::from_secs(5),
        ..Default::default()
    };
    let consumer = source.get_or_create_consumer("totals", config).await?;
    eprintln!("consuming {stream:?}");

    let messages =
        consumer.stream().expires(Duration::from_secs(5)).heartbeat(Duration::from_secs(1));
    let mut arrivals = messages.messages().await?.ready_chunks(256);
    while let Some(arrived) = arrivals.next().await {
        let arrived = arrived
            .into_iter()
            .filter_map(|it| it.inspect_err(|error| eprintln!("waiting: {error}")).ok());
        // Every call is made before any is awaited, so that they share a commit.
        let applying: Vec<_> =
            arrived.map(|message| (apply(&store, &stream, &message), message)).collect();
        for (applied, message) in applying {
            match applied.await {
                Ok(Some(line)) => writeln!(io::stdout(), "{line}")?,
                Ok(None) => {}
                // Sending it again cannot help. A restore can change the bytes under an id.
                Err(
                    error @ (Error::Mismatch
                    | Error::Expired
                    | Error::Invalid { .. }
                    | Error::TooLarge { .. }),
                ) => {
                    eprintln!("passed over: {error}");
                }
                Err(error) => return Err(error.into()),
            }
            let _comes_again_if_lost = message.ack().await;
        }
    }
    Ok(())
}

/// The future gives a line to print, unless the effect was a duplicate.
fn apply(
    store: &Store,
    stream: &str,
    message: &Message,
) -> impl Future<Output = counterfoil::Result<Option<String>>> + use<> {
    let key = message.headers.as_ref().and_then(|it| it.get(async_nats::header::NATS_MESSAGE_ID));
    let pending = OperationId::new(stream, key.map_or("", |key| key.as_str())).map(|id| {
        let body = message.payload.clone();
        store.execute_async(Operation::new(id, "news", RawBytes(&message.payload)), move |tx| {
            add_up(tx, &body)
        })
    });
    async {
        let reply = pending?.await?;
        let (effect, total) = (reply.receipt().id().key(), reply.outcome().accepted());
        Ok((!reply.is_replay())
            .then(|| serde_json::json!({ "effect": effect, "total": total }).to_string()))
    }
}

fn add_up(tx: &mut Transaction<'_>, body: &[u8]) -> Decision<(String, u64)> {
    let News { item, delta } = match serde_json::from_slice(body) {
        Ok(news) => news,
        Err(error) => return Ok(Outcome::rejected("unreadable", error.to_string())?),
    };
    let moved =
        tx.get(MOVED, &item)?.unwrap_or(0).saturating_add(delta.unwrap_or(0).unsigned_abs());
    tx.put(MOVED, &item, &moved)?;
    Ok(Outcome::Accepted((item, moved)))
}

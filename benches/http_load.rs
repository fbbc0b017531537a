//! Loads one route from a second process on loopback: with no store, as `inventory serve` has it,
//! and behind the layer. The servers take turns, and a fifth of the requests are duplicates.

mod support;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use counterfoil::http::IdempotencyLayer;
use counterfoil::{Options, Store};
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::{TcpListener, TcpStream};

const BODY: &str = r#"{"kind":"adjust","item":"bolt","delta":1}"#;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 256)]
    connections: u64,
    /// Requests to each server in each of five rounds
    #[arg(long, default_value_t = 200_000)]
    requests: u64,
    /// Be the server, with the layer if there is a store
    #[arg(long, hide = true)]
    serve: Option<Option<PathBuf>>,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Server {
    name: &'static str,
    process: Child,
    address: String,
    latencies: Histogram<u64>,
    busy: Duration,
    /// Resident MiB after each round.
    memory: Vec<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { connections, requests, serve: role, .. } = Arguments::parse();
    if let Some(store) = role {
        return tokio::task::spawn_blocking(|| serve(store)).await?;
    }
    let build = ["build", "--quiet", "--release", "--features", "http", "--example", "inventory"];
    ensure!(Command::new(env!("CARGO")).args(build).status()?.success());
    let (this, directory) = (std::env::current_exe()?, support::scratch_directory());
    let inventory =
        this.ancestors().nth(2).context("no build directory")?.join("examples/inventory");
    let serving = ["--listen", "127.0.0.1:0", "--token", "secret=shop"];
    let mut servers = [
        Server::start("no store", Command::new(&this).arg("--serve"))?,
        Server::start(
            "transactional",
            Command::new(inventory).arg("serve").arg(directory.path().join("a")).args(serving),
        )?,
        Server::start("layer", Command::new(&this).arg("--serve").arg(directory.path().join("b")))?,
    ];
    for round in 0..5 {
        for server in &mut servers {
            server.load(round * requests..(round + 1) * requests, connections).await?;
        }
    }
    println!(
        "| Route | Requests/s | p50 ms | p99 ms | Effects | MiB after each round |\n|---|---|---|---|---|---|"
    );
    for it in &servers {
        let mut stream = BufStream::new(TcpStream::connect(&it.address).await?);
        let item: Value =
            serde_json::from_slice(&call(&mut stream, "GET /v1/items/bolt", "").await?.1)?;
        let (rate, effects) =
            (it.latencies.len() as f64 / it.busy.as_secs_f64(), &item["quantity"]);
        let [p50, p99] =
            [0.5, 0.99].map(|share| it.latencies.value_at_quantile(share) as f64 / 1000.0);
        println!("| {} | {rate:.0} | {p50:.1} | {p99:.1} | {effects} | {:?} |", it.name, it.memory);
        ensure!(it.name == "no store" || *effects == 4 * requests, "effects are not distinct keys");
    }
    Ok(())
}

impl Server {
    fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let mut process = command.stdout(Stdio::piped()).spawn()?;
        let line = BufReader::new(process.stdout.take().context("no output")?).lines().next();
        let address = line.context("it did not start")??.replace("listening on http://", "");
        Ok(Self {
            name,
            process,
            address,
            latencies: Histogram::new(3)?,
            busy: Duration::ZERO,
            memory: Vec::new(),
        })
    }

    async fn load(&mut self, numbers: std::ops::Range<u64>, connections: u64) -> Result<()> {
        let (next, started) = (AtomicU64::new(numbers.start), Instant::now());
        let connection = async |_| {
            let (mut stream, mut latencies) =
                (BufStream::new(TcpStream::connect(&self.address).await?), Vec::new());
            while let Some(number) =
                Some(next.fetch_add(1, SeqCst)).filter(|it| numbers.contains(it))
            {
                // Every other duplicate races with its original.
                let back = match number % 10 {
                    4 => 1,
                    9 => (number / 10).min(500) * 10 + 1,
                    _ => 0,
                };
                let sent = Instant::now();
                match call(&mut stream, "POST /v1/operations", &support::key(number - back, None))
                    .await?
                {
                    (200 | 409, _) => latencies.push(sent.elapsed().as_micros() as u64),
                    (status, _) => bail!("{} answered {status}", self.name),
                }
            }
            Ok(latencies)
        };
        let latencies =
            futures_util::future::try_join_all((0..connections).map(connection)).await?;
        self.busy += started.elapsed();
        latencies.into_iter().flatten().try_for_each(|it| self.latencies.record(it))?;
        let resident =
            support::process_figure(&format!("../{}/status", self.process.id()), "VmRSS:");
        self.memory.push(resident.unwrap_or(0) / 1024);
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _may_have_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

async fn call(stream: &mut BufStream<TcpStream>, route: &str, key: &str) -> Result<(u16, Vec<u8>)> {
    let headers = format!(
        "Host: bench\r\nAuthorization: Bearer secret\r\nIdempotency-Key: {key}\r\nContent-Type: application/json"
    );
    let request =
        format!("{route} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{BODY}", BODY.len());
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head).await? > 0, "the server hung up");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.context("no length")?.parse()?];
    stream.read_exact(&mut body).await?;
    Ok((head[9..12].parse()?, body))
}

#[tokio::main]
async fn serve(store: Option<PathBuf>) -> Result<()> {
    let quantity = Arc::new(AtomicU64::new(0));
    let read = quantity.clone();
    let add = async move |Json(operation): Json<Value>| {
        Json(
            json!({ "quantity": quantity.fetch_add(operation["delta"].as_u64().unwrap_or(0), SeqCst) }),
        )
    };
    let app = Router::new()
        .route("/v1/operations", post(add))
        .route("/v1/items/bolt", get(async move || Json(json!({ "quantity": read.load(SeqCst) }))));
    let store: Option<Store> = store.map(|path| Options::new().open(path)).transpose()?;
    let app = store
        .iter()
        .fold(app, |app, store| app.layer(IdempotencyLayer::new(store, |_| Some("shop".into()))));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

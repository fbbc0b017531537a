//! A client that times out before a slow server answers, first without a key and then with one.
//! Both really run, on loopback.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use clap::Parser;
use counterfoil::http::{IDEMPOTENCY_KEY, Problem, mark_replay, operation_id};
use counterfoil::{Operation, OperationId, Outcome, Status, Store, Table};
use tokio::runtime::Runtime;
use tokio::sync::RwLock;
use tokio::time::sleep;

const WRITES: Table<String, u64> = Table::new("writes");
const SCOPE: &str = "till-4";

/// Shows what retries do to a slow server, without and with an Idempotency-Key.
#[derive(Parser, Clone, Copy)]
#[command(name = "retry_lab")]
struct Timings {
    /// The client gives up on an attempt after this many milliseconds
    #[arg(long, default_value_t = 350, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
    /// The server commits this long after a request arrives
    #[arg(long, default_value_t = 600)]
    commit_ms: u32,
    /// Its answer takes this much longer
    #[arg(long, default_value_t = 100)]
    answer_ms: u32,
    /// How often the client tries again
    #[arg(long, default_value_t = 2)]
    retries: u8,
}

struct Lab {
    timings: Timings,
    store: Store,
    started: OnceLock<Instant>,
    /// Each request holds this for reading, so that the lab can wait for all of them.
    working: Arc<RwLock<()>>,
}

impl Lab {
    fn say(&self, who: &str, what: impl Display) {
        println!(
            "{:>6} ms  {who}  {what}",
            self.started.get_or_init(Instant::now).elapsed().as_millis()
        );
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn main() -> Result<()> {
    let timings = Timings::parse();
    println!("Without a key");
    run(timings, None)?;
    println!("\nWith a key");
    run(timings, Some("sale-81"))
}

fn run(timings: Timings, key: Option<&str>) -> Result<()> {
    let (runtime, store) = (Runtime::new()?, Store::open_in_memory()?);
    let lab = Arc::new(Lab { timings, store, started: OnceLock::new(), working: Arc::default() });
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/sales", listener.local_addr()?);
    let routes = axum::Router::new().route("/sales", post(sell)).route("/sales/{key}", get(status));
    runtime.spawn(axum::serve(listener, routes.with_state(lab.clone())).into_future());

    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let mut is_answered = false;
    for attempt in 0..=u16::from(timings.retries) {
        lab.say("client", format_args!("sends attempt {}", attempt + 1));
        let request =
            client.post(&url).config().timeout_global(Some(millis(timings.timeout_ms))).build();
        match key.iter().fold(request, |it, key| it.header(IDEMPOTENCY_KEY, *key)).send_empty() {
            Err(ureq::Error::Timeout(_)) => lab.say("client", "times out"),
            answer => {
                lab.say(
                    "client",
                    format_args!("is told: {}", answer?.body_mut().read_to_string()?),
                );
                is_answered = true;
                break;
            }
        }
    }
    drop(lab.working.blocking_write());
    match key {
        _ if is_answered => {}
        None => lab.say("client", "has no way to ask what happened"),
        Some(key) => {
            let status = client.get(format!("{url}/{key}")).call()?.body_mut().read_to_string()?;
            lab.say("client", format_args!("asks the status route, and is told: {status}"));
        }
    }
    println!("writes: {}", lab.store.snapshot()?.get(WRITES, SCOPE)?.unwrap_or(0));
    Ok(())
}

async fn sell(State(lab): State<Arc<Lab>>, headers: HeaderMap) -> Response {
    let working = lab.working.clone().read_owned().await;
    // A task of its own, since real work goes on after the client has hung up.
    let task = tokio::spawn(async move {
        let answer = commit_slowly(&lab, &headers).await;
        drop(working);
        answer.unwrap_or_else(Problem::into_response)
    });
    task.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn commit_slowly(lab: &Lab, headers: &HeaderMap) -> Result<Response, Problem> {
    // Without a key, a server can only take each request for a new one.
    let id = if headers.contains_key(IDEMPOTENCY_KEY) {
        operation_id(SCOPE, headers)?
    } else {
        OperationId::new(SCOPE, lab.store.generate_key()?)?
    };
    sleep(millis(lab.timings.commit_ms)).await;
    let pending = lab.store.execute_async(Operation::new(id, "sale", ()), |tx| {
        let writes = tx.get(WRITES, SCOPE)?.unwrap_or(0) + 1;
        tx.put(WRITES, SCOPE, &writes)?;
        Ok(Outcome::Accepted(writes))
    });
    let reply = pending.await?;
    let write = reply.outcome().accepted().copied().unwrap_or_default();
    let did = if reply.is_replay() { "replays the receipt of" } else { "commits" };
    lab.say("server", format_args!("{did} write {write}"));
    sleep(millis(lab.timings.answer_ms)).await;
    let mut response = format!("accepted as write {write}").into_response();
    mark_replay(response.headers_mut(), reply.is_replay());
    Ok(response)
}

async fn status(State(lab): State<Arc<Lab>>, Path(key): Path<String>) -> Response {
    match OperationId::new(SCOPE, key).and_then(|id| lab.store.status(&id)) {
        Ok(Status::Recorded(evidence)) => {
            evidence.receipt.outcome().verdict().to_string().into_response()
        }
        Ok(_) => "not seen".into_response(),
        Err(error) => Problem::from(error).into_response(),
    }
}

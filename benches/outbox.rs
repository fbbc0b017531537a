//! Queues effects while their receiver is down, and then lets them drain by themselves.

mod support;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use clap::Parser;
use counterfoil::http::HttpSink;
use counterfoil::{Backoff, Effect, Failure, Relay, Sink, Store};
use support::{Adjust, operation, process_figure};

const GROUP: u64 = 256;
const OUTAGE: Duration = Duration::from_secs(10);

#[derive(Parser)]
struct Arguments {
    /// How many effects to queue
    #[arg(long, default_value_t = 1_000_000)]
    effects: u64,
    /// Only compare single effects with batches, through a slow receiver
    #[arg(long)]
    batches: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Default)]
struct Receiver {
    is_up: AtomicBool,
    taken: AtomicU64,
}

impl Receiver {
    fn take(&self) -> bool {
        let is_up = self.is_up.load(SeqCst);
        self.taken.fetch_add(is_up.into(), SeqCst);
        is_up
    }
}

fn main() -> Result<()> {
    let Arguments { effects, batches, .. } = Arguments::parse();
    if batches {
        let (singly, together) = (drain_slowly(1)?, drain_slowly(500)?);
        println!(
            "{singly:.0} a second singly, and {together:.0} in batches of 500: {:.0} times",
            together / singly
        );
        return Ok(());
    }
    println!(
        "| Receiver | Lanes | Queued/s | Processor while down | Drained/s | Peak MiB |\n|---|---|---|---|---|---|"
    );
    for lanes in [1, 1000, effects] {
        measure("a function", effects, lanes, |receiver| {
            Ok(
                move |_: &Effect| {
                    if receiver.take() { Ok(()) } else { Err(Failure::unreachable("down")) }
                },
            )
        })?;
    }
    let runtime = tokio::runtime::Runtime::new()?;
    measure("HTTP on loopback", effects, 1000, |receiver| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let sink = HttpSink::new(&format!("http://{}", listener.local_addr()?))?;
        let take = async move |_: axum::body::Bytes| {
            if receiver.take() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Ok(sink)
    })?;
    [0, effects / 10].into_iter().try_for_each(measure_beside_parked)
}

/// The rate at which 100,000 effects in 1,000 lanes drain through a receiver that takes 20 ms a request.
fn drain_slowly(size: usize) -> Result<f64> {
    const EFFECTS: u64 = 100_000;
    let directory = support::scratch_directory();
    let store = Store::open(directory.path().join("store"))?;
    for first in (0..EFFECTS).step_by(1000) {
        store.execute_batch((first..first + 1000).map(|it| operation(it, None)), |lane, tx| {
            tx.emit(&lane.to_string(), [(first / 1000) as u8; 100])?;
            Adjust::numbered(first).handle(tx)
        })?;
    }
    let next = Arc::new(Mutex::new(HashMap::<String, u8>::new()));
    let taken = next.clone();
    let take = move |effects: &[Effect]| {
        std::thread::sleep(Duration::from_millis(20));
        for effect in effects {
            let mut taken = taken.lock().unwrap();
            let next = taken.entry(effect.lane().to_owned()).or_default();
            *next += u8::from(effect.body()[0] == *next);
        }
        Ok(vec![Ok(()); effects.len()])
    };
    let (relay, started) = (Relay::new(&store), Instant::now());
    let relay = match size {
        1 => relay.spawn(move |effect: &Effect| take(std::slice::from_ref(effect)).map(drop))?,
        _ => relay.spawn_batches(size, take)?,
    };
    while store.effect_count()? > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let rate = EFFECTS as f64 / started.elapsed().as_secs_f64();
    let in_order = next.lock().unwrap().values().map(|&count| u64::from(count)).sum::<u64>();
    ensure!(in_order == EFFECTS, "only {in_order} came in order");
    Ok(relay.stop().map(|()| rate)?)
}

/// Delivers 80 effects a second.
fn measure_beside_parked(parked: u64) -> Result<()> {
    let directory = support::scratch_directory();
    let store = Store::open(directory.path().join("store"))?;
    let emit = |numbers: std::ops::Range<u64>| {
        store.execute_batch(numbers.clone().map(|number| operation(number, None)), |at, tx| {
            let number = numbers.start + at as u64;
            tx.emit(&format!("lane-{number}"), [b'x'; 100])?;
            Adjust::numbered(number).handle(tx)
        })
    };
    for first in (0..parked).step_by(GROUP as usize) {
        emit(first..parked.min(first + GROUP))?;
    }
    for effect in store.lanes()?.collect::<counterfoil::Result<Vec<_>>>()? {
        store.park_effect(&effect, "refused")?;
    }
    let relay = Relay::new(&store).spawn(|_: &Effect| Ok(()))?;
    std::thread::sleep(OUTAGE / 5);
    let (before, started) = (processor_time(), Instant::now());
    for number in parked..parked + 800 {
        emit(number..number + 1)?;
        std::thread::sleep(OUTAGE / 800);
    }
    let share = (processor_time() - before).as_secs_f64() / started.elapsed().as_secs_f64();
    relay.stop()?;
    ensure!(store.effect_count()? <= parked + 1);
    println!("80 effects a second beside {parked} parked lanes: {:.1}% of a core", share * 100.0);
    Ok(())
}

fn measure<S: Sink>(
    name: &str,
    effects: u64,
    lanes: u64,
    sink: impl FnOnce(Arc<Receiver>) -> Result<S>,
) -> Result<()> {
    let (directory, receiver) = (support::scratch_directory(), Arc::<Receiver>::default());
    let store = Store::open(directory.path().join("store"))?;
    let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
    let relay = Relay::new(&store).backoff(backoff).spawn(sink(receiver.clone())?)?;

    let started = Instant::now();
    for first in (0..effects).step_by(GROUP as usize) {
        let numbers = first..effects.min(first + GROUP);
        store.execute_batch(numbers.map(|number| operation(number, None)), |at, tx| {
            let number = first + at as u64;
            tx.emit(&format!("lane-{}", number % lanes), [b'x'; 100])?;
            Adjust::numbered(number).handle(tx)
        })?;
    }
    let queued = effects as f64 / started.elapsed().as_secs_f64();
    ensure!(store.effect_count()? == effects);

    let before = processor_time();
    std::thread::sleep(OUTAGE);
    let share = (processor_time() - before).as_secs_f64() / OUTAGE.as_secs_f64();

    receiver.is_up.store(true, SeqCst);
    let started = Instant::now();
    while store.effect_count()? > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let drained = effects as f64 / started.elapsed().as_secs_f64();
    relay.stop()?;
    ensure!(receiver.taken.load(SeqCst) == effects);
    let peak = process_figure("status", "VmHWM:").unwrap_or(0) / 1024;
    println!("| {name} | {lanes} | {queued:.0} | {:.3}% | {drained:.0} | {peak} |", share * 100.0);
    Ok(())
}

/// Of all threads, those that have ended too. It is zero outside Linux.
fn processor_time() -> Duration {
    #[cfg(target_os = "linux")]
    return rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap();
    #[cfg(not(target_os = "linux"))]
    Duration::ZERO
}

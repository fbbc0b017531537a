//! What replacing a table costs a lone caller beside it. Each round lets the caller run during a
//! replacement, then for as long again without one, and then beside a thread that only spins.

mod support;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use clap::Parser;
use counterfoil::{Store, Table};
use hdrhistogram::Histogram;
use support::{Adjust, operation, process_figure};

const BLOCKED: Table<u64, (u8, u32)> = Table::new("blocked-cards");

#[derive(Parser)]
struct Arguments {
    /// How many rows the table has
    #[arg(long, default_value_t = 200_000)]
    rows: u64,
    #[arg(long, default_value_t = 5)]
    rounds: u64,
    #[arg(long, hide = true)]
    bench: bool,
}

/// The cards come in no order.
fn replace(store: &Store, rows: u64, night: u64) {
    let mut random = fastrand::Rng::with_seed(night);
    let count = store.replace_table(BLOCKED, |new| {
        Ok((0..rows)
            .try_for_each(|_| new.put(random.u64(..), &(random.u8(..4), random.u32(..))))?)
    });
    assert_eq!(count.unwrap(), rows);
}

/// Calls that each look a card up, for as long as `work` takes. Their times are in microseconds.
fn calls_during(store: &Store, next: &mut u64, work: impl FnOnce()) -> (Histogram<u64>, Duration) {
    let (is_done, started) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut calls = Histogram::new(3).unwrap();
            while !is_done.load(SeqCst) {
                let (called, card) = (Instant::now(), fastrand::u64(..));
                let reply = store.execute(operation(*next, None), |tx| {
                    tx.get(BLOCKED, card)?;
                    Adjust::numbered(*next).handle(tx)
                });
                assert!(!reply.unwrap().is_replay());
                calls.record(called.elapsed().as_micros() as u64).unwrap();
                *next += 1;
            }
            calls
        });
        work();
        is_done.store(true, SeqCst);
        (caller.join().unwrap(), started.elapsed())
    })
}

fn main() {
    let (Arguments { rows, rounds, .. }, directory) =
        (Arguments::parse(), support::scratch_directory());
    let (store, mut next) = (Store::open(directory.path().join("store")).unwrap(), 0);
    replace(&store, rows, 0);
    let mut all = [(); 3].map(|()| Histogram::<u64>::new(3).unwrap());
    for night in 1..=rounds {
        let (beside, took) = calls_during(&store, &mut next, || replace(&store, rows, night));
        let (alone, _) = calls_during(&store, &mut next, || std::thread::sleep(took));
        let started = Instant::now();
        let (spun, _) = calls_during(&store, &mut next, || while started.elapsed() < took {});
        println!(
            "{rows} rows in {took:.2?}; slowest call {} us, {} without, {} beside the spinning",
            beside.max(),
            alone.max(),
            spun.max()
        );
        all.iter_mut().zip([beside, alone, spun]).for_each(|(all, calls)| *all += calls);
    }
    let [beside, alone, _] = &all;
    let ratio = |of: fn(&Histogram<u64>) -> u64| of(beside) as f64 / of(alone) as f64;
    println!(
        "beside it: {:.2} times the calls, {:.2} times the 99.9th percentile, {:.2} times the slowest; a peak of {} MiB",
        ratio(|calls| calls.len()),
        ratio(|calls| calls.value_at_quantile(0.999)),
        ratio(|calls| calls.max()),
        process_figure("status", "VmHWM:").unwrap_or(0) >> 10
    );
}

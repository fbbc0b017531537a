//! One store as it grows: its rate of commits, its memory, and the time to open it and to replay.
//! It takes turns with a store of a million, so that the machine's moods fall on both.

mod support;

use std::path::Path;
use std::time::{Duration, Instant};

use clap::Parser;
use counterfoil::{Operation, OperationId, Outcome, RawBytes, Store};
use support::{Adjust, apply, operation, process_figure};

const MILLION: u64 = 1_000_000;
const GROUP: u64 = 64;
/// A whole number of seals, so that each store pays its share.
const TURN: u64 = 32_768;

#[derive(Parser)]
struct Arguments {
    /// How many receipts the large store gets; each takes about 80 bytes of disk
    #[arg(long, default_value_t = 10 * MILLION)]
    receipts: u64,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let (receipts, directory) = (Arguments::parse().receipts, support::scratch_directory());
    let path = directory.path().join("large");
    let large = filled(&path, receipts);
    println!(
        "{receipts} receipts: {:.1} bytes of disk each, and a peak of {} MiB of memory",
        large.space().unwrap().disk_bytes as f64 / receipts as f64,
        process_figure("status", "VmHWM:").unwrap_or(0) >> 10
    );

    let small = filled(&directory.path().join("small"), MILLION);
    let mut busy = [Duration::ZERO; 2];
    for turn in 0..16 {
        for ((store, first), busy) in
            [(&large, receipts), (&small, MILLION)].into_iter().zip(&mut busy)
        {
            let (first, started) = (first + turn * TURN, Instant::now());
            (first..first + TURN)
                .step_by(GROUP as usize)
                .for_each(|it| apply(store, it, GROUP, None));
            *busy += started.elapsed();
        }
    }
    let [large_rate, small_rate] = busy.map(|busy| (16 * TURN) as f64 / busy.as_secs_f64());
    println!(
        "{GROUP} a commit: {large_rate:.0} a second, {:.2} times that of a million",
        large_rate / small_rate
    );

    drop(large);
    let started = Instant::now();
    let large = Store::open(&path).unwrap();
    println!("opening: {:.0?}", started.elapsed());
    let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    for number in (0..20_000).map(|_| random.u64(..receipts)) {
        let reply =
            large.execute(operation(number, None), |tx| Adjust::numbered(number).handle(tx));
        assert!(reply.unwrap().is_replay());
    }
    println!("a replay: {:.0?}", started.elapsed() / 20_000);
    large_results(&directory.path().join("results"));
}

fn filled(path: &Path, receipts: u64) -> Store {
    let store = Store::open(path).unwrap();
    (0..receipts)
        .step_by(4096)
        .for_each(|first| apply(&store, first, 4096.min(receipts - first), None));
    store
}

fn large_results(path: &Path) {
    const COUNT: u64 = 100_000;
    let (store, mut random) = (Store::open(path).unwrap(), fastrand::Rng::with_seed(2));
    for first in (0..COUNT).step_by(50) {
        let id = |number| OperationId::new("shop-1", support::key(number, None)).unwrap();
        let operations = (first..first + 50).map(|it| Operation::<()>::new(id(it), "read", it));
        let answers = store.execute_batch(operations, |_, _| {
            let mut noise = vec![0; 4096];
            random.fill(&mut noise);
            Ok(Outcome::rejected("noise", RawBytes(noise))?)
        });
        assert!(answers.unwrap().iter().all(Result::is_ok));
    }
    let bytes = store.space().unwrap().disk_bytes / COUNT;
    println!("a receipt with 4 KiB that do not compress, among {COUNT}: {bytes} bytes of disk");
}

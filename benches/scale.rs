//! One store as it grows: its rate of commits, its memory, and the time to open it and to replay.
//! It takes turns with a store of a million, so that the machine's moods fall on both.

mod support;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Parser;
use counterfoil::{Operation, OperationId, Outcome, RawBytes, Store};
use support::{Adjust, apply, operation, process_figure};

const MILLION: u64 = 1_000_000;

#[derive(Parser)]
struct Arguments {
    /// How many receipts the large store gets; each takes about 80 bytes of disk
    #[arg(long, default_value_t = 10 * MILLION)]
    receipts: u64,
    /// How many of them share a commit
    #[arg(long, default_value_t = 64)]
    per_commit: u64,
    /// Keep the large store in this file, and go on from what it has
    #[arg(long)]
    keep: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// What some operations have cost.
#[derive(Default, Clone, Copy)]
struct Cost {
    operations: u64,
    busy: Duration,
    device_bytes: u64,
}

impl Cost {
    /// Runs this many new operations, in commits of `group`.
    fn add(&mut self, store: &Store, operations: u64, group: u64) {
        let device_bytes = || support::device_bytes(env!("CARGO_TARGET_TMPDIR")).unwrap_or(0);
        let (first, bytes, started) = (receipts_in(store), device_bytes(), Instant::now());
        for done in (0..operations).step_by(group as usize) {
            apply(store, first + done, group.min(operations - done), None);
        }
        self.busy += started.elapsed();
        self.device_bytes += device_bytes() - bytes;
        self.operations += operations;
    }

    fn rate(self) -> f64 {
        self.operations as f64 / self.busy.as_secs_f64()
    }

    fn bytes(self) -> u64 {
        self.device_bytes / self.operations.max(1)
    }
}

fn receipts_in(store: &Store) -> u64 {
    store.snapshot().unwrap().revision().get()
}

fn peak_mebibytes() -> u64 {
    process_figure("status", "VmHWM:").unwrap_or(0) >> 10
}

fn main() {
    let (Arguments { receipts, per_commit, keep, .. }, directory) =
        (Arguments::parse(), support::scratch_directory());
    let paths = [keep.unwrap_or(directory.path().join("large")), directory.path().join("small")];
    let large = Store::open(&paths[0]).unwrap();
    // A tenth of the store is about one round of its largest merge.
    for end in (1..=10).map(|tenth| receipts / 10 * tenth) {
        let (mut cost, missing) = (Cost::default(), end.saturating_sub(receipts_in(&large)));
        cost.add(&large, missing, per_commit);
        println!(
            "to {end}: {:.0} a second, {} bytes at the device, a peak of {} MiB",
            cost.rate(),
            cost.bytes(),
            peak_mebibytes()
        );
    }
    let disk_bytes = large.space().unwrap().disk_bytes as f64;
    println!("{:.1} bytes of disk a receipt", disk_bytes / receipts_in(&large) as f64);

    let stores = [large, Store::open(&paths[1]).unwrap()];
    Cost::default().add(&stores[1], MILLION, 1024);
    // A turn of batches is a whole number of seals, so that each store pays its share.
    for (group, turn) in [(1, 1024), (64, 32_768)] {
        let mut costs = [Cost::default(); 2];
        for _ in 0..32 {
            costs.iter_mut().zip(&stores).for_each(|(cost, store)| cost.add(store, turn, group));
        }
        let [large, small] = costs;
        println!(
            "{group} a commit: {:.0} a second, {:.2} times that of a million; {} bytes at the device, and {} there",
            large.rate(),
            large.rate() / small.rate(),
            large.bytes(),
            small.bytes()
        );
    }
    drop(stores);

    let mut random = fastrand::Rng::with_seed(1);
    for (path, receipts) in paths.iter().zip([receipts, MILLION]) {
        let mut replay = |store: &Store| {
            let number = random.u64(..receipts);
            let reply =
                store.execute(operation(number, None), |tx| Adjust::numbered(number).handle(tx));
            assert!(reply.unwrap().is_replay());
        };
        let mut opens = [(); 9].map(|()| {
            let (started, store) = (Instant::now(), Store::open(path).unwrap());
            replay(&store);
            started.elapsed()
        });
        opens.sort();
        let (store, started) = (Store::open(path).unwrap(), Instant::now());
        (0..100_000).for_each(|_| replay(&store));
        println!(
            "{receipts}: {:.1?} to the first answer, and {:.1?} a replay",
            opens[4],
            started.elapsed() / 100_000
        );
    }
    large_results(&directory.path().join("results"));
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

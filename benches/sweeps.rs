//! What sweeping costs the operations around it, what an erasure writes, and what a tombstone costs for good.
//! Stores that are compared take turns, so that the machine's moods fall on both.

mod support;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Parser;
use counterfoil::{Ages, Clock, DatedKeys, Keep, ManualClock, Options, Store, unstable};
use hdrhistogram::Histogram;
use support::{START, apply, process_figure};

const RECEIPTS: u64 = 1_000_000;
const GROUP: u64 = 64;
/// One operation comes each millisecond, so this holds a million.
const WINDOW: Duration = Duration::from_millis(RECEIPTS);

#[derive(Parser)]
struct Arguments {
    /// How many tombstones to measure
    #[arg(long, default_value_t = 10_000_000)]
    tombstones: u64,
    /// Open this store and work on it, in a process that has done nothing else
    #[arg(long, hide = true)]
    weigh: Option<PathBuf>,
    /// The memory budget for that
    #[arg(long, hide = true, default_value_t = 32)]
    mebibytes: usize,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Load {
    store: Store,
    clock: ManualClock,
    dated: bool,
    next: u64,
    commits: Histogram<u64>,
    busy: Duration,
}

impl Load {
    fn new(path: &Path, keep: Keep, dated: bool, receipts: u64) -> Self {
        let clock = ManualClock::new(START);
        let keys = if dated { DatedKeys::Required } else { DatedKeys::Off };
        let options = Options::new()
            .clock(clock.clone())
            .update_policy(move |it| it.with_keep(keep).with_dated_keys(keys));
        let (store, commits) = (options.open(path).unwrap(), Histogram::new(3).unwrap());
        let mut load = Self { store, clock, dated, next: 0, commits, busy: Duration::ZERO };
        (0..receipts / 1000).for_each(|_| load.commit(1000));
        load.commits.reset();
        Self { busy: Duration::ZERO, ..load }
    }

    /// Times the whole call, with any sweep step that the caller has to wait for.
    fn commit(&mut self, operations: u64) {
        let started = Instant::now();
        apply(&self.store, self.next, operations, self.dated.then(|| self.clock.wall()));
        self.busy += started.elapsed();
        self.commits.record(started.elapsed().as_micros() as u64).unwrap();
        self.next += operations;
        self.clock.advance(Duration::from_millis(operations));
    }

    fn retired(&self) -> u64 {
        let swept = self.store.counters().swept;
        swept.tombstoned + swept.forgotten
    }

    fn report(&self, name: &str, beside: &Self) {
        let rate = |it: &Self| (it.commits.len() * GROUP) as f64 / it.busy.as_secs_f64();
        let tail = |it: &Self| it.commits.value_at_quantile(0.999) as f64 / 1000.0;
        println!(
            "  {name:28} {:>7.0} a second ({:.2}x)   p99.9 {:5.2} ms ({:.2}x)   slowest {:5.2} ms   {} retired",
            rate(self),
            rate(self) / rate(beside),
            tail(self),
            tail(self) / tail(beside),
            self.commits.max() as f64 / 1000.0,
            self.retired()
        );
    }
}

fn main() {
    let arguments = Arguments::parse();
    if let Some(path) = arguments.weigh {
        return weigh(&path, arguments.mebibytes);
    }
    steady(support::scratch_directory().path());
    backlog(support::scratch_directory().path());
    erasure(&support::scratch_directory().path().join("store"));
    if arguments.tombstones > 0 {
        tombstones(&support::scratch_directory().path().join("store"), arguments.tombstones);
    }
}

fn steady(directory: &Path) {
    println!("Sweeping as fast as it writes, {GROUP} a commit, a million receipts in the window:");
    let keep = Keep::new(WINDOW / 4, WINDOW);
    let mut loads = [
        ("nothing swept", Keep::FOREVER, false),
        ("to tombstones", keep, false),
        ("dated keys, forgotten", keep, true),
    ]
    .map(|(name, keep, dated)| (name, Load::new(&directory.join(name), keep, dated, RECEIPTS)));
    for _turn in 0..20 {
        loads.iter_mut().for_each(|(_, load)| (0..512).for_each(|_| load.commit(GROUP)));
    }
    loads.iter().for_each(|(name, load)| load.report(name, &loads[0].1));
}

fn backlog(directory: &Path) {
    println!("A million receipts fall due at once, {GROUP} a commit until they are gone:");
    let [mut calm, mut due] = ["calm", "due"]
        .map(|name| Load::new(&directory.join(name), Keep::default(), false, RECEIPTS));
    due.clock.advance(Keep::default().window());
    // Short turns, so that the store's own thread never finds it idle and sweeps undisturbed.
    while due.retired() < RECEIPTS {
        [&mut calm, &mut due].into_iter().for_each(|load| (0..8).for_each(|_| load.commit(GROUP)));
    }
    calm.report("nothing due", &calm);
    due.report("a million due", &calm);
}

fn erasure(path: &Path) {
    const DAYS: u32 = 10;
    let mut load = Load::new(path, Keep::FOREVER, false, RECEIPTS / 10);
    let mut written = Vec::from_iter((0..DAYS).map(|_| {
        (0..512).for_each(|_| load.commit(1));
        // This makes the checkpoint that those calls need anyway.
        assert!(load.store.verify().unwrap().is_sound());
        let before = load.store.health().bytes_written;
        load.clock.advance(Duration::from_secs(24 * 60 * 60));
        unstable::tick(&load.store).unwrap();
        load.store.health().bytes_written - before
    }));
    written.sort_unstable();
    println!("The daily erasure writes {} KB", written[written.len() / 2] / 1000);
}

fn tombstones(path: &Path, count: u64) {
    let load =
        Load::new(path, Keep::new(Duration::from_secs(60), Duration::from_secs(60)), false, count);
    load.clock.advance(WINDOW);
    load.store.sweep(Ages::ByStoreTime).unwrap();
    let (stats, space) = (load.store.stats().unwrap(), load.store.space().unwrap());
    drop(load);
    let count = stats.tombstones.count as f64;
    println!(
        "{count} tombstones: {:.1} bytes of the file's blocks each",
        space.disk_bytes as f64 / count
    );
    for mebibytes in ["32", "8"] {
        let mut weigher = std::process::Command::new(std::env::current_exe().unwrap());
        assert!(
            weigher
                .args(["--mebibytes", mebibytes, "--weigh"])
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
    }
}

fn weigh(path: &Path, mebibytes: usize) {
    const OPERATIONS: u64 = 1 << 18;
    let (started, peak) =
        (Instant::now(), || process_figure("status", "VmHWM:").unwrap_or(0) >> 10);
    let store = Options::new().memory_bytes(mebibytes << 20).open(path).unwrap();
    let (opened, first) = (started.elapsed(), store.snapshot().unwrap().revision().get());
    (0..OPERATIONS / GROUP).for_each(|batch| apply(&store, first + batch * GROUP, GROUP, None));
    let alone = peak();
    std::thread::scope(|scope| {
        for caller in 0..64 {
            let (store, numbers) = (&store, first + OPERATIONS + caller..first + 2 * OPERATIONS);
            scope.spawn(move || {
                numbers.step_by(64).for_each(|number| apply(store, number, 1, None))
            });
        }
    });
    println!(
        "  with a budget of {mebibytes} MiB: {opened:.1?} to open, a peak of {alone} MiB in batches, and of {} with 64 threads",
        peak()
    );
}

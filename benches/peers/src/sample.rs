//! Takes one sample of one workload on one engine, in a process of its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use serde::{Deserialize, Serialize};

use crate::engines::{Calls, Engine, Name};
use crate::job::{self, Op, Scenario};

const CALLERS: usize = 64;
/// How many of the newest ids count as recent.
const RECENT: u64 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Workload {
    Single,
    /// As `Single`, with an effect and its confirmation.
    Effect,
    Batch(u64),
    Callers,
    Replay,
    ReplayRecent,
    Open,
    OpenAfterKill,
    Fill,
    /// Fills the engine's log, and ends without closing.
    Die,
}

impl Workload {
    pub const MEASURED: [Self; 9] = [
        Self::Single,
        Self::Effect,
        Self::Batch(64),
        Self::Batch(256),
        Self::Callers,
        Self::Replay,
        Self::ReplayRecent,
        Self::Open,
        Self::OpenAfterKill,
    ];

    pub fn of(scenario: Scenario, engine: Name) -> Vec<Self> {
        match (scenario, engine) {
            (Scenario::Million, Name::Bound | Name::Ceiling) => {
                vec![Self::Single, Self::Batch(64), Self::Batch(256)]
            }
            (_, Name::Bound | Name::Ceiling) => Vec::new(),
            (Scenario::Million, Name::Counterfoil) => Self::MEASURED.to_vec(),
            (Scenario::Million, _) => {
                Self::MEASURED.into_iter().filter(|&it| it != Self::Effect).collect()
            }
            (Scenario::TenMillion, _) => {
                vec![Self::Batch(64), Self::Replay, Self::Open, Self::OpenAfterKill]
            }
            _ => vec![Self::Batch(64)],
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub engine: Name,
    pub scenario: Scenario,
    pub directory: PathBuf,
    pub workload: Workload,
    /// The operations that the store has had so far.
    pub applied: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    pub applied: u64,
    pub operations: u64,
    pub seconds: f64,
    /// The processor time of all threads, in the kernel too.
    pub processor_seconds: f64,
    /// The time of one call at the median, the 99th percentile and the 99.9th.
    pub call_micros: [f64; 3],
    pub written_bytes: u64,
    pub disk_bytes: u64,
    pub peak_memory_bytes: u64,
}

struct Driver<'a> {
    engine: &'a dyn Engine,
    scenario: Scenario,
    next: AtomicU64,
}

pub fn take(task: &Task) -> Result<Sample> {
    let opening = Instant::now();
    let engine = task.engine.open(&task.directory, task.scenario, task.applied)?;
    if matches!(task.workload, Workload::Open | Workload::OpenAfterKill) {
        let first = task.scenario.operation(task.applied / 2);
        ensure!(engine.replay(&first)?, "a retry was not replayed");
    }
    let opened = opening.elapsed();
    let driver = Driver { engine: &*engine, scenario: task.scenario, next: task.applied.into() };

    let (operations, warm_up) = match task.workload {
        Workload::Fill => (task.scenario.receipts(), 0),
        Workload::Die => (task.engine.batches_to_fill_log() * 64, 0),
        Workload::Open | Workload::OpenAfterKill => (0, 0),
        Workload::Single | Workload::Effect => (4096, 200),
        // These fill a log twenty times as fast.
        _ if task.scenario == Scenario::LargeResults => (16_384, 2048),
        Workload::Replay | Workload::ReplayRecent => (100_000, 50_000),
        Workload::Batch(_) | Workload::Callers => (task.engine.sample_operations(), 2048),
    };
    driver.run(task.workload, warm_up)?;
    let (written, started) = (device_bytes(&task.directory)?, Instant::now());
    let processor = processor_seconds();
    let mut calls = driver.run(task.workload, operations)?;
    let mut sample = Sample {
        applied: driver.next.load(Relaxed),
        operations: operations.max(1),
        seconds: if operations == 0 { opened } else { started.elapsed() }.as_secs_f64(),
        processor_seconds: processor_seconds() - processor,
        call_micros: [0.5, 0.99, 0.999].map(|quantile| micros_at(&mut calls, quantile)),
        written_bytes: 0,
        peak_memory_bytes: figure("status", "VmHWM:")? * 1024,
        disk_bytes: 0,
    };
    if task.workload != Workload::Die {
        sample.written_bytes = device_bytes(&task.directory)? - written;
    }
    // A sweep may lag a little behind the window.
    let expired = task.scenario.window().and_then(|it| sample.applied.checked_sub(it + it / 40));
    if let Some(number) = expired {
        ensure!(engine.has_expired(&task.scenario.operation(number))?, "nothing expires");
    }
    if operations == 0 {
        sample.call_micros = [sample.seconds * 1e6; 3];
    }
    if let Some(quantities) = engine.quantities()? {
        ensure!(
            quantities == job::model(sample.applied),
            "the state of {} is not the model's",
            task.engine
        );
    }
    if task.workload == Workload::Die {
        std::mem::forget(engine);
    } else {
        drop(engine);
        sample.disk_bytes = disk_bytes(&task.directory)?;
    }
    Ok(sample)
}

impl Driver<'_> {
    fn run(&self, workload: Workload, operations: u64) -> Result<Calls> {
        let mut calls = Calls::new();
        let mut random = fastrand::Rng::with_seed(self.next.load(Relaxed) + operations);
        match workload {
            Workload::Open | Workload::OpenAfterKill => {}
            Workload::Fill => {
                for done in (0..operations).step_by(250_000) {
                    self.engine.fill(self.new_operations((operations - done).min(250_000)))?;
                }
            }
            Workload::Die => return self.run(Workload::Batch(64), operations),
            Workload::Effect => {
                calls = self.one_at_a_time(operations, |op| self.engine.execute_with_effect(op))?
            }
            Workload::Single => {
                calls = self.one_at_a_time(operations, |op| self.engine.execute(op))?
            }
            Workload::Callers => {
                let callers = self.engine.with_callers(&|execute| {
                    let caller = || self.one_at_a_time(operations / CALLERS as u64, execute);
                    std::thread::scope(|scope| {
                        [(); CALLERS]
                            .map(|()| scope.spawn(caller))
                            .map(|it| it.join().unwrap())
                            .into()
                    })
                });
                for theirs in callers {
                    calls.extend(theirs?);
                }
            }
            Workload::Batch(size) => {
                let retries = if self.scenario == Scenario::Mixed { size / 5 } else { 0 };
                for _ in 0..operations / size {
                    let applied = self.next.load(Relaxed);
                    let mut batch = self.new_operations(size - retries);
                    batch.extend(
                        (0..retries)
                            .map(|_| self.scenario.operation(applied - 1 - random.u64(..500_000))),
                    );
                    ensure!(
                        timed(&mut calls, || self.engine.execute_batch(&batch))? == retries,
                        "wrong number of replays"
                    );
                }
            }
            Workload::Replay | Workload::ReplayRecent => {
                let end = self.next.load(Relaxed);
                let start = if workload == Workload::Replay { 0 } else { end - RECENT };
                for _ in 0..operations {
                    let op = self.scenario.operation(random.u64(start..end));
                    ensure!(
                        timed(&mut calls, || self.engine.replay(&op))?,
                        "a retry was not replayed"
                    );
                }
            }
        }
        Ok(calls)
    }

    fn one_at_a_time(&self, operations: u64, execute: impl Fn(&Op) -> Result<()>) -> Result<Calls> {
        let mut calls = Calls::with_capacity(operations as usize);
        for _ in 0..operations {
            let op = self.scenario.operation(self.next.fetch_add(1, Relaxed));
            timed(&mut calls, || execute(&op))?;
        }
        Ok(calls)
    }

    fn new_operations(&self, count: u64) -> Vec<Op> {
        let first = self.next.fetch_add(count, Relaxed);
        (first..first + count).map(|number| self.scenario.operation(number)).collect()
    }
}

fn timed<T>(calls: &mut Calls, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let answer = call()?;
    calls.push(started.elapsed().as_secs_f32());
    Ok(answer)
}

fn micros_at(calls: &mut Calls, quantile: f64) -> f64 {
    let rank = (quantile * calls.len() as f64).ceil() as usize;
    rank.checked_sub(1)
        .map_or(0.0, |at| f64::from(*calls.select_nth_unstable_by(at, f32::total_cmp).1) * 1e6)
}

fn processor_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn figure(file: &str, name: &str) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}"))
        .context("this benchmark needs Linux")?;
    let figure = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(figure.context(format!("no {name}"))?.parse()?)
}

/// All that the block device under `directory` has written, once it has nothing left to write.
/// That includes the filesystem's own journal, and whatever else is running.
fn device_bytes(directory: &Path) -> Result<u64> {
    rustix::fs::syncfs(std::fs::File::open(directory)?)?;
    let device = directory.metadata()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let counts = std::fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat"))
        .context("this benchmark needs a filesystem on one block device; see --out")?;
    Ok(counts.split_whitespace().nth(6).context("no count of sectors")?.parse::<u64>()? * 512)
}

/// Blocks in use, since some engines keep sparse files.
fn disk_bytes(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.blocks() * 512);
    }
    path.read_dir()?.map(|entry| disk_bytes(&entry?.path())).sum()
}

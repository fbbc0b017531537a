//! Runs the workload against one policy.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use counterfoil::{Error, ManualClock, Options, Policy, RawBytes, Store, Sweeping, Timestamp};
use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use serde::Serialize;

use crate::support::{self, Adjust, START, STOCK};

const DAY_MS: u64 = 86_400_000;
const SAMPLES: u64 = 52;

#[derive(clap::Args, Serialize)]
pub struct Workload {
    /// Simulated days
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u64).range(1..=36_500))]
    pub days: u64,
    /// New operations a day
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..=DAY_MS))]
    per_day: u64,
    /// Operations that share a commit
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    per_commit: u64,
    /// Bytes of detail on each receipt
    #[arg(long, default_value_t = 300)]
    detail_bytes: usize,
    /// Bytes in each result
    #[arg(long, default_value_t = 16)]
    result_bytes: usize,
    /// The share of operations that are sent a second time
    #[arg(long, default_value_t = 0.05)]
    retry_share: f64,
    /// The least lateness of a retry; each order of magnitude up to the most is as likely
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    least_late: Duration,
    /// The most lateness of a retry
    #[arg(long, default_value = "180d", value_parser = humantime::parse_duration)]
    most_late: Duration,
    /// Chooses which operations are retried, and when
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
pub struct Size {
    pub day: f64,
    pub live_bytes: u64,
    pub file_bytes: u64,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub sizes: Vec<Size>,
    /// Known on Linux only.
    pub written_bytes: Option<u64>,
    pub operations_per_second: f64,
    pub p999_call_ms: f64,
    pub replayed: u64,
    pub expired: u64,
    pub applied_twice: u64,
}

impl Workload {
    pub fn check(&self) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.retry_share), "--retry-share must be from 0 to 1");
        ensure!(
            !self.least_late.is_zero() && self.least_late <= self.most_late,
            "--least-late must be above zero and at most --most-late"
        );
        Ok(())
    }

    pub fn run(&self, name: String, policy: Policy, progress: &ProgressBar) -> Result<Outcome> {
        let (directory, clock) = (support::scratch_directory(), ManualClock::new(START));
        let options = Options::new().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
        let store =
            options.update_policy(move |_| policy.clone()).open(directory.path().join("store"))?;
        let written = || support::process_figure("io", "wchar:");
        let (total, written_before) = (self.days * self.per_day, written());

        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut retries = BTreeSet::new();
        let (mut calls, mut sent, mut sizes) = (Histogram::<u64>::new(3)?, 0, Vec::new());
        let (mut now, mut busy) = (0, Duration::ZERO);
        for first in (0..total).step_by(self.per_commit as usize) {
            let new = first..total.min(first + self.per_commit);
            for number in new.clone() {
                let spread = self.most_late.div_duration_f64(self.least_late).powf(random.f64());
                if random.f64() < self.retry_share {
                    retries.insert((
                        self.issued(number) + self.least_late.mul_f64(spread).as_millis() as u64,
                        number,
                    ));
                }
            }
            let then = std::mem::replace(&mut now, self.issued(new.end));
            clock.advance(Duration::from_millis(now - then));
            let later = retries.split_off(&(now, 0));
            let due = std::mem::replace(&mut retries, later).into_iter().map(|(_, number)| number);

            for numbers in new.clone().chain(due).collect::<Vec<_>>().chunks(10_000) {
                let started = Instant::now();
                self.send(&store, numbers)?;
                busy += started.elapsed();
                calls.record(started.elapsed().as_micros() as u64)?;
                sent += numbers.len();
            }
            if new.end * SAMPLES / total > first * SAMPLES / total {
                let stats = store.stats()?;
                sizes.push(Size {
                    day: now as f64 / DAY_MS as f64,
                    live_bytes: stats.live_bytes,
                    file_bytes: store.space()?.disk_bytes,
                });
            }
            progress.set_position(now / DAY_MS);
        }

        // Each operation adds one, so the state itself tells how many were applied.
        let applied =
            store.snapshot()?.range(STOCK, ..).map(|row| Ok(row?.1.value)).sum::<Result<u64>>()?;
        ensure!(
            applied >= total,
            "{name}: new work expired, since one commit's worth takes longer than the window; lower --per-commit"
        );
        let counters = store.counters();
        Ok(Outcome {
            name,
            sizes,
            written_bytes: written().zip(written_before).map(|(after, before)| after - before),
            operations_per_second: sent as f64 / busy.as_secs_f64(),
            p999_call_ms: calls.value_at_quantile(0.999) as f64 / 1000.0,
            replayed: counters.replays,
            expired: counters.expired,
            applied_twice: applied - total,
        })
    }

    /// Milliseconds from the start.
    fn issued(&self, number: u64) -> u64 {
        (u128::from(number) * u128::from(DAY_MS) / u128::from(self.per_day)) as u64
    }

    /// Every policy gets the same UUIDv7 keys, though only some read their dates.
    fn send(&self, store: &Store, numbers: &[u64]) -> Result<()> {
        let (detail_bytes, result) = (self.detail_bytes, "r".repeat(self.result_bytes));
        let operations = numbers.iter().map(|&number| {
            let issued =
                Timestamp::from_unix_millis(START.unix_millis() + self.issued(number) as i64);
            // Noise, so that the sizes hold for detail that does not compress.
            let mut noise = vec![0; detail_bytes];
            fastrand::Rng::with_seed(number ^ self.seed << 32).fill(&mut noise);
            support::operation(number, Some(issued)).detail(RawBytes(noise))
        });
        let answers = store.execute_batch(operations, |at, tx| {
            Adjust::numbered(numbers[at]).add(tx)?;
            Ok(counterfoil::Outcome::Accepted(result.clone()))
        })?;
        let mut failures = answers
            .into_iter()
            .filter_map(Result::err)
            .filter(|error| !matches!(error, Error::Expired));
        failures.next().map_or(Ok(()), |error| Err(error.into()))
    }
}

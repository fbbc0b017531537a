//! Counterfoil beside the same job written by hand on redb, SQLite, LMDB and fjall.
//! `docs/performance.md` has the method.

#![forbid(unsafe_code)]

mod engines;
mod job;
mod report;
mod sample;

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::engines::Name;
use crate::job::Scenario;
use crate::report::Row;
use crate::sample::{Sample, Task, Workload};

/// Measures Counterfoil beside its peers, every commit synced
#[derive(Parser)]
struct Arguments {
    /// Only the store of a million receipts with random keys
    #[arg(long)]
    quick: bool,
    /// Print one line of JSON for each result, instead of a table and charts
    #[arg(long)]
    json: bool,
    /// Only these engines
    #[arg(long, value_delimiter = ',')]
    engines: Vec<Name>,
    /// Only these workloads, such as single,mixed/batch-64
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<String>,
    /// Samples of each result
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Add this many milliseconds to each sync, as slow flash does
    #[arg(long, value_name = "MS")]
    sync_delay: Option<f64>,
    /// Where the stores and charts go; it should be on the disk that you care about
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target"))]
    out: PathBuf,
    #[arg(long, hide = true)]
    task: Option<String>,
}

/// One engine's store for one scenario.
struct Subject {
    task: Task,
    rows: Vec<(Workload, Vec<Sample>)>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(task) = arguments.task {
        println!("{}", serde_json::to_string(&sample::take(&serde_json::from_str(&task)?)?)?);
        // Whatever is still open stays so, as after a kill.
        std::process::exit(0);
    }

    std::fs::create_dir_all(&arguments.out)?;
    let scratch = tempfile::tempdir_in(&arguments.out)?;
    let mut subjects = Vec::new();
    for &scenario in if arguments.quick { &Scenario::ALL[..1] } else { &Scenario::ALL } {
        for engine in Name::ALL
            .into_iter()
            .filter(|it| arguments.engines.is_empty() || arguments.engines.contains(it))
        {
            let rows = Workload::of(scenario, engine)
                .into_iter()
                .filter(|&workload| {
                    let name = report::name(scenario, workload);
                    arguments.workloads.is_empty() || arguments.workloads.contains(&name)
                })
                .map(|workload| (workload, Vec::new()))
                .collect::<Vec<_>>();
            if !rows.is_empty() {
                eprintln!("filling {engine} for {scenario:?}");
                let directory = scratch.path().join(format!("{engine}-{scenario:?}"));
                std::fs::create_dir(&directory)?;
                let mut task =
                    Task { engine, scenario, directory, workload: Workload::Fill, applied: 0 };
                in_own_process(&mut task, Workload::Fill, None)?;
                subjects.push(Subject { task, rows });
            }
        }
    }

    // Engines take turns at each workload, so that the machine's moods fall on all of them.
    for round in 1..=arguments.rounds {
        eprintln!("round {round} of {}", arguments.rounds);
        for workload in Workload::MEASURED {
            for Subject { task, rows } in &mut subjects {
                for (_, samples) in rows.iter_mut().filter(|row| row.0 == workload) {
                    if workload == Workload::OpenAfterKill {
                        in_own_process(task, Workload::Die, None)?;
                    }
                    samples.push(in_own_process(task, workload, arguments.sync_delay)?);
                }
            }
        }
        subjects.rotate_left(1);
    }

    subjects.sort_by_key(|subject| subject.task.engine);
    let mut rows: Vec<_> = (subjects.iter())
        .flat_map(|Subject { task, rows }| {
            rows.iter().map(move |(workload, samples)| Row::new(task, *workload, samples))
        })
        .collect();
    rows.sort_by_key(|row| row.order);
    if arguments.json { report::json(&rows) } else { report::for_people(&rows, &arguments.out) }
}

/// So that peak memory and bytes written are one engine's alone.
fn in_own_process(task: &mut Task, workload: Workload, sync_delay: Option<f64>) -> Result<Sample> {
    task.workload = workload;
    read_into_page_cache(&task.directory)?;
    let mut child = Command::new(std::env::current_exe()?);
    if let Some(millis) = sync_delay {
        child.env("LD_PRELOAD", env!("SLOW_SYNC_LIBRARY"));
        child.env("SYNC_DELAY_MICROS", format!("{:.0}", millis * 1e3));
    }
    let output =
        child.arg("--task").arg(serde_json::to_string(task)?).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{} failed at {workload:?}", task.engine);
    let sample: Sample = serde_json::from_slice(&output.stdout)?;
    task.applied = sample.applied;
    Ok(sample)
}

/// The kernel may drop a store's pages while the other engines have their turns. The sample would
/// then measure how long the store had waited, and LMDB, which has no other cache, would lose most.
fn read_into_page_cache(path: &Path) -> Result<()> {
    if path.is_dir() {
        path.read_dir()?.try_for_each(|entry| read_into_page_cache(&entry?.path()))?;
    } else if path.is_file() {
        let file = std::fs::File::open(path)?;
        // Read-ahead would fill the cache with large folios, which make small writes cost more.
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
        std::io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut std::io::sink())?;
    }
    Ok(())
}

//! What a lone caller writes to the device at a daemon's pace. It runs in real time, because a
//! filesystem writes its own metadata by the kernel's clock.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use counterfoil::Store;
use support::{apply, device_bytes};

const RECEIPTS: u64 = 1_000_000;
const MINUTES_A_YEAR: f64 = 365.0 * 24.0 * 60.0;

#[derive(Parser)]
struct Arguments {
    /// Where to make the store, on a device that nothing else writes to
    #[arg(default_value = env!("CARGO_TARGET_TMPDIR"))]
    directory: PathBuf,
    /// How many operations there are in a minute
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    per_minute: u32,
    /// How long to measure
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { directory, per_minute, minutes, .. } = Arguments::parse();
    let written = || device_bytes(&directory).expect("the directory should be on a block device");
    let scratch = tempfile::tempdir_in(&directory).unwrap();
    let open = || Store::open(scratch.path().join("store")).unwrap();
    let filling = open();
    (0..RECEIPTS).step_by(1000).for_each(|first| apply(&filling, first, 1000, None));
    // The filling's last checkpoint and the work after an open are not part of the steady cost.
    drop(filling);
    let store = open();
    sleep(Duration::from_secs(60));
    assert!(Command::new("sync").arg("-f").arg(&directory).status().unwrap().success());

    let (before, started, operations) = (written(), Instant::now(), per_minute * minutes);
    for done in 1..=operations {
        apply(&store, RECEIPTS + u64::from(done), 1, None);
        sleep((Duration::from_secs(60) * done / per_minute).saturating_sub(started.elapsed()));
    }
    let bytes = written() - before;
    println!(
        "{per_minute} a minute for {:.1} minutes: {} bytes an operation, {:.1} GB a year",
        started.elapsed().as_secs_f64() / 60.0,
        bytes / u64::from(operations),
        bytes as f64 / f64::from(minutes) * MINUTES_A_YEAR / 1e9
    );
}

//! Compares retention policies on one seeded workload over a simulated year, on real stores.

mod charts;
#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::Parser;
use comfy_table::{Table, presets};
use counterfoil::{DatedKeys, Keep, Policy};
use indicatif::{ProgressBar, ProgressStyle};
use workload::{Outcome, Workload};

/// Compares retention policies on your own rate, sizes and lateness
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench policies --")]
struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// A policy as NAME=FULL/WINDOW, with /dated or /timer after it if wanted; may be repeated
    #[arg(long = "policy", value_name = "POLICY", default_values = [
        "keep everything=forever/forever", "tiered=7d/30d", "dated keys=7d/30d/dated", "timer=1d/1d/timer",
    ])]
    policies: Vec<Candidate>,
    /// Where to write policies.json and the charts
    #[arg(long, default_value = "target/policies")]
    out: PathBuf,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone)]
struct Candidate {
    name: String,
    policy: Policy,
}

impl FromStr for Candidate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let age = |text| {
            if text == "forever" { Ok(Duration::MAX) } else { humantime::parse_duration(text) }
        };
        let (name, parts) = text.split_once('=').context("expected NAME=FULL/WINDOW")?;
        let [full, window, ref mode @ ..] = parts.split('/').collect::<Vec<_>>()[..] else {
            bail!("expected NAME=FULL/WINDOW")
        };
        let policy = Policy::default().with_keep(Keep::new(age(full)?, age(window)?));
        let policy = match mode {
            [] => policy,
            ["dated"] => policy.with_dated_keys(DatedKeys::Required),
            ["timer"] => policy.with_late_retries_running_again(true),
            _ => bail!("only /dated or /timer may follow the window"),
        };
        policy.validate()?;
        Ok(Self { name: name.to_owned(), policy })
    }
}

fn main() -> Result<()> {
    let Arguments { workload, policies, out, .. } = Arguments::parse();
    workload.check()?;
    std::fs::create_dir_all(&out).with_context(|| format!("cannot create {out:?}"))?;
    let style = ProgressStyle::with_template("{msg:20} {wide_bar} day {pos} of {len}")?;
    let mut outcomes = Vec::new();
    for Candidate { name, policy } in policies {
        let progress =
            ProgressBar::new(workload.days).with_style(style.clone()).with_message(name.clone());
        outcomes.push(workload.run(name, policy, &progress)?);
        progress.finish_and_clear();
    }

    println!("{}", table(&outcomes));
    let json = serde_json::json!({ "workload": workload, "policies": outcomes });
    std::fs::write(out.join("policies.json"), serde_json::to_string_pretty(&json)?)?;
    charts::sizes(&out.join("policy-sizes.svg"), &outcomes)?;
    charts::retries(&out.join("policy-retries.svg"), &outcomes)?;
    eprintln!("JSON and charts are in {out:?}");
    Ok(())
}

fn table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header([
        "Policy",
        "Live",
        "File",
        "Written",
        "Operations/s",
        "p99.9 call",
        "Replayed",
        "Expired",
        "Applied twice",
    ]);
    for it in outcomes {
        let size =
            |bytes: Option<u64>| bytes.map_or("-".to_owned(), |bytes| ByteSize(bytes).to_string());
        table.add_row([
            it.name.clone(),
            size(it.sizes.last().map(|size| size.live_bytes)),
            size(it.sizes.last().map(|size| size.file_bytes)),
            size(it.written_bytes),
            format!("{:.0}", it.operations_per_second),
            format!("{:.1} ms", it.p999_call_ms),
            it.replayed.to_string(),
            it.expired.to_string(),
            it.applied_twice.to_string(),
        ]);
    }
    table
}

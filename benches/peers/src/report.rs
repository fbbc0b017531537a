//! The results as JSON, or as a table and a chart.

use std::path::Path;

use anyhow::Result;
use comfy_table::{Table, presets};
use plotters::prelude::*;
use serde::Serialize;

use crate::engines::Name;
use crate::job::Scenario;
use crate::sample::{Sample, Task, Workload};

/// Each figure is the median of the rounds, unless its name says otherwise.
#[derive(Serialize)]
pub struct Row {
    workload: String,
    engine: Name,
    ops_per_s: f64,
    min_ops_per_s: f64,
    max_ops_per_s: f64,
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    cpu_us_per_op: f64,
    written_bytes_per_op: f64,
    disk_bytes_per_receipt: f64,
    peak_memory_bytes: f64,
    #[serde(skip)]
    pub order: (Scenario, Workload),
}

impl Row {
    pub fn new(task: &Task, workload: Workload, samples: &[Sample]) -> Self {
        let sorted = |figure: &dyn Fn(&Sample) -> f64| {
            let mut figures: Vec<_> = samples.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let median = |figure: &dyn Fn(&Sample) -> f64| sorted(figure)[samples.len() / 2];
        let rates = sorted(&|it| it.operations as f64 / it.seconds);
        Self {
            workload: name(task.scenario, workload),
            engine: task.engine,
            ops_per_s: rates[rates.len() / 2],
            min_ops_per_s: rates[0],
            max_ops_per_s: rates[rates.len() - 1],
            p50_us: median(&|it| it.call_micros[0]),
            p99_us: median(&|it| it.call_micros[1]),
            p999_us: median(&|it| it.call_micros[2]),
            cpu_us_per_op: median(&|it| it.processor_seconds * 1e6 / it.operations as f64),
            written_bytes_per_op: median(&|it| it.written_bytes as f64 / it.operations as f64),
            disk_bytes_per_receipt: median(&|it| {
                it.disk_bytes as f64 / task.scenario.window().unwrap_or(it.applied) as f64
            }),
            peak_memory_bytes: median(&|it| it.peak_memory_bytes as f64),
            order: (task.scenario, workload),
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.order.1, Workload::Open | Workload::OpenAfterKill)
    }
}

pub fn name(scenario: Scenario, workload: Workload) -> String {
    let name = match workload {
        Workload::Batch(size) => format!("batch-{size}"),
        Workload::Effect => "single-effect".to_owned(),
        Workload::ReplayRecent => "replay-recent".to_owned(),
        Workload::Callers => "callers-64".to_owned(),
        Workload::OpenAfterKill => "open-after-kill".to_owned(),
        other => format!("{other:?}").to_lowercase(),
    };
    let prefix =
        ["", "ordered-keys/", "large-results/", "mixed/", "ten-million/"][scenario as usize];
    format!("{prefix}{name}")
}

pub fn json(rows: &[Row]) -> Result<()> {
    rows.iter().try_for_each(|row| serde_json::to_string(row).map(|line| println!("{line}")))?;
    Ok(())
}

pub fn for_people(rows: &[Row], out: &Path) -> Result<()> {
    let table = |header: &[&str], rows: Vec<Vec<String>>| {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(header.to_vec()).add_rows(rows);
        println!("{table}\n");
    };
    let (opens, rates): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.is_open());
    let header = [
        "Workload",
        "Engine",
        "Thousand/s",
        "Range",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "CPU µs/op",
        "Written B/op",
        "Disk B/receipt",
        "Peak MiB",
    ];
    table(
        &header,
        rates
            .iter()
            .map(|it| {
                let mut cells = vec![
                    it.workload.clone(),
                    it.engine.to_string(),
                    format!("{:.1}", it.ops_per_s / 1e3),
                ];
                cells.push(format!("{:.1}-{:.1}", it.min_ops_per_s / 1e3, it.max_ops_per_s / 1e3));
                cells.extend(
                    [it.p50_us, it.p99_us, it.p999_us].map(|micros| format!("{:.3}", micros / 1e3)),
                );
                cells.push(format!("{:.1}", it.cpu_us_per_op));
                let peak = it.peak_memory_bytes / f64::from(1 << 20);
                cells.extend(
                    [it.written_bytes_per_op, it.disk_bytes_per_receipt, peak]
                        .map(|figure| format!("{figure:.0}")),
                );
                cells
            })
            .collect(),
    );
    let open = |it: &&Row| {
        vec![it.workload.clone(), it.engine.to_string(), format!("{:.1}", it.p50_us / 1e3)]
    };
    table(&["Workload", "Engine", "ms"], opens.iter().map(open).collect());

    let path = out.join("peers.svg");
    chart(&path, &rates)?;
    eprintln!("The chart is {path:?}");
    Ok(())
}

/// One panel of bars for each workload, each on its own scale.
fn chart(path: &Path, rows: &[&Row]) -> Result<()> {
    const FONT: (&str, u32) = ("sans-serif", 16);
    const PANEL_HEIGHT: u32 = 220;
    let workloads: Vec<_> = rows.chunk_by(|a, b| a.order == b.order).collect();
    let lines = workloads.len().div_ceil(2);
    let root = SVGBackend::new(path, (960, 40 + PANEL_HEIGHT * lines as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let panels = root
        .titled("Thousand operations a second, every commit synced", ("sans-serif", 22))?
        .split_evenly((lines, 2));
    for (panel, rows) in panels.iter().zip(workloads) {
        panel.draw(&Text::new(
            rows[0].workload.as_str(),
            (16, 12),
            FONT.into_font().style(FontStyle::Bold),
        ))?;
        let fastest = rows.iter().map(|row| row.ops_per_s).fold(0.0, f64::max);
        for (row, y) in rows.iter().zip((36..).step_by(22)) {
            let end = 170 + (row.ops_per_s / fastest * 240.0) as i32;
            let colour = match row.engine {
                Name::Counterfoil => RGBColor(0, 114, 178),
                Name::Bound | Name::Ceiling => RGBColor(220, 220, 220),
                _ => RGBColor(140, 140, 140),
            };
            panel.draw(&Text::new(row.engine.to_string(), (16, y + 2), FONT))?;
            panel.draw(&Rectangle::new([(170, y), (end, y + 16)], colour.filled()))?;
            panel.draw(&Text::new(
                format!("{:.1}", row.ops_per_s / 1e3),
                (end + 6, y + 2),
                FONT,
            ))?;
        }
    }
    Ok(root.present()?)
}

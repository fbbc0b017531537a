//! The `verify`, `sweep` and `compact` commands.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use counterfoil::{Ages, Compaction, SweepReport, Verification};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::text;

pub fn verify(session: &mut Session, path: &Path) -> Result<Ending> {
    let found = session.options().verify(path)?;
    let Verification { receipts, rows, problems, .. } = &found;
    if session.json {
        session.print_json(&json!({ "sound": found.is_sound(), "receipts": receipts, "rows": rows, "problems": problems }))?;
    } else if found.is_sound() {
        writeln!(session.out(), "sound: {receipts} receipts and {rows} rows checked")?;
    } else {
        session.print_fields(problems.iter().map(|problem| ("damaged:", problem.clone())))?;
    }
    Ok(if found.is_sound() { Ending::Done } else { Ending::Finding })
}

pub fn sweep(
    session: &mut Session,
    path: &Path,
    dry_run: bool,
    trust_clock: bool,
) -> Result<Ending> {
    let ages = if trust_clock { Ages::ByWallClock } else { Ages::ByStoreTime };
    let report = if dry_run {
        session.open_to_read(path)?.sweep_dry_run(ages)?
    } else {
        let store = session.open_to_write(path)?;
        let report = store.sweep(ages)?;
        store.close()?;
        report
    };
    if session.json {
        let mut json = report_as_json(report);
        json["dry_run"] = dry_run.into();
        session.print_json(&json)?;
    } else {
        writeln!(
            session.out(),
            "{}: {}",
            if dry_run { "dry run" } else { "swept" },
            report_as_text(report)
        )?;
    }
    Ok(if report.damaged == 0 { Ending::Done } else { Ending::Finding })
}

pub fn report_as_json(report: SweepReport) -> Value {
    json!({
        "compacted": report.compacted,
        "tombstoned": report.tombstoned,
        "forgotten": report.forgotten,
        "tombstones_forgotten": report.tombstones_forgotten,
        "damaged": report.damaged,
        "freed_bytes": report.freed_bytes,
    })
}

pub fn report_as_text(report: SweepReport) -> String {
    let counts = [
        (report.compacted, "made compact"),
        (report.tombstoned, "tombstoned"),
        (report.forgotten + report.tombstones_forgotten, "forgotten"),
        (report.damaged, "passed over as damaged"),
    ];
    let parts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if parts.is_empty() {
        "nothing is due".to_owned()
    } else {
        format!("{}, freeing {}", parts.join(", "), text::size(report.freed_bytes))
    }
}

pub fn compact(session: &mut Session, path: &Path, in_place: bool) -> Result<Ending> {
    let store = session.open_to_write(path)?;
    let before = path.metadata()?.len();
    store.compact(if in_place { Compaction::InPlace } else { Compaction::Rewrite })?;
    store.close()?;
    let after = path.metadata()?.len();
    let sentence = format!("compacted from {} to {}", text::size(before), text::size(after));
    session.summarise(&json!({ "bytes_before": before, "bytes_after": after }), sentence)?;
    Ok(Ending::Done)
}

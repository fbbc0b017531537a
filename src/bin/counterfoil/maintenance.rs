//! The `verify`, `sweep` and `compact` commands.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use counterfoil::raw::control::{Answer, Request};
use counterfoil::{Ages, SweepReport, Verification};
use serde_json::{Value, json};

use crate::session::{Ending, Session, unexpected};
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
    if dry_run {
        let ages = if trust_clock { Ages::ByWallClock } else { Ages::ByStoreTime };
        let report = session.open_to_read(path)?.sweep_dry_run(ages)?;
        return print_sweep(session, report, dry_run);
    }
    session.change(path, &Request::Sweep { trust_clock }, |session, answer, _| match *answer {
        Answer::Swept(report) => print_sweep(session, report, dry_run),
        _ => Err(unexpected(answer)),
    })
}

fn print_sweep(session: &mut Session, report: SweepReport, dry_run: bool) -> Result<Ending> {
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
    session.change(path, &Request::Compact { in_place }, |session, answer, _| {
        let Answer::Compacted { bytes_before, bytes_after } = *answer else {
            return Err(unexpected(answer));
        };
        let (before, after) = (text::size(bytes_before), text::size(bytes_after));
        let json = json!({ "bytes_before": bytes_before, "bytes_after": bytes_after });
        session.summarise(&json, format_args!("compacted from {before} to {after}"))?;
        Ok(Ending::Done)
    })
}

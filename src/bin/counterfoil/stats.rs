//! The `stats` command.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use counterfoil::{Policy, Stats, Usage};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::{clock, maintenance, policy, text};

pub fn run(session: &mut Session, path: &Path) -> Result<Ending> {
    let store = session.open_to_read(path)?;
    let (stats, policy) = (store.stats()?, store.policy()?);
    if session.json {
        session.print_json(&as_json(&stats, &policy))?
    } else {
        print(session, &stats, &policy)?
    }
    Ok(Ending::Done)
}

fn as_json(stats: &Stats, policy: &Policy) -> Value {
    let by_stage = |of: fn(Usage) -> u64| json!({ "full": of(stats.full), "compact": of(stats.compact), "tombstone": of(stats.tombstones) });
    json!({
        "format": stats.format,
        "revision": stats.revision.get(),
        "epoch": stats.epoch.to_string(),
        "horizon": stats.horizon.iter().map(clock::span_as_json).collect::<Value>(),
        "file_bytes": stats.file_bytes,
        "journal_bytes": stats.journal_bytes,
        "live_bytes": stats.live_bytes,
        "receipts": by_stage(|usage| usage.count),
        "receipt_bytes": by_stage(|usage| usage.bytes),
        "forgotten": stats.forgotten,
        "oldest_receipt": stats.oldest_receipt.map(text::time),
        "rows": { "count": stats.rows.count, "bytes": stats.rows.bytes },
        "pinned": { "count": stats.pinned.count, "bytes": stats.pinned.bytes, "since": stats.pinned_since.map(text::time) },
        "outbox": { "count": stats.effects.count, "bytes": stats.effects.bytes, "parked": stats.parked_effects },
        "claims": { "count": stats.claims.count, "bytes": stats.claims.bytes, "outcome_unknown": stats.unsettled_claims },
        "next_sweep": maintenance::report_as_json(stats.due),
        "clock": clock::as_json(&stats.clock),
        "policy": policy::as_json(policy),
    })
}

fn print(session: &mut Session, stats: &Stats, policy: &Policy) -> Result<()> {
    let row = |name: &str, usage: Usage| {
        [name.to_owned(), usage.count.to_string(), text::size(usage.bytes)]
    };
    session.print_table([
        ["", "COUNT", "BYTES"].map(String::from),
        row("full receipts", stats.full),
        row("compact receipts", stats.compact),
        row("tombstones", stats.tombstones),
        ["forgotten".to_owned(), stats.forgotten.to_string(), text::size(0)],
        row("application rows", stats.rows),
        row("effects to deliver", stats.effects),
        row("open claims", stats.claims),
    ])?;
    writeln!(session.out())?;

    let budget = policy
        .disk_budget()
        .map_or("no budget".to_owned(), |budget| format!("budget {}", text::size(budget)));
    let pinned = |since| {
        format!(
            "{} receipts with an open review or effects to deliver, the oldest from {}",
            stats.pinned.count,
            text::time(since)
        )
    };
    let format = match stats.journal_bytes {
        0 => stats.format.to_string(),
        bytes => format!("{}, with a journal of {}", stats.format, text::size(bytes)),
    };
    let keep = policy.keep();
    let fields = [
        ("format", format),
        ("revision", stats.revision.to_string()),
        ("epoch", stats.epoch.to_string()),
        (
            "file",
            format!(
                "{}, of which {} is live; {budget}",
                text::size(stats.file_bytes),
                text::size(stats.live_bytes)
            ),
        ),
        (
            "policy",
            format!(
                "full for {}, replayed for {}",
                text::age(keep.full()),
                text::age(keep.window())
            ),
        ),
        ("oldest receipt", stats.oldest_receipt.map_or("none".to_owned(), text::time)),
        ("pinned", stats.pinned_since.map_or("nothing".to_owned(), pinned)),
        (
            "for a person",
            format!(
                "{} parked effects, {} unknown outcomes",
                stats.parked_effects, stats.unsettled_claims
            ),
        ),
        ("next sweep", maintenance::report_as_text(stats.due)),
    ];
    let ranges = stats.horizon.iter().map(|span| ("horizon", text::span(span)));
    let no_horizon =
        stats.horizon.is_empty().then(|| ("horizon", "no dated key has been forgotten".to_owned()));
    session.print_fields(
        fields.into_iter().chain(clock::as_fields(&stats.clock)).chain(ranges).chain(no_horizon),
    )
}

//! The store's health as Prometheus text. Every label is a constant, so no key or data can get in.

use std::fmt::{Display, Write};

use counterfoil::{Condition, Counters, DateDoubt, Health, Latency};

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
struct Text(String);

impl Text {
    /// Each sample has what follows the name, and its value.
    fn family<V: Display>(
        &mut self,
        (name, kind, help): (&str, &str, &str),
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        let _infallible =
            writeln!(self.0, "# HELP counterfoil_{name} {help}\n# TYPE counterfoil_{name} {kind}");
        for (suffix, value) in samples {
            let _infallible = writeln!(self.0, "counterfoil_{name}{suffix} {value}");
        }
    }

    /// What is not known is left out.
    fn gauge(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.family((name, "gauge", help), [(String::new(), value)]);
        }
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family((name, "counter", help), [(String::new(), value)]);
    }

    /// A gauge with a series for each case, which is 1 for the present one.
    fn cases<T: Display + PartialEq>(
        &mut self,
        [name, label]: [&str; 2],
        help: &str,
        all: &[T],
        now: Option<T>,
    ) {
        let sample = |it| (format!("{{{label}=\"{it}\"}}"), u8::from(now.as_ref() == Some(it)));
        self.family((name, "gauge", help), all.iter().map(sample));
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) {
        let bounds =
            latency.buckets().map(|(bound, count)| (bound.as_secs_f64().to_string(), count));
        let buckets = bounds.chain([("+Inf".to_owned(), latency.count)]);
        let buckets =
            buckets.map(|(bound, count)| (format!("_bucket{{le=\"{bound}\"}}"), count as f64));
        let totals =
            [("_sum".into(), latency.total.as_secs_f64()), ("_count".into(), latency.count as f64)];
        self.family((name, "histogram", help), buckets.chain(totals));
    }
}

pub fn text(health: &Health, counters: &Counters) -> String {
    let mut out = Text::default();
    let conditions = [
        Condition::Running,
        Condition::Limited,
        Condition::Recovering,
        Condition::Full,
        Condition::Halted,
    ];
    out.cases(
        ["condition", "condition"],
        "Whether the store takes new work.",
        &conditions,
        Some(health.condition),
    );
    out.gauge(
        "damage_seen",
        "1 if the store has met damage.",
        Some(u8::from(health.has_seen_damage)),
    );
    out.counter(
        "recoveries_total",
        "Times that it has opened its file again.",
        counters.recoveries,
    );

    out.gauge("live_bytes", "What the disk budget counts.", health.space.map(|it| it.live_bytes));
    out.gauge("disk_bytes", "What the whole file takes.", health.space.map(|it| it.disk_bytes));
    out.gauge("disk_budget_bytes", "The disk budget, if there is one.", health.disk_budget);
    out.counter("written_bytes_total", "Bytes written to the file.", health.bytes_written);

    let doubts =
        [DateDoubt::NotSet, DateDoubt::JumpedAhead, DateDoubt::JumpedBack, DateDoubt::NotVouched];
    out.cases(
        ["date_doubt", "reason"],
        "Why the store is unsure of the date.",
        &doubts,
        health.clock.doubt,
    );
    out.gauge(
        "blocked_date_ranges",
        "Dates to come that refuse new work.",
        Some(health.clock.blocked_dates.len()),
    );
    out.counter("clock_jumps_total", "Jumps of the wall clock.", health.clock.jumps);

    let oldest_effect = health.oldest_effect_age.map(|age| age.as_secs_f64());
    out.gauge(
        "oldest_effect_age_seconds",
        "How long the oldest undelivered effect has waited.",
        oldest_effect,
    );
    out.gauge("parked_effects", "Effects that wait for a person.", health.parked_effects);
    out.gauge("unknown_outcomes", "Claims that wait to be settled.", health.unknown_outcomes);
    out.gauge("queue_depth", "Operations that wait for the writer.", Some(health.queue_depth));
    out.histogram(
        "commit_duration_seconds",
        "Commits, up to the end of their sync.",
        &health.commit_latency,
    );

    let answers = [
        ("accepted", counters.accepted),
        ("rejected", counters.rejected),
        ("needs-review", counters.needs_review),
        ("replayed", counters.replays),
        ("mismatch", counters.mismatches),
        ("expired", counters.expired),
        ("not-attempted", counters.not_attempted),
        ("claimed", counters.met_claim),
        ("failed", counters.failed),
    ];
    let answers = answers.map(|(answer, count)| (format!("{{answer=\"{answer}\"}}"), count));
    out.family(("answers_total", "counter", "Answers since the store was opened."), answers);
    out.0
}

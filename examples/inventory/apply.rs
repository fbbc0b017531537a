//! The `apply` command: reads what has arrived, commits it as a group, and prints its answers.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use counterfoil::{Batch, Options, Store};

use crate::answer::{Answer, Status};
use crate::input::{Input, Parsed};
use crate::output::write_line;
use crate::request::{Extras, Request, Source};

pub fn run(options: Options, store: &Path, file: &Path, extras: Extras) -> Result<ExitCode> {
    let unreadable = || format!("cannot read {file:?}");
    let mut input = Input::open(file).with_context(unreadable)?;
    let store = options.explain_refusals(extras.explains).open(store)?;
    let (mut batch, mut tally) = (store.batch(), Tally::default());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let parse = |text: &[u8]| Request::parse(text, Source::File);
    while let Some(group) = input.next_group(parse).with_context(unreadable)? {
        let answered = answer_group(&mut batch, group, extras, &store, &mut tally, &mut out);
        out.flush()?;
        answered?;
    }
    store.close()?;
    let _nowhere_to_report = writeln!(io::stderr(), "{}", tally.summary());
    ensure!(!tally.met_damage, "the store is damaged, and some lines could not be answered");
    Ok(if tally.invalid + tally.unavailable > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn answer_group(
    batch: &mut Batch<'_>,
    group: Vec<Parsed>,
    Extras { forwards, explains }: Extras,
    store: &Store,
    tally: &mut Tally,
    out: &mut impl Write,
) -> Result<()> {
    let requests: Vec<_> = group.iter().filter_map(|parsed| parsed.request.as_ref().ok()).collect();
    let operations = requests.iter().map(|request| request.operation());
    let answers = batch.execute(operations, |at, tx| requests[at].apply(tx, forwards))?;
    for answer in Answer::each(group, answers, explains.then_some(store)) {
        let answer = answer?;
        tally.count(&answer.status);
        write_line(out, &answer)?;
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    accepted: u64,
    rejected: u64,
    needs_review: u64,
    replayed: u64,
    mismatch: u64,
    expired: u64,
    not_attempted: u64,
    unavailable: u64,
    invalid: u64,
    met_damage: bool,
}

impl Tally {
    fn count(&mut self, status: &Status) {
        self.met_damage |= matches!(status, Status::Unavailable { is_damage: true, .. });
        *match status {
            Status::Accepted(it) | Status::Rejected(it) | Status::NeedsReview(it)
                if it.replayed =>
            {
                &mut self.replayed
            }
            Status::Accepted(_) => &mut self.accepted,
            Status::Rejected(_) => &mut self.rejected,
            Status::NeedsReview(_) => &mut self.needs_review,
            Status::Mismatch { .. } => &mut self.mismatch,
            Status::Expired { .. } => &mut self.expired,
            Status::NotAttempted { .. } => &mut self.not_attempted,
            Status::Unavailable { .. } => &mut self.unavailable,
            Status::Invalid { .. } => &mut self.invalid,
        } += 1;
    }

    fn summary(&self) -> String {
        let counts = [
            (self.accepted, "accepted"),
            (self.rejected, "rejected"),
            (self.needs_review, "needs-review"),
            (self.replayed, "replayed"),
            (self.mismatch, "mismatch"),
            (self.expired, "expired"),
            (self.not_attempted, "not-attempted"),
            (self.unavailable, "unavailable"),
            (self.invalid, "invalid"),
        ];
        let total: u64 = counts.iter().map(|(count, _)| count).sum();
        let seen = counts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = seen.map(|(count, name)| format!(", {count} {name}")).collect();
        format!("{total} answered{}", parts.concat())
    }
}

//! The `apply` command: reads what has arrived, commits it as a group, and prints its answers.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use counterfoil::{Batch, OperationId, Options};

use crate::answer::{Answer, Status};
use crate::input::{Input, Line, MAX_LINE_BYTES};
use crate::request::Request;
use crate::write_line;

const GROUP_LINES: usize = 2048;
const GROUP_BYTES: usize = 4 << 20;

struct Parsed {
    line: u64,
    request: Result<Request, (Option<OperationId>, Status)>,
}

pub fn run(options: &Options, store: &Path, file: &Path) -> Result<ExitCode> {
    let unreadable = || format!("cannot read {file:?}");
    let mut input = Input::open(file).with_context(unreadable)?;
    let store = options.open(store)?;
    let (mut batch, mut tally) = (store.batch(), Tally::default());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    while let Some(group) = read_group(&mut input).with_context(unreadable)? {
        let answered = answer_group(&mut batch, group, &mut tally, &mut out);
        out.flush()?;
        answered?;
    }
    store.close()?;
    let _nowhere_to_report = writeln!(io::stderr(), "{}", tally.summary());
    Ok(if tally.invalid + tally.unavailable > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Waits for one line, and takes those behind it that need no waiting.
fn read_group(input: &mut Input) -> io::Result<Option<Vec<Parsed>>> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    while group.is_empty() || (input.is_ready() && group.len() < GROUP_LINES && bytes < GROUP_BYTES)
    {
        let line = input.line_number + 1;
        let request = match input.next_line()? {
            None => break,
            Some(Line::Text([])) => continue,
            Some(Line::Text(text)) => {
                bytes += text.len();
                Request::parse(text)
                    .map_err(|error| (Request::id_of_invalid(text), Status::invalid(line, &error)))
            }
            Some(Line::TooLong) => {
                let error = anyhow!("the line is too long: the limit is {MAX_LINE_BYTES} bytes");
                Err((None, Status::invalid(line, &error)))
            }
        };
        group.push(Parsed { line, request });
    }
    Ok((!group.is_empty()).then_some(group))
}

fn answer_group(
    batch: &mut Batch<'_>,
    group: Vec<Parsed>,
    tally: &mut Tally,
    out: &mut impl Write,
) -> Result<()> {
    let requests: Vec<_> = group.iter().filter_map(|parsed| parsed.request.as_ref().ok()).collect();
    let answers = batch.execute(requests.iter().map(|request| request.operation()), |at, tx| {
        let Request { id, item, change, .. } = requests[at];
        change.apply(tx, id.scope(), item)
    })?;

    let mut answers = answers.into_iter();
    for Parsed { line, request } in group {
        let (id, status) = match request {
            Ok(request) => {
                let answer = answers.next().context("an operation got no answer")?;
                (
                    Some(request.id),
                    Status::of(answer, line).with_context(|| format!("line {line}"))?,
                )
            }
            Err(invalid) => invalid,
        };
        tally.count(&status);
        write_line(out, &Answer::new(id.as_ref(), status))?;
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
}

impl Tally {
    fn count(&mut self, status: &Status) {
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

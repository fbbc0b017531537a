//! The `queue` command.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use counterfoil::Access;
use serde_json::json;

use super::books;
use crate::answer::{Answer, Status};
use crate::input::{Input, Parsed};
use crate::output::write_line;
use crate::request::{Invalid, Request, Source};

pub fn run(ledger: &Path, file: &Path) -> Result<ExitCode> {
    let unreadable = || format!("cannot read {file:?}");
    let mut input = Input::open(file).with_context(unreadable)?;
    let (store, books) = books::open(ledger, Access::default())?;
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut queued, mut known, mut refused) = (0, 0, 0);
    let parse = |text: &[u8]| {
        let key =
            store.generate_key().map_err(|error| Invalid { id: None, error: error.into() })?;
        Request::parse(text, Source::Queue(&key))
    };
    while let Some(group) = input.next_group(parse).with_context(unreadable)? {
        let mut intents = Vec::new();
        let check = |Parsed { line, request }| {
            let id = request.and_then(|request| match books::intent(&request) {
                Ok(intent) => {
                    intents.push(intent);
                    Ok(request.id)
                }
                Err(error) => Err(Invalid { id: Some(request.id), error }),
            });
            (line, id)
        };
        let lines: Vec<_> = group.into_iter().map(check).collect();
        let mut answers = books.record_all(intents)?.into_iter();
        for (line, id) in lines {
            let (id, status) =
                match id.map(|id| (id, answers.next().context("an intent got no answer"))) {
                    Err(Invalid { id, error }) => (id, Status::invalid(line, &error)),
                    Ok((id, answer)) => match answer? {
                        Err(error) => (Some(id), Status::of_error(error, line)?),
                        Ok(recorded) => {
                            let (count, status) = if recorded.is_new {
                                (&mut queued, "queued")
                            } else {
                                (&mut known, "already-queued")
                            };
                            *count += 1;
                            write_line(
                                &mut out,
                                &json!({ "scope": id.scope(), "id": id.key(), "status": status }),
                            )?;
                            continue;
                        }
                    },
                };
            refused += 1;
            write_line(&mut out, &Answer::new(id.as_ref(), status))?;
        }
        out.flush()?;
    }
    store.close()?;
    let _nowhere_to_report =
        writeln!(io::stderr(), "{queued} queued, {known} already queued, {refused} refused");
    Ok(if refused > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

//! What every command shares: how it opens a store, shows progress and prints.

use std::fmt::Display;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use comfy_table::{Table, presets};
use counterfoil::raw::Store;
use counterfoil::raw::control::{self, Answer, ControlError, Request};
use counterfoil::{Access, Options, Sweeping};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use tempfile::SpooledTempFile;

use crate::text;

/// How a command ended, if it did not fail. This decides the exit status.
pub enum Ending {
    Done,
    /// It found damage or something that waits for a person, or did not find what was asked for.
    Finding,
}

/// The error for something that a command was to read or change and did not find. It exits with
/// status 1, as a finding does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

/// The error for an answer that is not of its request's kind.
pub fn unexpected(answer: &Answer) -> anyhow::Error {
    anyhow!("the store has given an unexpected answer: {answer}")
}

/// Buffered output beyond this size moves from memory to a temporary file.
pub const SPOOL_BYTES: usize = 8 << 20;

fn spool() -> BufWriter<SpooledTempFile> {
    BufWriter::new(SpooledTempFile::new(SPOOL_BYTES))
}

/// The output of one run of the tool.
pub struct Session {
    pub json: bool,
    /// Drawn on standard error once work reports to it, and only if that is a terminal.
    pub progress: ProgressBar,
    /// Output is buffered here until the store is closed. An open store holds a snapshot, and one
    /// that waited for a pager would keep a daemon from reusing its pages.
    out: BufWriter<SpooledTempFile>,
}

impl Session {
    pub fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let progress =
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { json, progress, out: spool() }
    }

    /// Options that never create a store, never sweep one unasked, and take no requests.
    pub fn options(&self) -> Options {
        let bar = self.progress.clone();
        Options::new()
            .any_schema()
            .access(Access::Existing)
            .sweeping(Sweeping::Never)
            .control_socket(false)
            .progress(move |progress| {
                bar.set_length(progress.total);
                bar.set_position(progress.done);
            })
    }

    pub fn open_to_read(&self, path: &Path) -> counterfoil::Result<Store> {
        Store::open(path, &self.options().access(Access::ReadOnly)).inspect(report_recovery)
    }

    /// Makes a change, or has the program that runs the store make it, and lets `report` say what came
    /// of it. That is given a way to read the store as it is afterwards.
    pub fn change(
        &mut self,
        path: &Path,
        request: &Request,
        report: impl FnOnce(
            &mut Self,
            &Answer,
            &dyn Fn() -> counterfoil::Result<Store>,
        ) -> Result<Ending>,
    ) -> Result<Ending> {
        // Under sudo every operator has the same user id.
        let names = ["SUDO_USER", "USER", "LOGNAME"].into_iter().map(std::env::var);
        let (name, options) = (names.flatten().next().unwrap_or_default(), self.options());
        let submitted =
            control::submit(path, &options, request, &name).map_err(|error| match error {
                ControlError::Store(error) => anyhow!(error),
                ControlError::NotFound(what) => anyhow!(NotFound(what)),
                error => anyhow!(error),
            })?;
        submitted.store().inspect(|store| report_recovery(store));
        if let Some(first) = submitted.first_asked_at.map(text::time) {
            remark(format_args!(
                "this was asked for at {first} too, and its answer was not shown. Here is that answer; \
                 nothing has been done twice"
            ));
        }
        let reopen = || Store::open(path, &options.clone().access(Access::ReadOnly));
        let read = || submitted.store().cloned().map_or_else(reopen, Ok);
        let ending = report(self, &submitted.answer, &read)?;
        // A run that is killed before its answer is out must get the same one when it is repeated.
        let shown = self.show();
        submitted.acknowledge()?;
        Ok(shown.map(|()| ending)?)
    }

    /// How much is waiting to be [shown](Self::show).
    pub fn waiting_bytes(&mut self) -> io::Result<usize> {
        Ok(self.out.stream_position()?.try_into().unwrap_or(usize::MAX))
    }

    /// Sends all that has been printed to standard output. No store should be open.
    pub fn show(&mut self) -> io::Result<()> {
        let mut spooled = std::mem::replace(&mut self.out, spool()).into_inner()?;
        spooled.rewind()?;
        io::copy(&mut spooled, &mut io::stdout().lock())?;
        io::stdout().flush()
    }

    /// Where to print, with the progress bar out of the way.
    pub fn out(&mut self) -> &mut impl Write {
        if !self.progress.is_finished() {
            self.progress.finish_and_clear();
        }
        &mut self.out
    }

    pub fn print_json(&mut self, value: &impl Serialize) -> Result<()> {
        let line = text::json(value)?;
        Ok(writeln!(self.out(), "{line}")?)
    }

    /// Prints rows as aligned columns. Every cell is escaped, whatever its source.
    pub fn print_table<R: IntoIterator<Item: AsRef<str>>>(
        &mut self,
        rows: impl IntoIterator<Item = R>,
    ) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| {
            row.into_iter().map(|cell| text::escaped(cell.as_ref())).collect::<Vec<_>>()
        }));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Ok(writeln!(self.out(), "{}", table.trim_fmt())?)
    }

    /// Prints each object as a line of JSON, or the members named in `columns` as a table. If there
    /// are no objects, it prints `if_none` on standard error.
    pub fn print_list(
        &mut self,
        columns: &[&str],
        mut objects: impl ExactSizeIterator<Item = Value>,
        if_none: &str,
    ) -> Result<Ending> {
        fn cell(value: &Value) -> String {
            match value {
                Value::Null => "-".to_owned(),
                Value::String(text) => text.clone(),
                Value::Array(values) => Vec::from_iter(values.iter().map(cell)).join(", "),
                other => other.to_string(),
            }
        }
        if objects.len() == 0 {
            self.progress.finish_and_clear();
            remark(if_none);
        } else if self.json {
            objects.try_for_each(|object| self.print_json(&object))?;
        } else {
            let names = Vec::from_iter(
                columns.iter().map(|column| column.replace('_', " ").to_uppercase()),
            );
            let rows =
                objects.map(|object| columns.iter().map(|&column| cell(&object[column])).collect());
            self.print_table([names].into_iter().chain(rows))?;
        }
        Ok(Ending::Done)
    }

    pub fn print_fields<'a>(
        &mut self,
        fields: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Result<()> {
        self.print_table(fields.into_iter().map(|(name, value)| [name.to_owned(), value]))
    }

    /// Says what was done: as JSON on standard output, or as a sentence on standard error.
    pub fn summarise(&mut self, value: &impl Serialize, sentence: impl Display) -> Result<()> {
        if self.json {
            return self.print_json(value);
        }
        self.progress.finish_and_clear();
        let _nowhere_to_report = writeln!(io::stderr(), "{}", text::escaped(&sentence.to_string()));
        Ok(())
    }
}

/// Says something on standard error, beside a command's output.
pub fn remark(message: impl Display) {
    let _nowhere_to_report =
        writeln!(io::stderr(), "counterfoil: {}", text::escaped(&message.to_string()));
}

/// Tells the operator if opening the store converted it, met damage or left out a commit.
fn report_recovery(store: &Store) {
    if let Some(format) = store.recovery().converted_from {
        remark(format_args!("the store had format {format}, and has been converted"));
    }
    if let Some(repair) = &store.recovery().repair {
        remark(format_args!("going on past damage: {}", repair.damage.join("; ")));
    }
    if let Ok(Some(loss)) = store.loss() {
        remark(format_args!("{loss}. `counterfoil accept-loss` ends that"));
    }
    if store.recovery().dropped_last_commit {
        remark(
            "the journal ends in an incomplete commit, which is left out. A power cut tore it \
             before anybody was answered, or it was damaged afterwards.",
        );
    }
}

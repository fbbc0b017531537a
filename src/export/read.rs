//! Imports an export into a new file.

use std::io::Read;

use super::builder::Builder;
use super::lines::LineReader;
use super::records::{Line, VERSION};
use crate::storage::database::{Database, Settings};
use crate::storage::volume::{Draft, Volume};
use crate::types::error::{Error, Result};
use crate::types::limits::Limits;
use crate::types::receipt::Epoch;

pub(crate) fn import(
    from: impl Read,
    epoch: Epoch,
    limits: &Limits,
    to: &dyn Volume,
    settings: Settings,
) -> Result<Box<dyn Draft>> {
    let largest_record = (limits.result_bytes + limits.detail_bytes).max(limits.write_bytes);
    // Base64 adds a third, and names take the rest.
    let mut lines = LineReader::new(from, largest_record / 3 * 4 + (1 << 20));
    match next(&mut lines)? {
        Line::CounterfoilExport { version: VERSION } => {}
        Line::CounterfoilExport { version } => {
            return Err(lines
                .refuse(format_args!("version {version} needs a newer release of Counterfoil")));
        }
        _ => return Err(lines.refuse("it is not the first line of an export")),
    }
    let Line::Store(store) = next(&mut lines)? else {
        return Err(lines.refuse("it does not describe the store"));
    };

    Database::build(to, settings, |database| {
        let at_line = |lines: &LineReader<_>, error| match error {
            Error::Io(_) => error,
            Error::Invalid { what: "export", reason } | Error::Damaged(reason) => {
                lines.refuse(reason)
            }
            other => lines.refuse(other),
        };
        let mut builder =
            Builder::new(*store, epoch, database).map_err(|error| at_line(&lines, error))?;
        loop {
            match next(&mut lines)? {
                Line::End {} => break,
                line => builder.add(line).map_err(|error| at_line(&lines, error))?,
            }
        }
        if lines.read()?.is_some() {
            return Err(lines.refuse("it follows the last line"));
        }
        builder.finish().map_err(|error| at_line(&lines, error))
    })
}

fn next(lines: &mut LineReader<impl Read>) -> Result<Line> {
    lines.read()?.ok_or_else(|| lines.refuse("the export is cut short: its last line is missing"))
}

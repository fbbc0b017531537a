//! Imports an export into a new file.

use std::io::Read;
use std::mem::take;
use std::sync::Arc;

use serde::Deserialize;

use super::export::{StoreLine, VERSION};
use super::inspect::ensure_sound;
use crate::clock::{Origin, Timestamp};
use crate::codec::StoredKey;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::model::{Epoch, Revision};
use crate::records::claims::export::ClaimLine;
use crate::records::lines::{Import, LineReader, ensure_in_order};
use crate::records::outbox::export::EffectLine;
use crate::records::receipts::export::ReceiptImporter;
use crate::records::receipts::export::line::{LinkLine, ReceiptLine, TombstoneLine};
use crate::records::receipts::log::Log;
use crate::records::rows::export::RowLine;
use crate::state::{Head, Header, Manifest, Seq};
use crate::storage::{Database, Disk, Edits, Settings, TableId};

/// An import commits this much at a time, which bounds its memory.
const COMMIT_BYTES: usize = 4 << 20;

/// The lines of an export, in the order in which they must appear. A receipt's links follow it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Line {
    CounterfoilExport { version: u32 },
    Store(Box<StoreLine>),
    Tombstone(TombstoneLine),
    Receipt(Box<ReceiptLine>),
    Link(LinkLine),
    Row(RowLine),
    Effect(Box<EffectLine>),
    Claim(Box<ClaimLine>),
    End {},
}

/// Builds a store with the given `epoch` in the empty file `to`, from the export in `from`.
pub(crate) fn import(
    from: impl Read,
    epoch: Epoch,
    limits: &Limits,
    to: Arc<dyn Disk>,
    settings: Settings,
) -> Result<()> {
    let largest_record = (limits.result_bytes + limits.detail_bytes).max(limits.write_bytes);
    // Bound the length of a line. Base64 adds a third to a record, and 1 MiB covers its other
    // fields.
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

    let header = Header::new(store.id.0, store.salt.0, Header::DEFAULT_SEGMENT_ENTRIES)?;
    Database::build(to, header.encode().1, settings, |database| {
        // A failure of the disk is passed on unchanged. Any other error is the export's fault, and
        // is reported with the line number.
        let at_line = |lines: &LineReader<_>, error| match error {
            Error::Io(_) | Error::Recovering(_) => error,
            Error::Invalid { what: "export", reason } | Error::Damaged(reason) => {
                lines.refuse(reason)
            }
            other => lines.refuse(other),
        };
        let mut builder = Builder::new(*store, header, epoch, database)
            .map_err(|error| at_line(&lines, error))?;
        loop {
            match next(&mut lines)? {
                Line::End {} => break,
                line => builder.add(line).map_err(|error| at_line(&lines, error))?,
            }
        }
        if lines.read::<Line>()?.is_some() {
            return Err(lines.refuse("it follows the last line"));
        }
        builder.finish().map_err(|error| at_line(&lines, error))
    })
}

/// Reads a line that must exist, because the `end` line has not been seen yet.
fn next(lines: &mut LineReader<impl Read>) -> Result<Line> {
    lines.read()?.ok_or_else(|| lines.refuse("the export is cut short: its last line is missing"))
}

/// Hands each line to its kind of record, and commits as it goes to bound its memory.
struct Builder<'a> {
    database: &'a mut Database,
    import: Import,
    receipts: ReceiptImporter,
    /// The key of the previous row, to check that rows ascend.
    last_row: Option<StoredKey>,
}

impl<'a> Builder<'a> {
    fn new(
        store: StoreLine,
        header: Header,
        epoch: Epoch,
        database: &'a mut Database,
    ) -> Result<Self> {
        let mut manifest = Manifest {
            head: Head { next: Seq(store.next_position), revision: Revision::new(store.revision) },
            origin: Origin::Restored,
            tokens: store.tokens,
            // Every position starts out as retired, and importing a receipt takes one off the
            // count.
            retired: store.next_position,
            horizon: store.horizon,
            forgot_opaque_until: store.forgot_opaque_until.map(Timestamp::from_unix_millis),
            saved_time: store.clock,
            clock_state: store.calendar,
            schema: store.schema.into(),
            ..Manifest::new(epoch, Timestamp::from_unix_millis(0))
        };
        manifest.set_policy(store.policy.into_policy()?);

        let import = Import { header, manifest, edits: Edits::default() };
        Ok(Self { database, import, receipts: ReceiptImporter::new(header), last_row: None })
    }

    fn add(&mut self, line: Line) -> Result<()> {
        let import = &mut self.import;
        match line {
            Line::Tombstone(line) => self.receipts.add_tombstone(line, import),
            Line::Receipt(line) => self.receipts.add_receipt(*line, import)?,
            Line::Link(line) => self.receipts.add_link(line, import)?,
            Line::Row(line) => line.import(&mut self.last_row, import)?,
            Line::Effect(line) => line.import(import)?,
            Line::Claim(line) => line.import(import)?,
            Line::CounterfoilExport { .. } | Line::Store(_) | Line::End {} => {
                ensure_in_order(false)?
            }
        }
        if import.edits.bytes() >= COMMIT_BYTES {
            self.database.commit(&take(&mut import.edits))?;
        }
        Ok(())
    }

    /// Writes the header and the manifest, and verifies the result. They come last so that an
    /// interrupted import cannot be opened as a store.
    fn finish(self) -> Result<()> {
        let Self { database, mut import, receipts, .. } = self;
        receipts.finish(&mut import);
        import.edits.put(TableId::Meta, import.header.encode());
        import.manifest.add_edits(&mut import.edits);
        database.commit(&import.edits)?;
        // Lines that are each valid may still contradict one another.
        ensure_sound(&Log::load_state(database.tables()?)?)
    }
}

//! The `backup`, `restore`, `upgrade`, `export` and `import` commands.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use counterfoil::{Epoch, FORMAT_VERSION, Limits, Overwrite};
use encoding_rs_io::DecodeReaderBytes;
use serde_json::json;

use crate::session::{Ending, Session};

#[derive(clap::Args)]
pub struct Import {
    /// The store to write
    pub store: PathBuf,
    /// The export, or - for standard input
    pub file: PathBuf,
    /// Replace STORE if it exists
    #[arg(long)]
    pub force: bool,
    /// The largest receipt or row to take, up to 256MiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    pub max_record: bytesize::ByteSize,
}

pub fn overwrite(force: bool) -> Overwrite {
    if force { Overwrite::Allowed } else { Overwrite::Never }
}

pub fn backup(session: &mut Session, store: &Path, to: &Path, force: bool) -> Result<Ending> {
    ensure!(to != Path::new("-"), "a backup needs a file; `export` writes to standard output");
    let revision = session.open_to_read(store)?.backup(to, overwrite(force))?;
    session.summarise(
        &json!({ "revision": revision.get() }),
        format_args!("backed up revision {revision} to {to:?}"),
    )?;
    Ok(Ending::Done)
}

pub fn restore(session: &mut Session, from: &Path, store: &Path, force: bool) -> Result<Ending> {
    let epoch = session.options().restore(from, store, overwrite(force))?;
    summarise_new_store(session, store, epoch)
}

pub fn upgrade(session: &mut Session, store: &Path) -> Result<Ending> {
    let (upgraded, format) = (session.options().upgrade(store)?, FORMAT_VERSION);
    session.summarise(
        &json!({ "format": format, "upgraded": upgraded }),
        format_args!(
            "{store:?} {} format {format}, which older releases refuse",
            if upgraded { "now has" } else { "already has" }
        ),
    )?;
    Ok(Ending::Done)
}

pub fn export(
    session: &mut Session,
    store: &Path,
    output: Option<&Path>,
    force: bool,
) -> Result<Ending> {
    let store = session.open_to_read(store)?;
    let Some(output) = output.filter(|&output| output != Path::new("-")) else {
        // An export holds the whole store, so it bypasses the session's buffer.
        store.export(&mut io::stdout())?;
        return Ok(Ending::Done);
    };
    let revision = store.export_to_file(output, overwrite(force))?;
    session.summarise(
        &json!({ "revision": revision.get() }),
        format_args!("exported revision {revision} to {output:?}"),
    )?;
    Ok(Ending::Done)
}

pub fn import(
    session: &mut Session,
    Import { store, file, force, max_record }: &Import,
) -> Result<Ending> {
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let opened = File::open(file).with_context(|| format!("cannot read {file:?}"))?;
        session.progress.set_length(opened.metadata()?.len());
        Box::new(session.progress.wrap_read(opened))
    };
    let mut limits = Limits::default();
    limits.write_bytes = max_record.as_u64().try_into()?;
    // `DecodeReaderBytes` converts UTF-16 with a byte-order mark, as Windows PowerShell writes when
    // it redirects an export.
    let epoch = session.options().limits(limits).import(
        DecodeReaderBytes::new(source),
        store,
        overwrite(*force),
    )?;
    summarise_new_store(session, store, epoch)
}

fn summarise_new_store(session: &mut Session, store: &Path, epoch: Epoch) -> Result<Ending> {
    session.summarise(
        &json!({ "epoch": epoch.to_string() }),
        format_args!("{store:?} is ready, in the new epoch {epoch}"),
    )?;
    Ok(Ending::Done)
}

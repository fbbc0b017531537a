//! The `tables` and `rows` commands.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use counterfoil::{KeyPart, UntypedRow};
use serde_json::{Value, json};

use crate::session::{Ending, NotFound, Session, remark};
use crate::text;

pub const EXAMPLES: &str = "\
Examples:
  counterfoil rows shop.db stock --limit 20
  counterfoil rows shop.db stock --prefix shop-1 --prefix bo    Keys such as (\"shop-1\", \"bolt\")";

#[derive(clap::Args)]
pub struct Rows {
    /// The store's file
    store: PathBuf,
    /// The table's name
    table: String,
    /// Only keys that start so; repeat it for each part of a tuple, of which the last may be cut short
    #[arg(long, value_name = "PART", allow_negative_numbers = true)]
    prefix: Vec<String>,
    /// Stop after this many rows
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
}

pub fn tables(session: &mut Session, store: &Path) -> Result<Ending> {
    let tables = session.open_to_read(store).and_then(|store| store.snapshot()?.tables())?;
    let lines = tables.iter().map(|table| {
        json!({ "table": table.name, "rows": table.rows.count, "bytes": table.rows.bytes, "key_form": table.key_form })
    });
    session.print_list(&["table", "rows", "bytes", "key_form"], lines, "the store has no rows")
}

pub fn rows(session: &mut Session, Rows { store, table, prefix, limit }: &Rows) -> Result<Ending> {
    let store = session.open_to_read(store)?;
    let snapshot = store.snapshot()?;
    let missing =
        || format!("there is no table {table:?} with any row; `counterfoil tables` lists them");
    ensure!(snapshot.untyped_rows(table, &[])?.next().is_some(), NotFound(missing()));

    let scan = |parts: &[String]| {
        snapshot.untyped_rows(table, &Vec::from_iter(parts.iter().map(String::as_str)))
    };
    // The library takes a time in a key as milliseconds, but people paste it as it is printed. The
    // prefix is tried as given first, since a text key can look like a time.
    let in_milliseconds = |part: &String| {
        part.parse().map_or(part.clone(), |time: jiff::Timestamp| time.as_millisecond().to_string())
    };
    let mut rows = scan(prefix)
        .or_else(|_| scan(&Vec::from_iter(prefix.iter().map(in_milliseconds))))?
        .peekable();
    if rows.peek().is_none() {
        remark(format_args!(
            "no key in {table:?} starts with {prefix:?}; give --prefix once for each part"
        ));
    } else if !session.json {
        writeln!(session.out(), "{}", line("KEY", "REVISION", "VALUE"))?;
    }
    rows.take(limit.unwrap_or(usize::MAX)).try_for_each(|row| print(session, &row?))?;
    Ok(Ending::Done)
}

fn print(session: &mut Session, row: &UntypedRow) -> Result<()> {
    let (revision, value) = (row.revision.get(), text::value(&row.value));
    let key = match &row.key[..] {
        [only] => part(only),
        parts => parts.iter().map(part).collect(),
    };
    if session.json {
        let version = row.version;
        return session.print_json(
            &json!({ "key": key, "value": value, "revision": revision, "version": version }),
        );
    }
    Ok(writeln!(
        session.out(),
        "{}",
        line(&key.to_string(), &revision.to_string(), &value.to_string())
    )?)
}

/// One line of the table. Rows are printed as they are read, so the columns have fixed widths.
fn line(key: &str, revision: &str, value: &str) -> String {
    text::escaped(&format!("{key:32}  {revision:>8}  {value}"))
}

/// One part of a key as JSON. What JSON has no form for becomes a string.
fn part(part: &KeyPart) -> Value {
    let value = match part {
        KeyPart::Text(text) => Some(json!(text)),
        KeyPart::Unsigned(number) => u64::try_from(*number).ok().map(Value::from),
        KeyPart::Signed(number) => i64::try_from(*number).ok().map(Value::from),
        KeyPart::Time(time) => Some(json!(text::time(*time))),
        _ => None,
    };
    value.unwrap_or_else(|| json!(part.to_string()))
}

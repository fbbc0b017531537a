//! One change to the application's tables, as steps that each go a little at a time.

use std::sync::Arc;

use super::commit::transaction::{Transaction, check_table_name};
use crate::error::{BoxError, Error, Result};
use crate::records::rows::span::Span;
use crate::records::rows::{record, span};
use crate::storage::End;

type Outcome<T = ()> = Result<T, BoxError>;
/// Deals with the first of the keys that are left, and says whether there was one.
type Advance = dyn Fn(&mut Transaction<'_>, &mut Span) -> Outcome<bool> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Step {
    /// The table whose rows it goes through, if any.
    pub table: Option<&'static str>,
    pub advance: Arc<Advance>,
}

/// The steps of a [`Migration`](crate::Migration), on bytes.
#[derive(Clone)]
#[must_use]
pub(crate) struct Migration {
    pub(crate) version: u32,
    pub(crate) name: String,
    pub(crate) is_compatible: bool,
    pub(crate) steps: Vec<Step>,
}

impl Migration {
    pub fn new(version: u32, name: String) -> Self {
        Self { version, name, is_compatible: false, steps: Vec::new() }
    }

    /// Adds a step that runs `write` once.
    pub fn run(
        self,
        write: impl Fn(&mut Transaction<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.step(None, move |tx, _| write(tx).map(|()| false))
    }

    pub fn rename_table(self, from: &'static str, to: &'static str) -> Self {
        self.run(move |_| Ok(check_table_name(to)?)).move_rows(from, to)
    }

    pub fn drop_table(self, table: &'static str) -> Self {
        self.run(move |tx| {
            check_table_name(table)?;
            let keys = tx.keys_of(table);
            tx.written.rows.clear(keys);
            Ok(())
        })
        .forget_shape(table)
    }

    /// Adds the steps that move a table's rows and its shape to the name `to`, which must have no
    /// rows.
    pub fn move_rows(self, from: &'static str, to: &'static str) -> Self {
        let prepare = move |tx: &mut Transaction<'_>| {
            check_table_name(from)?;
            if tx.layers().find(&mut tx.keys_of(to), End::First)?.is_some() {
                return Err(Error::invalid("table", format_args!("{to:?} has rows already")).into());
            }
            let tables = &mut tx.schema_mut().tables;
            tables.set(to, tables.get(from).cloned());
            Ok(())
        };
        let move_row = move |tx: &mut Transaction<'_>, keys: &mut Span| {
            let Some((key, stored)) = tx.layers().take(keys, End::First)? else { return Ok(false) };
            let mut moved = tx.keys_of(to).start;
            moved.extend_from_slice(span::past_table(&key));
            let row =
                tx.must(record::decode(&key, &stored))?.in_place(tx.schema().tables.place(from));
            // A record's checksum covers its key, so it cannot be moved as it is.
            let stored = record::encode(&moved, row);
            tx.write(moved, Some(stored)).and_then(|()| tx.write(key, None))?;
            Ok(true)
        };
        self.run(prepare).step(Some(from), move_row).forget_shape(from)
    }

    /// Adds a step that removes a table's shape from the schema, so that its name can be used with
    /// another form of key.
    pub fn forget_shape(self, table: &'static str) -> Self {
        self.run(move |tx| {
            tx.schema_mut().tables.set(table, None);
            Ok(())
        })
    }

    /// Adds a step that calls `advance` until it returns false, over as many commits as that takes.
    pub fn step(
        mut self,
        table: Option<&'static str>,
        advance: impl Fn(&mut Transaction<'_>, &mut Span) -> Outcome<bool> + Send + Sync + 'static,
    ) -> Self {
        self.steps.push(Step { table, advance: Arc::new(advance) });
        self
    }
}

pub(crate) fn validate(migrations: &[Migration]) -> Result<()> {
    let versions = [0].into_iter().chain(migrations.iter().map(|migration| migration.version));
    match versions.is_sorted_by(|a, b| a < b) {
        true => Ok(()),
        false => Err(Error::invalid("migrations", "their versions must ascend from 1")),
    }
}

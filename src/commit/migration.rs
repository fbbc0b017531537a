//! One change to the application's tables, as steps that each go a little at a time.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row_writes::check_name;
use super::transaction::Transaction;
use crate::rows::key::TableKey;
use crate::rows::record;
use crate::rows::span::{self, Span};
use crate::rows::table::Table;
use crate::storage::key::StoredKey;
use crate::storage::scan::End;
use crate::types::error::{BoxError, Error};

/// Where a table's rows wait while they are rewritten under its own name.
const WAITING: &str = "counterfoil.migrating";

type Outcome<T = ()> = Result<T, BoxError>;
/// Deals with the first of the keys that are left, and says whether there was one.
type Advance = dyn Fn(&mut Transaction<'_>, &mut Span) -> Outcome<bool> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Step {
    /// The rows that it goes through.
    pub keys: Span,
    pub advance: Arc<Advance>,
}

/// A change to the application's tables, which [`Options::migrations`](crate::Options::migrations) makes once.
///
/// Its steps run in the order given, in commits of a bounded size that each note how far it has come. So after a crash
/// it goes on, and no row is dealt with twice. Once a migration has been released, leave its steps as they are.
///
/// ```
/// use counterfoil::{Migration, Options, Table};
///
/// const BY_NUMBER: Table<u32, u64> = Table::new("wallets");
/// const BY_CARD: Table<String, u64> = Table::new("wallets");
///
/// let store = Options::new()
///     .migrations([Migration::new(1, "wallets by card")
///         .rewrite(BY_NUMBER, BY_CARD, |number, cents| Ok(Some((format!("card-{number}"), cents))))
///         .drop_table("old-tariffs")])
///     .open_in_memory()?;
/// assert_eq!(store.snapshot()?.schema_version(), 1);
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Migration {
    pub(crate) version: u32,
    pub(crate) name: String,
    pub(crate) is_compatible: bool,
    pub(crate) steps: Vec<Step>,
}

impl Migration {
    /// The migration to this schema version, from 1. Once it has begun, a release that lacks it is refused, and is told
    /// its `name`.
    pub fn new(version: u32, name: impl Into<String>) -> Self {
        Self { version, name: name.into(), is_compatible: false, steps: Vec::new() }
    }

    /// Lets a release that lacks it go on using the store. It does not run again over what that release writes.
    pub fn compatible(self) -> Self {
        Self { is_compatible: true, ..self }
    }

    /// Runs `write` in one commit, to seed a table or to [clear](Transaction::remove_range) one.
    pub fn run(
        self,
        write: impl Fn(&mut Transaction<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.step(Span::default(), move |tx, _| write(tx).map(|()| false))
    }

    /// Calls `visit` for each row of `table`, as [`Transaction::each_row`] does.
    pub fn each_row<K: TableKey + 'static, V: DeserializeOwned + 'static>(
        self,
        table: Table<K, V>,
        visit: impl Fn(&mut Transaction<'_>, K, V) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.step(span::of_table(table.name), move |tx, keys| match tx.take_first(table, keys)? {
            Some((key, value)) => visit(tx, key, value).map(|()| true),
            None => Ok(false),
        })
    }

    /// Moves each row of `from` into `to`, under the key and with the value that `convert` gives, or drops it for
    /// `None`. The two may have the same name. It fails rather than overwrite a row.
    pub fn rewrite<K, V, ToKey, ToValue>(
        mut self,
        mut from: Table<K, V>,
        to: Table<ToKey, ToValue>,
        convert: impl Fn(K, V) -> Result<Option<(ToKey, ToValue)>, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        K: TableKey + 'static,
        V: DeserializeOwned + 'static,
        ToKey: TableKey + 'static,
        ToValue: Serialize + DeserializeOwned + 'static,
    {
        if from.name == to.name {
            self = self
                .run(move |tx| Ok(tx.layers().check_key_form(from)?))
                .moving(from.name, WAITING);
            from = from.renamed(WAITING);
        }
        self.each_row(from, move |tx, key, value| {
            tx.remove(from, &key)?;
            let Some((key, value)) = convert(key, value)? else { return Ok(()) };
            let stored = to.stored_key(&key);
            if tx.layers().get(&stored, |_| Ok(()))?.is_some() {
                return Err(format!("{} would be overwritten", to.describe(&stored)).into());
            }
            Ok(tx.put(to, key, &value)?)
        })
        .forgetting(from.name)
    }

    /// Gives a table another name, which no table with rows may have.
    pub fn rename_table(self, from: &'static str, to: &'static str) -> Self {
        self.run(move |_| Ok(check_name(to)?)).moving(from, to)
    }

    /// Removes a table with all of its rows, whatever their types.
    pub fn drop_table(self, table: &'static str) -> Self {
        self.run(move |tx| {
            check_name(table)?;
            tx.written.rows.clear(span::of_table(table));
            Ok(())
        })
        .forgetting(table)
    }

    fn moving(self, from: &'static str, to: &'static str) -> Self {
        let prepare = move |tx: &mut Transaction<'_>| {
            check_name(from)?;
            if tx.layers().find(&mut span::of_table(to), End::First)?.is_some() {
                return Err(Error::invalid("table", format_args!("{to:?} has rows already")).into());
            }
            let tables = &mut tx.schema_mut().tables;
            match tables.get(from).cloned() {
                Some(shape) => tables.insert(to.to_owned(), shape),
                None => tables.remove(to),
            };
            Ok(())
        };
        let (old, new) = (span::prefix_of(from), span::prefix_of(to));
        let move_row = move |tx: &mut Transaction<'_>, keys: &mut Span| {
            let Some((key, stored)) = tx.layers().take(keys, End::First)? else { return Ok(false) };
            let moved: StoredKey = new.iter().chain(&key[old.len()..]).copied().collect();
            let stored = record::decode(&key, &stored).map(|row| Some(record::encode(&moved, row)));
            tx.write(moved, stored).and_then(|()| tx.write(key, Ok(None)))?;
            Ok(true)
        };
        self.run(prepare).step(span::of_table(from), move_row).forgetting(from)
    }

    fn forgetting(self, table: &'static str) -> Self {
        self.run(move |tx| {
            tx.schema_mut().tables.remove(table);
            Ok(())
        })
    }

    fn step(
        mut self,
        keys: Span,
        advance: impl Fn(&mut Transaction<'_>, &mut Span) -> Outcome<bool> + Send + Sync + 'static,
    ) -> Self {
        self.steps.push(Step { keys, advance: Arc::new(advance) });
        self
    }
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration")
            .field("version", &self.version)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

//! Changes to the application's tables, with types.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tables::Table;
use super::transaction::Transaction;
use crate::codec::TableKey;
use crate::engine::migration::Migration as Steps;
use crate::error::BoxError;
use crate::raw::options::Options;

/// Where a table's rows wait while they are rewritten under its own name.
const WAITING: &str = "counterfoil.migrating";

/// A change to the application's tables, which [`Options::migrations`](crate::Options::migrations)
/// makes once.
///
/// Its steps run in the order given, in commits of a bounded size that each note how far it has
/// come. So after a crash it goes on, and no row is dealt with twice. Once a migration has been
/// released, leave its steps as they are.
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
pub struct Migration(Steps);

impl Migration {
    /// The migration to this schema version, from 1. Once it has begun, a release that lacks it is
    /// refused, and is told its `name`.
    pub fn new(version: u32, name: impl Into<String>) -> Self {
        Self(Steps::new(version, name.into()))
    }

    /// Lets a release that lacks it go on using the store. It does not run again over what that
    /// release writes.
    pub fn compatible(self) -> Self {
        Self(Steps { is_compatible: true, ..self.0 })
    }

    /// Runs `write` in one commit, to seed a table or to [clear](Transaction::remove_range) one.
    pub fn run(
        self,
        write: impl Fn(&mut Transaction<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.run(move |tx| write(&mut Transaction(tx.reborrow()))))
    }

    /// Calls `visit` for each row of `table`, as [`Transaction::each_row`] does.
    pub fn each_row<K: TableKey + 'static, V: DeserializeOwned + 'static>(
        self,
        table: Table<K, V>,
        visit: impl Fn(&mut Transaction<'_>, K, V) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.step(Some(table.name), move |tx, keys| {
            match table.take_first(tx.layers(), keys)? {
                Some((key, value)) => {
                    visit(&mut Transaction(tx.reborrow()), key, value).map(|()| true)
                }
                None => Ok(false),
            }
        }))
    }

    /// Moves each row of `from` into `to`, under the key and with the value that `convert` gives,
    /// or drops it for `None`. The two may have the same name. It fails rather than overwrite a
    /// row.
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
        // One table cannot have keys of two forms, so its rows first move out of the way.
        if from.name == to.name {
            self.0 = self
                .0
                .run(move |tx| Ok(tx.layers().check_key_form(&from.raw(tx.layers()))?))
                .move_rows(from.name, WAITING);
            from = from.renamed(WAITING);
        }
        // Each row is removed and written again in one commit, so a crash never leaves it in both
        // tables or in neither.
        let moved = self.each_row(from, move |tx, key, value| {
            tx.remove(from, &key)?;
            let Some((key, value)) = convert(key, value)? else { return Ok(()) };
            let (raw, stored) = to.locate(tx.0.layers(), &key);
            if tx.0.layers().get(&stored, |_| Ok(()))?.is_some() {
                return Err(format!("{} would be overwritten", raw.describe(&stored)).into());
            }
            Ok(tx.put(to, key, &value)?)
        });
        Self(moved.0.forget_shape(from.name))
    }

    /// Gives a table another name, which no table with rows may have.
    pub fn rename_table(self, from: &'static str, to: &'static str) -> Self {
        Self(self.0.rename_table(from, to))
    }

    /// Removes a table with all of its rows, whatever their types.
    pub fn drop_table(self, table: &'static str) -> Self {
        Self(self.0.drop_table(table))
    }
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration")
            .field("version", &self.0.version)
            .field("name", &self.0.name)
            .finish_non_exhaustive()
    }
}

impl Options {
    /// Gives all of the application's migrations, oldest first. Those that the store has not had
    /// are made as it opens, and each step reports its [progress](Self::progress). Default: none.
    ///
    /// A store that has had a later one is [refused](crate::FileProblem::NewerSchema), unless that is
    /// [compatible](Migration::compatible).
    pub fn migrations(mut self, migrations: impl IntoIterator<Item = Migration>) -> Self {
        self.0.migrations = Some(migrations.into_iter().map(|migration| migration.0).collect());
        self
    }
}
